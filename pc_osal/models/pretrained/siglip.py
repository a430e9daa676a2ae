"""A faster replacement for the transformer layers of SigLIP's towers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pc_osal.models.pretrained.quantization import Int8Linear

_KEPT_TOKEN_FRACTIONS = {1 / 12: 0.84, 3 / 12: 0.7, 5 / 12: 0.6}
"""By a layer's relative depth, the fraction of the patches that remain as tokens after it."""


class EncoderOutput(NamedTuple):
    last_hidden_state: Tensor


class FastEncoder(nn.Module):
    """Approximates transformers' `SiglipEncoder` for inference.

    Args:
        encoder: The encoder to replace.
        use_int8: Whether the linear layers are `Int8Linear`.
        merge_tokens: Whether to merge similar tokens, as in Bolya et al., "Token Merging" (ICLR
            2023), but by Ward's clustering. Two thirds of a rendered view are background.
    """

    def __init__(self, encoder: Any, use_int8: bool, merge_tokens: bool) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(_Layer(layer, use_int8) for layer in encoder.layers)
        self._kept_fractions: Mapping[int, float] = {
            round(depth * len(self.layers)): fraction
            for depth, fraction in _KEPT_TOKEN_FRACTIONS.items()
            if merge_tokens
        }

    def forward(self, inputs_embeds: Tensor, **_: object) -> EncoderOutput:
        """Encode unmasked tokens [n, T, D]. Merged patches get copies of their common token."""
        tokens = inputs_embeds.contiguous()
        sample_count, patch_count, _width = tokens.shape
        token_indices = torch.arange(patch_count, device=tokens.device).expand(sample_count, -1)
        log_sizes = None
        for index, layer in enumerate(self.layers):
            tokens = layer.attend(tokens, log_sizes).add_(tokens)
            if fraction := self._kept_fractions.get(index):
                count = max(1, round(fraction * patch_count))
                merged = [
                    merge_similar_tokens(*sample, count)
                    for sample in zip(tokens, token_indices, strict=True)
                ]
                tokens, token_indices, sizes = map(torch.stack, zip(*merged, strict=True))
                log_sizes = sizes.log()[:, None, None]
            tokens = layer.apply_mlp(tokens).add_(tokens)
        return EncoderOutput(tokens.take_along_dim(token_indices[..., None], 1))


class _Layer(nn.Module):
    def __init__(self, layer: Any, use_int8: bool) -> None:
        super().__init__()

        def join_linears(*linears: nn.Linear) -> nn.Module:
            weight = torch.cat([linear.weight for linear in linears])
            bias = torch.cat([linear.bias for linear in linears])
            if use_int8:
                return Int8Linear(weight, bias)
            joined = nn.Linear(weight.shape[1], len(weight), device="meta")
            joined.weight, joined.bias = nn.Parameter(weight), nn.Parameter(bias)
            return joined

        attention = layer.self_attn
        self.head_count = attention.num_heads
        self.attention_norm, self.mlp_norm = layer.layer_norm1, layer.layer_norm2
        self.attention_input = join_linears(attention.q_proj, attention.k_proj, attention.v_proj)
        self.attention_output = join_linears(attention.out_proj)
        self.mlp_input = join_linears(layer.mlp.fc1)
        self.mlp_output = join_linears(layer.mlp.fc2)
        # The exact GELU is within 0.0005 of its tanh approximation, and faster on a CPU.
        is_gelu = layer.mlp.config.hidden_act.startswith("gelu")
        self.activation = nn.GELU() if is_gelu and use_int8 else layer.mlp.activation_fn

    def attend(self, tokens: Tensor, log_sizes: Tensor | None) -> Tensor:
        """Apply self-attention, in which a merged token has the weight of all of its patches."""
        projected = self.attention_input(self.attention_norm(tokens))
        queries, keys, values = projected.unflatten(2, (3, self.head_count, -1)).permute(
            2, 0, 3, 1, 4
        )
        attended = functional.scaled_dot_product_attention(queries, keys, values, log_sizes)
        return self.attention_output(attended.transpose(1, 2).flatten(2))

    def apply_mlp(self, tokens: Tensor) -> Tensor:
        return self.mlp_output(self.activation(self.mlp_input(self.mlp_norm(tokens))))


def merge_similar_tokens(
    tokens: Tensor, token_indices: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Cluster one image's `tokens` [T, D] into `count`, by their directions.

    `token_indices` [P] is the token of each patch. Returns each cluster's mean over its patches
    [count, D], the new `token_indices`, and each cluster's number of patches [count].
    """
    from scipy.cluster.hierarchy import ward
    from scipy.spatial.distance import squareform

    directions = functional.normalize(tokens)
    distances = (2 - 2 * directions @ directions.T).clamp_min_(0).sqrt_().fill_diagonal_(0)
    condensed = squareform(distances[token_indices][:, token_indices].cpu().numpy(), checks=False)
    patch_count = len(token_indices)
    merges = ward(condensed)[: patch_count - count, :2].astype(int)
    roots = np.arange(2 * patch_count)
    for step in reversed(range(len(merges))):
        roots[merges[step]] = roots[patch_count + step]
    clusters = np.unique(roots[:patch_count], return_inverse=True)[1]
    new_indices = torch.from_numpy(clusters).to(tokens.device)
    sums = tokens.new_zeros(count, tokens.shape[1]).index_add_(
        0, new_indices, tokens[token_indices]
    )
    sizes = new_indices.bincount(minlength=count).to(tokens.dtype)
    return sums / sizes[:, None], new_indices, sizes
