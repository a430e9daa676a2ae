"""Synthetic images: ten figures and patterns with random colors, positions and sizes."""

from collections.abc import Callable

import numpy as np

from pc_osal.data import Dataset, Split

_SIZE = 32
_SAMPLES_PER_CLASS = {"train": 150, "test": 40}


def _is_in_square(x: np.ndarray, y: np.ndarray, half_side: float = 0.85) -> np.ndarray:
    return np.maximum(abs(x), abs(y)) < half_side


# Each function maps coordinates (x, y) to the foreground mask of a figure spanning about [-1, 1].
_FIGURE_MASKS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "bars": lambda x, y: _is_in_square(x, y) & (np.cos(9 * x) > 0),
    "checks": lambda x, y: _is_in_square(x, y) & (np.sin(6 * x) * np.sin(6 * y) > 0),
    "crescent": lambda x, y: (np.hypot(x, y) < 1) & (np.hypot(x, y - 0.5) > 0.8),
    "cross": lambda x, y: _is_in_square(x, y, 1) & (np.minimum(abs(x), abs(y)) < 0.25),
    "disc": lambda x, y: np.hypot(x, y) < 1,
    "frame": lambda x, y: _is_in_square(x, y) & ~_is_in_square(x, y, 0.55),
    "ring": lambda x, y: abs(np.hypot(x, y) - 0.8) < 0.2,
    "square": _is_in_square,
    "stripes": lambda x, y: _is_in_square(x, y) & (np.cos(9 * y) > 0),
    "triangle": lambda x, y: (y < 0.8) & (1.8 * abs(x) < y + 1),
}


def generate_demo_dataset() -> Dataset:
    train, test = (_generate_split(name, count) for name, count in _SAMPLES_PER_CLASS.items())
    return Dataset("demo", list(_FIGURE_MASKS), train, test, synthetic=True)


def _generate_split(name: str, count: int) -> Split:
    rng = np.random.default_rng(list(name.encode()))
    return Split(
        np.concatenate([_draw_figures(figure, count, rng) for figure in _FIGURE_MASKS]),
        np.repeat(np.arange(len(_FIGURE_MASKS), dtype=np.int64), count),
        [f"{figure}_{name}_{index:03}" for figure in _FIGURE_MASKS for index in range(count)],
    )


def _draw_figures(figure: str, count: int, rng: np.random.Generator) -> np.ndarray:
    grid_y, grid_x = np.meshgrid(*[np.linspace(-1, 1, _SIZE)] * 2, indexing="ij")
    center_x, center_y, angle = rng.uniform(-0.25, 0.25, (3, count, 1, 1))
    scale = rng.uniform(0.5, 0.75, (count, 1, 1))
    x, y = (grid_x - center_x) / scale, (grid_y - center_y) / scale
    cos, sin = np.cos(angle), np.sin(angle)
    is_foreground = _FIGURE_MASKS[figure](x * cos - y * sin, x * sin + y * cos)
    foreground, background = (
        rng.uniform(*span, (count, 1, 1, 3)) for span in ((120, 255), (0, 110))
    )
    noise = rng.normal(0, 12, (count, _SIZE, _SIZE, 3))
    return (
        (np.where(is_foreground[..., None], foreground, background) + noise)
        .clip(0, 255)
        .astype(np.uint8)
    )
