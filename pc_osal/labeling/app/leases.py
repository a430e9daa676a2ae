"""The assignment of pending samples to browser tabs, shared by all servers of a project."""

import json
import time
from collections.abc import Collection, Iterable
from itertools import chain, islice
from pathlib import Path

from filelock import FileLock

LEASE_SECONDS = 90
"""Exceeds the interval of one minute to which browsers throttle a background tab's timers."""


class Leases:
    """Each lease is a client id and an expiry time. Losing the file only risks a conflict."""

    def __init__(self, cache_directory: Path) -> None:
        self._path = cache_directory / "leases.json"

    def assign_samples(
        self, client_id: str, held_ids: Collection[str], candidate_ids: Iterable[str], count: int
    ) -> list[str]:
        """Replace the leases of `client_id`, and return their sample ids.

        The client keeps `held_ids`, and receives `candidate_ids` until it has `count` samples.
        Samples that another client has leased are excluded from both.
        """
        self._path.parent.mkdir(exist_ok=True)
        with FileLock(self._path.with_suffix(".lock")):
            now = time.time()
            leases = {
                sample_id: (owner, expires_at)
                for sample_id, (owner, expires_at) in self._read_leases().items()
                if owner != client_id and now < expires_at <= now + LEASE_SECONDS
            }
            kept = dict.fromkeys(sample_id for sample_id in held_ids if sample_id not in leases)
            available = (id_ for id_ in candidate_ids if id_ not in leases and id_ not in kept)
            assigned = list(islice(chain(kept, available), max(count, len(kept))))
            leases |= dict.fromkeys(assigned, (client_id, now + LEASE_SECONDS))
            # Truncating a file to zero bytes makes ext4 flush it on closing.
            self._path.unlink(missing_ok=True)
            self._path.write_text(json.dumps(leases))
        return assigned

    def _read_leases(self) -> dict[str, tuple[str, float]]:
        try:
            return json.loads(self._path.read_bytes())
        except FileNotFoundError, ValueError:
            return {}
