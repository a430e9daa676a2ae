"""A Hydra sweeper that launches only unfinished jobs and writes one report for the sweep."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

import pc_osal
from pc_osal.cli.job import Job
from pc_osal.cli.launchers import LauncherSetup
from pc_osal.cli.output_directories import (
    OutputLocation,
    get_output_location,
    get_override_key,
    resolve_output_directories,
    unescape_override,
)
from pc_osal.errors import InputError, require_at_least
from pc_osal.evaluation.results import RESULTS_FILE
from pc_osal.storage.paths import find_common_directory

MAX_JOB_COUNT = 10_000
_MAX_LISTED_NAMES = 20


@dataclass
class SweeperConfig:
    """The `hydra.sweeper` node. `params` and `max_batch_size` are as in Hydra's basic sweeper."""

    package: str
    subcommand: str
    is_dry_run: bool = False
    max_batch_size: int | None = None
    params: dict[str, str] | None = None
    _target_: str = f"{__name__}.ResumableSweeper"


@dataclass
class Task:
    overrides: list[str]
    name: str
    job: Job | None = None
    error: str | None = None


class ResumableSweeper(Sweeper):
    """Unlike Hydra's basic sweeper, it skips finished jobs and continues after a failure."""

    hydra_context: HydraContext
    config: DictConfig

    def __init__(self, **options: Any) -> None:
        self._options = SweeperConfig(**options)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context = hydra_context
        self.config = config

    def sweep(self, arguments: list[str]) -> None:
        if self._options.max_batch_size is not None:
            require_at_least("hydra.sweeper.max_batch_size", self._options.max_batch_size, 1)
        tasks, sweep_directory = self._plan_tasks(arguments)
        job_count = sum(task.job is not None for task in tasks)
        pending = [task for task in tasks if task.job and not task.job.is_finished()]
        finished_count = job_count - len(pending)
        print(f"Jobs: {len(tasks)}, of which finished before: {finished_count}.", flush=True)
        if self._options.is_dry_run:
            for task in pending:
                print(task.name, "->", task.job and task.job.output_directory)
        else:
            if pending:
                self._launch_tasks(pending, sweep_directory)
            if succeeded := [task.job for task in tasks if task.job and task.error is None]:
                _write_comparison(succeeded, sweep_directory)
        _require_no_errors(tasks)

    def _plan_tasks(self, arguments: list[str]) -> tuple[list[Task], Path]:
        """Return the tasks and the directory that contains all their output directories."""
        options, loader = self._options, self.hydra_context.config_loader
        params = options.params or {}
        parsed = OverridesParser.create(loader).parse_overrides(
            [f"{key}={value}" for key, value in params.items()] + arguments
        )
        overrides = {get_override_key(override.get_key_element()): override for override in parsed}
        # The keys of `params` always count, so a subset of a sweep uses the same directory names.
        swept_keys = {key for key, override in overrides.items() if override.is_sweep_override()}
        swept_keys.update(map(get_override_key, params))

        tasks, jobs, locations = [], [], list[OutputLocation]()
        for index, combination in enumerate(_expand_overrides(overrides.values())):
            name = " ".join(
                unescape_override(override)
                for override in combination
                if get_override_key(override) in swept_keys
            )
            tasks.append(task := Task(list(combination), name or "the one job"))
            config = loader.load_sweep_config(self.config, task.overrides)
            config.hydra.job.id, config.hydra.job.num = str(index), index
            HydraConfig.instance().set_config(config)
            location = get_output_location(config, config.hydra, swept_keys)
            directory = location.output_directory
            try:
                jobs.append(Job.from_config(options.package, options.subcommand, config, directory))
                locations.append(location)
            except InputError as error:
                task.error = str(error)
        valid_tasks = [task for task in tasks if task.error is None]
        for task, job in zip(valid_tasks, resolve_output_directories(jobs, locations), strict=True):
            task.job = job
        directories = [location.sweep_directory.absolute() for location in locations]
        return tasks, find_common_directory(directories or [Path.cwd()])

    def _launch_tasks(self, tasks: list[Task], sweep_directory: Path) -> None:
        setup = LauncherSetup(self.hydra_context, self.config)
        jobs = [task.job for task in tasks if task.job]
        if any(job.threads is None for job in jobs):
            default_threads = setup.get_default_threads()
            jobs = [replace(job, threads=job.threads or default_threads) for job in jobs]
        threads = max(job.threads or 1 for job in jobs)
        if not setup.is_serial and (concurrency := setup.get_concurrency(threads)):
            hint = " With threads=1, more would run at once." if threads > 1 else ""
            print(f"Threads a job: {threads}. Jobs at once: {concurrency}.{hint}", flush=True)

        # A worker receives only this closure, not this process's arguments or working directory.
        names = [task.name for task in tasks]
        execute = Job.run_in_process if setup.is_serial else Job.run_in_subprocess

        def run_task(_: DictConfig) -> str | None:
            index = HydraConfig.get().job.num
            print(f"Job {index + 1} of {len(jobs)}: {names[index]}", flush=True)
            return execute(jobs[index])

        batch_size = self._options.max_batch_size or setup.get_batch_size(threads) or len(tasks)
        with setup.start_launcher(run_task, threads, sweep_directory) as launcher:
            for start in range(0, len(tasks), batch_size):
                batch = slice(start, start + batch_size)
                try:
                    results = launcher.launch([task.overrides for task in tasks[batch]], start)
                    errors = [result.return_value for result in results]
                except Exception as error:
                    message = "The Hydra launcher failed: " + str(error).strip().partition("\n")[0]
                    errors = [None if job.is_finished() else message for job in jobs[batch]]
                for task, task_error in zip(tasks[batch], errors, strict=True):
                    task.error = task_error


def _expand_overrides(overrides: Collection[Override]) -> list[tuple[str, ...]]:
    """Return the distinct combinations of the values of `overrides`."""
    axes = [_list_override_values(override) for override in overrides]
    if not 0 < math.prod(map(len, axes)) <= MAX_JOB_COUNT:
        raise InputError(
            f"A sweep must have from 1 to {MAX_JOB_COUNT:,} jobs, but the overrides give"
            f" {f'more than {MAX_JOB_COUNT:,}' if all(axes) else 0}."
        )
    return list(dict.fromkeys(product(*axes)))


def _list_override_values(override: Override) -> list[str]:
    """Return one `key=value` override per value, truncated after `MAX_JOB_COUNT + 1` values."""
    key = override.get_key_element()
    if not override.is_sweep_override():
        if override.is_delete() and override.value() is None:
            return [key]
        return [f"{key}={override.get_value_element_as_str()}"]
    if not override.is_discrete_sweep():
        raise InputError(
            f"The override '{override.input_line}' is continuous; expected a list or range()."
        )
    values = islice(override.sweep_string_iterator(), MAX_JOB_COUNT + 1)
    return [f"{key}={value}" for value in values]


def _write_comparison(jobs: list[Job], sweep_directory: Path) -> None:
    """Report on `jobs` and on the other runs in `sweep_directory`, from earlier sweeps."""
    directories = {job.output_directory.resolve(): job.output_directory for job in jobs}
    patterns = f"*/{RESULTS_FILE}", RESULTS_FILE
    for path in (path for pattern in patterns for path in sorted(sweep_directory.glob(pattern))):
        directories.setdefault(path.parent.resolve(), path.parent)
    try:
        page = pc_osal.report(*directories.values(), out=sweep_directory / "report")
        print(f"Comparison: {page.resolve()}")
    except InputError as error:  # The jobs have still succeeded.
        print(f"No comparison: {error}")


def _require_no_errors(tasks: Sequence[Task]) -> None:
    names_by_error = defaultdict(list)
    for task in tasks:
        if task.error is not None:
            names_by_error[task.error].append(task.name)
    if not names_by_error:
        return
    count = sum(map(len, names_by_error.values()))
    lines = [f"{count} of {len(tasks)} jobs failed. The same command runs only what is left."]
    for error, names in names_by_error.items():
        lines += [f"  {name}" for name in names[:_MAX_LISTED_NAMES]]
        if len(names) > _MAX_LISTED_NAMES:
            lines.append(f"  and {len(names) - _MAX_LISTED_NAMES} more")
        lines.append(f"    {error}")
    raise InputError("\n".join(lines))
