"""The `image-osal` command."""

from collections.abc import Sequence

from image_osal.modality import IMAGES
from pc_osal.cli import main as core


def main(arguments: Sequence[str] | None = None) -> None:
    core.main(arguments, IMAGES)
