"""A shape's mesh or scan, as opposed to the sampled cloud that the networks read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pc_osal.rendering.splats import Splats, estimate_splats

Color = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Geometry:
    """A mesh or a cloud, with the same center, scale and axes as the shape's sampled cloud."""

    points: np.ndarray
    """float32 [N, 3], finite. Parts that the sampled cloud misses can exceed the unit sphere."""
    triangles: np.ndarray | None = None
    """[F, 3] indices into `points`, in any winding order; None for a cloud."""
    colors: np.ndarray | None = None
    """uint8 [N, 3]: the RGB color of each point."""
    face_colors: np.ndarray | None = None
    """uint8 [F, 3]: the RGB color of each triangle. At most one kind of color is set."""
    scale: float | None = None
    """The length, in the source file's units, of one unit of `points`; None if it is unknown."""

    @property
    def extent(self) -> np.ndarray | None:
        """float64 [3]: the bounding box's size in the source file's units; None if unknown."""
        minimum, maximum = compute_bounds(self.points)
        return None if self.scale is None else (maximum - minimum) * np.float64(self.scale)

    @property
    def is_sparse_cloud(self) -> bool:
        """Whether there are too few distinct points to form a surface."""
        return self.triangles is None and self.splats.tones is not None

    @cached_property
    def splats(self) -> Splats:
        """The normals and the radius with which a cloud's points are drawn."""
        return estimate_splats(self.points)


def compute_bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum [3] and maximum [3] of `points` [N, 3]."""
    # Reductions along the last axis are several times faster than across rows of length 3.
    columns = np.ascontiguousarray(points.T)
    return columns.min(axis=1), columns.max(axis=1)


def compute_bounding_sphere(geometry: Geometry) -> tuple[np.ndarray, float]:
    """Return the bounding box's center [3], and the positive radius that encloses what is drawn."""
    minimum, maximum = compute_bounds(geometry.points)
    offsets = geometry.points - (center := (minimum + maximum) / 2)
    radius = float(np.einsum("ni,ni->n", offsets, offsets).max()) ** 0.5
    margin = geometry.splats.display_radius if geometry.triangles is None else 0
    return center, (radius + margin) or 1.0
