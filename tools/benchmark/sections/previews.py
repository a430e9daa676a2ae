"""Previews of shapes, against a Matplotlib 3D scatter plot of the same four views."""

import io
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from matplotlib.figure import Figure

from benchmark import inputs
from benchmark.options import Options
from benchmark.tables import Table, format_with_ratio
from benchmark.timing import Workload, measure_median_seconds
from pc_osal.data import QueriedBatch, QueriedSample
from pc_osal.labeling.export import export_batch
from pc_osal.labeling.export_job import Rendition
from pc_osal.rendering.geometry import Geometry
from pc_osal.rendering.renderer import render_view
from pc_osal.viewing.preview import PREVIEW_SIZE, PREVIEW_VIEWS, render_preview
from pc_osal.viewing.sheet import save_sheet


def run_benchmark(options: Options) -> None:
    count, baseline_count = options.select_size((100, 10), (2, 1))
    clouds = inputs.generate_clouds(count, seed=1)[0]
    items = [
        QueriedSample(f"s{index}", f"{index}.off", 1, None, "chair", 0.5) for index in range(count)
    ]
    batch = QueriedBatch(list(inputs.KNOWN_CLASSES), items, clouds)

    def measure_milliseconds(workload: Workload, shape_count: int = count) -> float:
        return 1000 * measure_median_seconds(workload, options, 1.5) / shape_count

    table = Table("drawing", "ms a shape")
    library = measure_milliseconds(partial(_render_library_previews, clouds))
    table.print_row("four views as PNG", library)
    baseline = measure_milliseconds(
        _make_matplotlib_workload(clouds[:baseline_count]), baseline_count
    )
    table.print_row("the same with Matplotlib", format_with_ratio(baseline, library))
    table.print_row(
        "contact sheet", measure_milliseconds(partial(save_sheet, batch, Path("sheet.png")))
    )
    table.print_row(
        "default export", measure_milliseconds(partial(export_batch, batch, Path("export")))
    )
    for subdivisions in options.select_size((3, 6), (1,)):
        sphere = trimesh.creation.icosphere(subdivisions)
        mesh = Geometry(sphere.vertices.astype(np.float32), np.array(sphere.faces))
        table.print_row(
            f"one view of {len(sphere.faces):,} triangles",
            measure_milliseconds(partial(render_view, mesh), 1),
        )


def _render_library_previews(clouds: np.ndarray) -> None:
    for cloud in clouds:
        Rendition(render_preview(Geometry(cloud))).encode_preview(".png")


def _make_matplotlib_workload(clouds: np.ndarray) -> Workload:
    """Return a workload that reuses one figure, which is the fast way to use Matplotlib."""
    figure = Figure(figsize=(len(PREVIEW_VIEWS), 1), dpi=PREVIEW_SIZE)
    panels = figure.subplots(1, len(PREVIEW_VIEWS), subplot_kw={"projection": "3d"})
    for axes, (azimuth, elevation) in zip(panels, PREVIEW_VIEWS, strict=True):
        axes.view_init(elevation, azimuth - 90)
        axes.set(xlim=(-1, 1), ylim=(-1, 1), zlim=(-1, 1))
        axes.set_axis_off()

    def draw_previews() -> None:
        for cloud in clouds:
            plots = [axes.scatter(*cloud.T, c=cloud[:, 2], s=2, linewidths=0) for axes in panels]
            figure.savefig(io.BytesIO(), format="png")
            for plot in plots:
                plot.remove()

    return draw_previews
