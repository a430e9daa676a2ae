"""The `backbone` setting, which selects the network of a preset. This module imports no torch."""

from dataclasses import replace
from typing import Any

from pc_osal.errors import InputError
from pc_osal.runtime.user_code import is_code_reference


def select_architecture(preset: Any, backbone: str | None) -> Any:
    """Return `preset` with `backbone` as its network's architecture, unless that is None."""
    if backbone is None:
        return preset
    if not isinstance(backbone, str):
        raise InputError(f"backbone must be a built-in name or FILE.py:NAME; got {backbone!r}.")
    if preset.network is None:
        raise InputError(
            f"backbone={backbone} requires a preset that trains a network, 'cpu' or 'paper'; got "
            f"'{preset.name}'."
        )
    return replace(preset, network=replace(preset.network, architecture=backbone))


def get_custom_architecture(preset: Any) -> str | None:
    """Return the `FILE.py:NAME` of the network of `preset`, or None if it has no such network."""
    architecture = preset.network and preset.network.architecture
    return architecture if is_code_reference(architecture) else None
