import numpy as np
import pytest
import torch
import trimesh

from pc_osal.clouds.duplicates import ShapeDuplicateTest
from pc_osal.clouds.geometry import normalize
from pc_osal.clouds.surface_distances import MeshSurface, fit_alignment
from pc_osal.models import duplicates
from pc_osal.models.duplicates import group_duplicates, match_duplicates
from pc_osal.rendering.geometry import Geometry

TEST = ShapeDuplicateTest()


def create_part(stud_height=0.4):
    """Return a plate with three studs, which has no symmetry."""
    boxes = [((4, 2, 0.4), (0, 0, 0))]
    boxes += [((0.5, 0.5, stud_height), (x, 0.5, 0.2 + stud_height / 2)) for x in (-1.5, -0.5)]
    boxes += [((0.4, 1, 1.5), (1.8, -0.5, 0.95))]
    return trimesh.util.concatenate(
        [trimesh.creation.box(size).apply_translation(center) for size, center in boxes]
    )


def sample_mesh(mesh, seed, is_cloud=False, count=1024):
    """Return the cloud and the geometry that a project would store."""
    points = np.resize(trimesh.sample.sample_surface(mesh, count, seed=seed)[0], (1024, 3))
    center = points.mean(0)
    vertices = (mesh.vertices - center) / np.linalg.norm(points - center, axis=1).max()
    return normalize(points), None if is_cloud else Geometry(vertices, np.array(mesh.faces))


def find_groups(shapes, **options):
    clouds, geometries = zip(*shapes, strict=True)
    fingerprints = TEST.compute_fingerprints(torch.tensor(np.stack(clouds)))
    found = group_duplicates(TEST, np.stack(clouds), fingerprints, geometries, **options)
    return sorted(map(sorted, found.groups)), found.unchecked_count


def test_copies_form_one_group_without_a_variant_or_a_mirror_image():
    part = create_part()
    quarter_turn = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])
    cycle = np.eye(4)[[1, 2, 0, 3]]
    shapes = [
        sample_mesh(part, 0),
        sample_mesh(part.copy().apply_scale(25.4).apply_translation([900, 0, -3]), 0),
        sample_mesh(part.subdivide(), 1),
        sample_mesh(part, 2, is_cloud=True),
        sample_mesh(part, 3, is_cloud=True, count=500),
        sample_mesh(part.copy().apply_transform(quarter_turn), 4),
        sample_mesh(part.copy().apply_transform(cycle), 5),
        sample_mesh(create_part(stud_height=0.46), 6),
        sample_mesh(part.copy().apply_scale([1, -1, 1]), 0),
    ]
    assert find_groups(shapes) == ([[0, 1, 2, 3, 4, 5, 6]], 0)


@pytest.mark.parametrize("seed", range(3))
def test_clouds_match_only_clouds_of_the_same_surface(seed):
    part, other = create_part(), create_part(stud_height=1)
    references = np.stack([sample_mesh(mesh, seed)[0] for mesh in (other, part)])
    meshes = part, other, trimesh.creation.box((4, 2, 0.4))
    samples = np.stack([sample_mesh(mesh, 10 + seed)[0] for mesh in meshes])
    assert match_duplicates(TEST, samples, references).tolist() == [1, 0, -1]


def test_sparse_clouds_match_only_if_their_points_coincide():
    first, second = (sample_mesh(create_part(), seed, count=128)[0] for seed in (0, 1))
    shuffled = first[np.random.default_rng(0).permutation(1024)]
    assert find_groups([(cloud, None) for cloud in (first, second, shuffled)]) == ([[0, 2]], 0)


def test_degenerate_clouds_are_compared_without_an_error():
    generator = np.random.default_rng(0)
    line, plane = (generator.random((2, 1024, 3)) * mask for mask in ([1, 0, 0], [1, 2, 0]))
    pair = np.resize(np.eye(3)[:2], (1024, 3))
    clouds = normalize(np.stack([*line, *plane, pair, pair[::-1] * 2]))
    groups, _ = find_groups([(cloud, None) for cloud in clouds])
    assert [2, 3] in groups
    assert all(len({index // 2 for index in group}) == 1 for group in groups)


def test_pairs_beyond_the_limit_are_counted_unless_exhaustive(monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_VERIFIED_COUNT", 0)
    shapes = [sample_mesh(create_part(), seed) for seed in (0, 0, 1)]
    assert find_groups(shapes) == ([[0, 1]], 1)
    assert find_groups(shapes, is_exhaustive=True) == ([[0, 1, 2]], 0)


def test_mesh_distances_and_alignment_match_worked_values():
    box = trimesh.creation.box((2, 4, 6))
    surface = MeshSurface(np.array(box.triangles))
    points = np.array([[1, 0.3, 0], [1.25, 1, 1], [0, 1.9, 0.2], [0.1, 0, 0]])
    assert surface.find_contacts(points).distances == pytest.approx([0, 0.25, 0.1, 0.9], abs=1e-6)
    moved = (trimesh.sample.sample_surface(box, 200, seed=0)[0] - [0.02, 0, -0.03]) / 1.02
    scale, shift = fit_alignment(moved, surface)
    assert [scale, *shift] == pytest.approx([1.02, 0.02, 0, -0.03], abs=1e-4)
