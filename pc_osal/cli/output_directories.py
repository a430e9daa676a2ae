"""Selects each job's output directory."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf

from pc_osal.cli.job import Job
from pc_osal.errors import InputError
from pc_osal.evaluation.identity import CODE_PREFIX, OPTIONS_PREFIX, get_identity
from pc_osal.evaluation.results import RESULTS_FILE, compute_short_digest, read_results

_MAX_NAME_BYTES = 88
_UNNAMED_KEYS = {"data.root", "unknowns.root", "device", "threads", "starting_models"}


@dataclass(frozen=True)
class OutputLocation:
    output_directory: Path
    """Used unless `search_directory` already contains the same experiment."""
    sweep_directory: Path
    """The directory shared by all jobs of the sweep."""
    search_directory: Path | None
    """Searched, with its subdirectories, for results with the same settings."""


def get_output_location(
    config: DictConfig, hydra: HydraConf, swept_keys: Collection[str] | None = None
) -> OutputLocation:
    """Return a job's output location. `swept_keys` is None outside a sweep."""
    overrides = {get_override_key(text): unescape_override(text) for text in hydra.overrides.task}
    template = cast(dict[str, Any], OmegaConf.to_container(config))["out"]
    out = Path(_resolve_out(config)).expanduser()
    if "out" in overrides or hydra.runtime.choices.get("experiment") or "${" not in template:
        if swept_keys is None:
            return OutputLocation(out, out, None)
        name = _format_directory_name(overrides[key] for key in overrides if key in swept_keys)
        if not name and any(out.glob(f"*/{RESULTS_FILE}")):  # A single job joins an earlier sweep.
            name = _format_directory_name(
                overrides[key] for key in sorted(overrides) if key != "out"
            )
        return OutputLocation(out / name, out, out)

    # The default `out` interpolates the main settings. Other overrides become a suffix.
    omitted = {key.removesuffix(".name") for key in re.findall(r"\$\{([\w.]+)\}", template)}
    omitted |= _UNNAMED_KEYS - set(swept_keys or ())
    suffix = _format_directory_name(overrides[key] for key in sorted(overrides.keys() - omitted))
    return OutputLocation(out.with_name(f"{out.name}-{suffix}") if suffix else out, out.parent, out)


def resolve_output_directories(
    jobs: Sequence[Job], locations: Sequence[OutputLocation]
) -> list[Job]:
    """Redirect each job without results to an existing directory with the same settings, if any.

    A directory's name depends on the overrides as typed, and changes when a sweep gains a key. A
    job whose directory has the results of other code gets a new one, named after its own code.
    """
    used_directories = {job.output_directory for job in jobs}
    read_settings = cache(_read_stored_settings)
    resolved = []
    for job, location in zip(jobs, locations, strict=True):
        if location.search_directory:
            job = _avoid_other_code(job, location.sweep_directory)
        if location.search_directory and not (job.output_directory / RESULTS_FILE).exists():
            settings = job.settings
            for directory, stored in read_settings(location.search_directory).items():
                if directory not in used_directories and not _find_changed_keys(stored, settings):
                    job = replace(job, output_directory=directory)
                    used_directories.add(directory)
                    break
        resolved.append(job)
    return resolved


def unescape_override(override: str) -> str:
    """Remove the backslashes that Hydra adds when it expands a sweep."""
    return re.sub(r"\\(\W)", r"\1", override)


def get_override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _resolve_out(config: DictConfig) -> str:
    """Resolve `config.out` with `strategy` sanitized, as it may contain path separators."""
    if (strategy := config.get("strategy")) is None:
        return config.out
    config.strategy = _format_directory_name([strategy])
    out = config.out
    config.strategy = strategy
    return out


def _format_directory_name(overrides: Iterable[str]) -> str:
    text = ",".join(overrides)
    name = re.sub(r"[^\w.=,-]", "_", text).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return name if name == text else f"{name}-{compute_short_digest(text)}"


def _read_stored_settings(directory: Path) -> dict[Path, dict[str, Any]]:
    stored = {}
    for path in [directory / RESULTS_FILE, *sorted(directory.glob(f"*/{RESULTS_FILE}"))]:
        with suppress(InputError, OSError, KeyError):
            stored[path.parent] = get_identity(read_results(path.parent)["config"])
    return stored


def _avoid_other_code(job: Job, sweep_directory: Path) -> Job:
    directory, settings = job.output_directory, job.settings
    try:
        stored = get_identity(read_results(directory)["config"])
    except InputError, OSError:
        return job
    changed = _find_changed_keys(stored, settings)
    if not changed or not all(key.startswith(CODE_PREFIX) for key in changed):
        return job
    versions = [str(value) for key, value in settings.items() if key.startswith(CODE_PREFIX)]
    name = f"code={'-'.join(versions)}"
    if directory == sweep_directory:
        return replace(job, output_directory=directory / name)
    return replace(job, output_directory=directory.with_name(f"{directory.name},{name}"))


def _find_changed_keys(stored: dict[str, Any], settings: dict[str, Any]) -> set[str]:
    """Return the keys in which a job's `settings` differ from the identity of `stored` results."""
    # A run stores the values that it resolves. The experiment itself validates them, and the data.
    resolved_keys = {
        key
        for key, value in settings.items()
        if value is None and key.endswith(("up_axis", "revision"))
    }
    identity = get_identity(settings)
    keys = {*settings, *(key for key in stored if key.startswith((CODE_PREFIX, OPTIONS_PREFIX)))}
    return {key for key in keys - resolved_keys if stored.get(key) != identity.get(key)}
