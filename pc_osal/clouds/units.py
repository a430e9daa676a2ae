"""Detection of shapes in different units, which `use_size` would take for different sizes."""

from collections import defaultdict
from pathlib import PurePath

import numpy as np

from pc_osal.clouds.features import SIZE_WIDTH
from pc_osal.clouds.ingest import IngestedClouds
from pc_osal.storage.lazy_rows import Rows

_MAX_RATIO = 20
"""Below the 25.4 millimeters of an inch."""
_MAX_INSPECTED_SHAPES = 16
_REMEDY = "--use-size requires one unit for all shapes; STEP files are read in meters."


def compare_format_sizes(ingested: IngestedClouds) -> list[str]:
    """Return a warning if the median size of one file format is far from that of another."""
    rows_by_suffix = defaultdict(list)
    for row, source in enumerate(ingested.sources):
        rows_by_suffix[PurePath(source).suffix.partition("#")[0].lower()].append(row)
    if len(rows_by_suffix) < 2:
        return []
    sizes = {}
    for suffix, rows in rows_by_suffix.items():
        geometries = ingested.geometries[rows[:: len(rows) // _MAX_INSPECTED_SHAPES + 1]]
        sizes[suffix] = np.median([geometry.scale for geometry in geometries])
    smallest, *_, largest = sorted(sizes, key=sizes.__getitem__)
    if (ratio := sizes[largest] / sizes[smallest]) < _MAX_RATIO:
        return []
    return [
        f"The {largest} shapes are about {_format_ratio(ratio)} times as large as the {smallest}"
        f" shapes. {_REMEDY}"
    ]


def compare_feature_sizes(features: Rows, training_mean: np.ndarray) -> list[str]:
    """Return a warning if the median size in `features` [n, D] is far from `training_mean` [D]."""
    log_sizes = features[:: len(features) // _MAX_INSPECTED_SHAPES + 1][:, -SIZE_WIDTH:]
    ratio = np.exp(np.median(log_sizes.max(axis=1)) - training_mean[-SIZE_WIDTH:].max())
    if 1 / _MAX_RATIO < ratio < _MAX_RATIO:
        return []
    comparison = (
        f"{_format_ratio(max(ratio, 1 / ratio))} times as {'large' if ratio > 1 else 'small'}"
    )
    return [f"These shapes are about {comparison} as the training shapes. {_REMEDY}"]


def _format_ratio(ratio: float) -> str:
    return f"{float(f'{ratio:.1g}'):,.0f}"
