import numpy as np
import pytest

from pc_osal.clouds.geometry import turn_z_up
from pc_osal.clouds.reading import read_cloud
from pc_osal.clouds.source_geometry import find_source_geometries


def test_only_a_source_that_still_yields_the_cloud_is_used(write_file, create_box_off):
    path = write_file("a.off", create_box_off(1, 2, 3))
    others = [write_file("b.off", create_box_off(1, 2, 4)), write_file("c.off", "?"), "demo/chair"]
    clouds = np.stack([turn_z_up(read_cloud(path, 64), "y")] * 4)
    mesh, *fallbacks = find_source_geometries([*map(str, [path, *others])], clouds)[:]
    assert mesh.extent == pytest.approx([1, 3, 2], abs=1e-3)
    assert all(np.array_equal(geometry.points, clouds[0]) for geometry in fallbacks)
