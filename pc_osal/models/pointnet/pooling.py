"""The maxima of `outputs @ pooling.T` over each cloud's points, which are most of PointNet's cost.

`outputs` is a tile [clouds, points, channels] and `pooling` is [pooled channels, channels]. The
product routine depends on the processor's capabilities and never on a timing, so that a seeded run
repeats itself.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.int8 import Int8Weight, supports_int8

_PRODUCTS_PER_CLOUD = 2**20
_ONEDNN_PRODUCTS_PER_TILE = 2**22
"""oneDNN allocates each result, and glibc maps new pages for every allocation above 32 MiB."""
_MIN_WIDTH = 128
_MIN_INT8_CHANNEL_COUNT, _MIN_INT8_POINT_COUNT, _MIN_INT8_POOLED_COUNT = 128, 128, 512
"""Below these sizes, quantization costs about as much as the int8 product saves."""
_MAX_ACTIVATION = 255


class MaxPool:
    """Computes the maxima of tiles with at most as many clouds as `first_tile` [clouds, points, _].

    With `allows_int8`, a large float32 product on an x86 processor only selects each channel's
    point, in int8. The result is the float32 value at that point: at most the true maximum, and
    below it only if the two points are within the quantization error.
    """

    def __init__(self, first_tile: Tensor, pooling: Tensor, allows_int8: bool = False) -> None:
        clouds, points, _ = first_tile.shape
        is_float32 = pooling.dtype == torch.float32
        self._pooling = pooling
        self._uses_int8 = allows_int8 and is_float32 and _prefers_int8(pooling, points)
        uses_convolution = is_float32 and prefers_onednn(pooling.device)
        width = _PRODUCTS_PER_CLOUD // points
        if self._uses_int8 or uses_convolution:
            width = min(width, _ONEDNN_PRODUCTS_PER_TILE // (clouds * points))
        parts = pooling.split(max(_MIN_WIDTH, width))
        self._multipliers: list[Callable[[Tensor], Tensor]]
        if self._uses_int8:
            self._multipliers = [Int8Weight(part).multiply_rows for part in parts]
        elif uses_convolution:
            self._multipliers = [partial(_multiply_by_convolution, part) for part in parts]
        else:
            buffer = pooling.new_empty(clouds * points * len(parts[0]))
            self._multipliers = [
                partial(_multiply_into_buffer, buffer, part.mT.contiguous()) for part in parts
            ]

    def compute_maxima(self, outputs: Tensor) -> Tensor:
        """Return the maxima [clouds, pooled channels]."""
        if self._uses_int8:
            return self.find_maxima(outputs)[0]
        rows = outputs.flatten(0, 1)
        products = (multiply(rows).view(*outputs.shape[:2], -1) for multiply in self._multipliers)
        return torch.cat([part.amax(1) for part in products], 1)

    def find_maxima(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the maxima and the indices of their points, each [clouds, pooled channels]."""
        if not self._uses_int8:
            return self._search_products(outputs)
        # A shift for each channel and a scale for each cloud leave the argmax unchanged.
        minima = outputs.amin(1, keepdim=True)
        extents = (outputs.amax(1, keepdim=True) - minima).amax(2, keepdim=True)
        scales = (_MAX_ACTIVATION / extents.clamp_min(1e-20)).expand_as(minima).contiguous()
        integers = torch.addcmul(0.5 - minima * scales, outputs, scales).to(torch.uint8)
        argmax = self._search_products(integers)[1]
        first_rows = torch.arange(len(outputs))[:, None] * outputs.shape[1]
        selected = outputs.flatten(0, 1).index_select(0, (argmax + first_rows).flatten())
        maxima = selected.view(len(outputs), *self._pooling.shape).mul_(self._pooling).sum(2)
        return maxima + 0 * extents[:, 0], argmax  # A non-finite input must give NaN.

    def _search_products(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        (clouds, points, _), results = outputs.shape, []
        for multiply in self._multipliers:
            # Channels-last pooling is torch's only vectorized argmax: 20x faster than `max`.
            image = multiply(outputs.flatten(0, 1)).view(clouds, points, 1, -1).permute(0, 3, 1, 2)
            results.append(functional.max_pool2d(image, (points, 1), return_indices=True))
        maxima, argmax = (torch.cat(parts, 1)[..., 0, 0] for parts in zip(*results, strict=True))
        return maxima, argmax


def prefers_onednn(device: torch.device) -> bool:
    """Return whether `device` is an AMD processor with AVX-512, which `torch.mm` does not use."""
    capabilities = torch.cpu.get_capabilities()
    is_amd = capabilities.get("sse4a", False)  # No other vendor implements SSE4a.
    return (
        device.type == "cpu"
        and is_amd
        and capabilities.get("avx512_f", False)
        and torch.backends.mkldnn.is_available()
    )


def _prefers_int8(pooling: Tensor, point_count: int) -> bool:
    pooled_count, channel_count = pooling.shape
    return (
        channel_count >= _MIN_INT8_CHANNEL_COUNT
        and point_count >= _MIN_INT8_POINT_COUNT
        and pooled_count >= _MIN_INT8_POOLED_COUNT
        and supports_int8(pooling.device)
    )


def _multiply_into_buffer(buffer: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
    width = columns.shape[1]
    return torch.mm(rows, columns, out=buffer[: len(rows) * width].view(-1, width))


def _multiply_by_convolution(weight: Tensor, rows: Tensor) -> Tensor:
    """Return `rows @ weight.T`, computed by oneDNN as a channels-last 1 x 1 convolution."""
    image = rows[None, :, None].permute(0, 3, 1, 2)
    products = torch.mkldnn_convolution(
        image, weight[..., None, None], None, [0, 0], [1, 1], [1, 1], 1
    )
    return products[0, ..., 0].mT.contiguous()
