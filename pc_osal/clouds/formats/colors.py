"""Conversion of colors and textures to sRGB uint8. Invalid colors never make a file unreadable."""

import io
import warnings
from collections.abc import Container, Sequence
from pathlib import Path

import numpy as np

DEFAULT_COLOR = (180, 180, 180)
"""For the parts without a color in a shape whose other parts have one."""

_CHANNEL_NAMES = (
    ("red", "green", "blue"),
    ("r", "g", "b"),
    ("diffuse_red", "diffuse_green", "diffuse_blue"),
)
_TEXTURE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TGA", "GIF")
_TEXTURE_SIZE = (256, 256)
_MAX_DECODED_PIXELS = 2048**2
"""A larger texture would take much longer to decode than its mesh. JPEG is decoded reduced."""


def find_channel_names(names: Container[str]) -> Sequence[str]:
    """Return the names of the red, green and blue channels among `names`, or an empty sequence."""
    return next((group for group in _CHANNEL_NAMES if all(n in names for n in group)), ())


def convert_colors(values: np.ndarray) -> np.ndarray | None:
    """Return uint8 [N, 3] for `values` [N, 3] that range up to 1, 255 or 65,535.

    Returns None if all are black or all are white, which writers store for a shape without colors.
    """
    if values.dtype != np.uint8:
        values = np.nan_to_num(values.astype(np.float32), posinf=0)
        maximum = values.max(initial=0)
        values *= 255 if maximum <= 1.001 else 1 if maximum <= 255 else 1 / 257
        values = np.rint(values.clip(0, 255)).astype(np.uint8)
    return values if values.any() and values.min() < 255 else None


def encode_srgb(linear: np.ndarray) -> np.ndarray:
    """Convert linear intensities in [0, 1] to sRGB values in [0, 1]."""
    linear = np.nan_to_num(linear).clip(0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def repeat_color(color: Sequence[float] | np.ndarray, count: int) -> np.ndarray:
    """Return uint8 [count, 3] for one sRGB `color` with channels in [0, 1]."""
    channels = np.nan_to_num(np.resize(np.asarray(color, float), 3)).clip(0, 1)
    return np.tile(np.rint(channels * 255).astype(np.uint8), (count, 1))


def load_texture(source: Path | bytes | None) -> np.ndarray | None:
    """Return the image in `source` as uint8 [H, W, 3]; None if it is invalid or too large."""
    if source is None:
        return None
    from PIL import Image

    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=_TEXTURE_FORMATS) as image,
        ):
            image.draft("RGB", _TEXTURE_SIZE)
            if image.width * image.height > _MAX_DECODED_PIXELS:
                return None
            return np.asarray(image.convert("RGB"))
    except Exception:  # Pillow raises many exception types for a corrupt image.
        return None


def sample_texture(texture: np.ndarray, uv: np.ndarray) -> np.ndarray:
    """Return uint8 [N, 3] of a repeating `texture` at `uv` [N, 2], with v = 0 at the top."""
    uv = np.nan_to_num(uv, posinf=0, neginf=0)
    size = np.array(texture.shape[1::-1])
    columns, rows = np.minimum((np.where(uv == 1, uv, uv % 1) * size).astype(int), size - 1).T
    return texture[rows, columns]
