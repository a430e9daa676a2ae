"""EB-OSAL (Lyu and Beksi), Algorithm 1, and the paper's two ablations."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from pc_osal.active.fits import Fit, NetworkFit
from pc_osal.active.strategies.base import (
    Selection,
    Strategy,
    make_batch_loss,
    top_scoring,
    train_classifier,
)
from pc_osal.active.workspace import StepLoss, Workspace
from pc_osal.energy.losses import compute_ekus_loss, compute_ess_loss
from pc_osal.energy.scores import compute_entropy, compute_free_energy, compute_informativeness
from pc_osal.models.training import iterate_batches
from pc_osal.replay import replayable

EKUS = "separator"


class EbOsal(Strategy):
    """Filters the pool to low-energy samples with EKUS, and ranks those with ESS."""

    def fit(self, workspace: Workspace) -> Fit:
        train_ekus(workspace)
        self._train_scorer(workspace)
        return NetworkFit(workspace, energy_role=EKUS)

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        # On fixed features this is the first training; otherwise the networks are up to date.
        networks = self.fit(fit.workspace)
        energy = networks.compute_unknown_scores(candidates)
        passed_count = int((energy < fit.workspace.backbone.energy.known_margin).sum())
        # If too few pass, the next-lowest energies fill the batch.
        kept = energy.argsort(stable=True)[: max(passed_count, count)]
        best, scores, _ = top_scoring(kept, self._compute_scores(networks, candidates[kept]), count)
        return Selection(candidates[best], {**scores, "energy": energy[best]}, passed_count)

    def get_filter_threshold(self, workspace: Workspace) -> float | None:
        return None if workspace.has_fixed_features else workspace.backbone.energy.known_margin

    def _train_scorer(self, workspace: Workspace) -> None:
        loss = partial(compute_ess_loss, settings=workspace.backbone.energy)
        train_classifier(workspace, replayable(loss))

    def _compute_scores(self, networks: Fit, rows: Tensor) -> Tensor:
        weight = networks.workspace.backbone.energy.energy_weight
        return compute_informativeness(networks.logits(rows), weight)


class EbOsalWithoutEss(EbOsal):
    """Filters with EKUS, and ranks by the entropy of a cross-entropy classifier."""

    def _train_scorer(self, workspace: Workspace) -> None:
        train_classifier(workspace)

    def _compute_scores(self, networks: Fit, rows: Tensor) -> Tensor:
        return compute_entropy(networks.logits(rows))


class EbOsalWithoutEkus(EbOsal):
    """Ranks the whole pool with ESS."""

    def fit(self, workspace: Workspace) -> Fit:
        self._train_scorer(workspace)
        return NetworkFit(workspace)

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        return top_scoring(
            candidates, self._compute_scores(self.fit(fit.workspace), candidates), count
        )

    def get_filter_threshold(self, workspace: Workspace) -> float | None:
        return None


def train_ekus(workspace: Workspace) -> None:
    """Train EKUS on three half-batches: labeled, pseudo-unknown, and for negative learning."""
    settings, pool = workspace.backbone.energy, workspace.pool_rows
    half_size = max(2, workspace.backbone.training.batch_size // 2)

    def mine_pseudo_unknowns(logits: Tensor) -> Tensor:
        count = math.ceil(settings.pseudo_unknown_share * len(pool))
        return top_scoring(pool, compute_free_energy(logits[pool]), count).rows

    @replayable
    def compute_loss(logits: Tensor, labels: Tensor) -> Tensor:
        pool_size = half_size if len(pool) else 0
        known, pseudo_unknown, unlabeled = logits.split([half_size, pool_size, pool_size])
        complementary = torch.randint(workspace.num_classes, (pool_size,), device=logits.device)
        return compute_ekus_loss(known, labels, pseudo_unknown, unlabeled, complementary, settings)

    def make_loss(network: nn.Module, steps: int) -> StepLoss:
        known, unlabeled = (
            iterate_batches(workspace.known_rows, half_size),
            iterate_batches(pool, half_size),
        )
        pseudo_unknown = iterate_batches(
            mine_pseudo_unknowns(workspace.compute_outputs(EKUS).logits), half_size
        )
        mining_interval = math.ceil(steps / settings.mining_passes)

        def draw_batch(step: int) -> tuple[Tensor, Tensor]:
            nonlocal pseudo_unknown
            if step > 0 and step % mining_interval == 0:
                logits = workspace.backbone.run_network(network, workspace.inputs).logits
                pseudo_unknown = iterate_batches(mine_pseudo_unknowns(logits), half_size)
            rows = next(known), next(pseudo_unknown), next(unlabeled)
            return torch.cat(rows), workspace.labels[rows[0]]

        return make_batch_loss(workspace, network, draw_batch, compute_loss)

    workspace.train_network(EKUS, make_loss, half_size)
