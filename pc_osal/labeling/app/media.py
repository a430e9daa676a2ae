"""The rendering of one sample for the browser."""

import threading
from functools import lru_cache

from pc_osal.data import QueriedSample
from pc_osal.errors import InputError, require_choice
from pc_osal.labeling.app.synchronization import Synchronizer
from pc_osal.labeling.importers.sample_resolver import select_existing_sources
from pc_osal.labeling.projects.base import BaseProject
from pc_osal.labeling.projects.learning import LearningSession
from pc_osal.labeling.store.arrays import BlockFiles
from pc_osal.modality.medium import Rendition

_THUMBNAIL_SIDE = 256
_MAX_CACHED_THUMBNAILS = 2048
_CONTENT_TYPES = {".png": "image/png", ".jpg": "image/jpeg"}


class MediaRenderer:
    def __init__(self, project: BaseProject, synchronizer: Synchronizer) -> None:
        self._medium, self._synchronizer = project.modality.medium, synchronizer
        self._files = BlockFiles(project.path.absolute())
        self._image_lock = threading.Lock()
        """Concurrent rendering would compete for the GIL with the storing of labels."""
        self._render_cached = lru_cache(_MAX_CACHED_THUMBNAILS)(self._render_content)

    def render_sample(self, kind: str, sample_id: str) -> tuple[bytes, str]:
        """Return the content and its media type. `kind` is `viewer`, `preview` or `thumbnail`."""
        require_choice("kind", kind, ("viewer", "preview", "thumbnail"))
        render = self._render_cached if kind == "thumbnail" else self._render_content
        image_type = _CONTENT_TYPES[self._medium.preview_suffix]
        content = render(kind, sample_id, self._synchronizer.index.media_key)
        return content, "application/octet-stream" if kind == "viewer" else image_type

    def _render_content(self, kind: str, sample_id: str, cache_key: int) -> bytes:
        with self._synchronizer.store.begin_read() as tables:
            if (record := tables.find_record_by_id(sample_id)) is None:
                raise InputError(f"{sample_id!r} is not an id of this project.")
            copies = tables.get_duplicate_sources().get(record.position, ())
        item = QueriedSample(sample_id, select_existing_sources([record.source, *copies])[0], 0)
        session = LearningSession(self._synchronizer.index.layout, self._files, progress=False)
        batch, medium = session.create_batch([item], [record.position]), self._medium
        if kind == "viewer":
            return medium.encode_viewer_data(batch, 0)
        with self._image_lock:
            if kind == "thumbnail":
                rendition = Rendition(medium.render_thumbnail(batch, 0, _THUMBNAIL_SIDE))
            else:
                rendition = medium.render_item(batch, 0)
            return rendition.encode_preview(medium.preview_suffix)
