"""Converting clouds in memory to the points that `read_cloud` returns for the same cloud's file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from pc_osal.clouds.formats.arrays import MAX_COLUMNS, is_channels_first, select_positions
from pc_osal.clouds.formats.organized import is_organized_cloud
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.clouds.geometry import is_normalized, turn_each_z_up
from pc_osal.clouds.sampling import POINT_COUNT, Sample, sample_shape
from pc_osal.clouds.shape_geometry import create_geometry, turn_geometry_z_up
from pc_osal.datasets.preprocessing import Preprocessor, RawSamples, convert_to_numpy
from pc_osal.errors import InputError
from pc_osal.rendering.geometry import Geometry
from pc_osal.storage.lazy_rows import (
    LazyRows,
    Rows,
    create_lazy_objects,
    get_block_slices,
    load_if_small,
)
from pc_osal.storage.streaming import StreamedTensor

Clouds = Rows | list[np.ndarray]
"""[B, N, C], or a list of [N, C] of different shapes."""


@dataclass(frozen=True)
class CloudPreprocessor(Preprocessor):
    """Drops invalid points, resamples to `POINT_COUNT`, and normalizes in float64."""

    training_point_count: int | None = None
    """A batch with this many points per cloud is not resampled. If None, no normalized batch is."""

    def __call__(self, samples: RawSamples, feature_count: int | None = None) -> Any:
        if isinstance(samples, StreamedTensor):
            return samples
        clouds = _parse_clouds(samples)
        if not isinstance(clouds, list) and clouds.ndim == 2:
            column_count = clouds.shape[1]
            if feature_count and (column_count == feature_count or column_count > MAX_COLUMNS):
                return samples
            clouds = np.asarray(clouds)[None]
        _require_cloud_shapes(clouds)
        point_count = self._get_point_count(clouds)
        if len(clouds) == 1:  # `LazyRows` would sample the cloud once more, to find its shape.
            return _sample_clouds(clouds, point_count, np.arange(1))
        result = LazyRows(partial(_sample_clouds, clouds, point_count), np.arange(len(clouds)))
        if isinstance(clouds, list):
            return load_if_small(result)
        if isinstance(clouds, LazyRows) or not clouds.flags.writeable:
            return result
        if all(_is_preprocessed(clouds[part], point_count) for part in get_block_slices(clouds)):
            return clouds
        return load_if_small(result)

    def bind_pool(self, pool: RawSamples) -> Self:
        point_count = None if isinstance(pool, StreamedTensor) else get_normalized_point_count(pool)
        return replace(self, training_point_count=point_count or POINT_COUNT)

    def _get_point_count(self, clouds: Clouds) -> int:
        if self.training_point_count is None:
            return get_normalized_point_count(clouds) or POINT_COUNT
        if not isinstance(clouds, list) and clouds.shape[1] == self.training_point_count:
            return self.training_point_count
        return POINT_COUNT


def preprocess_clouds(clouds: RawSamples, up_axis: str = "z") -> Rows:
    """Return z-up float32 [B, 1024, 3], equal to a project's result for the same clouds in files.

    `clouds` is [B, N, C], one [N, C] cloud or a list of clouds, with `up_axis` pointing up.
    """
    shape = list(getattr(clouds, "shape", ()))
    if len(shape) == 2 and shape[0] != 3 and shape[1] > MAX_COLUMNS:
        raise InputError(
            f"clouds must be shaped [B, N, C] or [N, C] with C <= {MAX_COLUMNS}; got {shape}, "
            "which is a feature matrix."
        )
    return rotate_z_up(CloudPreprocessor(POINT_COUNT)(clouds), up_axis)


def open_cloud_geometries(samples: RawSamples, up_axis: str | np.ndarray = "z") -> LazyRows:
    """Return the z-up `Geometry` of each cloud that `preprocess_clouds` accepts, on demand."""
    clouds = _parse_batch(samples)
    axes = np.broadcast_to(up_axis, len(clouds))

    def get_geometry(index: int) -> Geometry:
        return turn_geometry_z_up(
            create_geometry(Shape(_get_positions(clouds[index]))), axes[index]
        )

    return create_lazy_objects(get_geometry, len(clouds))


def map_masks_to_input(samples: RawSamples, masks: np.ndarray) -> np.ndarray | list[np.ndarray]:
    """Convert bool `masks` over the preprocessed points to masks over the points of `samples`.

    Returns [B, N], or a list of [N] if the clouds differ in their number of points.
    """
    clouds = _parse_batch(samples)
    input_masks = []
    for index, mask in enumerate(masks):
        cloud = clouds[index]
        source_indices = _sample_cloud(cloud, len(mask)).source_indices
        assert source_indices is not None
        input_mask = np.zeros(len(_get_positions(cloud)), bool)
        input_mask[source_indices[mask]] = True
        input_masks.append(input_mask)
    return np.stack(input_masks) if len({*map(len, input_masks)}) == 1 else input_masks


def rotate_z_up(clouds: Rows, up_axes: str | np.ndarray) -> Rows:
    """Turn `clouds` z-up, given one axis or one for each cloud; lazily if they are `LazyRows`."""
    if not isinstance(clouds, LazyRows):
        return turn_each_z_up(clouds, up_axes)
    axes = np.broadcast_to(up_axes, len(clouds))
    return LazyRows(lambda rows: turn_each_z_up(clouds[rows], axes[rows]), np.arange(len(axes)))


def get_normalized_point_count(samples: RawSamples) -> int | None:
    """Return N if `samples` is [B, N, 3] or [N, 3] and its first cloud is normalized, else None."""
    clouds = _parse_clouds(samples)
    if isinstance(clouds, list) or clouds.ndim not in (2, 3) or 0 in clouds.shape:
        return None
    point_count, column_count = clouds.shape[-2:]
    if column_count != 3:
        return None
    first = clouds[:1] if clouds.ndim == 3 else np.asarray(clouds)[None]
    return point_count if _is_preprocessed(first, point_count) else None


def _parse_batch(samples: RawSamples) -> Clouds:
    clouds = _parse_clouds(samples)
    is_single_cloud = not isinstance(clouds, list) and clouds.ndim == 2
    return np.asarray(clouds)[None] if is_single_cloud else clouds


def _parse_clouds(samples: Any) -> Clouds:
    if isinstance(samples, LazyRows):
        return samples
    is_object_array = isinstance(samples, np.ndarray) and samples.dtype == object
    if not (isinstance(samples, list | tuple) or (is_object_array and np.ndim(samples) > 0)):
        return _parse_array(samples, "clouds")
    arrays = [_parse_array(item, f"clouds[{index}]") for index, item in enumerate(samples)]
    return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays


def _parse_array(values: object, name: str) -> np.ndarray:
    array = convert_to_numpy(values, name)
    if {"x", "y", "z"} <= set(array.dtype.names or ()):
        return np.stack([array[axis].ravel() for axis in "xyz"], axis=1)
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold real numbers; got dtype {array.dtype}.")

    def iterate_blocks(size: int) -> Iterator[np.ndarray]:
        return (array[start : start + size] for start in range(0, len(array), size))

    is_organized = is_organized_cloud(array.shape, iterate_blocks)
    return array.reshape(-1, array.shape[-1]) if is_organized else array


def _require_cloud_shapes(clouds: Clouds) -> None:
    if isinstance(clouds, list):
        if not clouds:
            raise InputError("clouds must hold at least one cloud; got an empty list.")
        for index, cloud in enumerate(clouds):
            if cloud.ndim != 2 or cloud.shape[1] < 3:
                raise InputError(
                    f"clouds[{index}] must be shaped [N, C] with C >= 3; got {list(cloud.shape)}."
                )
    elif clouds.ndim != 3 or clouds.shape[2] < 3 or 0 in clouds.shape:
        raise InputError(
            "clouds must be shaped [B, N, C] or [N, C] with C >= 3, and not be empty; "
            f"got {list(clouds.shape)}."
        )


def _is_preprocessed(clouds: np.ndarray, point_count: int) -> bool:
    return clouds.shape[1:] == (point_count, 3) and bool(is_normalized(clouds).all())


def _sample_clouds(clouds: Clouds, point_count: int, indices: np.ndarray) -> np.ndarray:
    """Return float32 [len(indices), point_count, 3]."""
    if not isinstance(clouds, list) and clouds.shape[1:] == (point_count, 3):
        block = clouds[indices]
        if is_normalized(block).all():
            return block.astype(np.float32, copy=False)
    result = np.empty((len(indices), point_count, 3), np.float32)
    # One cloud at a time: the input clouds can be far larger than the result.
    for output, index in zip(result, indices.tolist(), strict=True):
        try:
            output[:] = _sample_cloud(clouds[index], point_count).points
        except InputError as error:
            raise InputError(f"The cloud at index {index} {error}.") from error
    return result


def _sample_cloud(cloud: np.ndarray, point_count: int) -> Sample:
    points = _get_positions(cloud)
    require_count_within_limit(len(points))
    if _is_preprocessed(points[None], point_count):
        return Sample(points, 0, np.arange(point_count))
    return sample_shape(Shape(points), point_count, seed=0)


def _get_positions(cloud: np.ndarray) -> np.ndarray:
    """Return positions [N, 3]. As in array files, a wide [C, N] array is transposed."""
    return select_positions(cloud[None])[0] if is_channels_first(cloud.shape) else cloud[:, :3]
