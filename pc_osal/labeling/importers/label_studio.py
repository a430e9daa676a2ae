"""Reading Label Studio exports: JSON, JSON-MIN and CSV."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from pc_osal.data import UNKNOWN
from pc_osal.errors import InputError
from pc_osal.labeling.importers.entries import (
    ID_COLUMN,
    NOTE_COLUMNS,
    SOURCE_COLUMNS,
    Entry,
    format_cell,
    normalize_column,
    parse_file_reference,
    parse_time,
)
from pc_osal.labeling.names import SKIPPED, normalize_text, parse_export_id

IsLabel = Callable[[str], bool]

_EXPORTED_QUESTION = "label"
_METADATA_KEYS = {
    *("", "id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement"),
    *("exportid", ID_COLUMN, *SOURCE_COLUMNS, *NOTE_COLUMNS),
}


@dataclass(frozen=True)
class _Annotation:
    entry: Entry
    """The sample's fields, with an empty label."""
    values: Mapping[str, Any]
    """The annotation results by question name."""
    is_flat: bool
    """In JSON-MIN and CSV, `values` also holds the task's data."""


def read_json_entries(text: str, is_label: IsLabel) -> list[Entry]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the JSON is invalid or truncated ({error}). Export it again.") from error
    annotations: list[_Annotation] = []
    for number, task in enumerate(document if isinstance(document, list) else [document], 1):
        try:
            location = f"task {task.get('id', number)}"
            is_nested = isinstance(task.get("data"), dict)
            annotations += (
                _parse_task(task, location) if is_nested else [_parse_record(task, location)]
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"item {number} is not a Label Studio task with a sample_id or a file name. Export"
                " the project as JSON, JSON-MIN or CSV."
            ) from error
    return _create_entries(annotations, is_label)


def read_table_entries(rows: Mapping[str, Mapping[str, str]], is_label: IsLabel) -> list[Entry]:
    """Parse a CSV export. `rows` maps a location to that row's cells by column name."""
    annotations = []
    for location, cells in rows.items():
        try:
            record = {name: _parse_cell(cell) for name, cell in cells.items()}
            annotations.append(_parse_record(record, location))
        except KeyError as error:
            raise InputError(
                f"{location} has neither a sample_id nor a file name; expected one of them."
            ) from error
    return _create_entries(annotations, is_label)


def _parse_cell(text: str) -> Any:
    if text.startswith(("[{", '["', '{"')):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _parse_fields(fields: Mapping[str, Any], location: str) -> Entry:
    """Return an unlabeled entry. Raises KeyError if `fields` identifies no sample."""
    texts = {normalize_column(key): format_cell(value) for key, value in fields.items()}
    references = [texts[key] for key in SOURCE_COLUMNS if texts.get(key)] or [
        value
        for value in fields.values()
        if isinstance(value, str) and {"/", "\\"} & set(value) and PurePosixPath(value).suffix
    ]
    sample_id, source = parse_file_reference(references[0]) if references else ("", "")
    if not (sample_id := texts.get(ID_COLUMN) or sample_id) and not source:
        raise KeyError(ID_COLUMN)
    export_id = parse_export_id(texts.get("exportid", ""))
    return Entry(location, "", sample_id, source, export_id=export_id, has_tool_path=True)


def _parse_record(record: Mapping[str, Any], location: str) -> _Annotation:
    entry = _parse_fields(record, location)
    fields = {normalize_column(key): value for key, value in record.items()}
    entry = replace(
        entry,
        note="\n".join(text for key in NOTE_COLUMNS for text in _get_texts(fields.get(key))),
        annotator=format_cell(fields.get("annotator")),
        decided_at=parse_time(format_cell(fields.get("updatedat"))),
    )
    values = {
        key: value
        for key, value in record.items()
        if normalize_column(key) not in _METADATA_KEYS and value not in (None, "", [])
    }
    # A record with an empty `annotation_id` is an unannotated task: all its values are data.
    return _Annotation(entry, values if fields.get("annotationid", True) else {}, is_flat=True)


def _parse_task(task: Mapping[str, Any], location: str) -> Iterator[_Annotation]:
    task_entry = _parse_fields(task["data"], location)
    yield _Annotation(task_entry, {}, is_flat=False)
    for annotation in task.get("annotations") or task.get("completions") or []:
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            continue
        values: dict[str, list[Any]] = {}
        notes = []
        for result in annotation["result"]:
            name = str(result.get("from_name", result.get("type")))
            if result.get("type") == "textarea":
                notes += _get_texts(result["value"])
            if normalize_column(name) not in NOTE_COLUMNS:
                values.setdefault(name, []).append(result.get("value", result))
        annotator = annotation.get("completed_by")
        entry = replace(
            task_entry,
            note="\n".join(notes),
            annotator=format_cell(annotator.get("id") if type(annotator) is dict else annotator),
            decided_at=parse_time(format_cell(annotation.get("updated_at"))),
        )
        yield _Annotation(entry, values, is_flat=False)


def _get_texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = value.get("text")
    return [format_cell(text) for text in (value if isinstance(value, list) else [value]) if text]


def _get_choices(value: Any, is_label: IsLabel) -> list[str] | None:
    """Return the choices in a Choices or Taxonomy value; None for any other type of value."""
    match value:
        case {"choices": list(choices)}:
            return list(map(format_cell, choices))
        case {"taxonomy": list(paths)} if all(isinstance(path, list) and path for path in paths):
            # The deepest node that is a label, so that a subclass counts as its class.
            nodes = [list(map(format_cell, reversed(path))) for path in paths]
            return [next(filter(is_label, path), path[0]) for path in nodes]
        case list() if not any(isinstance(item, list) for item in value):
            groups = [_get_choices(item, is_label) for item in value]
            return None if None in groups else [item for group in groups for item in group or ()]
        case dict() | list():
            return None
    return [format_cell(value)]


def _find_label_questions(annotations: Sequence[_Annotation], is_label: IsLabel) -> list[str]:
    """Return the names of the questions that may hold labels: those with a class, or else all."""
    has_class: dict[str, bool] = {}
    for annotation in annotations:
        for name, value in annotation.values.items():
            has_class[name] = has_class.get(name) or any(
                is_label(choice) and normalize_text(choice) not in (UNKNOWN, SKIPPED)
                for choice in _get_choices(value, is_label) or ()
            )
    if not any(has_class.values()):
        return list(has_class)
    return [name for name, found in has_class.items() if found or name == _EXPORTED_QUESTION]


def _select_question(annotation: _Annotation, questions: Sequence[str]) -> str | None:
    if not annotation.values:
        return None
    if not annotation.is_flat:
        questions = [name for name in questions if name in annotation.values]
    # In a flat record of a third-party task, `label` may be input data and not an annotation.
    if _EXPORTED_QUESTION in questions and (annotation.entry.sample_id or not annotation.is_flat):
        return _EXPORTED_QUESTION
    if len(questions) > 1:
        raise InputError(
            f"{annotation.entry.location}: expected one question with class labels, got"
            f" {', '.join(map(repr, questions))}. Export as JSON, with that question named"
            " 'label', or delete the others."
        )
    return next(iter(questions), None)


def _create_entries(annotations: Sequence[_Annotation], is_label: IsLabel) -> list[Entry]:
    questions, entries = _find_label_questions(annotations, is_label), []
    for annotation in annotations:
        values, question = annotation.values, _select_question(annotation, questions)
        choices = _get_choices(values.get(question or "", []), is_label)
        other_results = {
            name: value
            for name, value in values.items()
            if name != question and (not annotation.is_flat or isinstance(value, dict | list))
        }
        if choices is None or (other_results and not choices):
            name = str(question) if choices is None else next(iter(other_results))
            raise InputError(
                f"{annotation.entry.location}: the annotation {name!r} has an unsupported value:"
                f" {json.dumps(values[name])[:200]}. Expected a Choices or Taxonomy result with a"
                " class name."
            )
        entries += [replace(annotation.entry, label=label) for label in choices or [""]]
    return entries
