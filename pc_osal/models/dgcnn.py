"""DGCNN (Wang et al., ACM TOG 2019) for classification."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_NEGATIVE_SLOPE = 0.2


class Dgcnn(nn.Module):
    """Maps clouds [B, N, 3] to logits [B, num_classes]. The defaults are the published network.

    Args:
        edge_widths: Channels of the edge convolutions.
        pooled_width: Channels of the per-point layer whose maximum and mean are the global feature.
        head: Widths of the hidden layers after pooling.
        neighbor_count: The number of nearest points, in feature space, that each edge layer uses.
    """

    def __init__(
        self,
        num_classes: int,
        edge_widths: Sequence[int] = (64, 64, 128, 256),
        pooled_width: int = 1024,
        head: Sequence[int] = (512, 256),
        dropout: float = 0.5,
        neighbor_count: int = 20,
    ) -> None:
        super().__init__()
        self.edge_layers = nn.ModuleList(
            EdgeConvolution(*pair, neighbor_count) for pair in pairwise([3, *edge_widths])
        )
        self.point_layer = _make_dense_layer(sum(edge_widths), pooled_width)
        widths = [2 * pooled_width, *head]
        self.head = nn.Sequential(
            *(_make_dense_layer(*pair).append(nn.Dropout(dropout)) for pair in pairwise(widths))
        )
        self.output = nn.Linear(widths[-1], num_classes)

    def forward(self, clouds: Tensor) -> Tensor:
        return self.logits_and_features(clouds)[0]

    def logits_and_features(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits [B, num_classes] and the global features [B, 2 * pooled_width]."""
        stages = [clouds]
        for layer in self.edge_layers:
            stages.append(layer(stages[-1]))
        points = self.point_layer(torch.cat(stages[1:], 2).flatten(0, 1))
        points = points.unflatten(0, clouds.shape[:2])
        pooled = torch.cat([points.max(1).values, points.mean(1)], 1)
        return self.output(self.head(pooled)), pooled


class EdgeConvolution(nn.Module):
    """The maximum over neighbors j of LeakyReLU(BatchNorm(linear([x_j - x_i, x_i]))).

    The linear layer is a sum of one term of j and one of i, and the rest is monotonic in each
    channel, so the [B, N, k, C] tensor of edges is never materialized.
    """

    def __init__(self, input_width: int, output_width: int, neighbor_count: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * input_width, output_width, bias=False)
        self.norm = nn.BatchNorm1d(output_width)
        self.neighbor_count = neighbor_count

    def forward(self, points: Tensor) -> Tensor:
        neighbors, rows = self._find_neighbors(points), points.flatten(0, 1)
        difference_weight, center_weight = self.linear.weight.chunk(2, 1)
        neighbor_terms = rows @ difference_weight.mT
        center_terms = rows @ (center_weight - difference_weight).mT
        norm = self.norm
        mean, variance = norm.running_mean, norm.running_var
        if norm.training or mean is None or variance is None:
            mean, variance = self._update_statistics(neighbor_terms, center_terms, neighbors)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        maxima = functional.embedding_bag(neighbors, neighbor_terms * scale, mode="max")
        outputs = maxima + (center_terms - mean) * scale + norm.bias
        return functional.leaky_relu(outputs, _NEGATIVE_SLOPE).unflatten(0, points.shape[:2])

    @torch.no_grad()
    def _find_neighbors(self, points: Tensor) -> Tensor:
        """Return [B * N, k] indices into the flattened `points`. A point is its own neighbor."""
        batch_size, point_count = points.shape[:2]
        distances = torch.baddbmm(points.square().sum(2)[:, None], points, points.mT, alpha=-2)
        count = min(self.neighbor_count, point_count)
        indices = distances.topk(count, largest=False, sorted=False).indices
        offsets = point_count * torch.arange(batch_size, device=points.device)
        return (indices + offsets[:, None, None]).flatten(0, 1)

    def _update_statistics(
        self, neighbor_terms: Tensor, center_terms: Tensor, neighbors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the mean and variance over all edges, and update the running statistics."""
        edge_count, norm = neighbors.numel(), self.norm
        weights = (
            neighbors.flatten().bincount(minlength=len(neighbors)).to(center_terms) / edge_count
        )
        neighbor_mean, center_mean = weights @ neighbor_terms, center_terms.mean(0)
        neighbor_terms, center_terms = neighbor_terms - neighbor_mean, center_terms - center_mean
        local_means = functional.embedding_bag(neighbors, neighbor_terms, mode="mean")
        variance = weights @ neighbor_terms.square()
        variance = (variance + (center_terms * (center_terms + 2 * local_means)).mean(0)).relu()
        mean = neighbor_mean + center_mean
        if norm.running_mean is not None and norm.running_var is not None:
            assert norm.num_batches_tracked is not None
            norm.num_batches_tracked += 1
            momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
            norm.running_mean.lerp_(mean.detach(), momentum)
            norm.running_var.lerp_(variance.detach() * edge_count / (edge_count - 1), momentum)
        return mean, variance


def _make_dense_layer(input_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, output_width, bias=False),
        nn.BatchNorm1d(output_width),
        nn.LeakyReLU(_NEGATIVE_SLOPE),
    )
