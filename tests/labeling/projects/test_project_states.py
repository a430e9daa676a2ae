"""Random operation sequences, compared with a model in which the newest decision applies."""

import shutil
from collections import Counter
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pc_osal import InputError, Project
from pc_osal.labeling.importers.annotation_files import read_entries

REMOVED_CLASS = "removed class"


@dataclass
class ModelDecision:
    """Classes are identified by number, so that the model is independent of their names."""

    annotation: int | str
    time: int
    seen_classes: set[int]
    import_number: int | None = None


@dataclass
class ModelSheet:
    path: Path
    time: int
    annotations: dict[str, int | str]
    seen_classes: set[int]


@pytest.mark.usefixtures("skip_rendering")
def test_the_newest_decision_on_each_sample_is_stored(
    shape_files, copy_project, fill_sheet, tmp_path_factory, tmp_path
):
    files = sorted((shape_files / "pool").iterdir())[::4]
    template = Project.init(tmp_path / "template", files, "chair,table", up_axis="z")
    first_round = [item.sample_id for item in template.query(4).items]

    class Operations(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.project, self.clock = copy_project(template), count(1)
            self.directory = tmp_path_factory.mktemp("operations")
            self.names = {-1: "chair", -2: "table"}
            self.successors = {}
            """For a merged class, its target; for a removed one, REMOVED_CLASS."""
            self.decisions = {sample_id: [] for sample_id in first_round}
            self.sources = {item.sample_id: item.source for item in template.batch().items}
            self.removed, self.sample_count = set(), len(files)
            self.history, self.sheets, self.imports = [], [], []

        def resolve_class(self, annotation):
            while annotation in self.successors:
                annotation = self.successors[annotation]
            return annotation

        def get_required_classes(self):
            """Return the classes that an `unknown` must have seen, including merged ones."""
            numbers = [*self.names, *self.successors]
            return {number for number in numbers if self.resolve_class(number) in self.names}

        def get_state(self, sample_id):
            if not self.decisions[sample_id]:
                return "pending"
            decision = self.decisions[sample_id][-1]
            annotation = self.resolve_class(decision.annotation)
            if annotation == REMOVED_CLASS:
                return "pending"
            if annotation == "unknown" and not self.get_required_classes() <= decision.seen_classes:
                return "pending"
            return self.names.get(annotation, annotation)

        def get_states(self):
            return {key: self.get_state(key) for key in self.decisions if key not in self.removed}

        def get_active_ids(self):
            return [sample_id for sample_id in first_round if sample_id not in self.removed]

        def draw_annotations(self, data, *special_values):
            annotations = st.sampled_from([*self.names, "unknown", *special_values])
            sample_ids = st.sampled_from(self.get_active_ids())
            return data.draw(st.dictionaries(sample_ids, annotations, min_size=1))

        def format_annotations(self, annotations):
            return {
                key: self.names.get(annotation, annotation)
                for key, annotation in annotations.items()
            }

        @rule(n=st.integers(1, 6))
        def query_samples(self, n):
            remaining = self.sample_count - len(self.decisions)
            if not remaining:
                with pytest.raises(InputError):
                    self.project.query(n)
                return
            new_ids = {item.sample_id for item in self.project.query(n).items} - set(self.decisions)
            assert len(new_ids) == min(n, remaining)
            self.decisions |= {sample_id: [] for sample_id in sorted(new_ids)}

        @rule(data=st.data())
        def teach_labels(self, data):
            annotations, time = self.draw_annotations(data, "skipped", "pending"), next(self.clock)
            self.project.teach(self.format_annotations(annotations))
            for sample_id, annotation in annotations.items():
                decision = ModelDecision(annotation, time, self.get_required_classes())
                self.decisions[sample_id].append(decision)

        @rule(data=st.data(), import_now=st.booleans())
        def export_sheet(self, data, import_now):
            annotations, time = self.draw_annotations(data), next(self.clock)
            self.project.export(directory := self.directory / f"export{time}", round=1)
            path = fill_sheet(directory, self.format_annotations(annotations))
            self.sheets.append(ModelSheet(path, time, annotations, self.get_required_classes()))
            if import_now:
                self.apply_sheet(self.sheets[-1], overwrite=False)

        @precondition(lambda self: self.sheets)
        @rule(data=st.data(), overwrite=st.sampled_from([False, False, True]))
        def import_sheet(self, data, overwrite):
            self.apply_sheet(
                self.sheets[data.draw(st.integers(0, len(self.sheets) - 1))], overwrite
            )

        def apply_sheet(self, sheet, overwrite):
            states = self.get_states()
            report = self.project.import_labels(sheet.path, overwrite)
            conflicts = set()
            for sample_id, annotation in sheet.annotations.items():
                if sample_id in self.removed or self.resolve_class(annotation) == REMOVED_CLASS:
                    continue
                decisions, required = self.decisions[sample_id], self.get_required_classes()
                is_newest = not decisions or sheet.time > decisions[-1].time
                is_valid = annotation != "unknown" or required <= sheet.seen_classes
                differs = (
                    self.names.get(self.resolve_class(annotation), annotation) != states[sample_id]
                )
                if is_newest and is_valid:
                    time = sheet.time
                elif overwrite and differs:
                    time = next(self.clock)
                else:
                    conflicts |= {sample_id} if differs else set()
                    continue
                decisions.append(ModelDecision(annotation, time, required, report.import_number))
            assert {item.sample_id for item in report.superseded + report.outdated} == conflicts
            if report.import_number:
                self.imports.append(report.import_number)

        @precondition(lambda self: self.imports)
        @rule(data=st.data())
        def revert_import(self, data):
            number = self.imports.pop(data.draw(st.integers(0, len(self.imports) - 1)))
            self.project.revert_import(number)
            for decisions in self.decisions.values():
                decisions[:] = [item for item in decisions if item.import_number != number]

        @rule(keep_unknown=st.booleans())
        def add_class(self, keep_unknown):
            states, number = self.get_states(), next(self.clock)
            self.names[number] = f"class {number}"
            self.project.configure(add_classes=[self.names[number]], keep_unknown=keep_unknown)
            for sample_id, state in states.items():
                if keep_unknown and state == "unknown":
                    self.decisions[sample_id][-1].seen_classes = self.get_required_classes()

        @rule(data=st.data())
        def rename_class(self, data):
            number = data.draw(st.sampled_from(list(self.names)))
            # Reusing a free name lets two classes swap names.
            free_names = {"chair", "table", f"name {next(self.clock)}"} - set(self.names.values())
            name = data.draw(st.sampled_from(sorted(free_names)))
            self.project.configure(rename_classes={self.names[number]: name})
            self.names[number] = name

        @precondition(lambda self: len(self.names) > 1)
        @rule(data=st.data())
        def merge_classes(self, data):
            source, target, *_ = data.draw(st.permutations(list(self.names)))
            self.project.configure(merge_classes={self.names.pop(source): self.names[target]})
            self.successors[source] = target

        @precondition(lambda self: len(self.names) > 1)
        @rule(data=st.data())
        def remove_class(self, data):
            number = data.draw(st.sampled_from(list(self.names)))
            self.project.configure(remove_classes=[self.names.pop(number)])
            self.successors[number] = REMOVED_CLASS

        @rule(data=st.data())
        def remove_or_restore_sample(self, data):
            sample_id = data.draw(st.sampled_from(first_round[:2]))
            if sample_id in self.removed:
                assert self.project.add(self.sources[sample_id]).restored == 1
            else:
                self.project.remove_samples(sample_id)
            self.removed ^= {sample_id}

        @rule()
        def add_sample(self):
            self.project.add(shape_files / "new" / "chair_12.npy")
            self.sample_count = len(files) + 1

        @rule(overwrite=st.booleans())
        def move_or_overwrite_file(self, overwrite):
            """Move or overwrite a duplicate file, which must not change the original sample."""
            path = self.directory / f"duplicate{next(self.clock)}.npy"
            shutil.copy(self.sources[first_round[2]], path)
            self.project.add(path)
            if overwrite:
                np.save(path, np.load(self.sources[first_round[3]]))
            else:
                path = path.rename(path.with_stem(f"{path.stem}moved"))
            assert self.project.add(path).added == 0

        @rule()
        def move_project(self):
            self.project = Project(self.project.path.rename(f"{self.project.path}_"))

        @invariant()
        def check_states(self):
            states = self.get_states()
            assert {r.sample_id: r.label or r.state for r in self.project.records()} == states
            status, counts = self.project.status(), Counter(states.values())
            assert status.classes == {name: counts[name] for name in self.names.values()}
            assert status.samples == self.sample_count - len(self.removed)
            assert status.pending == counts["pending"]
            assert status.unlabeled == self.sample_count - len(self.decisions)

        @invariant()
        def check_backup(self):
            path = self.project.path / "labels.backup.csv"
            entries = read_entries(path) if path.exists() else []
            assert {entry.source: entry.label for entry in entries} == {
                record.source: record.answer
                for record in self.project.records()
                if record.state != "pending"
            }

        @invariant()
        def check_history_is_append_only(self):
            before, self.history = self.history, self.project.history()
            assert self.history[: len(before)] == before

    run_state_machine_as_test(
        Operations, settings=settings(max_examples=12, stateful_step_count=25)
    )
