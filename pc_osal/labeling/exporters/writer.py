"""The export of a batch as a directory with a labeling page, or for Label Studio or CVAT."""

import hashlib
import re
from collections import Counter
from pathlib import Path

from pc_osal.data import QueriedBatch, require_nonempty_batch
from pc_osal.errors import InputError, require_choice
from pc_osal.labeling.export_job import ExportJob, Medium
from pc_osal.labeling.exporters.destination import Destination
from pc_osal.labeling.exporters.formats import WRITERS
from pc_osal.labeling.names import format_export_id
from pc_osal.runtime.messages import escape_surrogates
from pc_osal.storage.files import write_csv

FORMATS = tuple(WRITERS)
_SAFE_ID = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,99}")


def write_export(
    batch: QueriedBatch,
    output_directory: str | Path,
    format: str,
    progress: bool,
    medium: Medium,
    export_id: int | None = None,
) -> None:
    """Write `batch`, rendered by `medium`, in `format`; see `export_batch` for the contents."""
    require_choice("format", format, FORMATS)
    batch = _validate_and_shuffle_batch(batch, medium)
    destination = Destination(Path(output_directory), medium.command)
    with destination.stage_files() as staging_directory:
        job = ExportJob.from_batch(
            batch,
            medium,
            staging_directory=staging_directory,
            output_directory=destination.directory.resolve(),
            token=destination.token,
            progress=progress,
            export_id=None if export_id is None else format_export_id(export_id),
        )
        WRITERS[format](job)
        rows = [
            (item.sample_id, escape_surrogates(item.source), item.round) for item in batch.items
        ]
        write_csv(staging_directory / "manifest.csv", ("sample_id", "source", "round"), rows)


def _validate_and_shuffle_batch(batch: QueriedBatch, medium: Medium) -> QueriedBatch:
    """Validate `batch` and shuffle it: ordering by score or source would leak the classes."""
    require_nonempty_batch(batch)
    medium.check(batch)
    _validate_sample_ids([item.sample_id for item in batch.items])
    order = sorted(
        range(len(batch.items)),
        key=lambda index: hashlib.sha256(batch.items[index].sample_id.encode()).digest(),
    )
    return batch.select_items(order)


def _validate_sample_ids(ids: list[str]) -> None:
    counts = Counter(sample_id.lower() for sample_id in ids)
    for sample_id in ids:
        if not _SAFE_ID.fullmatch(sample_id):
            raise InputError(
                f"The sample id {sample_id!r} is not a valid file name: expected a letter followed"
                " by up to 99 letters, digits, - or _."
            )
        if counts[sample_id.lower()] > 1:
            raise InputError(
                f"The sample id {sample_id!r} occurs {counts[sample_id.lower()]} times, ignoring"
                " letter case; expected unique ids."
            )
