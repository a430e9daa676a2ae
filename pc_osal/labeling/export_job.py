"""The modality-independent input of the export format writers."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from pc_osal.data import UNKNOWN, QueriedBatch
from pc_osal.labeling.names import PREVIEWS_DIRECTORY
from pc_osal.modality.medium import Medium, Rendition
from pc_osal.runtime.progress import track_progress

TEMPLATES = Environment(
    loader=PackageLoader("pc_osal.labeling"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class ExportJob:
    """A writer's input. It has no source, label or prediction, so no format can leak one."""

    ids: list[str]
    samples: np.ndarray
    render: Callable[[int], Rendition]
    """Renders the sample at a row index."""
    classes: list[str]
    medium: Medium
    staging_directory: Path
    output_directory: Path
    token: str
    """A unique id of the output directory, preserved by later exports into it."""
    progress: bool
    export_id: str | None = None
    """Identifies the project state that was exported."""

    @classmethod
    def from_batch(cls, batch: QueriedBatch, medium: Medium, **fields: Any) -> ExportJob:
        def render_row(row: int) -> Rendition:
            viewer_data = base64.b64encode(medium.encode_viewer_data(batch, row)).decode()
            return replace(medium.render_item(batch, row), viewer_data=viewer_data)

        ids = [item.sample_id for item in batch.items]
        return cls(ids, batch.samples, render_row, list(batch.classes), medium, **fields)

    @property
    def choices(self) -> list[str]:
        return [*self.classes, UNKNOWN]

    @property
    def export_fields(self) -> dict[str, str]:
        """The fields added to every row or task, which the import reads."""
        return {"export_id": self.export_id} if self.export_id else {}

    def render_samples(self) -> Iterator[tuple[str, Rendition]]:
        for row, sample_id in enumerate(track_progress(self.ids, "Drawing", self.progress)):
            yield sample_id, self.render(row)

    def get_preview_path(self, sample_id: str) -> str:
        return f"{PREVIEWS_DIRECTORY}/{sample_id}{self.medium.preview_suffix}"

    def write_preview(self, sample_id: str, rendition: Rendition) -> None:
        self.write_file(
            self.get_preview_path(sample_id), rendition.encode_preview(self.medium.preview_suffix)
        )

    def write_file(self, name: str, content: bytes) -> None:
        path = self.staging_directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)

    def write_template(self, name: str, template: str, **values: object) -> None:
        text = TEMPLATES.get_template(template).render(job=self, noun=self.medium.noun, **values)
        self.write_file(name, text.encode("utf-8", "backslashreplace"))
