"""Installation commands for the optional dependencies."""

import sys
from importlib.util import find_spec

from pc_osal.runtime.shell import quote_argument


def format_install_command(extra: str) -> str:
    """Return a shell command that installs `extra` into the running interpreter's environment.

    The `pip` on PATH may belong to another interpreter, and `uv tool` environments have no pip.
    """
    python, requirement = map(quote_argument, (sys.executable, f"pc-osal[{extra}]"))
    if find_spec("pip"):
        return f"{python} -m pip install {requirement}"
    return f"uv pip install {requirement} --python {python}"
