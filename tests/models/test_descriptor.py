import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pc_osal.clouds.demo import GENERATORS, demo_clouds
from pc_osal.errors import InputError
from pc_osal.models.descriptor import compute_parts, describe, describe_parts
from pc_osal.models.descriptor.arrays import compute_dot, compute_dyad
from pc_osal.models.descriptor.neighbors import NeighborSearch
from pc_osal.models.descriptor.pose import align_heading, align_principal_axes
from pc_osal.models.descriptor.surface import center_points, estimate_surface
from pc_osal.models.descriptor.variants import UPSIDE_DOWN_COLUMNS, describe_two_poses
from pc_osal.models.kernel import KernelSpace, RidgeFit, encode_one_hot

both_variants = pytest.mark.parametrize("upright", [True, False])


def make_shapes(count=1, num_points=1024):
    return torch.tensor(
        np.concatenate([demo_clouds(name, count, num_points) for name in GENERATORS])
    )


def make_surface(clouds):
    return estimate_surface(center_points(clouds))


def sample_normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def sample_rotations(count):
    return torch.linalg.qr(sample_normal(count, 3, 3)).Q


def sample_headings(count):
    quarter_turn = torch.tensor([[0.0, 1, 0], [-1, 0, 0], [0, 0, 0]])
    return torch.linalg.matrix_exp(3 * sample_normal(count, 1, 1) * quarter_turn)


@pytest.fixture(scope="module")
def clouds():
    return make_shapes()


@pytest.fixture(scope="module")
def measure_change(clouds):
    """Return a function that measures descriptor changes in units of the median distance."""
    before = {upright: describe(clouds, upright) for upright in (True, False)}

    def measure_distances(changed, upright):
        distances = (describe(changed, upright) - before[upright]).norm(dim=1)
        return distances / torch.pdist(before[upright]).median()

    return measure_distances


def assert_unchanged(distances):
    assert distances.median() < 1e-3
    # Rounding can swap two points at one radius, and with them a few of the sampled pairs.
    assert distances.max() < 0.03


@both_variants
@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda clouds: clouds @ sample_headings(len(clouds)), id="heading"),
        pytest.param(lambda clouds: clouds * torch.tensor([-1, 1, 1]), id="mirror"),
        pytest.param(lambda clouds: clouds[:, sample_normal(1024).argsort()], id="order"),
        pytest.param(lambda clouds: clouds * 1e-9, id="size"),
        pytest.param(lambda clouds: clouds.double() * 30 + 5_400_000, id="position"),
    ],
)
def test_descriptor_is_invariant_to_transform(clouds, measure_change, transform, upright):
    assert_unchanged(measure_change(transform(clouds), upright))


def test_only_upright_variant_depends_on_rotation(clouds, measure_change):
    rotated = clouds @ sample_rotations(len(clouds))
    assert_unchanged(measure_change(rotated, upright=False))
    assert measure_change(rotated, upright=True).median() > 0.5


@both_variants
def test_descriptor_is_deterministic_and_batch_independent(clouds, upright):
    together = describe(clouds, upright)
    assert torch.equal(together, describe(clouds, upright))
    alone = torch.cat([describe(clouds[row, None], upright) for row in (0, 19)])
    torch.testing.assert_close(alone, together[[0, 19]], atol=1e-4, rtol=0)


@both_variants
@pytest.mark.parametrize(
    "perturb",
    [
        pytest.param(lambda clouds: clouds + 0.01 * sample_normal(*clouds.shape), id="noise"),
        pytest.param(lambda clouds: torch.cat([clouds, sample_normal(20, 8, 3)], 1), id="outliers"),
        pytest.param(lambda clouds: clouds[:, :512], id="sparse"),
        pytest.param(lambda clouds: make_shapes(num_points=5000), id="dense"),
    ],
)
def test_descriptor_is_robust_to_perturbation(clouds, measure_change, perturb, upright):
    assert measure_change(perturb(clouds), upright).median() < 0.5


@both_variants
@pytest.mark.parametrize(
    "cloud",
    [
        pytest.param(torch.ones(1, 3), id="one point"),
        pytest.param(torch.full((1024, 3), 0.3), id="one point repeated"),
        pytest.param(sample_normal(5, 3).repeat(205, 1), id="five points repeated"),
        pytest.param(sample_normal(500, 3) * torch.tensor([1, 1, 0]), id="flat"),
        pytest.param(sample_normal(500, 1) * torch.tensor([0, 0, 1]), id="vertical line"),
        pytest.param(torch.cat([sample_normal(1023, 3), torch.full((1, 3), 1e6)]), id="far stray"),
        pytest.param(sample_normal(100, 3).half(), id="float16"),
    ],
)
def test_degenerate_clouds_give_bounded_values(cloud, upright):
    values = describe(cloud[None], upright)
    assert values.dtype == torch.float32
    assert values.norm() < 10


@given(
    arrays(float, st.tuples(st.just(1), st.integers(1, 40), st.just(3)), elements=st.floats(-9, 9)),
    st.booleans(),
)
def test_any_small_cloud_gives_bounded_values(points, upright):
    assert describe(torch.tensor(points), upright).norm() < 10


@both_variants
def test_empty_batch_has_full_descriptor_dimension(upright):
    assert describe(torch.zeros(0, 1024, 3), upright).shape == (0, 1421)


@pytest.mark.parametrize("shape", [(1024, 3), (2, 0, 3), (2, 3, 1024)])
def test_invalid_tensor_shapes_are_rejected(shape):
    with pytest.raises(InputError, match=r"\[count, points, 3\]"):
        describe(torch.zeros(shape), upright=True)


def test_nan_is_rejected():
    with pytest.raises(InputError, match="NaN"):
        describe(torch.tensor([[[0, 0, 0], [1, torch.nan, 1]]]), upright=False)


def test_neighborhoods_identify_plane_and_line():
    [rotation] = sample_rotations(1)
    plane = make_surface((sample_normal(1, 1024, 3).erf() * torch.tensor([1, 1, 0])) @ rotation)
    assert (
        compute_dot(plane.fine.normal_tensor, compute_dyad(rotation[2].view(1, 3, 1))).median()
        > 0.999
    )
    assert plane.fine.scatter.median() < 0.25
    line = make_surface(sample_normal(1, 1024, 1).erf() * rotation[0])
    assert line.wide.linearity.median() > 0.99


def test_normal_tensor_is_squared_inverse_covariance(clouds):
    def unpack_matrices(packed):
        scale = torch.tensor([1, 1, 1, 2**-0.5, 2**-0.5, 2**-0.5])
        return (packed.mT.double() * scale)[..., [0, 5, 4, 5, 1, 3, 4, 3, 2]].unflatten(2, (3, 3))

    local = align_principal_axes(make_surface(clouds[:2])).wide
    expected = torch.linalg.matrix_power(unpack_matrices(local.covariance), -2)
    expected /= expected.diagonal(dim1=2, dim2=3).sum(-1)[..., None, None]
    torch.testing.assert_close(unpack_matrices(local.normal_tensor), expected, atol=1e-3, rtol=0)


def test_cars_are_aligned_with_x_axis():
    points = align_heading(make_surface(torch.tensor(demo_clouds("car", 5)))).points
    for covariance in points @ points.mT:
        assert covariance[0, 0] > covariance[1, 1]
        assert covariance[0, 1].abs() < 0.1 * covariance[0, 0]


@pytest.mark.parametrize(("upright", "min_accuracy"), [(True, 0.65), (False, 0.55)])
def test_demo_accuracy_with_eight_labels_per_class(upright, min_accuracy):
    features, labels = (
        describe(make_shapes(count=9), upright),
        torch.arange(20).repeat_interleave(9),
    )
    held_out = RidgeFit(KernelSpace.fit(features)(features), encode_one_hot(labels, 20)).held_out
    assert min_accuracy < (held_out.argmax(1) == labels).float().mean() < 0.95


def test_thread_count_is_restored_and_does_not_affect_values():
    clouds = torch.randn(40, 64, 3, generator=torch.Generator().manual_seed(0))
    original, results = torch.get_num_threads(), []
    for threads in 1, 2:
        torch.set_num_threads(threads)
        results.append(describe(clouds, upright=True))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(original)
    torch.testing.assert_close(*results)


@both_variants
@pytest.mark.parametrize("point_count", [1024, 300])
def test_accelerator_code_path_equals_numpy_code_path(clouds, upright, point_count):
    subset = clouds[::5, :point_count]
    actual = compute_parts(center_points(subset), upright)
    torch.testing.assert_close(actual, describe_parts(subset, upright), atol=1e-3, rtol=0)


@both_variants
def test_accelerator_code_path_creates_no_cpu_tensor(monkeypatch, upright):
    # Mixing a tensor on the meta device with one on the CPU raises an error, as with CUDA.
    monkeypatch.setattr(torch.Tensor, "cpu", lambda matrices: torch.ones(matrices.shape))
    values = compute_parts(center_points(torch.empty(2, 1500, 3, device="meta")), upright)
    assert torch.cat([*values.values()], 1).shape == (2, 1421)
    assert all(part.is_meta for part in values.values())


@pytest.mark.parametrize(("point_count", "stride"), [(64, 1), (512, 1), (512, 4), (301, 4)])
def test_neighbor_sums_equal_sums_over_all_pairs(point_count, stride):
    rng = np.random.default_rng(0)
    points = np.float32(rng.normal(size=(3, 3, point_count)) * rng.uniform(0.05, 0.6, (3, 3, 1)))
    radius = np.float32(rng.uniform(0.1, 0.4, (3, point_count)))
    moments = np.concatenate([np.ones_like(points[:, :1]), points, compute_dyad(points)], 1)
    squares = np.square(points[..., ::stride, None] - points[:, :, None]).sum(1)
    expected = moments[..., ::stride] @ np.maximum(0, 1 - squares / radius[:, None] ** 2)
    np.testing.assert_allclose(
        NeighborSearch(moments).sum_moments(radius, stride), expected, atol=1e-3
    )


def test_other_poses_equal_descriptors_of_rotated_clouds(clouds):
    clouds = clouds + 1e-3 * sample_normal(*clouds.shape)  # No pair of points is then level.
    axes = np.float32([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
    descriptors, alternatives = describe_two_poses(clouds, axes)
    assert torch.equal(descriptors, describe(clouds, upright=True))
    upside_down = describe(clouds * torch.tensor([1, -1, -1]), upright=True)
    rotated = describe(clouds @ torch.from_numpy(axes).T, upright=True)
    scale, width = torch.pdist(descriptors).median(), len(UPSIDE_DOWN_COLUMNS)
    for actual, expected in (
        (alternatives, rotated),
        (descriptors[:, UPSIDE_DOWN_COLUMNS], upside_down),
    ):
        assert_unchanged((actual - expected[:, :width]).norm(dim=1) / scale)
