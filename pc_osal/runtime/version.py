"""The version of both packages."""

__version__ = "0.5.0"
