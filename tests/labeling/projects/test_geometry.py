import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import trimesh

from pc_osal import Project
from pc_osal.errors import InputError
from pc_osal.labeling.cloud_settings import ShapeSettings

EXTENTS = {"a.off": [1, 2, 3], "b.stl": [4, 6, 5], "c.npy": [7, 8, 9]}


@pytest.fixture
def pool(tmp_path):
    (pool := tmp_path / "pool").mkdir()
    for name in ("a.off", "b.stl"):
        trimesh.creation.box(EXTENTS[name]).export(pool / name)
    np.save(pool / "c.npy", np.random.default_rng(0).random((5000, 3)) * EXTENTS["c.npy"])
    return pool


@pytest.fixture
def project(pool, tmp_path):
    project = Project.init(tmp_path / "project", pool, ["box"], up_axis="z")
    project.teach(dict.fromkeys(EXTENTS, "skipped"))
    return project


@pytest.fixture
def project_without_geometry(project):
    with closing(sqlite3.connect(project.path / "project.sqlite")) as connection, connection:
        connection.execute("UPDATE blocks SET geometry_count = 0")
    next(project.path.glob("samples/*.geometry")).unlink()
    return project


def get_extents(project):
    batch, extents = project.pending(skipped=True), {}
    for index, item in enumerate(batch.items):
        geometry = batch.get_geometry(index)
        assert np.ptp(geometry.points, axis=0) == pytest.approx(
            np.ptp(batch.samples[index], axis=0), abs=0.05
        )
        extents[item.source[-5:]] = geometry.scale and geometry.extent.round().tolist()
    return extents


def test_geometry_is_available_after_source_files_are_deleted(project, pool):
    shutil.rmtree(pool)
    assert get_extents(project) == EXTENTS
    geometries = project.pending(skipped=True).geometries[:]
    assert sorted(len(geometry.points) for geometry in geometries) == [8, 8, 5000]


def test_geometry_is_turned_like_its_cloud(project, pool):
    project.add(pool / "b.stl", up_axis="y")
    assert get_extents(project) == EXTENTS | {"b.stl": [4, 5, 6]}
    assert len([*project.path.glob("samples/*.geometry")]) == 3


def test_damaged_geometry_is_reported(project):
    path = next(project.path.glob("samples/*.geometry"))
    path.write_bytes(b"\xff" * 20 + path.read_bytes()[20:])
    with pytest.raises(InputError, match=r"\.geometry is missing or damaged"):
        get_extents(project)


def test_a_sample_without_geometry_uses_only_an_unchanged_source(project_without_geometry, pool):
    trimesh.creation.box([9, 1, 1]).export(pool / "a.off")
    (pool / "c.npy").unlink()
    assert get_extents(project_without_geometry) == EXTENTS | {"a.off": None, "c.npy": None}


def test_adding_a_file_again_stores_its_missing_geometry(project_without_geometry, pool):
    for name in ("b.stl", "c.npy"):
        report = project_without_geometry.add(pool / name)
        assert (report.added, report.updated) == (0, 0)
    shutil.rmtree(pool)
    assert get_extents(project_without_geometry) == EXTENTS | {"a.off": None}


def test_views_preset_warns_of_missing_geometry(project_without_geometry, pool, monkeypatch):
    monkeypatch.setattr(ShapeSettings, "require_features", lambda settings: None)
    monkeypatch.setattr(ShapeSettings, "pin_revision", lambda settings: settings)
    [message] = project_without_geometry.configure(preset="views")
    assert "3 samples as points only" in message
    project_without_geometry.configure(preset="instant")
    project_without_geometry.add(pool)
    assert project_without_geometry.configure(preset="views") == []
