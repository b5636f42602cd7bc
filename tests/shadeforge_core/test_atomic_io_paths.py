"""Atomic writes to unusual output paths."""

import pytest

from shadeforge_core.atomic_io import check_writable, write_bytes_atomic
from shadeforge_core.errors import OutputPathError


def test_file_name_of_maximum_length_is_written(tmp_path):
    path = tmp_path / ("é" * 127)
    write_bytes_atomic(path, b"content")
    assert list(tmp_path.iterdir()) == [path]


def test_check_writable_creates_no_directories(tmp_path):
    check_writable(tmp_path / "new/directory/output.png")
    assert not list(tmp_path.iterdir())


def test_check_writable_rejects_file_as_parent(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputPathError, match="Not a directory"):
        check_writable(tmp_path / "file/output.png")


def test_write_error_names_the_output_path(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match=r"output\.png'"):
        write_bytes_atomic(tmp_path / "file/output.png", b"")
