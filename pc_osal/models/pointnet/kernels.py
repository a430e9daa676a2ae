"""Triton kernels for a linear map, BatchNorm and ReLU on every point, with or without pooling.

`inputs` is [rows, INPUTS] and `weight` [OUTPUTS, INPUTS]; WIDTH is INPUTS rounded up to a power of
two. PRECISION is that of a product's factors: "tf32x3" (as accurate as float32), "tf32" or "bf16".
Sums are in float32 and in a fixed order, so a seeded run is bitwise reproducible.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as declarations of its own types.

import triton
import triton.language as tl


@triton.jit
def _load_tile(matrix, rows, columns, height, stride):
    """Load a tile of `matrix`, zero-padded out of bounds."""
    is_inside = (rows[:, None] < height) & (columns[None, :] < stride)
    return tl.load(matrix + rows[:, None] * stride + columns[None, :], is_inside, other=0.0)


@triton.jit
def _store_tile(matrix, rows, columns, height, stride, tile):
    is_inside = (rows[:, None] < height) & (columns[None, :] < stride)
    tl.store(matrix + rows[:, None] * stride + columns[None, :], tile, is_inside)


@triton.jit
def _round_values(values, PRECISION: tl.constexpr):
    if PRECISION == "bf16":
        rounded = values.to(tl.bfloat16)
    elif PRECISION == "tf32":
        # Tensor cores truncate the last 13 bits, which would bias every product toward zero.
        bits = (values.to(tl.int32, bitcast=True) + 4096) & -8192
        rounded = tl.where(values == values, bits.to(tl.float32, bitcast=True), values)
    else:
        rounded = values.to(tl.float32)
    return rounded


@triton.jit
def _accumulate_dot(left, right, total, PRECISION: tl.constexpr):
    if PRECISION == "bf16":
        total = tl.dot(left, right, total)
    else:
        total = tl.dot(left, right, total, input_precision=PRECISION)
    return total


@triton.jit
def _compute_scale_and_shift(gamma, beta, mean, variance, eps, channels, OUTPUTS: tl.constexpr):
    is_valid = channels < OUTPUTS
    deviation = tl.sqrt(tl.load(variance + channels, is_valid, other=1.0) + eps)
    scale = tl.load(gamma + channels, is_valid, other=0.0) / deviation
    shift = tl.load(beta + channels, is_valid, other=0.0)
    return scale, shift - scale * tl.load(mean + channels, is_valid, other=0.0)


@triton.jit
def _apply_relu(values):
    return tl.where(values < 0, 0.0, values)  # keeps NaN


@triton.jit
def sum_products(
    inputs, outputs, outputs_grad, partial_sums, count, share,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, PRECISION: tl.constexpr,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Store left.T @ inputs [OUTPUTS, INPUTS] and left's column sums for each `share` rows.

    Left is the gradient with respect to the ReLU's input. If `outputs_grad` is None, both factors
    are the inputs minus their first row, which gives their moments without cancellation.
    """
    first = tl.program_id(0).to(tl.int64) * share
    channels, columns = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS), tl.arange(0, WIDTH)
    products = tl.zeros((CHANNELS, WIDTH), tl.float32)
    sums = tl.zeros((ROWS, CHANNELS), tl.float32)
    for offset in range(0, share, ROWS):
        rows = first + offset + tl.arange(0, ROWS)
        right = _load_tile(inputs, rows, columns, count, INPUTS).to(tl.float32)
        if outputs_grad is None:
            right -= tl.load(inputs + columns, columns < INPUTS, other=0.0)[None, :]
            left = _load_tile(inputs, rows, channels, count, INPUTS).to(tl.float32)
            left -= tl.load(inputs + channels, channels < INPUTS, other=0.0)[None, :]
            is_counted = rows[:, None] < count
        else:
            left = _load_tile(outputs_grad, rows, channels, count, OUTPUTS).to(tl.float32)
            is_counted = _load_tile(outputs, rows, channels, count, OUTPUTS) > 0
        factor = _round_values(tl.where(is_counted, left, 0.0), PRECISION)
        products = _accumulate_dot(
            tl.trans(factor), _round_values(right, PRECISION), products, PRECISION
        )
        sums += factor.to(tl.float32)
    pointer = partial_sums + tl.program_id(0) * (OUTPUTS * INPUTS + OUTPUTS)
    _store_tile(pointer, channels, columns, OUTPUTS, INPUTS, products)
    tl.store(pointer + OUTPUTS * INPUTS + channels, tl.sum(sums, 0), channels < OUTPUTS)


@triton.jit
def compute_batch_statistics(
    inputs, moments, weight, input_mean, weighted_covariance, mean, variance,
    running_mean, running_variance, batches_tracked, momentum, count, unbiasing,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Store the statistics of the linear map's outputs, given `moments` from `sum_products`."""
    channels, columns = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS), tl.arange(0, WIDTH)
    is_valid, is_input = channels < OUTPUTS, columns < INPUTS
    weights = _load_tile(weight, channels, columns, OUTPUTS, INPUTS)
    offset = tl.load(moments + INPUTS * INPUTS + columns, is_input, other=0.0) / count
    weighted = tl.zeros((CHANNELS, WIDTH), tl.float32)
    for first in tl.static_range(0, WIDTH, 16):
        block = first + tl.arange(0, 16)
        covariance = _load_tile(moments, block, columns, INPUTS, INPUTS) / count
        block_offsets = (
            tl.load(moments + INPUTS * INPUTS + block, block < INPUTS, other=0.0) / count
        )
        covariance -= block_offsets[:, None] * offset[None, :]
        block_weights = _load_tile(weight, channels, block, OUTPUTS, INPUTS)
        weighted = _accumulate_dot(block_weights, covariance, weighted, "tf32x3")
    center = offset + tl.load(inputs + columns, is_input, other=0.0)
    means = tl.sum(weights * center[None, :], 1)
    variances = _apply_relu(tl.sum(weighted * weights, 1))

    _store_tile(weighted_covariance, channels, columns, OUTPUTS, INPUTS, weighted)
    tl.store(mean + channels, means, is_valid)
    tl.store(variance + channels, variances, is_valid)
    old = tl.load(running_mean + channels, is_valid)
    tl.store(running_mean + channels, old + momentum * (means - old), is_valid)
    old = tl.load(running_variance + channels, is_valid)
    tl.store(running_variance + channels, old + momentum * (variances * unbiasing - old), is_valid)
    if tl.program_id(0) == 0:
        tl.store(input_mean + columns, center, is_input)
        tl.atomic_add(batches_tracked, 1, sem="relaxed")


@triton.jit
def compute_activations(
    inputs, weight, gamma, beta, mean, variance, eps, outputs, count,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, PRECISION: tl.constexpr,
    STORED: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Store the layer's outputs, rounded to the precision STORED for the next layer's products."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    channels, columns = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS), tl.arange(0, WIDTH)
    scale, shift = _compute_scale_and_shift(gamma, beta, mean, variance, eps, channels, OUTPUTS)
    weights = _load_tile(weight, channels, columns, OUTPUTS, INPUTS) * scale[:, None]
    tile = _round_values(_load_tile(inputs, rows, columns, count, INPUTS), PRECISION)
    products = tl.zeros((ROWS, CHANNELS), tl.float32)
    products = _accumulate_dot(
        tile, tl.trans(_round_values(weights, PRECISION)), products, PRECISION
    )
    activations = _round_values(_apply_relu(products + shift[None, :]), STORED)
    _store_tile(outputs, rows, channels, count, OUTPUTS, activations)


@triton.jit
def pool_activations(
    inputs, weight, gamma, beta, mean, variance, eps, outputs, winners, points,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, PRECISION: tl.constexpr,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Store each cloud's maximum outputs and, unless `winners` is None, their point indices."""
    blocks = tl.cdiv(OUTPUTS, CHANNELS)
    cloud = (tl.program_id(0) // blocks).to(tl.int64)
    channels = tl.program_id(0) % blocks * CHANNELS + tl.arange(0, CHANNELS)
    columns = tl.arange(0, WIDTH)
    scale, shift = _compute_scale_and_shift(gamma, beta, mean, variance, eps, channels, OUTPUTS)
    weights = _round_values(
        _load_tile(weight, channels, columns, OUTPUTS, INPUTS) * scale[:, None], PRECISION
    )
    # Each tile element keeps a running maximum, so that threads synchronize only at the end.
    best = tl.full((CHANNELS, ROWS), float("-inf"), tl.float32)
    best_tile = tl.zeros((CHANNELS, ROWS), tl.int32)
    for first in range(0, points, ROWS):
        # Out-of-range rows repeat the cloud's last point, which cannot change a maximum.
        rows = tl.minimum(first + tl.arange(0, ROWS), points - 1)
        pointers = inputs + cloud * points * INPUTS + rows[:, None] * INPUTS + columns[None, :]
        tile = tl.load(pointers, columns[None, :] < INPUTS, other=0.0).to(weights.dtype)
        products = _accumulate_dot(weights, tl.trans(tile), tl.zeros_like(best), PRECISION)
        if winners is not None:
            best_tile = tl.where(products > best, first, best_tile)
        best = tl.maximum(best, products, propagate_nan=tl.PropagateNan.ALL)
    maxima = tl.max(best, 1)
    offsets = cloud * OUTPUTS + channels
    if winners is not None:
        best_rows = best_tile + tl.arange(0, ROWS)[None, :]
        first_best = tl.min(tl.where(best == maxima[:, None], best_rows, points - 1), 1)
        tl.store(winners + offsets, first_best, channels < OUTPUTS)
    maxima += tl.sum(tl.where(best == best, 0.0, best), 1)  # tl.max drops NaN
    tl.store(outputs + offsets, _apply_relu(maxima + shift), channels < OUTPUTS)


@triton.jit
def compute_parameter_gradients(
    inputs, outputs, outputs_grad, winners, partial_sums, parts, points, count,
    weight, gamma, mean, variance, eps, input_mean, weighted_covariance,
    weight_grad, gamma_grad, beta_grad, scaled_weight, through_statistics,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    """Store one channel's gradients, from `partial_sums` or its argmax in each of `parts` clouds.

    For `compute_input_gradients`, also store `scaled_weight` [INPUTS, OUTPUTS] and, in training,
    `through_statistics` [OUTPUTS, INPUTS + 1].
    """
    channel, columns = tl.program_id(0), tl.arange(0, WIDTH)
    is_input = columns < INPUTS
    products, sums = tl.zeros((ROWS, WIDTH), tl.float32), tl.zeros((ROWS,), tl.float32)
    for first in range(0, parts, ROWS):
        part = (first + tl.arange(0, ROWS)).to(tl.int64)
        is_part = part < parts
        is_inside = is_part[:, None] & is_input[None, :]
        if winners is None:
            pointers = partial_sums + part * (OUTPUTS * INPUTS + OUTPUTS)
            products += tl.load(
                pointers[:, None] + channel * INPUTS + columns[None, :], is_inside, 0.0
            )
            sums += tl.load(pointers + OUTPUTS * INPUTS + channel, is_part, other=0.0)
        else:
            index = part * OUTPUTS + channel
            grad = tl.load(outputs_grad + index, is_part, other=0.0)
            grad = tl.where(tl.load(outputs + index, is_part, other=0.0) > 0, grad, 0.0)
            rows = part * points + tl.load(winners + index, is_part, other=0)
            selected = tl.load(inputs + rows[:, None] * INPUTS + columns[None, :], is_inside, 0.0)
            products += grad[:, None] * selected
            sums += grad
    product, total = tl.sum(products, 0), tl.sum(sums, 0)

    weights = tl.load(weight + channel * INPUTS + columns, is_input, other=0.0)
    deviation = tl.sqrt(tl.load(variance + channel) + eps)
    scale = tl.load(gamma + channel) / deviation
    scale_grad = (tl.sum(product * weights, 0) - total * tl.load(mean + channel)) / deviation
    if through_statistics is not None:
        factor = scale_grad / deviation
        product -= total * tl.load(input_mean + columns, is_input, other=0.0)
        product -= factor * tl.load(weighted_covariance + channel * INPUTS + columns, is_input, 0.0)
        row = through_statistics + channel * (INPUTS + 1)
        tl.store(row + columns, scale * factor / count * weights, is_input)
        tl.store(row + INPUTS, scale * total / count)
    tl.store(weight_grad + channel * INPUTS + columns, scale * product, is_input)
    tl.store(gamma_grad + channel, scale_grad)
    tl.store(beta_grad + channel, total)
    scaled = _round_values(scale * weights, PRECISION)
    tl.store(scaled_weight + columns * OUTPUTS + channel, scaled, is_input)


@triton.jit
def compute_input_gradients(
    inputs, outputs, outputs_grad, winners, scaled_weight, input_mean, correction, inputs_grad,
    points,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, PRECISION: tl.constexpr,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    """Store grad @ scaled_weight.T - [inputs - input_mean, 1] @ correction for one tile."""
    tiles = tl.cdiv(points, ROWS)
    cloud = (tl.program_id(0) // tiles).to(tl.int64)
    rows, columns = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    start = cloud * points
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    for first in range(0, OUTPUTS, CHANNELS):
        channels = first + tl.arange(0, CHANNELS)
        if winners is None:
            grad = _load_tile(outputs_grad + start * OUTPUTS, rows, channels, points, OUTPUTS)
            is_active = _load_tile(outputs + start * OUTPUTS, rows, channels, points, OUTPUTS) > 0
            factor = _round_values(tl.where(is_active, grad.to(tl.float32), 0.0), PRECISION)
        else:
            # A dense product of mostly zeros, because atomic additions are nondeterministic.
            offsets, is_valid = cloud * OUTPUTS + channels, channels < OUTPUTS
            sparse = tl.load(outputs_grad + offsets, is_valid, other=0.0)
            sparse = tl.where(tl.load(outputs + offsets, is_valid, other=0.0) > 0, sparse, 0.0)
            sparse = _round_values(sparse, PRECISION)
            is_argmax = tl.load(winners + offsets, is_valid, other=0)[None, :] == rows[:, None]
            factor = tl.where(is_argmax, sparse[None, :], tl.zeros_like(sparse)[None, :])
        weights = _load_tile(scaled_weight, columns, channels, INPUTS, OUTPUTS)
        total = _accumulate_dot(factor, tl.trans(weights), total, PRECISION)
    if correction is not None:
        for first in range(0, INPUTS, CHANNELS):
            block = first + tl.arange(0, CHANNELS)
            centered = _load_tile(inputs + start * INPUTS, rows, block, points, INPUTS).to(
                tl.float32
            )
            centered -= tl.load(input_mean + block, block < INPUTS, other=0.0)[None, :]
            # The matrix is symmetric, and tensor cores read this orientation faster.
            matrix = _round_values(
                -_load_tile(correction, columns, block, INPUTS, INPUTS), PRECISION
            )
            total = _accumulate_dot(
                _round_values(centered, PRECISION), tl.trans(matrix), total, PRECISION
            )
        total -= tl.load(correction + INPUTS * INPUTS + columns, columns < INPUTS, 0.0)[None, :]
    _store_tile(inputs_grad + start * INPUTS, rows, columns, points, INPUTS, total)
