"""Hydra's own settings, which every primary config includes as `common/hydra@_global_`."""

from typing import cast

from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

from pc_osal.cli.setting_help import format_setting_descriptions
from pc_osal.cli.sweep import ResumableSweeper, SweeperConfig

_HELP_TEMPLATE = """\
Settings are key=value; -m sweeps over comma-separated values, and --dry-run lists the jobs.
threads=1 hydra/launcher=ray (or submitit_local, submitit_slurm) runs a sweep in parallel.

${pc_osal.config_groups:}
Settings:
${pc_osal.setting_descriptions:}
Current values:
$CONFIG
"""
_HIDDEN_GROUPS = {"common", "hydra", "run_scale", "recognize_scale"}


def register_hydra_settings(sweeper_config: SweeperConfig) -> None:
    # An experiment writes only to `out`, so Hydra's output directories and log files are disabled.
    settings = {
        "defaults": [
            {"override /hydra/job_logging": "none"},
            {"override /hydra/hydra_logging": "none"},
            {"override /hydra/sweeper": "resumable"},
        ],
        "hydra": {
            "output_subdir": None,
            "run": {"dir": "."},
            "sweep": {"dir": ".", "subdir": "."},
            "job": {"chdir": False},
            "help": {"template": _HELP_TEMPLATE},
        },
    }
    store = ConfigStore.instance()
    store.store("hydra", settings, group="common", package="_global_", replace=True)
    store.store("resumable", sweeper_config, group="hydra/sweeper", replace=True)
    Plugins.instance().register(ResumableSweeper)
    OmegaConf.register_resolver("pc_osal.config_groups", _format_config_groups, replace=True)
    OmegaConf.register_resolver(
        "pc_osal.setting_descriptions",
        lambda: _format_descriptions(sweeper_config.subcommand),
        replace=True,
    )


def _format_descriptions(subcommand: str) -> str:
    node = ConfigStore.instance().load(f"{subcommand}_schema.yaml").node
    return format_setting_descriptions(cast(type, OmegaConf.get_type(node)))


def _format_config_groups() -> str:
    """Return one help line per config group, without the groups that only hold defaults."""
    loader = GlobalHydra.instance().config_loader()
    return "".join(
        f"{group}: {', '.join(sorted(options))}\n"
        for group in sorted(set(loader.list_groups("")) - _HIDDEN_GROUPS)
        if (options := loader.get_group_options(group))
    )
