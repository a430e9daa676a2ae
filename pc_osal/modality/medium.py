"""How one kind of sample is drawn for exports, pages and thumbnails."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from PIL import Image, ImageOps

from pc_osal.data import QueriedBatch

_PREVIEW_FORMATS: dict[str, dict[str, Any]] = {
    ".png": {"format": "PNG", "compress_level": 2},
    ".jpg": {"format": "JPEG", "quality": 92, "subsampling": "4:4:4"},
}


@dataclass(frozen=True)
class Rendition:
    """The rendered outputs for one sample."""

    preview: Image.Image
    file: bytes = b""
    """The encoded sample, if `Medium.file_suffix` is set."""
    viewer_data: str = ""
    """The input of `Medium.viewer_script`, as Base64. An export sets it."""

    def encode_preview(self, suffix: str) -> bytes:
        file = io.BytesIO()
        self.preview.save(file, **_PREVIEW_FORMATS[suffix])
        return file.getvalue()


@dataclass(frozen=True)
class Medium:
    """The rendering and export settings of one modality.

    `noun` names one sample in text, `render` maps a sample to its `Rendition`, and `check` raises
    InputError for an invalid batch. If `file_suffix` is set, `Rendition.file` is exported too.
    """

    noun: str
    render: Callable[[Any], Rendition]
    check: Callable[[QueriedBatch], None] = lambda batch: None
    file_suffix: str | None = None
    viewer_script: str | None = None
    """A template module that exports `createViewer`. Without one, pages show the preview."""
    viewer_settings: Mapping[str, object] = field(default_factory=dict)
    preview_suffix: str = ".png"
    """The preview format: `.png` or `.jpg`."""
    load_input: Callable[[QueriedBatch, int], Any] = lambda batch, index: batch.samples[index]
    """Returns the input of `render` for the sample at an index, such as a full-resolution copy."""
    command: str = "pc-osal"
    """The command that imports the labels."""
    encode_viewer_data: Callable[[QueriedBatch, int], bytes] = lambda batch, index: b""
    """Returns the input of `viewer_script` for the sample at an index."""
    thumbnail_renderer: Callable[[QueriedBatch, int, int], Image.Image] | None = None
    """A replacement for `render_thumbnail`'s default, which resizes the preview."""

    def render_item(self, batch: QueriedBatch, index: int) -> Rendition:
        return self.render(self.load_input(batch, index))

    def render_thumbnail(self, batch: QueriedBatch, index: int, size: int) -> Image.Image:
        """Return one picture of the sample at `index`, whose longer side has `size` pixels."""
        if self.thumbnail_renderer:
            return self.thumbnail_renderer(batch, index, size)
        return ImageOps.contain(self.render_item(batch, index).preview, (size, size))
