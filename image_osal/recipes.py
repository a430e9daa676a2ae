"""Overrides of the default settings for each data set. This module does not import torch.

A recipe is nested like the Hydra configuration, so the command line and the Python API share it.
"""

from typing import Any

Recipe = dict[str, Any]

_DIGIT_DATASETS = ("mnist", "svhn")
_OPEN_SET_RATIOS = {"mnist": 0.6, "svhn": 0.6, "cifar10": 0.6, "tinyimagenet": 0.1}
_MAGNITUDES = {"mnist": 8, "svhn": 18, "tinyimagenet": 9}
_LARGE_IMAGE_DATASETS = ("tinyimagenet", "folder")


def build_recipe(subcommand: str, preset: str, data: str) -> Recipe:
    parts = [
        _build_run_recipe(preset, data)
        if subcommand == "run"
        else _build_recognize_recipe(preset, data)
    ]
    if preset == "paper" and data in _LARGE_IMAGE_DATASETS:
        parts.append({"preset": {"network": {"size": 64}}})
    if (preset, data) == ("cpu", "demo"):
        parts.append({"preset": {"training": {"max_steps": 60}}})
    # The open-set recipe flips digits too.
    if data in _DIGIT_DATASETS and (subcommand, preset) != ("recognize", "paper"):
        parts.append({"preset": {"augmentation": {"flip": False}}})
    return merge_recipes(*parts)


def merge_recipes(*recipes: Recipe) -> Recipe:
    """Merge `recipes` recursively; later values override earlier ones."""
    result: Recipe = {}
    for key, value in (item for recipe in recipes for item in recipe.items()):
        is_nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merge_recipes(result[key], value) if is_nested else value
    return result


def _build_run_recipe(preset: str, data: str) -> Recipe:
    if data == "demo":
        return {"known_ratio": 0.3, "cycles": 4, "budget": 60}
    if preset != "paper":
        return {}
    return {"budget": 1500, "seed_share": 0.01 if data in ("cifar10", *_DIGIT_DATASETS) else 0.08}


def _build_recognize_recipe(preset: str, data: str) -> Recipe:
    settings: Recipe = {"known_ratio": _OPEN_SET_RATIOS.get(data, 0.4)}
    if data == "demo":
        settings["training_length"] = 1
    elif data in _DIGIT_DATASETS:
        settings["ossl"] = {"known_threshold": 0.8, "flat_threshold": 0.02}
    elif data == "tinyimagenet":
        settings["ossl"] = {"known_threshold": 0.3, "extractor_rate": 1e-4}
    return (
        merge_recipes(settings, _build_open_set_training_recipe(data))
        if preset == "paper"
        else settings
    )


def _build_open_set_training_recipe(data: str) -> Recipe:
    """Return the training settings of OSSL's starting model, from Vaze et al. (ICLR 2022)."""
    settings: Recipe = {
        "preset": {
            "network": {"architecture": "classifier32"},
            "training": {"learning_rate": 0.1, "weight_decay": 1e-4, "epochs": 600},
            "augmentation": {
                "magnitude": _MAGNITUDES.get(data, 6),
                "turn_and_shift": data not in _DIGIT_DATASETS,
            },
        },
        "warmup_share": 10 / 600,
        "restarts": 2,
    }
    if data != "tinyimagenet":
        return settings
    adam = {"optimizer": "adam", "learning_rate": 0.01, "weight_decay": 0.0}
    # With this smoothing no softmax output reaches mu, so use the partition of OSSL's code release.
    smoothed = {"label_smoothing": 0.9, "ossl": {"partition": "normalized"}}
    return merge_recipes(settings, {"preset": {"training": adam}}, smoothed)
