"""Changes that derive annotations from existing ones: class edits, reverts and sample removal."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from pc_osal.data import UNKNOWN
from pc_osal.errors import InputError, format_suggestion
from pc_osal.labeling.names import normalize_text, resolve_path, validate_classes
from pc_osal.labeling.projects.class_prompts import get_class_prompt, update_class_prompts
from pc_osal.labeling.store.records import NO_ANNOTATION, Annotation, AnnotationKind, ImportRecord
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.runtime.messages import escape_surrogates, format_count

_UNCONFIRMED_UNKNOWN = Annotation(UNKNOWN, AnnotationKind.DERIVED, class_revision=0)
"""Replaces the label of a removed class. The sample is pending until `keep_unknown`."""


@dataclass(frozen=True)
class RevertReport:
    reverted_import: ImportRecord
    restored_count: int
    superseded_count: int
    """Samples that keep a decision stored after the import."""

    def __str__(self) -> str:
        number, origin, *_ = self.reverted_import
        text = (
            f"Reverted import {number} ({origin}): restored the previous state of"
            f" {format_count(self.restored_count, 'sample')}."
        )
        if self.superseded_count:
            text += f" Kept {format_count(self.superseded_count, 'later annotation')}."
        return text


def edit_classes(
    tables: Transaction,
    additions: str | Iterable[str] | None,
    renames: Mapping[str, str],
    merges: Mapping[str, str],
    removals: str | Iterable[str],
    keep_unknown: bool,
) -> list[str]:
    """Apply `renames`, `merges`, `additions` and `removals` in this order; describe each."""
    messages = []
    # With additions or removals, `keep_unknown` applies only to the samples that these reopen.
    unconfirmed = {r.position for r in tables.get_records() if r.needs_review}
    for old_name, new_name in renames.items():
        old_name = _find_class(tables, old_name)
        other_classes = [name for name in tables.get_classes() if name != old_name]
        if normalize_text(new_name) in map(normalize_text, other_classes):
            raise InputError(
                f"Cannot rename '{old_name}' to the existing class '{new_name}'."
                " --merge-classes combines two classes."
            )
        [new_name] = validate_classes([new_name], other_classes)
        count = _replace_class(tables, old_name, new_name, f"rename {old_name}")
        messages.append(f"Renamed {old_name} to {new_name}, with {format_count(count, 'label')}.")
    for old_name, new_name in merges.items():
        old_name, new_name = _find_class(tables, old_name), _find_class(tables, new_name)
        count = _replace_class(tables, old_name, new_name, f"merge {old_name}")
        messages.append(f"Merged {old_name} into {new_name}, with {format_count(count, 'label')}.")
    if additions is not None:
        names = validate_classes(additions, tables.get_classes())
        tables.add_classes(names)
        tables.set_setting("awaited", None)  # That export lacks the new classes.
        messages.append(f"Added {', '.join(names)}.")
    for name in _split_class_names(tables, removals):
        name = _find_class(tables, name)
        if tables.get_classes() == [name]:
            raise InputError(f"Cannot remove '{name}': a project requires at least one class.")
        count = _replace_class(tables, name, None, f"remove {name}")
        outcome = "unknown" if keep_unknown else "pending (--keep-unknown makes them unknown)"
        messages.append(f"Removed {name}." + (f" Now {outcome}: {count:,}." if count else ""))
    if keep_unknown:
        positions = {r.position for r in tables.get_records() if r.needs_review}
        positions -= unconfirmed if additions or removals else set()
        annotations = dict.fromkeys(sorted(positions), Annotation(UNKNOWN, AnnotationKind.DERIVED))
        tables.add_annotations(annotations, "keep-unknown")
    return messages


def _split_class_names(tables: Transaction, names: str | Iterable[str]) -> Iterable[str]:
    if not isinstance(names, str):
        return names
    return [names] if names in tables.get_classes() else filter(str.strip, names.split(","))


def _find_class(tables: Transaction, name: str) -> str:
    classes = tables.get_classes()
    for candidate in classes:
        if normalize_text(candidate) == normalize_text(name):
            return candidate
    raise InputError(f"{name!r} is not a class of this project.{format_suggestion(name, classes)}")


def _replace_class(tables: Transaction, old_name: str, new_name: str | None, origin: str) -> int:
    """Replace the class and its labels, and return the label count."""
    if old_name == new_name:
        raise InputError(f"The old and the new class must differ; they are both '{old_name}'.")
    positions = [record.position for record in tables.get_records() if record.answer == old_name]
    is_rename = new_name is not None and new_name not in tables.get_classes()
    prompts = {str(new_name): get_class_prompt(tables, old_name)} if is_rename else None
    tables.replace_class(old_name, new_name)
    update_class_prompts(tables, prompts)
    annotation = Annotation(new_name, AnnotationKind.DERIVED) if new_name else _UNCONFIRMED_UNKNOWN
    tables.add_annotations(dict.fromkeys(positions, annotation), origin)
    return len(positions)


def revert_import(tables: Transaction, number_or_path: object) -> RevertReport:
    """Undo an import. Decisions that were stored after it stay in effect."""
    target = _find_import(tables, number_or_path)
    imported = tables.get_imported_annotations(target.number)
    positions = sorted(imported.keys() - tables.get_removed_positions())
    affected = [p for p in positions if tables.get_decisions(p)[-1].import_number == target.number]
    tables.mark_import_reverted(target.number)
    _restore_last_decisions(tables, affected, f"revert import {target.number}")
    return RevertReport(target, len(affected), len(positions) - len(affected))


def _find_import(tables: Transaction, number_or_path: object) -> ImportRecord:
    text, imports = str(number_or_path), tables.get_imports()
    if text.isdecimal():
        matches = [record for record in imports if record.number == int(text)]
    else:
        origin = escape_surrogates(str(resolve_path(text)))
        matches = [record for record in imports if record.origin == origin]
    if not matches:
        raise InputError(f"There is no import {text!r}. `revert PROJECT` lists the imports.")
    active = [record for record in matches if not record.is_reverted]
    if not active:
        raise InputError(f"Import {matches[-1].number} is already reverted.")
    if len(active) > 1:
        numbers = ", ".join(str(record.number) for record in active)
        raise InputError(
            f"{text} was imported more than once. Specify one of the import numbers {numbers}."
        )
    return active[0]


def remove_samples(tables: Transaction, positions: Collection[int]) -> None:
    annotated = [position for position in positions if tables.get_record(position).answer]
    tables.add_annotations(
        dict.fromkeys(annotated, Annotation(NO_ANNOTATION, AnnotationKind.DERIVED)), "remove"
    )
    tables.set_removed(positions, True)


def restore_samples(tables: Transaction, positions: Collection[int]) -> None:
    tables.set_removed(positions, False)
    _restore_last_decisions(tables, positions, "restore")


def _restore_last_decisions(tables: Transaction, positions: Iterable[int], origin: str) -> None:
    """Reset each sample's annotation to its last decision, with the current class names."""
    history, annotations = tables.get_class_history(), {}
    for position in positions:
        annotation = Annotation(NO_ANNOTATION, AnnotationKind.DERIVED)
        if decisions := tables.get_decisions(position):
            last = decisions[-1]
            value = history.translate_annotation(last.value, last.class_revision)
            if value is None or value == UNKNOWN:
                revision = tables.get_kept_unknown_revision(position, last.number)
                revision = max(revision, last.class_revision if value else 0)
                annotation = Annotation(UNKNOWN, AnnotationKind.DERIVED, revision)
            else:
                annotation = Annotation(value, AnnotationKind.DERIVED)
        if annotation.value == UNKNOWN or annotation.value != (
            tables.get_record(position).answer or ""
        ):
            annotations[position] = annotation
    tables.add_annotations(annotations, origin)
