import os
import subprocess
import sys

import pytest

from shadeforge_core.atomic_io import (
    check_writable,
    open_atomic,
    remove_stale_temp_files,
    write_bytes_atomic,
)
from shadeforge_core.errors import OutputPathError

KILLED_WRITER_SCRIPT = """
import os, pathlib, sys
from shadeforge_core.atomic_io import open_atomic
with open_atomic(pathlib.Path(sys.argv[1])):
    os._exit(0)
"""


def test_failed_write_keeps_previous_content(tmp_path):
    write_bytes_atomic(tmp_path / "file", b"old")
    with pytest.raises(ZeroDivisionError), open_atomic(tmp_path / "file") as stream:
        stream.write(b"new")
        raise ZeroDivisionError
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_temp_file_of_dead_writer_is_removed(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, tmp_path / "file"], check=True)
    assert len(list(tmp_path.iterdir())) == 1
    remove_stale_temp_files(tmp_path)
    assert not list(tmp_path.iterdir())


def test_temp_file_of_live_writer_is_kept_when_it_replaces_a_file(tmp_path):
    write_bytes_atomic(tmp_path / "file", b"old")
    with open_atomic(tmp_path / "file") as stream:
        stream.write(b"new")
        remove_stale_temp_files(tmp_path)
    assert (tmp_path / "file").read_bytes() == b"new"


def test_temp_file_of_another_host_is_removed_only_when_old(tmp_path):
    recent_path, old_path = (tmp_path / f".{name}.00000000.1.abcd.partial" for name in "ab")
    recent_path.touch()
    old_path.touch()
    os.utime(old_path, (0, 0))
    remove_stale_temp_files(tmp_path)
    assert list(tmp_path.iterdir()) == [recent_path]


def test_check_writable_rejects_directory(tmp_path):
    with pytest.raises(OutputPathError, match="is a directory"):
        check_writable(tmp_path)
