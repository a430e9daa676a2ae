"""Detection of duplicates: fingerprints propose pairs, and a comparison of the samples decides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from pc_osal.models.clustering import find_neighbors
from pc_osal.models.features import FeatureExtractor
from pc_osal.rendering.geometry import Geometry
from pc_osal.runtime.progress import track_progress
from pc_osal.storage.lazy_rows import Rows
from pc_osal.storage.streaming import validate_samples

MAX_SCREENED_COUNT, MAX_VERIFIED_COUNT = 1500, 300
"""The numbers of pairs, other than identical ones, to which a search is limited."""
_CANDIDATE_COUNT = 6
_NEAREST_NEIGHBOR_FACTOR = 1.7
_MAX_CACHED_PROFILES = 4096


class DuplicateTest(ABC):
    """Decides whether two samples of one modality are the same object, without labels.

    A similarity is 1 for identical samples, between 0 and 1 for other duplicates, and otherwise 0.
    """

    key: ClassVar[str]
    """Identifies the test in caches. It must change whenever its results do."""
    max_distance: ClassVar[float]
    """The Euclidean distance of fingerprints above which only nearest neighbors are compared."""

    @abstractmethod
    def compute_fingerprints(self, samples: Tensor) -> Tensor:
        """Return short vectors [n, d] for `samples` [n, ...]."""

    @abstractmethod
    def create_profile(
        self, sample: np.ndarray, load_geometry: Callable[[], Geometry | None]
    ) -> Any:
        """Return what the comparisons take."""

    @abstractmethod
    def screen_pair(self, first: Any, second: Any) -> float | None:
        """Return the similarity of two profiles quickly, or None to defer to `verify_pair`."""

    def verify_pair(self, first: Any, second: Any) -> float:
        """Return the similarity of two profiles that `screen_pair` leaves undecided."""
        raise NotImplementedError

    def compare_pair(self, first: Any, second: Any) -> float:
        similarity = self.screen_pair(first, second)
        return self.verify_pair(first, second) if similarity is None else similarity

    @property
    def extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.compute_fingerprints, self.key)


class DuplicateGroups(NamedTuple):
    groups: list[dict[int, float]]
    """For each group of at least two samples, their similarities to it by sample index."""
    unchecked_count: int
    """The number of candidate pairs that exceeded the limits."""


def match_duplicates(
    test: DuplicateTest,
    samples: Rows,
    references: Rows,
    geometries: Rows | None = None,
    reference_geometries: Rows | None = None,
) -> np.ndarray:
    """Return, for each of `samples`, the index of a duplicate in `references`, or -1.

    Both are preprocessed, as `ProjectMedium.read_samples` returns them. Geometries, in the axes of
    their samples, let the test tell shapes apart that differ only in small details.
    """
    matches = np.full(len(samples), -1)
    if len(samples) == 0 or len(references) == 0:
        return matches
    queries, targets = (
        test.extractor.compute_features(validate_samples(rows), "cpu")
        for rows in (samples, references)
    )
    distances, neighbors = find_neighbors(queries, targets, _CANDIDATE_COUNT)
    get_sample = _create_profile_loader(test, samples, geometries)
    get_reference = _create_profile_loader(test, references, reference_geometries)
    for index, rank in (distances <= test.max_distance).nonzero().tolist():
        reference = int(neighbors[index, rank])
        if matches[index] < 0 and test.compare_pair(get_sample(index), get_reference(reference)):
            matches[index] = reference
    return matches


def group_duplicates(
    test: DuplicateTest,
    samples: Rows,
    fingerprints: Tensor,
    geometries: Rows | None = None,
    is_exhaustive: bool = False,
    progress: bool = False,
) -> DuplicateGroups:
    """Return the groups of duplicates among `samples`, which have `fingerprints` [n, d].

    Two groups merge only if their roots match, so a sequence of slightly different samples does
    not become one group. Unless `is_exhaustive`, the least promising pairs beyond
    `MAX_SCREENED_COUNT` and `MAX_VERIFIED_COUNT` stay unchecked.
    """
    get_profile, partition = _create_profile_loader(test, samples, geometries), _Partition()
    pairs = _find_candidate_pairs(fingerprints, test.max_distance)
    seen: set[tuple[int, int]] = set()
    screened_count = verified_count = unchecked_count = 0
    for index, pair in enumerate(track_progress(pairs, "comparing candidates", progress)):
        if screened_count >= MAX_SCREENED_COUNT and not is_exhaustive:
            unchecked_count += len(pairs) - index
            break
        first, second = sorted(map(partition.get_root, pair))
        if first == second or (first, second) in seen:
            continue
        seen.add((first, second))
        profiles = get_profile(first), get_profile(second)
        similarity = test.screen_pair(*profiles)
        screened_count += similarity != 1
        if similarity is None and (is_exhaustive or verified_count < MAX_VERIFIED_COUNT):
            similarity, verified_count = test.verify_pair(*profiles), verified_count + 1
        if similarity is None:
            unchecked_count += 1
        elif similarity > 0:
            partition.merge_groups(first, second, similarity)
    return DuplicateGroups(list(partition.groups.values()), unchecked_count)


class _Partition:
    """Disjoint groups of indices. Each has a root, and each member a similarity to the group."""

    def __init__(self) -> None:
        self.groups: dict[int, dict[int, float]] = {}
        self._roots: dict[int, int] = {}

    def get_root(self, index: int) -> int:
        return self._roots.get(index, index)

    def get_group(self, root: int) -> dict[int, float]:
        return self.groups.get(root, {root: 1.0})

    def merge_groups(self, first: int, second: int, similarity: float) -> None:
        """Merge the smaller of two roots' groups into the larger."""
        if len(self.get_group(first)) < len(self.get_group(second)):
            first, second = second, first
        group = self.groups[first] = self.get_group(first)
        for index, score in self.get_group(second).items():
            group[index], self._roots[index] = min(score, similarity), first
        self.groups.pop(second, None)


def _find_candidate_pairs(fingerprints: Tensor, max_distance: float) -> list[tuple[int, int]]:
    """Return the index pairs of near `fingerprints`, the most promising first.

    Those are the pairs that are much closer to each other than to their other neighbors.
    """
    distances, neighbors = find_neighbors(fingerprints, fingerprints, _CANDIDATE_COUNT + 1)
    indices = torch.arange(len(neighbors))[:, None].expand_as(neighbors)
    is_candidate = (distances <= max_distance) & (neighbors != indices)
    is_candidate[:, 1] |= distances[:, 1] <= _NEAREST_NEIGHBOR_FACTOR * max_distance
    first, second = indices[is_candidate], neighbors[is_candidate]
    radii = distances[:, -1].clamp(max_distance / 2, 2 * max_distance)
    order = (distances[is_candidate] / (radii[first] + radii[second])).argsort(stable=True)
    return list(zip(first[order].tolist(), second[order].tolist(), strict=True))


def _create_profile_loader(
    test: DuplicateTest, samples: Rows, geometries: Rows | None
) -> Callable[[int], Any]:
    @lru_cache(_MAX_CACHED_PROFILES)
    def load_profile(index: int) -> Any:
        return test.create_profile(
            samples[index], lambda: None if geometries is None else cast(Any, geometries[index])
        )

    return load_profile
