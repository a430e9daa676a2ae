import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageGrab

from pc_osal.clouds.demo import demo_clouds
from pc_osal.data import QueriedBatch, QueriedSample
from pc_osal.rendering.geometry import Geometry
from pc_osal.storage.lazy_rows import create_object_array

TIMEOUT_SECONDS = 90


@pytest.fixture(scope="session")
def make_batch():
    clouds = np.concatenate([demo_clouds(name, 1, 1024, 0) for name in ("chair", "table", "lamp")])

    def create_batch(count=3, classes=("chair", "table")):
        items = [
            QueriedSample(f"s-{index}", f"{index}.off", 2, prediction=classes[0], score=index / 8)
            for index in range(count)
        ]
        return QueriedBatch(list(classes), items, clouds[np.arange(count) % len(clouds)])

    return create_batch


@pytest.fixture(scope="session")
def make_mesh_batch(make_batch):
    """Return a function for a batch whose geometries are meshes, unlike its clouds."""
    import trimesh

    def create_batch(count=3):
        parts = [trimesh.creation.cone(0.5, 1.5), trimesh.creation.box([1.5, 0.5, 0.2])]
        meshes = [Geometry(np.float32(part.vertices), np.array(part.faces)) for part in parts]
        geometries = create_object_array([meshes[index % 2] for index in range(count)])
        return replace(make_batch(count), geometries=geometries)

    return create_batch


@contextmanager
def start_virtual_display():
    for program in ("Xvfb", "xdotool"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    if not importlib.util.find_spec("open3d"):
        pytest.skip("Open3D is not installed")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-nolisten", "tcp"]
    with subprocess.Popen([*command, "-noreset"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


class WindowedProgram:
    """Runs `code`, with `batch` defined, on a display that a test can control and capture."""

    def __init__(self, display, working_directory, code, batch):
        working_directory.mkdir()
        self.working_directory, self._display, self._log = (
            working_directory,
            display,
            working_directory.parent / "stdout",
        )
        self._environment = os.environ | {"DISPLAY": display, "XDG_SESSION_TYPE": "x11"}
        self._environment.pop("WAYLAND_DISPLAY", None)
        prelude = "import pickle, sys; batch = pickle.load(sys.stdin.buffer)\n"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", prelude + code],
                stdin=subprocess.PIPE,
                stdout=log,
                cwd=working_directory,
                env=self._environment,
            )
        with self.process.stdin as pipe:
            pickle.dump(batch, pipe)

    def read_output(self):
        return self._log.read_text().splitlines()

    def wait_for_exit(self):
        return self.process.wait(TIMEOUT_SECONDS)

    def run_xdotool(self, command):
        return subprocess.run(
            ["xdotool", *command.split()],
            env=self._environment,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=True,
        ).stdout

    def find_window(self):
        self.window = self.run_xdotool("search --sync --onlyvisible --name pc-osal").split()[0]
        self.run_xdotool(f"mousemove --window {self.window} 300 300")

    def take_screenshot(self):
        lines = self.run_xdotool(f"getwindowgeometry --shell {self.window}").split()
        box = {name: int(value) for name, value in (line.split("=") for line in lines)}
        corners = (box["X"], box["Y"], box["X"] + box["WIDTH"], box["Y"] + box["HEIGHT"])
        return np.asarray(ImageGrab.grab(corners, xdisplay=self._display)).astype(int)

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert self.process.poll() is None, "the process exited before the condition was met"
            assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
            time.sleep(0.2)


@pytest.fixture(scope="session")
def display():
    with start_virtual_display() as name:
        yield name


@pytest.fixture
def dead_display():
    with start_virtual_display() as name:
        pass
    return name


@pytest.fixture
def start_program(tmp_path):
    programs = []

    def start_process(display, code, batch):
        programs.append(WindowedProgram(display, tmp_path / "working", code, batch))
        return programs[-1]

    yield start_process
    for program in programs:
        program.process.kill()
        program.process.wait()
