"""Killed processes, full disks, concurrent commands and data corruption."""

import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from pc_osal import InputError, Project
from pc_osal.labeling.importers.annotation_files import read_entries
from pc_osal.labeling.store.database import Store
from pc_osal.labeling.store.transaction import Transaction

KILL_BEFORE_COMMIT = """
    import os, signal
    from pc_osal import Project
    from pc_osal.labeling.store.transaction import Transaction

    def kill_after(name):
        method = getattr(Transaction, name)
        def call_and_kill(self, *args):
            method(self, *args)
            # Exceed the page cache, so that uncommitted pages reach the file.
            self.set_setting("padding", "x" * 10**7)
            os.kill(os.getpid(), signal.SIGKILL)
        setattr(Transaction, name, call_and_kill)
"""


def run_until_killed(method_name, call):
    script = f"{textwrap.dedent(KILL_BEFORE_COMMIT)}\nkill_after({method_name!r})\n{call}"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL


def test_killed_import_is_rolled_back(project, pending_ids, write_sheet, get_labels):
    project.teach({pending_ids[0]: "chair"})
    annotations = write_sheet(dict.fromkeys(pending_ids, "table"))
    run_until_killed(
        "add_annotations", f"Project({str(project.path)!r}).import_labels({str(annotations)!r})"
    )
    assert (project.path / "project.sqlite-journal").exists()
    assert get_labels(project) == {pending_ids[0]: "chair"}
    assert project.import_labels(annotations).changed == 24


def test_a_killed_init_can_be_repeated(shape_files, tmp_path):
    arguments = str(tmp_path / "p"), str(shape_files / "new"), "chair"
    run_until_killed("add_samples", f"Project.init(*{arguments})")
    with pytest.raises(InputError, match="did not finish"):
        Project(tmp_path / "p")
    assert Project.init(*arguments).status().samples == 16
    assert sorted(path.suffix for path in tmp_path.glob("p/samples/*")) == [".geometry", ".npy"]


def test_a_killed_add_can_be_repeated(project, shape_files):
    run_until_killed(
        "add_samples", f"Project({str(project.path)!r}).add({str(shape_files / 'new')!r})"
    )
    assert project.status().samples == 48
    assert project.add(shape_files / "new").added == 16
    suffixes = sorted(path.suffix for path in project.path.glob("samples/*"))
    assert suffixes == [".geometry", ".geometry", ".npy", ".npy"]


def test_a_killed_update_of_existing_samples_can_be_repeated(project, shape_files):
    blocks, file = sorted(project.path.glob("samples/*")), str(shape_files / "pool" / "chair_0.npy")
    run_until_killed("set_blocks", f"Project({str(project.path)!r}).add({file!r}, up_axis='y')")
    assert len(project.query(100).items) == 24
    assert sorted(project.path.glob("samples/*")) == blocks
    assert project.add(file, up_axis="y").updated == 1


def test_full_database_preserves_committed_labels(project, pending_ids, get_labels, monkeypatch):
    project.teach({pending_ids[0]: "chair"})
    connect = Store._open_connection

    def open_size_limited_connection(store):
        connection = connect(store)
        connection.execute("PRAGMA max_page_count = 1")  # Rounds up to the current size.
        return connection

    monkeypatch.setattr(Store, "_open_connection", open_size_limited_connection)
    with pytest.raises(InputError, match="Free some disk space"):
        project.teach(dict.fromkeys(pending_ids, "table"), origin="x" * 1000)
    assert get_labels(project) == {pending_ids[0]: "chair"}


def test_a_full_disk_stops_add_but_not_predict(labeled_project, shape_files, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        labeled_project.add(shape_files / "new")
    assert len(labeled_project.predict().rows) == 48
    assert not list(labeled_project.path.glob("*/.*"))


def test_concurrent_commands_preserve_labels_and_query_disjoint_samples(
    project, pending_ids, get_labels
):
    with ThreadPoolExecutor(6) as pool:
        queries = [pool.submit(Project(project.path).query, 8) for _ in range(2)]
        list(pool.map(lambda id_: Project(project.path).teach({id_: "chair"}), pending_ids))
    queried = [item.sample_id for query in queries for item in query.result().items]
    assert len({*queried, *pending_ids}) == 16 + 24
    assert get_labels(project) == dict.fromkeys(pending_ids, "chair")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 5", "format version 5"),
        ("PRAGMA application_id = 7", "another program"),
    ],
)
def test_unsupported_formats_are_rejected(project, statement, message):
    with closing(sqlite3.connect(project.path / "project.sqlite")) as connection:
        connection.execute(statement)
    with pytest.raises(InputError, match=message):
        Project(project.path)


@pytest.mark.parametrize("corrupt", [lambda content: content[:6000], lambda content: content[::-1]])
def test_corrupt_database_error_includes_path(project, corrupt):
    database = project.path / "project.sqlite"
    database.write_bytes(corrupt(database.read_bytes()))
    with pytest.raises(InputError, match=r"project\.sqlite.*damaged"):
        Project(project.path).status()


@pytest.mark.parametrize("is_migrated", [False, True])
def test_bit_flip_is_detected_or_preserves_labels(is_migrated, get_labels, tmp_path):
    stored = Path(__file__).parents[2] / "stored/0.3.0/project"  # Its ids are not random.
    directory = shutil.copytree(stored, tmp_path / "project")
    if is_migrated:
        Project(directory).configure(rename_classes={"chair": "seat"})
    database, expected = directory / "project.sqlite", get_labels(Project(directory))
    content, outcomes = database.read_bytes(), set()
    offsets = [offset for offset, byte in enumerate(content) if byte]
    for offset in Random(0).sample(offsets, 500):
        database.unlink()  # Overwriting a file would block on disk I/O.
        database.write_bytes(
            content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        )
        try:
            assert get_labels(Project(directory)) == expected, offset
            outcomes.add("unaffected")
        except InputError:
            outcomes.add("rejected")
    assert outcomes == {"unaffected", "rejected"}


def test_new_annotation_does_not_mask_existing_corruption(labeled_project, pending_ids):
    with closing(
        sqlite3.connect(labeled_project.path / "project.sqlite", isolation_level=None)
    ) as database:
        database.execute("UPDATE answers SET answer = 'table' WHERE answer = 'chair'")
    with pytest.raises(InputError, match="do not match their checksum"):
        labeled_project.teach({pending_ids[0]: "skipped"})


def test_writes_of_earlier_release_pass_integrity_check(tmp_path):
    path = shutil.copytree(Path(__file__).parents[2] / "stored/0.3.0/project", tmp_path / "project")
    with closing(sqlite3.connect(path / "project.sqlite", isolation_level=None)) as database:
        database.execute("INSERT OR REPLACE INTO settings VALUES ('seed', '1')")
        database.execute("INSERT INTO classes (name) VALUES ('sofa')")
        database.execute(
            "INSERT INTO answers (sample, answer, class_count, origin) VALUES (0, 'sofa', 3, '')"
        )
    assert Project(path).status().classes["sofa"] == 1


@pytest.mark.parametrize("content", [b"", b"junk" * 999, None])
def test_backup_restores_labels_after_database_loss(
    content, labeled_project, pending_ids, shape_files, tmp_path
):
    labeled_project.teach(
        {
            pending_ids[0]: "skipped",
            pending_ids[1]: None,
            pending_ids[2]: "table",
            pending_ids[3]: "chair",
        }
    )
    expected = {r.source: r.answer for r in labeled_project.records() if r.state != "pending"}
    database = labeled_project.path / "project.sqlite"
    database.unlink() if content is None else database.write_bytes(content)
    for open_project in Project, lambda path: Project.init(path, shape_files / "new", "chair"):
        with pytest.raises(InputError, match=r"`import` .*labels\.backup\.csv"):
            open_project(labeled_project.path)
    new = Project.init(tmp_path / "new", shape_files / "pool", "chair,table", up_axis="z")
    new.import_labels(labeled_project.path / "labels.backup.csv")
    assert {record.source: record.answer for record in new.records()} == expected


def test_backup_omits_unknowns_that_predate_new_class(labeled_project):
    def read_backup():
        entries = read_entries(labeled_project.path / "labels.backup.csv")
        return [(entry.source, entry.label) for entry in entries]

    before = read_backup()
    valid_rows = [row for row in before if row[1] != "unknown"]
    assert valid_rows != before
    labeled_project.configure(add_classes="sofa")
    assert read_backup() == valid_rows
    labeled_project.configure(keep_unknown=True)
    assert read_backup() == before


def read_backup_labels(project):
    return {entry.source: entry.label for entry in read_entries(project.path / "labels.backup.csv")}


def get_annotations(project):
    return {r.source: r.answer for r in project.records() if r.state != "pending"}


def test_a_label_neither_reads_all_annotations_nor_rewrites_the_backup(
    labeled_project, pending_ids, monkeypatch
):
    backup, other_process = (
        labeled_project.path / "labels.backup.csv",
        Project(labeled_project.path),
    )
    before = backup.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr(Transaction, "verify_integrity")
        patch.delattr(Transaction, "get_records")
        for writer, label in (labeled_project, "table"), (other_process, None):
            writer.teach({pending_ids[0]: "chair", pending_ids[1]: label})
        labeled_project.teach({pending_ids[0]: "skipped"})
    assert backup.read_bytes().startswith(before)
    assert read_backup_labels(labeled_project) == get_annotations(Project(labeled_project.path))


def test_an_appended_annotation_does_not_mask_unnoticed_corruption(
    labeled_project, pending_ids, monkeypatch
):
    with closing(
        sqlite3.connect(labeled_project.path / "project.sqlite", isolation_level=None)
    ) as database:
        database.execute("UPDATE answers SET answer = 'table' WHERE answer = 'chair'")
    monkeypatch.setattr(Store, "_is_verified", lambda store, tables: True)
    labeled_project.teach({pending_ids[0]: "skipped"})
    for action in (
        lambda: labeled_project.configure(add_classes="sofa"),
        lambda: Project(labeled_project.path),
    ):
        with pytest.raises(InputError, match="do not match their checksum"):
            action()


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-40], lambda text: text.replace(b",chair,", b",table,")]
)
def test_the_next_label_repairs_a_damaged_backup(labeled_project, pending_ids, damage):
    backup = labeled_project.path / "labels.backup.csv"
    backup.write_bytes(damage(backup.read_bytes()))
    labeled_project.teach({pending_ids[0]: "skipped"})
    assert read_backup_labels(labeled_project) == get_annotations(labeled_project)


def test_an_incomplete_last_row_of_the_backup_is_ignored(labeled_project, pending_ids):
    backup, expected = labeled_project.path / "labels.backup.csv", get_annotations(labeled_project)
    size = backup.stat().st_size
    labeled_project.teach({pending_ids[0]: "skipped"})
    for length in range(backup.stat().st_size - 3, size, -7):
        os.truncate(backup, length)
        assert read_backup_labels(labeled_project) == expected


def test_migration_verifies_the_checksum_of_format_3(tmp_path):
    path = shutil.copytree(Path(__file__).parents[2] / "stored/0.4.0/project", tmp_path / "project")
    with closing(sqlite3.connect(path / "project.sqlite", isolation_level=None)) as database:
        database.execute("UPDATE answers SET answer = 'skipped' WHERE number = 1")
    with pytest.raises(InputError, match="do not match their checksum"):
        Project(path)
