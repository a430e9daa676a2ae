"""The subcommands that take Hydra's key=value overrides."""

import re
import sys
from typing import Any, cast
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pc_osal.cli.error_handling import exit_on_error
from pc_osal.cli.hydra_settings import register_hydra_settings
from pc_osal.cli.job import Job
from pc_osal.cli.output_directories import (
    get_output_location,
    get_override_key,
    resolve_output_directories,
)
from pc_osal.cli.sweep import SweeperConfig
from pc_osal.errors import InputError, format_suggestion
from pc_osal.evaluation.identity import flatten_config
from pc_osal.modality.base import Modality
from pc_osal.runtime.extras import format_install_command

_DRY_RUN = "--dry-run"
_LAUNCHER_EXTRAS = {"ray": "ray", "submitit_local": "slurm", "submitit_slurm": "slurm"}


def launch_experiment(modality: Modality, subcommand: str, arguments: list[str]) -> None:
    is_dry_run = _DRY_RUN in arguments
    register_hydra_settings(SweeperConfig(modality.package, subcommand, is_dry_run))
    modality.register_schema()
    arguments = [_quote_path(argument) for argument in arguments if argument != _DRY_RUN]
    if any(re.fullmatch(r"\+*experiment=(?!null$).+", argument) for argument in arguments):
        # Hydra reads its mode before it composes config groups, so an experiment cannot set it.
        arguments.insert(0, "hydra.mode=MULTIRUN")

    @hydra.main(f"pkg://{modality.config_package}", subcommand)
    def run_job(config: DictConfig) -> None:
        # Handle errors here, because Hydra would prepend a line to the message.
        with exit_on_error(modality.command):
            hydra_config, swept_keys = HydraConfig.get(), None
            if hydra_config.mode == RunMode.MULTIRUN:  # The user has selected another sweeper.
                swept_keys = [
                    get_override_key(override)
                    for override in hydra_config.overrides.task
                    if override not in arguments
                ]
            location = get_output_location(config, hydra_config, swept_keys)
            job = Job.from_config(modality.package, subcommand, config, location.output_directory)
            (job,) = resolve_output_directories([job], [location])
            if is_dry_run:
                print(job.output_directory)
            else:
                job.run()

    # Hydra reads sys.argv, and prints exceptions itself unless HYDRA_FULL_ERROR is set.
    with (
        patch.object(sys, "argv", [f"{modality.command} {subcommand}", *arguments]),
        patch.dict("os.environ", HYDRA_FULL_ERROR="1"),
    ):
        try:
            run_job()
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(_format_hydra_error(error, modality, subcommand)) from error


def _quote_path(argument: str) -> str:
    """Quote a path or `columns`: Hydra rejects unquoted accents and brackets, and sweeps commas."""
    key, _, value = argument.partition("=")
    is_path = key in ("out", "model", "starting_models") or key.endswith((".root", ".columns"))
    # Unquoted, the leading backslashes of a network share would be an escape sequence.
    is_path = is_path or (key in ("strategy", "backbone") and "\\" in value and "," not in value)
    if not is_path or value == "null" or value.startswith(("'", '"')):
        return argument
    return "{}='{}'".format(key, re.sub(r"(\\*)('|$)", _escape_for_hydra, value))


def _escape_for_hydra(match: re.Match[str]) -> str:
    backslashes, quote = match.groups()
    return backslashes * 2 + (quote and "\\'")


def _format_hydra_error(error: Exception, modality: Modality, subcommand: str) -> str:
    text = str(error)
    if unknown_key := re.match(r"Could not override '([^']+)'", text):
        with hydra.initialize_config_module(modality.config_package):
            defaults = cast(dict[str, Any], OmegaConf.to_container(hydra.compose(subcommand)))
        key = unknown_key[1]
        hint = format_suggestion(key, [*defaults, *flatten_config(defaults)])
        command = f"{modality.command} {subcommand} --help"
        return f"'{key}' is not a setting of `{subcommand}`.{hint} `{command}` lists the settings."
    if missing := re.search(r"Could not find '([\w/]+)/(.*?)'.*?:\n(.*?)\nConfig", text, re.S):
        group, name, options = missing[1], missing[2], missing[3].split()
        if group == "hydra/launcher" and name in _LAUNCHER_EXTRAS:
            command = format_install_command(_LAUNCHER_EXTRAS[name])
            return f"{group}={name} requires an extra. Run `{command}`."
        return (
            f"{group}={name} is not one of {', '.join(options)}.{format_suggestion(name, options)}"
        )
    if isinstance(error, OverrideParseException):
        return f"Invalid override '{error.override}': expected the form key=value."
    causes = filter(None, (error, error.__cause__))
    return ": ".join(dict.fromkeys(str(cause).partition("\n")[0] for cause in causes))
