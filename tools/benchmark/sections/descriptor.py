"""The shape descriptor of the `instant` preset, and guessing the up axis."""

from functools import partial

from benchmark import inputs
from benchmark.options import Options
from benchmark.tables import Table
from benchmark.timing import measure_median_seconds
from pc_osal import shape_backbone
from pc_osal.clouds.up_axis import guess_up_axis


def run_benchmark(options: Options) -> None:
    clouds = inputs.generate_clouds(options.select_size(256, 10), seed=1)[0]
    table = Table(f"{len(clouds)} shapes of 1,024 points", "s", "ms a shape")
    workloads = {
        f"descriptor, {pose}": partial(
            shape_backbone("instant", pose == "upright", options.device).encode, clouds
        )
        for pose in ("upright", "any pose")
    }
    for title, workload in {
        **workloads,
        "guessing the up axis": partial(guess_up_axis, clouds),
    }.items():
        seconds = measure_median_seconds(workload, options, 1.5)
        table.print_row(title, seconds, 1000 * seconds / len(clouds))
