"""Configures Hydra's launchers: thread counts, concurrency, and a loopback-only Ray cluster."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from joblib import cpu_count
from omegaconf import DictConfig, OmegaConf, flag_override

_NO_TIMEOUT_MINUTES = 365 * 24 * 60


class LauncherSetup:
    def __init__(self, context: HydraContext, config: DictConfig) -> None:
        self._context = context
        self._config = config
        self._settings = config.hydra.launcher
        self._class_name = self._settings._target_.rpartition(".")[2]
        self.is_serial = self._class_name == "BasicLauncher"

    def get_default_threads(self) -> int | None:
        """Return a job's thread count, locally that of a serial run as it affects rounding."""
        if self.is_serial:
            return None
        reserved = self._settings.get("cpus_per_task")
        if reserved := reserved or OmegaConf.select(self._settings, "ray.remote.num_cpus"):
            return max(1, int(reserved))
        if self._is_remote():
            return 1
        import torch

        return torch.get_num_threads()

    def get_concurrency(self, threads: int) -> int | None:
        """Return how many jobs run concurrently on this machine, or None if they run remotely."""
        return None if self._is_remote() else max(1, cpu_count() // threads)

    def get_batch_size(self, threads: int) -> int | None:
        """Return a limit for submitit's local executor, which starts a whole batch at once."""
        return self.get_concurrency(threads) if self._class_name == "LocalLauncher" else None

    @contextmanager
    def start_launcher(
        self, task_function: TaskFunction, threads: int, sweep_directory: Path
    ) -> Iterator[Launcher]:
        """Yield a launcher that reserves `threads` cores per job and logs to `sweep_directory`."""
        adjusted = deepcopy(self._config)
        settings = adjusted.hydra.launcher
        with flag_override(settings, ["readonly", "struct"], False):
            if self._class_name in ("LocalLauncher", "SlurmLauncher"):
                self._configure_submitit(settings, threads, sweep_directory)
            if self._class_name == "RayLauncher":
                core_count = threads if self._is_remote() else min(threads, cpu_count())
                settings.ray.remote = {"num_cpus": core_count, **settings.ray.remote}
        launcher = Plugins.instance().instantiate_launcher(self._context, task_function, adjusted)
        # Hydra recomposes each job's config and requires its `hydra.launcher` to equal this one's.
        launcher.setup(
            hydra_context=self._context, task_function=task_function, config=self._config
        )
        with self._open_cluster():
            yield launcher

    def _is_remote(self) -> bool:
        if self._class_name == "RayLauncher":
            address = self._settings.ray.init.get("address") or os.environ.get("RAY_ADDRESS")
            return bool(address) and address != "local"
        return self._class_name == "SlurmLauncher"

    def _configure_submitit(
        self, settings: DictConfig, threads: int, sweep_directory: Path
    ) -> None:
        settings.cpus_per_task = settings.cpus_per_task or threads
        if settings.submitit_folder == "./.submitit/%j":
            settings.submitit_folder = f"{sweep_directory.absolute()}/.submitit/%j"
        overrides = self._config.hydra.overrides.hydra
        has_timeout = any(".timeout_min=" in override for override in overrides)
        if self._class_name == "LocalLauncher" and settings.timeout_min == 60 and not has_timeout:
            settings.timeout_min = _NO_TIMEOUT_MINUTES

    def _open_cluster(self) -> AbstractContextManager[None]:
        if self._class_name != "RayLauncher":
            return nullcontext()
        options = cast(
            dict[str, Any], OmegaConf.to_container(self._settings.ray.init, resolve=True)
        )
        return _connect_to_ray(options) if self._is_remote() else _start_local_ray(options)


@contextmanager
def _connect_to_ray(options: dict[str, Any]) -> Iterator[None]:
    import ray

    with ray.init(**options):
        yield


@contextmanager
def _start_local_ray(options: dict[str, Any]) -> Iterator[None]:
    """Start a cluster that listens on loopback and opens no external connection.

    By default Ray finds its address by routing a socket to a public DNS server, and listens on
    that address. Its API server queries cloud metadata services even with the dashboard and usage
    statistics disabled; tasks do not need that server. TPU detection can query them too.
    """
    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    defaults = {"num_cpus": cpu_count(), "object_store_memory": 100 * 2**20}
    fixed = {
        "address": "local",
        "include_dashboard": False,
        "resources": {"TPU": 0, **(options.get("resources") or {})},
    }
    # If Ray renames these attributes, `patch` raises before any process starts.
    with (
        patch.dict(os.environ, environment),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.services.start_api_server", return_value=("", None)),
        _connect_to_ray(defaults | options | fixed),
    ):
        yield
