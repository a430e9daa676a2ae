from pathlib import Path, PureWindowsPath

import pytest

from pc_osal.runtime.shell import expand_arguments, quote_argument


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr("pc_osal.runtime.shell.IS_WINDOWS", True)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r"C:\data\project", r"C:\data\project"),
        (r"C:\My Data\R&D", r'"C:\My Data\R&D"'),
        (r"\\server\my share", r'"\\server\my share\\"'),
        ("pc-osal[formats]", '"pc-osal[formats]"'),
    ],
)
def test_windows_arguments_use_double_quotes(path, expected, windows):
    assert quote_argument(PureWindowsPath(path)) == expected


def test_windows_expands_wildcards_and_the_home_directory(windows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("[1]b.ply", "[1]a.ply", "1c.ply"):
        Path(name).touch()
    assert expand_arguments(["[1]*.ply", "*.off", "~/a.csv", "~a"]) == [
        *("[1]a.ply", "[1]b.ply", "*.off", str(Path.home() / "a.csv"), "~a")
    ]


def test_posix_arguments_are_not_expanded_again():
    assert expand_arguments(["*", "~/a"]) == ["*", "~/a"]
