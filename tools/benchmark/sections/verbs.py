"""Every subcommand of both programs in workflow order, with start-up, at two pool sizes.

`app` and `label` are interactive: a page is closed as soon as it is served, and the window for
shapes is skipped.
"""

import csv
from contextlib import chdir
from pathlib import Path

from benchmark import inputs
from benchmark.commands import run_command
from benchmark.inputs import (
    IMAGES,
    KNOWN_CLASSES,
    SHAPES,
    BenchmarkModality,
    annotate_export,
    write_collections,
)
from benchmark.options import Options
from benchmark.processes import run_in_subprocess
from benchmark.tables import Table
from benchmark.timing import measure_once

_EXPERIMENT = "data=folder data.root=pool known_ratio=0.3 preset.training.max_steps={steps}"
STEPS = {
    "`init`": f"init project --pool pool --classes {','.join(KNOWN_CLASSES)}",
    "`query`, with no label yet": "query project -n {budget}",
    "`view --save`": "view project --save sheet.png",
    "`app`, finished at once": "app project",
    "`label`, finished at once": "label project",
    "`export`": "export project --to round",
    "`import`": "import project round/labels.csv",
    "`query`": "query project -n {budget}",
    "`status`": "status project",
    "`find uncertain`": "find project uncertain",
    "`find mislabeled`": "find project mislabeled",
    "`find duplicates`": "find project duplicates --out duplicates.csv",
    "`find clusters`": "find project clusters --out clusters.csv",
    "`predict`": "predict project new",
    "`predict --adapt`": "predict project new --adapt",
    "`predict --output-directory`": "predict project --output-directory sorted",
    "`evaluate`": "evaluate project new",
    "`save-model`": "save-model project --out model.npz --target-recall 0.9",
    "`predict`, with a model file": "predict model.npz new",
    "`add`": "add project more",
    "`labels`": "labels project --out labels.csv",
    "`correct`": "correct project {sample} skipped",
    "`configure`": "configure project --add-classes bottle --keep-unknown",
    "`status`, with deferred estimates": "status project",
    "`revert`": "revert project 1",
    "`remove`": "remove project {sample}",
    "`demo-{noun}`": "demo-{noun} demo --per-class {per_class}",
    "`run`": f"run {_EXPERIMENT} cycles=1 budget={{budget}} out=runs/active",
    "`recognize`": f"recognize {_EXPERIMENT} training_length=1 out=runs/recognize",
    "`report`": "report runs/active",
}


def run_benchmark(options: Options) -> None:
    for modality in SHAPES, IMAGES:
        if options.modality not in (None, modality.noun):
            continue
        if modality == IMAGES:
            run_in_subprocess(inputs.load_pretrained_model)
        sizes = modality.get_pool_sizes(options)
        for size in sizes:
            run_in_subprocess(write_collections, Path(f"{modality.noun}{size}"), modality, size)
        headers = (f"{size:,} {modality.noun}, {unit}" for size in sizes for unit in ("s", "MiB"))
        table = Table(f"`{modality.command}`", *headers)
        for title, line in STEPS.items():
            if modality == SHAPES and line.startswith("label "):
                continue
            cells = [
                cell for size in sizes for cell in _measure_command(modality, size, line, options)
            ]
            table.print_row(title.format(noun=modality.noun), *cells)


def _measure_command(
    modality: BenchmarkModality, size: int, line: str, options: Options
) -> tuple[float, int]:
    with chdir(f"{modality.noun}{size}"):
        if line.startswith("import"):
            annotate_export(Path("round"))
        line = line.format(
            noun=modality.noun,
            budget=options.select_size(50, 12),
            steps=options.select_size(10, 1),
            per_class=max(1, size // 100),
            sample=_read_first_exported_id() if "{sample}" in line else None,
        )
        peaks: list[float] = []
        seconds = measure_once(lambda: peaks.append(run_command(modality, line, options)), options)
    return seconds, round(peaks[0])


def _read_first_exported_id() -> str:
    with Path("round/labels.csv").open() as file:
        return next(csv.DictReader(file))["sample_id"]
