"""The settings and code versions that make two runs the same experiment. Imports no torch."""

from collections.abc import Mapping
from typing import Any

from pc_osal.runtime.user_code import compute_source_digest, is_code_reference

METHOD_VERSIONS = {"eb_osal_plus": 2, "kernel": 2, "ossl_plus": 2}
"""Increment a built-in method's version when its results change. Unlisted methods have version 1.

`kernel` is the open-set model, with the built-in fixed features.
"""

ARCHITECTURE_KEY = "preset.network.architecture"
CODE_PREFIX = "code."
OPTIONS_PREFIX = "strategy_options."

_IMPLICIT_VALUES = {"classifier": "strategy", "test_shift": "none", ARCHITECTURE_KEY: "pointnet"}
"""The values of settings in the runs that do not record them."""


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the nested `config` as a flat mapping with dotted keys, as on the command line."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        is_group = isinstance(value, Mapping)
        flat |= flatten_config(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
    return flat


def get_identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `config` that determine the results, under sorted dotted keys.

    Paths and hardware are omitted, as the data is compared by digest. So are the values that a
    missing entry implies, so that runs from before a setting existed equal later ones.
    """
    identity = {
        key: value
        for key, value in sorted(flatten_config(config).items())
        if key.startswith(OPTIONS_PREFIX)
        or not (_is_environment_key(key) or _is_implicit(key, value))
    }
    if "known_classes" in identity:
        identity["known_classes"] = sorted(identity["known_classes"])
        identity.pop("known_ratio", None)
    return identity


def get_code_versions(config: Mapping[str, Any]) -> dict[str, int | str | None]:
    """Return the version of each built-in method in `config`, and the digest of each user's."""
    settings = flatten_config(config)
    names = {key: settings.get(key) for key in ("strategy", "adapt")}
    if is_code_reference(settings.get(ARCHITECTURE_KEY)):
        names["backbone"] = settings[ARCHITECTURE_KEY]
    has_fixed_features = settings.get("preset.network", True) is None
    if names["strategy"] and (has_fixed_features or settings.get("classifier") == "kernel"):
        names["classifier"] = "kernel"
    return {
        key: compute_source_digest(name)
        if is_code_reference(name)
        else METHOD_VERSIONS.get(name, 1)
        for key, name in names.items()
        if name
    }


def _is_environment_key(key: str) -> bool:
    return key in ("out", "device", "threads", "model") or key.endswith(".root")


def _is_implicit(key: str, value: Any) -> bool:
    return value is None or value == (
        1 if key.startswith(CODE_PREFIX) else _IMPLICIT_VALUES.get(key)
    )
