"""A few seeded trials of `python tools/faults`, which asserts what must hold after each."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools" / "faults"


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_injected_faults_preserve_labels_and_results():
    cases = ["run", "init", "query", "import", "add"]
    ended = subprocess.run(
        [sys.executable, TOOL, "--trials", "1", "--cases", *cases], capture_output=True, text=True
    )
    if "strace cannot attach" in ended.stderr:
        pytest.skip(ended.stderr)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert len(ended.stdout.splitlines()) == 3 * len(cases) + 3 + 2
