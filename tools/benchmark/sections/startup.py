"""Start-up time of the commands that should return immediately."""

from functools import partial
from pathlib import Path

from benchmark.commands import run_command
from benchmark.inputs import IMAGES, KNOWN_CLASSES, SHAPES, SMOKE_POOL_SIZE, write_collections
from benchmark.options import Options
from benchmark.tables import Table
from benchmark.timing import measure_median_seconds

COMMAND_LINES = ("--help", "query --help", "run --help", "status {noun}/project")


def run_benchmark(options: Options) -> None:
    modalities = SHAPES, IMAGES
    for modality in modalities:
        write_collections(Path(modality.noun), modality, SMOKE_POOL_SIZE)
        init = (
            f"init {modality.noun}/project --pool {modality.noun}/pool"
            f" --classes {','.join(KNOWN_CLASSES)}"
        )
        run_command(modality, f"{init} --preset cpu", options)
    table = Table("command", *(f"`{modality.command}`, s" for modality in modalities))
    for line in COMMAND_LINES:
        workloads = (
            partial(run_command, modality, line.format(noun=modality.noun), options)
            for modality in modalities
        )
        seconds = [measure_median_seconds(workload, options) for workload in workloads]
        table.print_row(f"`{line.partition(' {')[0]}`", *seconds)
