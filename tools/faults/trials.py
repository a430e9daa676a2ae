"""Each trial injects one fault, asserts the invariants, and returns the name of the outcome."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from random import Random

import pc_osal
from faults import commands
from faults.cases import ADD, OUT, QUERY, Case, format_import_command
from faults.commands import REFUSED, CommandResult, Fork, run_in_fork
from pc_osal.labeling.project import open_folder

CORRUPTIONS = ("flip", "cut", "empty", "zero", "delete", "swap")


def kill_during_write(case: Case, random: Random) -> str:
    calls = case.calls
    return _kill_and_recover(
        case, lambda: commands.kill_at_call(case.command, calls[: random.randint(1, len(calls))])
    )


def kill_at_random_time(case: Case, random: Random) -> str:
    seconds = case.processor_seconds
    return _kill_and_recover(
        case, lambda: run_in_fork(case.command, random.uniform(0.001, seconds))
    )


def _kill_and_recover(case: Case, attempt: Callable[[], CommandResult]) -> str:
    for _ in range(20):
        case.reset_directory()
        if attempt().status < 0:
            return "saved" if _verify_recovery(case) else "repeated"
    raise AssertionError(f"`{case.command}` finished before the kill signal in all 20 attempts")


def run_out_of_space(case: Case, random: Random) -> str:
    calls = case.calls[: random.randrange(len(case.calls))]
    case.reset_directory()
    return _verify_full_disk_recovery(case, commands.inject_enospc_after(case.command, calls))


def fill_disk(case: Case, random: Random) -> str:
    """Run the command on a nearly full disk. The working directory must be a small file system."""
    case.reset_directory()
    free_bytes = int(2 ** random.uniform(11, 21))
    Path("filler").write_bytes(bytes(shutil.disk_usage(".").free - free_bytes))
    result = run_in_fork(case.command)
    Path("filler").unlink()
    return _verify_full_disk_recovery(case, result)


def _verify_full_disk_recovery(case: Case, result: CommandResult) -> str:
    assert result.status in (0, REFUSED), result.output
    if result.status:
        assert "disk space" in result.output.splitlines()[-1], result.output
    was_saved = _verify_recovery(case, is_finished=not result.status)
    assert was_saved != bool(result.status), (
        f"exit status {result.status} contradicts was_saved={was_saved}:\n{result.output}"
    )
    return "saved" if was_saved else "refused"


def _verify_recovery(case: Case, is_finished: bool = False) -> bool:
    """Return whether the command was committed; if not, rerun it and verify the final state."""
    state = None if case.subcommand == "run" and not is_finished else case.read_state()
    if state == case.after:
        return True
    assert state == case.before, "the state equals neither case.before nor case.after"
    _assert_command_succeeds(case.command)
    assert case.read_state() == case.after, "the state after a rerun differs from case.after"
    return False


def run_concurrent_writers(case: Case, random: Random) -> str:
    """Start several writers of one directory concurrently."""
    case.reset_directory()
    if case.subcommand in ("run", "init"):
        results = _run_concurrently([case.command] * 2)
        rejected = [result for result in results if result.status]
        assert len(rejected) < 2, results
        assert case.read_state() == case.after, results
        for status, output, _ in rejected:
            assert status == REFUSED, output
            assert "Another process is writing" in output or "a project already" in output, output
        return "one refused" if rejected else "all saved"

    before = {record.source: record for record in pc_osal.Project(OUT).records()}
    command_lines = [QUERY, QUERY, ADD, *map(format_import_command, (1, 2, 3))]
    results = _run_concurrently(random.sample(command_lines, len(command_lines)))
    assert not any(result.status for result in results), results
    project = pc_osal.Project(OUT)
    records = project.records()
    labels = {Path(record.source).stem: record.label for record in records if record.label}
    expected = {Path(source).stem: r.label for source, r in before.items() if r.label}
    for class_name in "chair", "table", "bottle", "airplane":
        label = class_name if class_name in project.classes else "unknown"
        expected |= {f"{class_name}_{index}": label for index in (3, 4, 5)}
    assert labels == expected
    queried = [
        sum(r.round is not None for r in snapshot) for snapshot in (before.values(), records)
    ]
    assert (queried[1] - queried[0], project.status().samples) == (8, 36)
    predictions = project.predict().rows
    shutil.rmtree(OUT / "cache")
    assert project.predict().rows == predictions, (
        "predictions from the cache differ from recomputed ones"
    )
    return "all saved"


def _run_concurrently(command_lines: list[str]) -> list[CommandResult]:
    forks = [Fork(command) for command in command_lines]
    return [fork.wait() for fork in [fork.start() for fork in forks]]


def corrupt_array_file(case: Case, random: Random) -> str:
    """Corrupt one array file after the command has finished."""
    directories = case.final_directory, case.variant_directory
    case.reset_directory(case.final_directory)
    suffixes = (".npz", ".npy", ".h5")
    path = random.choice(sorted(path for path in Path().rglob("*") if path.suffix in suffixes))
    if case.subcommand == "run":
        expected_outputs = _read_run_outputs()
    corruption = random.choice(CORRUPTIONS)
    replacements = sorted(
        replacement
        for directory in directories
        for replacement in (directory / path.parent).glob(f"*{path.suffix}")
        if replacement.read_bytes() != path.read_bytes()
    )
    _corrupt_file(
        path, corruption if replacements or corruption != "swap" else "flip", random, replacements
    )
    try:
        if case.subcommand == "run":
            return _verify_corrupted_run(case, path, expected_outputs)
        return _verify_corrupted_project(case, path)
    except Exception as error:
        error.add_note(f"after '{corruption}' of {path}")
        raise


def _verify_corrupted_project(case: Case, path: Path) -> str:
    if path.parent == OUT / "samples":
        shutil.rmtree(OUT / "cache")  # Forces the samples to be read.
    if not _verify_result(case.after, case.read_state, corrupt_path=path):
        assert path.parent == OUT / "samples", f"the corrupt cache file {path} was not rebuilt"
        assert len(pc_osal.Project(OUT).history()) == case.after["answers"]
        return "named"
    pc_osal.Project(OUT).add("../in/more")  # This reads the user cache.
    assert case.read_state() == case.after, "the state after `add` differs from case.after"
    return "same result"


def _verify_corrupted_run(case: Case, path: Path, expected_outputs: object) -> str:
    _verify_result(expected_outputs, _read_run_outputs, corrupt_path=path)
    status, output, _ = run_in_fork(case.command)
    if status:
        assert (status, path.name) == (REFUSED, "checkpoint.npz"), output
        assert re.search(f"{path} .*\nDelete it", output), output
        path.unlink()
        _assert_command_succeeds(case.command)
    assert case.read_state() == case.after, "the state after a rerun differs from case.after"
    return "named" if status else "same result"


def _verify_result(expected: object, read_result: Callable[[], object], corrupt_path: Path) -> bool:
    try:
        actual = read_result()
    except pc_osal.InputError as error:
        if corrupt_path.name in str(error):
            return False
        raise
    assert actual == expected, f"the result changed after corruption of {corrupt_path}"
    return True


def _read_run_outputs() -> object:
    directory = open_folder(OUT)
    batches = [directory.batch(cycle) for cycle in (1, 2, 3)]
    return directory.predict("../in/more").rows, [(b.items, b.samples.tobytes()) for b in batches]


def _corrupt_file(path: Path, corruption: str, random: Random, replacements: list[Path]) -> None:
    content = bytearray(path.read_bytes())
    # Favor both ends: headers and archive indexes are there, and are a small part of the file.
    max_offset = min(len(content), random.choice([200, len(content)]))
    offset = random.choice(
        [random.randrange(max_offset), len(content) - 1 - random.randrange(max_offset)]
    )
    match corruption:
        case "flip":
            content[offset] ^= 1 << random.randrange(8)
        case "cut":
            del content[offset:]
        case "empty":
            content.clear()
        case "zero":
            content[offset : offset + 4096] = bytes(len(content[offset : offset + 4096]))
        case "swap":
            content[:] = random.choice(replacements).read_bytes()
    path.write_bytes(content)
    if corruption == "delete":
        path.unlink()


def _assert_command_succeeds(command: str) -> None:
    result = run_in_fork(command)
    assert not result.status, result.output
