"""The command-line options that each section receives."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Size = TypeVar("Size")


@dataclass(frozen=True)
class Options:
    smoke: bool = False
    repeats: int = 1
    processor_time: bool = False
    device: str = "cpu"
    sizes: list[tuple[int, int]] | None = None
    compile: bool = False
    scale: int = 1
    workers: int = 0
    pools: list[int] | None = None
    modality: str | None = None
    folder: Path | None = None

    def select_size(self, full: Size, smoke: Size) -> Size:
        return smoke if self.smoke else full
