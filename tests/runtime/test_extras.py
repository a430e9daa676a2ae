import shlex
import sys

import pytest

from pc_osal.runtime.extras import format_install_command

INTERPRETER = "/home/a user/it's here/bin/python"


@pytest.fixture(autouse=True)
def patch_interpreter(monkeypatch):
    monkeypatch.setattr(sys, "executable", INTERPRETER)


def test_install_command_uses_pip_of_the_running_interpreter(monkeypatch, tmp_path):
    (tmp_path / "pip.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    expected = [INTERPRETER, "-m", "pip", "install", "pc-osal[ray]"]
    assert shlex.split(format_install_command("ray")) == expected


def test_install_command_uses_uv_without_pip(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    expected = ["uv", "pip", "install", "pc-osal[ray]", "--python", INTERPRETER]
    assert shlex.split(format_install_command("ray")) == expected
