import numpy as np
import pytest


@pytest.fixture
def points():
    """50 points that round-trip exactly through text with 6 decimal places."""
    return np.random.default_rng(0).normal(size=(50, 3)).round(6)


@pytest.fixture
def table_points():
    """1,200 points on a table of 2 x 1 x 0.9 that stands on the origin."""
    rng = np.random.default_rng(1)
    top = rng.uniform([-1, -0.5, 0.8], [1, 0.5, 0.9], (900, 3))
    legs = rng.uniform([0.85, 0.35, 0], [0.95, 0.45, 0.8], (300, 3))
    legs[:, :2] *= rng.choice([-1, 1], (300, 2))
    return rng.permutation(np.concatenate([top, legs])).round(4)


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a path under `tmp_path`."""

    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def format_rows():
    def format_table(table, separator=" "):
        return "".join(separator.join(f"{value:.6f}" for value in row) + "\n" for row in table)

    return format_table


@pytest.fixture
def create_box_off():
    """Return a function that creates the OFF text of a box with the given side lengths."""

    def export_box(*extents):
        import trimesh

        return trimesh.creation.box(extents).export(file_type="off")

    return export_box


@pytest.fixture
def compute_area():
    def compute_surface_area(shape):
        a, b, c = shape.points[shape.triangles].astype(float).transpose(1, 0, 2)
        return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2

    return compute_surface_area


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("empty-cache")
    monkeypatch.setenv("PC_OSAL_CACHE", str(directory))
    return directory
