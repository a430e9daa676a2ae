import sqlite3
from contextlib import closing
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest

from pc_osal.storage.paths import find_common_directory, format_sqlite_uri


@pytest.mark.parametrize(
    "name",
    [
        r"\\server\share\project\project.sqlite",
        r"\\?\UNC\server\share\project.sqlite",
        r"C:\Users\Zoë\100% #1 & more\project.sqlite",
    ],
)
def test_sqlite_decodes_the_uri_to_the_windows_path(name, tmp_path, monkeypatch):
    # On POSIX, the decoded path is one file name with backslashes.
    monkeypatch.chdir(tmp_path)
    Path(name).touch()
    uri = f"{format_sqlite_uri(PureWindowsPath(name))}?mode=rw"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.execute("CREATE TABLE example (value)")
    assert [(path.name, path.stat().st_size > 0) for path in tmp_path.iterdir()] == [(name, True)]


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        ([r"C:\data\a", r"c:\DATA\b\c"], r"C:\data"),
        ([r"C:\data\a", r"D:\data", r"\\server\share\a", r"C:\data\b"], r"C:\data"),
        ([r"\\server\share\a", r"\\server\other\a", r"\\server\share\b"], r"\\server\share"),
    ],
)
def test_the_common_directory_ignores_other_drives(directories, expected):
    assert find_common_directory(map(PureWindowsPath, directories)) == PureWindowsPath(expected)


def test_the_common_directory_compares_whole_components():
    assert str(find_common_directory(map(PurePosixPath, ["/a/bc", "/a/b"]))) == "/a"
