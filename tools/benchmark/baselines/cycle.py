"""A conventional implementation of one EB-OSAL cycle: the benchmark's baseline.

The networks are dense, a DataLoader augments one cloud at a time, and each of EKUS's three groups
has a separate forward pass. Only the settings come from pc_osal.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, RandomSampler

from benchmark.baselines.pointnet import BaselinePointNet, make_dense_layers, make_point_layers
from pc_osal.clouds.presets import Network, Preset
from pc_osal.settings import Energy


class BaselineCloudDataset(Dataset):
    def __init__(
        self, clouds: np.ndarray, labels: np.ndarray, rows: np.ndarray, points: int, augment: bool
    ) -> None:
        self.clouds, self.labels, self.rows = clouds, labels, rows
        self.points, self.augment = points, augment

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        cloud, label = self.clouds[self.rows[index]], int(self.labels[self.rows[index]])
        if not self.augment:
            return torch.tensor(cloud[: self.points]), label
        if self.points < len(cloud):
            cloud = cloud[np.random.permutation(len(cloud))[: self.points]]
        angle = np.random.uniform(0, 2 * np.pi)
        cos, sin = np.cos(angle), np.sin(angle)
        cloud = cloud @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        cloud += np.clip(0.01 * np.random.randn(*cloud.shape), -0.05, 0.05)
        return torch.from_numpy(cloud).float(), label


class BaselineReducedPointNet(nn.Module):
    """PointNet without T-Nets, as in the `cpu` preset; its orthogonality penalty is 0."""

    def __init__(self, num_classes: int, settings: Network) -> None:
        super().__init__()
        self.points = make_point_layers(3, *settings.widths)
        self.head = nn.Sequential(
            make_dense_layers(settings.widths[-1], *settings.head),
            nn.Dropout(settings.dropout),
            nn.Linear(settings.head[-1], num_classes),
        )

    def forward(self, clouds: Tensor) -> tuple[Tensor, float]:
        return self.head(self.points(clouds.mT).max(2).values), 0.0


def make_baseline_network(num_classes: int, settings: Network) -> nn.Module:
    if settings.feature_transform:
        return BaselinePointNet(num_classes, settings.dropout)
    return BaselineReducedPointNet(num_classes, settings)


def compute_energy(logits: Tensor) -> Tensor:
    return -torch.logsumexp(logits, 1)


def compute_baseline_ekus_loss(
    network: nn.Module,
    groups: tuple[Tensor, Tensor, Tensor],
    labels: Tensor,
    complementary: Tensor,
    settings: Energy,
) -> Tensor:
    """Return the EKUS loss; `groups` are the labeled, pseudo-unknown and unlabeled clouds."""
    (known, pseudo_unknown, unlabeled), penalties = zip(*map(network, groups), strict=True)
    known_energy, unknown_energy = compute_energy(known), compute_energy(pseudo_unknown)
    hinge = functional.relu(known_energy - settings.known_margin).pow(2).mean()
    hinge = hinge + functional.relu(settings.unknown_margin - unknown_energy).pow(2).mean()
    complementary_probability = functional.softmax(unlabeled, 1).gather(1, complementary[:, None])
    return (
        hinge
        + settings.contrastive_weight * (known_energy.mean() - unknown_energy.mean())
        - settings.negative_learning_weight
        * torch.log((1 - complementary_probability).clamp_min(1e-12)).mean()
        + settings.cross_entropy_weight * functional.cross_entropy(known, labels)
        + sum(penalties) / 3
    )


def compute_baseline_ess_loss(
    network: nn.Module, clouds: Tensor, labels: Tensor, settings: Energy
) -> Tensor:
    logits, penalty = network(clouds)
    excess = functional.relu(compute_energy(logits) - settings.scorer_margin).pow(2).mean()
    loss = functional.cross_entropy(logits, labels) + settings.scorer_margin_weight * excess
    return loss + penalty


class BaselineCycle:
    """One cycle. `labels` is -1 for unlabeled clouds; each network trains for `max_steps` steps."""

    def __init__(
        self,
        clouds: np.ndarray,
        labels: np.ndarray,
        preset: Preset,
        device: str = "cpu",
        workers: int = 0,
    ) -> None:
        self.clouds, self.labels, self.preset = clouds, labels, preset
        self.device, self.workers, self.num_classes = device, workers, int(labels.max()) + 1
        self.known, self.pool = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
        self.ekus, self.ess = (
            make_baseline_network(self.num_classes, preset.network).to(device) for _ in range(2)
        )

    def score_pool(self) -> None:
        """Compute the pool energies for the next query's filter and for pseudo-unknown mining."""
        self.pool_energy = compute_energy(
            self._compute_logits(self.ekus, self.clouds, self.pool)
        ).cpu()

    def train_networks(self) -> None:
        settings, size = self.preset.energy, self.preset.training.batch_size
        mined = self.pool_energy.topk(math.ceil(settings.pseudo_unknown_share * len(self.pool)))
        groups = self.known, self.pool[mined.indices.numpy()], self.pool
        iterators = [self._iterate_training_batches(rows, size // 2) for rows in groups]

        def compute_ekus_loss() -> Tensor:
            clouds, (labels, _, _) = zip(*map(next, iterators), strict=True)
            complementary = torch.randint_like(labels, self.num_classes)
            return compute_baseline_ekus_loss(self.ekus, clouds, labels, complementary, settings)

        self._minimize_loss(self.ekus, compute_ekus_loss)
        known = self._iterate_training_batches(self.known, size)
        self._minimize_loss(
            self.ess, lambda: compute_baseline_ess_loss(self.ess, *next(known), settings)
        )

    def query(self, count: int, candidate_count: int) -> np.ndarray:
        """Return the `count` most informative indices of the `candidate_count` lowest in energy."""
        self.score_pool()
        rows = self.pool[self.pool_energy.argsort()[:candidate_count].numpy()]
        logits = self._compute_logits(self.ess, self.clouds, rows)
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
        score = entropy + self.preset.energy.energy_weight * compute_energy(logits)
        return rows[score.topk(count).indices.cpu().numpy()]

    def score_clouds(self, clouds: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the logits [n, K] and the unknown scores [n]; higher means more likely unknown."""
        rows = np.arange(len(clouds))
        return self._compute_logits(self.ess, clouds, rows), compute_energy(
            self._compute_logits(self.ekus, clouds, rows)
        )

    def _iterate_training_batches(
        self, rows: np.ndarray, size: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        dataset = BaselineCloudDataset(
            self.clouds, self.labels, rows, self.preset.network.points, True
        )
        sampler = RandomSampler(dataset, num_samples=self.preset.training.max_steps * size)
        for clouds, labels in DataLoader(dataset, size, sampler=sampler, num_workers=self.workers):
            yield clouds.to(self.device), labels.to(self.device)

    def _minimize_loss(self, network: nn.Module, compute_loss: Callable[[], Tensor]) -> None:
        training = self.preset.training
        optimizer = torch.optim.Adam(network.parameters(), training.learning_rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, training.max_steps)
        network.train()
        for _ in range(training.max_steps):
            optimizer.zero_grad()
            compute_loss().backward()
            optimizer.step()
            schedule.step()

    @torch.no_grad()
    def _compute_logits(self, network: nn.Module, clouds: np.ndarray, rows: np.ndarray) -> Tensor:
        network.eval()
        dataset = BaselineCloudDataset(
            clouds, np.zeros(len(clouds)), rows, self.preset.network.points, False
        )
        loader = DataLoader(dataset, self.preset.training.batch_size, num_workers=self.workers)
        return torch.cat([network(batch.to(self.device))[0] for batch, _ in loader])
