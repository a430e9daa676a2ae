"""The point-cloud modality."""

from argparse import BooleanOptionalAction
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pc_osal.clouds.geometry import UP_AXES
from pc_osal.clouds.presets import PRESETS
from pc_osal.data import QueriedBatch
from pc_osal.labeling.demo_folder import write_demo_shapes
from pc_osal.modality.base import Flags, Modality, RecordLabel, Skip

if TYPE_CHECKING:
    from pc_osal.clouds.model import ShapeModel
    from pc_osal.datasets.discovery import FileFormats
    from pc_osal.modality.medium import Medium

_CRITICAL_POINTS = {"action": "store_true", "help": "colour the points that PointNet relies on"}
_USE_SIZE_FLAG: Flags = {
    "--use-size": {
        "action": BooleanOptionalAction,
        "help": "learn from metric size too; all files must have one unit (instant and views)",
    }
}


_COLUMNS_FLAG: Flags = {
    "--columns": {
        "help": "the layout of .bin files and of text clouds without a header: the column count"
        " (5), the positions of x, y and z (4,5,6), or the name of every column (time,x,y,z,ring)"
        " (default: inferred from the values)"
    }
}
_DETECT_AXES_FLAG: Flags = {
    "--detect-axes": {
        "action": BooleanOptionalAction,
        "help": "turn upright each y-up file of a z-up project, and the reverse (default of init);"
        " disable it if the pose distinguishes your classes",
    }
}


def _create_up_axis_flag(detail: str) -> Flags:
    return {"--up-axis": {"choices": UP_AXES, "type": str.lower, "help": f"the up axis {detail}"}}


_PREDICTION_FLAGS = (
    _create_up_axis_flag(
        "of these files (default: that of the training files, or detected for each)"
    )
    | _COLUMNS_FLAG
)


class ShapeModality(Modality):
    name = "shapes"
    package = "pc_osal"
    schema_module = "pc_osal.cli.cloud_schema"
    presets = PRESETS

    description = "Open-set active learning for 3D shapes."
    preset_help = (
        "instant: fixed features, seconds a round; views: also a rendered view and the class names,"
        " best for meshes; cpu, paper: a reduced or full PointNet"
    )
    labeling_interface = "a window"
    flags: ClassVar[Mapping[str, Flags]] = {
        "init": _create_up_axis_flag("of the files, or none for arbitrary poses (default: a guess)")
        | _DETECT_AXES_FLAG
        | _USE_SIZE_FLAG
        | _COLUMNS_FLAG,
        "add": _create_up_axis_flag("of these files (default: detected for each)") | _COLUMNS_FLAG,
        "find": _create_up_axis_flag("of the file of similar:FILE (default: the project's)")
        | _COLUMNS_FLAG,
        "view": {"--critical-points": _CRITICAL_POINTS},
        "predict": _PREDICTION_FLAGS,
        "evaluate": _PREDICTION_FLAGS,
        "configure": _create_up_axis_flag("of the files, or none for arbitrary poses")
        | _DETECT_AXES_FLAG
        | _USE_SIZE_FLAG,
    }
    demo_classes = "chair,table,lamp"

    def write_demo_files(self, output_directory: Path, per_class: int) -> list[str]:
        return write_demo_shapes(output_directory, per_class)

    def get_file_formats(self) -> FileFormats:
        from pc_osal.clouds.file_formats import get_shape_formats

        return get_shape_formats()

    def iterate_sample_files(
        self, path: Path, members: Sequence[str], root: Path
    ) -> Iterator[tuple[str, list[Path]]]:
        from pc_osal.clouds.sample_files import iterate_shape_files

        return iterate_shape_files(path, members, root)

    def load_model(self, path: Path, backbone: str | None = None) -> ShapeModel:
        from pc_osal.clouds.model import ShapeModel

        return ShapeModel.load(path, backbone=backbone)

    def attach_geometries(self, batch: QueriedBatch) -> QueriedBatch:
        from pc_osal.clouds.source_geometry import find_source_geometries

        sources = [item.source for item in batch.items]
        return replace(batch, geometries=find_source_geometries(sources, batch.samples))

    def view_batch(
        self,
        batch: QueriedBatch,
        save: Path | None,
        get_model: Callable[[], ShapeModel],
        progress: bool,
        critical_points: bool = False,
    ) -> Path | None:
        highlights = get_model().critical_points(batch.samples) if critical_points else None
        if save is None:
            from pc_osal.viewing.grid import show_grid

            show_grid(batch, highlights)
        else:
            from pc_osal.viewing.sheet import save_sheet

            save_sheet(batch, save, highlights, progress)
        return save

    def label_batch(
        self, batch: QueriedBatch, record: RecordLabel, skip: Skip, progress: bool
    ) -> None:
        from pc_osal.viewing.label_window import label_in_window

        label_in_window(batch, record, skip)

    @property
    def medium(self) -> Medium:
        from pc_osal.labeling.cloud_export import CLOUDS

        return CLOUDS


SHAPES = ShapeModality()
