"""The tool-independent content of a label file."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from pc_osal.labeling.importers.sample_resolver import strip_upload_prefix
from pc_osal.labeling.names import SAMPLE_ID, normalize_text

ID_COLUMN = "sampleid"
SOURCE_COLUMNS = (
    "source",
    "file",
    "filename",
    "path",
    "filepath",
    "image",
    "imagepath",
    "imagename",
)
LABEL_COLUMNS = ("label", "class", "category", "groundtruth")
NOTE_COLUMNS = ("note", "notes", "comment", "comments")
"""The column names above are in order of preference, normalized by `normalize_column`."""


@dataclass(frozen=True)
class Entry:
    """The unvalidated fields for one sample in a label file. A missing value is empty or None."""

    location: str
    """The location for error messages, such as `row 7` or `task 12`."""
    label: str
    sample_id: str = ""
    source: str = ""
    digest: str = ""
    note: str = ""
    annotator: str = ""
    export_id: int | None = None
    decided_at: int | None = None
    """Microseconds since the Unix epoch."""
    is_prediction: bool = False
    has_tool_path: bool = False
    """Whether the directories in `source` are an annotation tool's, and need not match."""
    offered_classes: tuple[str, ...] = ()

    @property
    def sample(self) -> str:
        return self.sample_id if self.sample_id.strip() else self.source

    def with_default_annotator(self, name: str) -> Entry:
        """Return a copy with `name` in place of a missing annotator or a page's browser id."""
        is_anonymous = re.fullmatch("(browser-[0-9a-z]+)?", self.annotator.strip())
        return replace(self, annotator=name) if is_anonymous else self


def normalize_column(name: str) -> str:
    return re.sub(r"[\W_]", "", normalize_text(name))


def format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def parse_time(text: str) -> int | None:
    """Return an ISO 8601 time in microseconds; None unless it is valid and has a UTC offset."""
    with suppress(ValueError, OverflowError):
        if (time := datetime.fromisoformat(text.strip().upper())).tzinfo:
            return round(time.astimezone(UTC).timestamp() * 1e6)
    return None


def parse_file_reference(reference: str) -> tuple[str, str]:
    """Return the sample id and the path in a tool's path or URL. One of the two is empty."""
    if re.match(r"\w+://|/data/(local-files|upload)/", reference):
        with suppress(ValueError):
            url = urlsplit(reference)
            reference = parse_qs(url.query).get("d", [unquote(url.path)])[0]
    stem = strip_upload_prefix(PurePosixPath(reference.replace("\\", "/")).stem)
    return (stem, "") if SAMPLE_ID.fullmatch(normalize_text(stem)) else ("", reference)
