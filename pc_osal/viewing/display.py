"""Display detection and browser launching."""

import os
import sys
import webbrowser


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"))


def open_in_browser(url: str) -> bool:
    """Open `url`; return whether a browser was started. Remote editors set `BROWSER`."""
    # Without a display or `BROWSER`, Python would start a text browser in the terminal.
    return (has_display() or bool(os.getenv("BROWSER"))) and webbrowser.open(url)
