import errno
import os
import subprocess
import sys

import pytest

from pc_osal.cli.error_handling import exit_on_error
from pc_osal.storage.files import write_atomically


def test_disk_full_error_names_the_file_and_preserves_its_content(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    expected = r"^pc-osal: \S+/a\.csv: No space left\. .* Free some disk space"
    with (
        pytest.raises(SystemExit, match=expected),
        exit_on_error("pc-osal"),
        write_atomically(path),
    ):
        raise OSError(errno.ENOSPC, "No space left")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_memory_error_exits_with_one_line():
    with pytest.raises(SystemExit, match="not enough free memory"), exit_on_error("pc-osal"):
        bytes(2**60)


@pytest.mark.parametrize("arguments", [["--help"], ["demo-shapes", "demo", "--per-class", "1"]])
def test_broken_pipe_prints_no_error(arguments, tmp_path):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "pc_osal", *arguments]
    result = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(write_end)
    assert result.stderr == b""
    assert result.returncode in (0, 141)
