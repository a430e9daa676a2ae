"""Progress bars with an estimate of the remaining time."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def track_progress[Item](
    items: Iterable[Item], description: str, enabled: bool, total: int | None = None
) -> Iterable[Item]:
    """Return `items`, wrapped in a progress bar if `enabled`. Only then is tqdm imported."""
    if not enabled:
        return items
    from tqdm import tqdm

    return tqdm(items, description, total, leave=False, delay=0.5, disable=None)


def track_blocks[Item](blocks: Sequence[Item], enabled: bool) -> Iterable[Item]:
    """Return `blocks`, with a progress bar if `enabled` and there is more than one block."""
    return track_progress(blocks, "Blocks", enabled and len(blocks) > 1)
