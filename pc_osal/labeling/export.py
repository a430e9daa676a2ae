"""The export of a batch without a project. Its samples are point clouds by default."""

from pathlib import Path

from pc_osal.data import QueriedBatch
from pc_osal.labeling.cloud_export import CLOUDS
from pc_osal.labeling.exporters.writer import write_export
from pc_osal.modality.medium import Medium


def export_batch(
    batch: QueriedBatch,
    folder: str | Path,
    format: str = "folder",
    progress: bool = False,
    medium: Medium = CLOUDS,
    export_id: int | None = None,
) -> None:
    """Export `batch` for annotation, with instructions in README.txt.

    Only manifest.csv contains the samples' sources; labels, predictions and scores are omitted.

    Args:
        batch: The samples and class names.
        folder: The output directory. An earlier export in it is replaced unless one of its files
            was edited; other files are kept.
        format: `folder`, `label-studio` or `cvat`.
        progress: Whether to show a progress bar.
        medium: The renderer for the samples; point clouds by default.
        export_id: The export's time in microseconds. It is written to the sheet and the tasks, so
            that an import can date their labels.
    """
    write_export(batch, folder, format, progress, medium, export_id)
