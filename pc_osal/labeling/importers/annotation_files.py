"""Readers for annotation files: spreadsheets, Label Studio exports and CVAT exports.

The format is detected from the content. `validation` checks the entries against a project.
"""

import csv
import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from pc_osal.errors import InputError
from pc_osal.labeling.importers import label_studio
from pc_osal.labeling.importers.entries import (
    ID_COLUMN,
    LABEL_COLUMNS,
    NOTE_COLUMNS,
    SOURCE_COLUMNS,
    Entry,
    format_cell,
    normalize_column,
    parse_file_reference,
    parse_time,
)
from pc_osal.labeling.importers.label_studio import IsLabel
from pc_osal.labeling.names import SAMPLE_ID, SKIPPED, normalize_text, parse_export_id
from pc_osal.labeling.store.label_tables import BACKUP_COLUMNS
from pc_osal.storage.files import unescape_spreadsheet_cell

MAX_FILE_BYTES = 256 * 2**20
"""The maximum size of a file, and of the uncompressed content of a zip archive or workbook."""

_MAX_ROWS_ABOVE_HEADER = 100
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ",;\t|"
_LABEL_STUDIO_COLUMN = "annotationid"
_PREDICTION_COLUMNS = ("unknownscore", "closestclass")
_HEADER_WORDS = re.compile("label|class|category|truth|annotation", re.IGNORECASE)
_ACCEPTED_FORMATS = (
    "a CSV or .xlsx sheet, a Label Studio export (JSON, JSON-MIN, CSV) or a CVAT export"
)


def read_entries(path: Path, is_label: IsLabel = lambda text: False) -> list[Entry]:
    """Return the entries of `path`. `is_label` identifies a renamed Label Studio question."""
    if not path.exists():
        raise InputError(f"{path}: no such file. Expected {_ACCEPTED_FORMATS}.")
    try:
        _require_size_within_limit(path.stat().st_size)
        return _parse_content(path.read_bytes(), is_label)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _require_size_within_limit(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"the content has {size:,} bytes, more than the limit of {MAX_FILE_BYTES // 2**20} MB."
            " Import it in parts."
        )


def _parse_content(content: bytes, is_label: IsLabel) -> list[Entry]:
    if content.startswith(b"PK\x03\x04"):
        return _parse_archive(content, is_label)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            "the file is a legacy .xls or password-protected workbook, which is unsupported. Save"
            " it as .xlsx or CSV."
        )
    text = _decode_text(content)
    start = text.lstrip()[:200]
    if not start:
        raise InputError(f"the file is empty. Expected {_ACCEPTED_FORMATS}.")
    if re.match(r"<(\?xml|!--|!DOCTYPE|\w+[\s>])", start, re.IGNORECASE):
        return _parse_cvat_xml(text.lstrip())
    if re.match(r'\[\s*[{\]]|\{\s*"', start):
        return label_studio.read_json_entries(text, is_label)
    return _parse_csv(text, is_label)


def _decode_text(content: bytes) -> str:
    from charset_normalizer import from_bytes

    # charset_normalizer scores random ids as noise, so select by the order of `_ENCODINGS`.
    decodings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not decodings:
        raise InputError(
            f"the file is not text in UTF-8, UTF-16 or Windows-1252. Expected {_ACCEPTED_FORMATS};"
            " save a sheet as 'CSV UTF-8'."
        )
    text = min(decodings, key=lambda decoding: _ENCODINGS.index(decoding.encoding))
    return str(text).removeprefix("\ufeff")


def _parse_archive(content: bytes, is_label: IsLabel) -> list[Entry]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if "xl/workbook.xml" in archive.namelist():
                _require_size_within_limit(sum(member.file_size for member in members))
                return _parse_workbook(content, is_label)
            annotations = [
                member
                for member in members
                if PurePosixPath(member.filename).name == "annotations.xml"
            ]
            _require_size_within_limit(sum(member.file_size for member in annotations))
            documents = [archive.read(member) for member in annotations]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"the archive cannot be read ({error}). Save it again.") from error
    if not documents:
        raise InputError(
            "the archive is not an .xlsx workbook and contains no annotations.xml. Save a sheet as"
            " .xlsx or CSV; from CVAT, export 'CVAT for images 1.1'."
        )
    return [entry for document in documents for entry in _parse_cvat_xml(document)]


def _parse_csv(text: str, is_label: IsLabel) -> list[Entry]:
    for separator in _SEPARATORS:
        if _has_header(_read_csv_rows(text, separator, strict=False)):
            return _read_table(_read_csv_rows(text, separator, strict=True), is_label)
    raise InputError(_format_missing_header_error())


def _read_csv_rows(text: str, separator: str, strict: bool) -> Iterator[list[str]]:
    # Without `strict`, an unclosed quote merges all following rows into one cell.
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
    row_count = 0
    try:
        for row in reader:
            row_count += 1
            yield row
    except csv.Error as error:
        if strict:
            raise InputError(
                f"row {row_count + 1} has an unmatched quotation mark ({error}), or the"
                " file is truncated."
            ) from error


def _parse_workbook(content: bytes, is_label: IsLabel) -> list[Entry]:
    from openpyxl import load_workbook

    try:
        tables = {}
        for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs declare too few rows, truncating the sheet.
            tables[sheet.title] = [list(map(format_cell, row)) for row in sheet.values]
    except Exception as error:  # openpyxl has no dedicated exception for a corrupt file.
        raise InputError(f"the workbook cannot be read ({error}). Save it again.") from error
    tables = {title: rows for title, rows in tables.items() if _has_header(rows)}
    if not tables:
        raise InputError(_format_missing_header_error())
    return [
        entry
        for title, rows in tables.items()
        for entry in _read_table(rows, is_label, f"sheet {title!r}, " if len(tables) > 1 else "")
    ]


@dataclass(frozen=True)
class _Header:
    cells: Sequence[str]
    names: list[str]
    """The normalized `cells`."""

    @classmethod
    def from_row(cls, row: Sequence[str]) -> _Header | None:
        if not any(map(_HEADER_WORDS.search, row)):
            return None
        header = cls(row, list(map(normalize_column, row)))
        has_labels = header.find_column((*LABEL_COLUMNS, _LABEL_STUDIO_COLUMN))
        return header if has_labels and header.find_column((ID_COLUMN, *SOURCE_COLUMNS)) else None

    def find_column(self, names: Iterable[str]) -> str:
        """Return the first of `names` that is a column, or an empty string."""
        return next((name for name in names if name in self.names), "")

    def require_unique_columns(self, location: str) -> None:
        for name in map(self.find_column, [(ID_COLUMN, *SOURCE_COLUMNS), LABEL_COLUMNS]):
            if name and self.names.count(name) > 1:
                raise InputError(
                    f"{location} has {self.names.count(name)} columns named {name}; expected one."
                )

    def parse_row(self, row: Sequence[str], location: str) -> Entry:
        cells = {name: cell for name, cell in zip(self.names, row, strict=False) if name}

        def get_cell(*names: str) -> str:
            return cells.get(self.find_column(names), "")

        label = get_cell(*LABEL_COLUMNS)
        if self.names[-1] == self.find_column(LABEL_COLUMNS):
            # Cells beyond the header are a second label, or the rest of a name with a comma.
            label = ", ".join([label, *filter(str.strip, row[len(self.names) :])])
        if not normalize_text(label) and normalize_text(get_cell("state")) == SKIPPED:
            label = SKIPPED
        digest = re.fullmatch("sha256:([0-9a-f]{64})", normalize_text(get_cell("digest")))
        return Entry(
            location,
            label,
            get_cell(ID_COLUMN),
            unescape_spreadsheet_cell(get_cell(*SOURCE_COLUMNS)),
            digest[1] if digest else "",
            unescape_spreadsheet_cell(get_cell(*NOTE_COLUMNS)),
            get_cell("annotator"),
            parse_export_id(get_cell("exportid")),
            parse_time(get_cell("decidedat")),
            is_prediction=bool(self.find_column(_PREDICTION_COLUMNS)),
        )


def _has_header(rows: Iterable[Sequence[str]]) -> bool:
    return any(map(_Header.from_row, islice(rows, _MAX_ROWS_ABOVE_HEADER + 1)))


def _format_missing_header_error() -> str:
    return (
        f"none of the first {_MAX_ROWS_ABOVE_HEADER} rows is a header with the columns sample_id"
        f" (or source) and label. Expected {_ACCEPTED_FORMATS}."
    )


def _read_table(
    rows: Iterable[Sequence[str]], is_label: IsLabel, location_prefix: str = ""
) -> list[Entry]:
    header, entries, label_studio_rows = None, [], {}
    for number, row in enumerate(rows, 1):
        location = f"{location_prefix}row {number}"
        # Concatenated sheets have one header each.
        if new_header := _Header.from_row(row):
            header = new_header
            header.require_unique_columns(location)
        elif header and _LABEL_STUDIO_COLUMN in header.names:
            if sum(bool(cell.strip()) for cell in row) > 1:
                label_studio_rows[location] = dict(zip(header.cells, row, strict=False))
        elif header:
            entries.append(header.parse_row(row, location))
        elif sum(map(bool, row)) > 1 and any(
            SAMPLE_ID.fullmatch(normalize_text(cell)) for cell in row
        ):
            raise InputError(
                f"{location} contains a sample id but is above the header, which was probably"
                " sorted with the rows. Move the header back to the top."
            )
    if header and tuple(header.cells) == BACKUP_COLUMNS:
        return _compact_backup(entries)
    return entries + label_studio.read_table_entries(label_studio_rows, is_label)


def _compact_backup(entries: list[Entry]) -> list[Entry]:
    """Return the latest entry of each sample in a project's backup, which is a log."""
    logged = sorted(
        (e for e in entries if e.digest and e.export_id), key=lambda e: e.export_id or 0
    )
    if not logged:
        return entries
    latest = {entry.digest: replace(entry, export_id=logged[-1].export_id) for entry in logged}
    # A last row without its `export_id` is an interrupted append.
    other_entries = [entry for entry in entries[:-1] if not (entry.digest and entry.export_id)]
    return [entry for entry in latest.values() if entry.label or entry.note] + other_entries


def _parse_cvat_xml(document: str | bytes) -> list[Entry]:
    try:
        root = ElementTree.fromstring(document)
    except ElementTree.ParseError as error:
        raise InputError(f"the XML is invalid or truncated ({error}). Export it again.") from error
    images = root.findall("image")
    if root.tag != "annotations" or not images:
        raise InputError(
            f"expected XML with an <annotations> root and <image> elements, got <{root.tag}> with"
            f" {len(images)}. Export 'CVAT for images 1.1'."
        )
    if (track := root.find("track")) is not None:
        raise InputError(
            f"the track {track.get('label')!r} is unsupported; expected only per-image annotations."
            " Export 'CVAT for images 1.1'."
        )
    classes = tuple(name.text or "" for name in root.iterfind("meta//labels/label/name"))
    entries = []
    for image in images:
        location = f"image {image.get('name', '')}"
        sample_id, source = parse_file_reference(image.get("name", ""))
        entry = Entry(location, "", sample_id, source, has_tool_path=True, offered_classes=classes)
        entries.append(entry)
        # A labeled shape, such as a box, assigns the class as a tag does.
        for annotation in image:
            if not (label := annotation.get("label")):
                raise InputError(
                    f"{location}: <{annotation.tag}> has no 'label' attribute; expected a class"
                    " name."
                )
            notes = [
                attribute.text or ""
                for attribute in annotation.iterfind("attribute")
                if normalize_column(attribute.get("name", "")) in NOTE_COLUMNS
            ]
            entries.append(replace(entry, label=label, note="\n".join(notes)))
    return entries
