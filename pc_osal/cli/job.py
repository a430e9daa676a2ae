"""A picklable description of one experiment, which any process can run."""

import json
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from omegaconf import DictConfig, OmegaConf

import pc_osal
from pc_osal.datasets.discovery import is_ignored_name, walk_directories
from pc_osal.errors import InputError, format_error, require_at_least
from pc_osal.evaluation.identity import flatten_config, get_code_versions
from pc_osal.modality.networks import select_architecture
from pc_osal.storage.files import get_file_signature, write_text

COMPLETION_RECORD = ".finished.json"
COMPLETION_RECORD_VERSION = 1

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Job:
    package: str
    subcommand: str
    arguments: dict[str, Any]
    """The experiment's keyword arguments; `data` maps to the data set's name and options."""
    output_directory: Path
    threads: int | None
    working_directory: Path

    @classmethod
    def from_config(
        cls, package: str, subcommand: str, config: DictConfig, output_directory: Path
    ) -> Self:
        keys = [str(key) for key in config if key not in ("hydra", "out", "threads", "preset")]
        values = {key: config[key] for key in keys}
        arguments: dict[str, Any] = {
            key: OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
            for key, node in values.items()
        }
        preset = OmegaConf.to_object(config.preset)
        arguments["preset"] = select_architecture(preset, arguments.pop("backbone"))
        if config.threads is not None:
            require_at_least("threads", config.threads, 1)
        return cls(package, subcommand, arguments, output_directory, config.threads, Path.cwd())

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments and code versions that determine the results, as flat JSON values."""
        config = json.loads(json.dumps(self.arguments, default=asdict))
        settings = flatten_config(config | {"code": get_code_versions(config)})
        return {key: settings[key] for key in settings if key not in ("device", "starting_models")}

    def run(self) -> None:
        import torch
        from tqdm.contrib.logging import logging_redirect_tqdm

        # Computed first, so that an input file modified during the run invalidates the record.
        fingerprint = self._compute_fingerprint()
        arguments = dict(self.arguments)
        data = dict(arguments.pop("data"))
        logging.basicConfig(format="%(message)s", stream=sys.stdout)
        log = logging.getLogger("pc_osal")
        log.setLevel(logging.INFO)
        function = getattr(import_module(self.package), self.subcommand)
        default_threads = torch.get_num_threads()
        torch.set_num_threads(self.threads or default_threads)
        try:
            with logging_redirect_tqdm():
                if data["name"] == "demo":
                    log.info("data=demo is synthetic: generated samples, not a benchmark.")
                function(
                    self.output_directory, data.pop("name"), **data, progress=True, **arguments
                )
        finally:
            torch.set_num_threads(default_threads)
        print(f"Report: {pc_osal.write_report(self.output_directory).resolve()}", flush=True)
        signatures = {
            path.name: get_file_signature(path) for path in self.output_directory.glob("[!.]*.*")
        }
        write_text(
            self.output_directory / COMPLETION_RECORD,
            json.dumps({"job": fingerprint, "files": signatures}),
        )

    def is_finished(self) -> bool:
        """Return whether the completion record matches the settings, inputs and output files.

        No data is loaded. On any mismatch or read error the result is False; running the job then
        validates the contents.
        """
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads((self.output_directory / COMPLETION_RECORD).read_bytes())
            return stored["job"] == self._compute_fingerprint() and all(
                get_file_signature(self.output_directory / name) == value
                for name, value in stored["files"].items()
            )
        return False

    def run_in_process(self) -> str | None:
        """Run the job; return an error message, or None on success."""
        try:
            self.run()
        except (InputError, OSError, MemoryError) as error:
            return format_error(error)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return f"{type(error).__name__}: {error}"
        return None

    def run_in_subprocess(self) -> str | None:
        """Call `run_in_process` in a subprocess.

        A launcher fails all its jobs when one worker is killed, for example when out of memory.
        Also, BLAS libraries read their thread counts only at process start.
        """
        threads = dict.fromkeys(_THREAD_VARIABLES, str(self.threads)) if self.threads else {}
        with tempfile.TemporaryDirectory() as temporary_directory:
            error_file = Path(temporary_directory, "error")
            exit_code = subprocess.run(
                [sys.executable, "-m", "pc_osal.cli.job", error_file],
                input=pickle.dumps(self),
                cwd=self.working_directory,
                env=os.environ | threads,
            ).returncode
            if error_file.exists():
                return error_file.read_text(encoding="utf-8")
        if exit_code < 0:
            return f"The job's subprocess was terminated by signal {-exit_code}."
        return f"The job's subprocess exited with status {exit_code}." if exit_code else None

    def _compute_fingerprint(self) -> dict[str, Any]:
        settings, inputs = self.settings, sha256()
        for key, value in settings.items():
            if key.rpartition(".")[2] in ("root", "model") and value is not None:
                for path in self._find_input_files(Path(value).expanduser()):
                    inputs.update(ascii((str(path), get_file_signature(path))).encode())
        return {
            "format_version": COMPLETION_RECORD_VERSION,
            "program": [self.package, pc_osal.__version__, self.subcommand],
            "settings": settings,
            "inputs": inputs.hexdigest(),
        }

    def _find_input_files(self, root: Path) -> Iterator[Path]:
        if root.is_file():
            yield root
        # Exclude output directories that are inside the data directory.
        excluded = {self.output_directory.parent.resolve(), self.output_directory.resolve()}
        for directory, _, file_names in walk_directories(root, excluded - {root.resolve()}):
            yield from (directory / name for name in file_names if not is_ignored_name(name))


if __name__ == "__main__":
    # Standard input is a pickle written by `run_in_subprocess` in the parent process.
    if (message := pickle.load(sys.stdin.buffer).run_in_process()) is not None:
        Path(sys.argv[1]).write_text(message, encoding="utf-8", errors="backslashreplace")
