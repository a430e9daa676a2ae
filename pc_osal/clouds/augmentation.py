"""Batched transforms of z-up clouds [B, N, 3], computed on the device of the input."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

JITTER_SIGMA = 0.01
MAX_JITTER = 0.05


def sample_rotations(count: int, upright: bool, device: torch.device | None = None) -> Tensor:
    """Return uniform random rotations [count, 3, 3]: about z if `upright`, otherwise in SO(3)."""
    if upright:
        angles = torch.rand(count, device=device) * (2 * math.pi)
        zeros = torch.zeros_like(angles)
        first = torch.stack([angles.cos(), angles.sin(), zeros], 1)
        third = torch.stack([zeros, zeros, zeros + 1], 1)
    else:
        first, other = functional.normalize(torch.randn(2, count, 3, device=device), dim=2)
        third = functional.normalize(torch.linalg.cross(first, other))
    return torch.stack([first, torch.linalg.cross(third, first), third], 1)


def augment_clouds(clouds: Tensor, point_count: int, upright: bool) -> Tensor:
    """Select `point_count` random points per cloud, then rotate and jitter them."""
    if point_count < clouds.shape[1]:
        clouds = clouds[:, torch.randperm(clouds.shape[1], device=clouds.device)[:point_count]]
    jitter = torch.randn_like(clouds).mul_(JITTER_SIGMA).clamp_(-MAX_JITTER, MAX_JITTER)
    return jitter.baddbmm_(clouds, sample_rotations(len(clouds), upright, clouds.device))


def subsample_points(clouds: Tensor, point_count: int) -> Tensor:
    """Select `point_count` points per cloud with a fixed permutation.

    The selection is deterministic, and representative even if the points are sorted.
    """
    if point_count >= clouds.shape[1]:
        return clouds
    return clouds[:, _get_fixed_permutation(clouds.shape[1], clouds.device)[:point_count]]


@cache
def _get_fixed_permutation(length: int, device: torch.device) -> Tensor:
    return torch.randperm(length, generator=torch.Generator().manual_seed(0)).to(device)
