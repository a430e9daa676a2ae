"""Test cases: a small command, its initial directory, and a function that reads the state.

Each runs in the working directory, on the project or run `out`, with its inputs in `../in`.
"""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from PIL import Image

import image_osal
import pc_osal
from faults.commands import run_in_fork, run_in_process, trace_file_calls
from pc_osal.clouds.demo import demo_clouds
from pc_osal.evaluation.results import read_results
from pc_osal.labeling.projects.base import BaseProject
from pc_osal.storage.files import compute_file_digest, write_csv

OUT = Path("out")
CLASS_NAMES = ("chair", "table", "bottle", "airplane")

_RUN = (
    "pc-osal run data=folder data.root=../in/set data.up_axis=z known_ratio=0.5 seed_share=0.4"
    " cycles=3 budget=3 out=out"
)
_TINY_POINTNET = (
    "strategy=eb_osal preset.training.max_steps=4 preset.network.points=32"
    " preset.network.widths=[8,8,16] preset.network.head=[8]"
)
_INIT = "pc-osal init out --pool ../in/pool --labeled ../in/labeled --up-axis z"
_INIT_IMAGES = (
    "image-osal init out --pool ../in/images --classes chair,table --image-size 32"
    " --embeddings ../in/features.npz"
)
QUERY = "pc-osal query out -n 4"
ADD = "pc-osal add out ../in/more"


def format_import_command(file_index: int) -> str:
    return f"pc-osal import out ../in/answers{file_index}.csv"


def read_project_state(project_class: type[BaseProject] = pc_osal.Project) -> dict[str, Any] | None:
    """Return the project's state by source, as ids are random; None until `init` has finished."""
    try:
        project = project_class(OUT)
    except pc_osal.InputError as error:
        if "Create one with" in str(error):
            return None
        raise
    records = project.records()
    return {
        "samples": project.status().samples,
        "records": sorted((r.source, r.state, r.label, r.round, r.score) for r in records),
        "answers": len(project.history()),
        "predictions": project.predict().rows if records else project.query(3).samples.tolist(),
    }


def read_run_state() -> dict[str, Any]:
    results = read_results(OUT)
    files = [*OUT.glob("*.csv"), OUT / "model.npz", *OUT.glob("queried/[!.]*")]
    return {
        "cycles": [
            {name: value for name, value in record.items() if "seconds" not in name}
            for record in results["cycles"]
        ],
        "final": results["final"],
        "files": {str(path): compute_file_digest(path) for path in files},
        "has report": (OUT / "report.html").exists(),
    }


@dataclass
class Case:
    """A command under test. Its fault-free results are computed on first use."""

    command: str
    setup_commands: tuple[str, ...] = ()
    """The commands that create the initial directory."""
    read_state: Callable[[], Any] = read_project_state

    @property
    def subcommand(self) -> str:
        return self.command.split()[1]

    def reset_directory(self, directory: Path | None = None) -> None:
        directory = directory or self._initial_directory
        clear_working_directory()
        shutil.copytree(directory, ".", dirs_exist_ok=True)

    def record_expected_states(self) -> None:
        if "after" not in vars(self):
            self.reset_directory()
            self.before = None if self.subcommand == "run" else self.read_state()
            self.reset_directory(self.final_directory)
            self.after = self.read_state()

    @cached_property
    def _initial_directory(self) -> Path:
        return self._build_snapshot(self.setup_commands)

    @cached_property
    def final_directory(self) -> Path:
        return self._build_snapshot([*self.setup_commands, self.command])

    @cached_property
    def variant_directory(self) -> Path:
        """The result of the same commands with another up axis: valid files with other content."""
        commands = [*self.setup_commands, self.command]
        return self._build_snapshot([re.sub("(up.axis.)z", r"\1x", line) for line in commands])

    @cached_property
    def calls(self) -> list[str]:
        self.reset_directory()
        return trace_file_calls(self.command)

    @cached_property
    def processor_seconds(self) -> float:
        self.reset_directory()
        return run_in_fork(self.command).processor_seconds

    def _build_snapshot(self, commands: Sequence[str]) -> Path:
        clear_working_directory()
        for command in commands:
            if (result := run_in_process(command)).status:
                raise SystemExit(
                    f"`{command}` exited with status {result.status} without an injected "
                    f"fault:\n{result.output}"
                )
        if self.read_state is read_project_state and commands:
            pc_osal.Project(OUT).model()
        return Path(shutil.copytree(".", mkdtemp(dir=".."), dirs_exist_ok=True))


def build_cases() -> dict[str, Case]:
    return {
        "run": Case(f"{_RUN} {_TINY_POINTNET}", read_state=read_run_state),
        "run-instant": Case(f"{_RUN} preset=instant", read_state=read_run_state),
        "init": Case(_INIT),
        "init-images": Case(
            _INIT_IMAGES, read_state=partial(read_project_state, image_osal.Project)
        ),
        "query": Case(QUERY, (_INIT, QUERY, format_import_command(0))),
        "import": Case(format_import_command(1), (_INIT, QUERY, format_import_command(0))),
        "add": Case(ADD, (_INIT, format_import_command(0))),
    }


def clear_working_directory() -> None:
    for path in Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_inputs(directory: Path) -> None:
    rng = np.random.default_rng(0)
    for class_name in CLASS_NAMES:
        for index, cloud in enumerate(demo_clouds(class_name, 9, 256)):
            part = "pool" if index < 7 else "more"
            if index < 2 and class_name in CLASS_NAMES[:2]:
                part = f"labeled/{class_name}"
            split = "train" if index < 7 else "test"
            for target_directory in directory / part, directory / "set" / class_name / split:
                target_directory.mkdir(parents=True, exist_ok=True)
                np.save(target_directory / f"{class_name}_{index}.npy", cloud)
    for file_index in range(4):
        rows = [
            (f"{k}_{file_index + 2}.npy", k if k in CLASS_NAMES[:2] else "unknown")
            for k in CLASS_NAMES
        ]
        write_csv(directory / f"answers{file_index}.csv", ("source", "label"), rows)
    (directory / "images").mkdir()
    names = [f"{index}.png" for index in range(12)]
    for name in names:
        Image.fromarray(rng.integers(0, 256, (20, 24, 3), np.uint8)).save(
            directory / "images" / name
        )
    np.savez(directory / "features.npz", embeddings=rng.normal(size=(len(names), 8)), ids=names)


def enter_working_directory(directory: Path) -> None:
    """Create and enter `directory`, and put the user cache in it so that faults affect it too."""
    directory.mkdir()
    os.chdir(directory)
    os.environ["PC_OSAL_CACHE"] = str(Path.cwd() / "cache")
