"""Reading directories of files, compared with sequential trimesh and Pillow loops."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmark.baselines import reading as baseline_reading
from benchmark.format_inputs import write_all_formats
from benchmark.inputs import generate_image, write_mixed_shapes
from benchmark.options import Options
from benchmark.processes import run_python
from benchmark.tables import Table, format_number, format_ratio
from benchmark.timing import measure_median_seconds
from image_osal.reading import read_images
from pc_osal.clouds.ingest import find_shape_files, read_clouds

SHAPE_COUNTS = (64, 640)
ALL_FORMATS_COUNT = 1000
PHOTO_COUNTS = {(640, 480): 100, (4000, 3000): 8}
"""The number of photos by (width, height)."""

# Complete programs, so that the timings include imports and worker processes.
_LIBRARY_PROGRAM = """
import sys, pathlib
from pc_osal.clouds.ingest import find_shape_files, read_clouds
files = find_shape_files([pathlib.Path(sys.argv[1])])
assert len(read_clouds(files).clouds) >= len(files), f"expected all {len(files)} files to be read"
"""
_BASELINE_PROGRAM = """
import sys, pathlib, runpy
files = pathlib.Path(sys.argv[1]).read_text().splitlines()
runpy.run_path(sys.argv[2])["read_with_trimesh"](files)
"""


def run_benchmark(options: Options) -> None:
    table = Table("files", "plain loop, s", "first read, s", "ratio", "cached, s")
    if options.folder:
        _compare_programs(table, options.folder, options)
        return
    for count in options.select_size(SHAPE_COUNTS, (8,)):
        write_mixed_shapes(directory := Path(f"shapes{count}"), count)
        files = find_shape_files([directory])
        if count <= SHAPE_COUNTS[0]:
            baseline, library = (
                partial(baseline_reading.read_with_trimesh, files),
                partial(read_clouds, files),
            )
            read_clouds(files)  # triggers the lazy imports
            _compare_readers(table, _format_title(files, "shapes"), baseline, library, options)
        if not options.smoke:
            _compare_programs(table, directory, options)
    write_all_formats(directory := Path("formats"), options.select_size(ALL_FORMATS_COUNT, 20))
    _compare_programs(table, directory, options, "shapes of 20 formats")
    for (width, height), count in options.select_size(PHOTO_COUNTS, {(64, 48): 2}).items():
        files = [Path(f"{width}-{index}.jpg") for index in range(count)]
        generate_image(0, (width, height), seed=0).save(files[0], quality=90)
        for path in files[1:]:
            shutil.copy(files[0], path)
        read_images(files[:1])  # The first resizing imports torch, which this row excludes.
        baseline, library = (
            partial(baseline_reading.read_with_pillow, files),
            partial(read_images, files),
        )
        _compare_readers(
            table,
            _format_title(files, f"JPEGs of {width:,} x {height:,}"),
            baseline,
            library,
            options,
        )


def _compare_programs(
    table: Table, directory: Path, options: Options, noun: str = "shapes"
) -> None:
    files = find_shape_files([directory])
    Path("files.txt").write_text("\n".join(map(str, files)))
    baseline = partial(run_python, "-c", _BASELINE_PROGRAM, "files.txt", baseline_reading.__file__)
    library = partial(run_python, "-c", _LIBRARY_PROGRAM, str(directory))
    _compare_readers(
        table, f"{_format_title(files, noun)}, start-up included", baseline, library, options
    )


def _compare_readers(
    table: Table, title: str, baseline: partial, library: partial, options: Options
) -> None:
    def read_with_empty_cache() -> None:
        os.environ["PC_OSAL_CACHE"] = tempfile.mkdtemp(dir=Path.cwd())
        library()

    baseline_seconds, cold_seconds, cached_seconds = (
        measure_median_seconds(workload, options)
        for workload in (baseline, read_with_empty_cache, library)
    )
    table.print_row(
        title,
        baseline_seconds,
        cold_seconds,
        format_ratio(baseline_seconds, cold_seconds),
        cached_seconds,
    )


def _format_title(files: list[Path], noun: str) -> str:
    return (
        f"{len(files):,} {noun}, "
        f"{format_number(sum(path.stat().st_size for path in files) / 1e6)} MB"
    )
