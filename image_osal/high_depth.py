"""Conversion of pixel values of any type and range to 8 bits."""

import numpy as np
from PIL import Image

from pc_osal.errors import InputError

_WHITE_LEVELS = (1, 255, 4095, 65535)
_MIN_FILL_MAGNITUDE = 1e38
"""GIS programs fill missing pixels with the extremes of float32, often without declaring it."""
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}


def convert_to_8_bit(
    values: np.ndarray,
    alpha: np.ndarray | None = None,
    no_data: float | None = None,
    white_level: int | None = None,
    is_inverted: bool = False,
) -> Image.Image:
    """Return the gray, RGB or CMYK `values` [H, W, C] as an image; missing pixels are black.

    All channels share one scale, which preserves the hue.

    Args:
        alpha: The opacity [H, W], from 0 to 1. Transparent pixels do not affect the scale.
        no_data: The value that marks a pixel as missing, like NaN, if all its channels have it.
        white_level: The value of white. If None, it is inferred from the values.
        is_inverted: Whether the lowest value is white.
    """
    is_valid = np.ones(values.shape, bool)
    if values.dtype.kind == "f":
        is_valid = np.abs(values, dtype=np.result_type(values, np.float32)) < _MIN_FILL_MAGNITUDE
    if no_data is not None:
        with np.errstate(over="ignore"):
            is_missing = values == no_data
        # 0 is also a valid level of one channel. A value outside the 8-bit range is not.
        is_valid &= ~(is_missing.all(axis=2, keepdims=True) if 0 <= no_data <= 255 else is_missing)
    if not is_valid.any():
        raise InputError("has only NaN, infinite or no-data pixels; expected at least one value")
    black, white = 0.0, float(white_level or 0)
    if white_level is None:
        is_visible = is_valid if alpha is None else is_valid & (alpha[..., None] > 0)
        black, white = _infer_range(values[is_visible if is_visible.any() else is_valid])
    scaled = np.where(is_valid, values, values.dtype.type(0)).astype(
        np.result_type(values, np.float32)
    )
    scaled -= black
    scaled *= 255 / (white - black or 1)
    pixels = scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)
    pixels = (~pixels if is_inverted else pixels) * is_valid
    height, width, channel_count = pixels.shape
    image = Image.frombytes(_MODES[channel_count], (width, height), pixels.tobytes())
    if alpha is not None:
        image = image.convert("RGB") if image.mode == "CMYK" else image
        image.putalpha(Image.fromarray((alpha.clip(0, 1) * 255).round().astype(np.uint8)))
    return image


def normalize_alpha(alpha: np.ndarray) -> np.ndarray:
    """Scale `alpha` to float32 in [0, 1]; it may use fewer bits than its type, as colors do."""
    if alpha.dtype == np.uint8:
        return alpha / np.float32(255)
    alpha = np.nan_to_num(alpha.astype(np.float32))
    max_value = alpha.max()
    return alpha / np.float32(next((w for w in _WHITE_LEVELS if max_value <= w), max_value))


def _infer_range(values: np.ndarray) -> tuple[float, float]:
    """Return the values of black and white."""
    min_value, max_value = float(values.min()), float(values.max())
    # Scanners and cameras often store 8-bit or 12-bit values in a 16-bit file.
    white_levels = [white for white in _WHITE_LEVELS if white / 16 < max_value <= white]
    return (0.0, white_levels[0]) if white_levels and min_value >= 0 else (min_value, max_value)
