"""Views for sparse clouds, for a model that was fitted to meshes or dense scans."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pc_osal.clouds.features import read_sparsities
from pc_osal.models.training import draw_permutation
from pc_osal.storage.streaming import Inputs

_MAX_REFERENCE_COUNT = 1024
_MIN_SPARSITY = 0.5
_MAX_SPARSE_FRACTION = 0.1
"""In a pool with more sparse clouds, the labels teach the model their own views."""


class ViewImputer(NamedTuple):
    """Replaces a sparse cloud's view by that of the pool's shape with the nearest descriptor.

    Its own splats resemble no rendered surface, so the model would reject it as unknown.
    """

    views: Tensor
    """float16 [m, V]: the view parts of the reference shapes."""
    descriptors: Tensor
    """float16 [m, W]."""

    @classmethod
    def from_pool(cls, features: Inputs, part_widths: tuple[int, ...]) -> "ViewImputer | None":
        """Return the imputer for a pool's `features` of `views`; None if many are sparse."""
        sample = features[draw_permutation(len(features), "views")[:_MAX_REFERENCE_COUNT]]
        view_width = sample.shape[1] - sum(part_widths[1:])
        is_sparse = read_sparsities(sample[:, :view_width]) > _MIN_SPARSITY
        if is_sparse.float().mean() > _MAX_SPARSE_FRACTION:
            return None
        views, descriptors, *_ = sample[~is_sparse].half().split([view_width, *part_widths[1:]], 1)
        return cls(views.contiguous(), descriptors.contiguous())

    def impute_views(self, features: np.ndarray) -> np.ndarray:
        """Return a copy of `features` [n, D] in which the sparse clouds have other views."""
        view_width = self.views.shape[1]
        if features.shape[1] < view_width + self.descriptors.shape[1]:
            return features  # The scorer reports the invalid width.
        result = torch.tensor(features, dtype=torch.float32)
        is_sparse = read_sparsities(result[:, :view_width]) > _MIN_SPARSITY
        descriptors = result[is_sparse, view_width : view_width + self.descriptors.shape[1]]
        # In float64, the nearest reference does not depend on the size of the batch.
        nearest = torch.cdist(descriptors.double(), self.descriptors.cpu().double()).argmin(1)
        result[is_sparse, :view_width] = self.views.cpu()[nearest].float()
        return result.numpy()
