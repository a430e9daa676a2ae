"""Recovery of the geometry of sampled clouds from their files, where none is stored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from pc_osal.clouds.geometry import turn_z_up
from pc_osal.clouds.shape_geometry import turn_geometry_z_up
from pc_osal.rendering.geometry import Geometry
from pc_osal.storage.files import get_file_signature
from pc_osal.storage.lazy_rows import LazyRows, create_lazy_objects

_TOLERANCE = 1e-5


def find_source_geometries(sources: Sequence[str], clouds: np.ndarray) -> LazyRows:
    """Return the z-up `Geometry` of each of the z-up `clouds` [n, N, 3], read on demand.

    It comes from the cloud's source if that is a file which still yields the cloud, under some up
    axis. Otherwise it is the cloud itself.
    """

    def find_geometry(index: int) -> Geometry:
        from pc_osal.clouds.ingest import read_clouds

        path, cloud = Path(sources[index]), clouds[index]
        if get_file_signature(path):
            result = read_clouds([path], len(cloud), keep_geometry=True, cache=False)
            for axis in "zyx" if len(result.sources) == 1 else ():
                if np.abs(turn_z_up(result.rows[0], axis) - cloud).max() < _TOLERANCE:
                    return turn_geometry_z_up(cast(Any, result.geometries[0]), axis)
        return Geometry(cloud)

    return create_lazy_objects(find_geometry, len(sources))
