"""The registry of strategies by name."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from pc_osal.active.strategies.badge import Badge
from pc_osal.active.strategies.base import Strategy
from pc_osal.active.strategies.bual import Bual
from pc_osal.active.strategies.coreset import Coreset
from pc_osal.active.strategies.e2oal import E2oal
from pc_osal.active.strategies.eaoa import Eaoa
from pc_osal.active.strategies.eb_osal import EbOsal, EbOsalWithoutEkus, EbOsalWithoutEss
from pc_osal.active.strategies.eb_osal_plus import EbOsalPlus
from pc_osal.active.strategies.entropy import Entropy
from pc_osal.active.strategies.eoal import Eoal
from pc_osal.active.strategies.lfosa import Lfosa
from pc_osal.active.strategies.margin import Margin
from pc_osal.active.strategies.mqnet import MqNet
from pc_osal.active.strategies.random import Random
from pc_osal.errors import InputError, require_choice
from pc_osal.runtime.user_code import compute_object_digest, is_code_reference, load_definition

STRATEGIES: dict[str, type[Strategy]] = {
    "eb_osal_plus": EbOsalPlus,
    "eb_osal": EbOsal,
    "eb_osal_no_ekus": EbOsalWithoutEkus,
    "eb_osal_no_ess": EbOsalWithoutEss,
    "random": Random,
    "entropy": Entropy,
    "margin": Margin,
    "coreset": Coreset,
    "badge": Badge,
    "lfosa": Lfosa,
    "mqnet": MqNet,
    "bual": Bual,
    "eoal": Eoal,
    "eaoa": Eaoa,
    "e2oal": E2oal,
}


def find_strategy(strategy: str | Strategy, options: Mapping[str, Any] | None = None) -> Strategy:
    """Return the strategy for a built-in name, `file.py:Class` or `package.module:Class`.

    `options` are the keyword arguments of its constructor.
    """
    if isinstance(strategy, Strategy):
        if options:
            raise InputError(
                f"strategy_options={dict(options)} cannot be applied to a strategy instance. Pass "
                "them to its constructor."
            )
        return strategy
    if not isinstance(strategy, str):
        raise InputError(f"strategy must be a name or an instance of Strategy; got {strategy!r}.")
    if is_code_reference(strategy):
        strategy_type = load_definition("strategy", strategy, Strategy)
    else:
        require_choice("strategy", strategy, STRATEGIES)
        strategy_type = STRATEGIES[strategy]
    try:
        signature(strategy_type).bind(**options or {})
    except TypeError as error:
        names = ", ".join(signature(strategy_type).parameters) or "none"
        raise InputError(
            f"Invalid strategy_options for strategy={strategy}: {error}. Its options are: {names}."
        ) from error
    return strategy_type(**options or {})


def describe_strategy(strategy: Strategy) -> dict[str, Any]:
    """Return the entries `strategy`, `strategy_options` and `code` that identify an instance."""
    strategy_type, attributes = type(strategy), dict(vars(strategy))
    options = {
        name: attributes.pop(name)
        for name in signature(strategy_type).parameters
        if isinstance(attributes.get(name), str | int | float)
    }
    name = next((name for name, known in STRATEGIES.items() if known is strategy_type), None)
    if name is not None:
        defaults = vars(strategy_type())
        changed = {
            key: value for key, value in vars(strategy).items() if value != defaults.get(key)
        }
        return {"strategy": name, "strategy_options": changed}
    code = {"strategy": compute_object_digest(strategy_type, attributes)}
    return {"strategy": strategy_type.__name__, "strategy_options": options, "code": code}
