"""Atomic file writes. Every stored file is written through `open_atomic`."""

import os
import platform
import secrets
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from shadeforge_core.errors import OutputPathError

TEMP_SUFFIX = ".partial"
MAX_NAME_BYTES = 200  # of 255, which leaves space for the writer id and TEMP_SUFFIX
STALE_AFTER_S = 24 * 3600


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a binary stream whose content appears at `path` completely or not at all."""
    with suppress(FileExistsError):  # open() then raises the clearer NotADirectoryError
        path.parent.mkdir(parents=True, exist_ok=True)
    writer_id = f"{_get_host_id()}.{os.getpid()}.{secrets.token_hex(4)}"
    name = os.fsdecode(os.fsencode(path.name)[:MAX_NAME_BYTES])
    temp_path = path.with_name(f".{name}.{writer_id}{TEMP_SUFFIX}")
    try:
        with temp_path.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temp_path.replace(path)
    except OSError as error:
        # A failed write() has no file name, and temp_path means nothing to the user.
        if error.errno and error.filename in (None, str(temp_path)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):  # a read-only file system raises EROFS even for a missing file
            temp_path.unlink()


def write_bytes_atomic(path: Path, payload: bytes) -> None:
    with open_atomic(path) as stream:
        stream.write(payload)


def check_writable(path: Path) -> None:
    """Raise OutputPathError unless a file can be written at `path`. Creates no file."""
    if path.is_dir():
        raise OutputPathError(f"{path} is a directory, expected a file path.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as probe:
            probe.write(b"?")
    except OSError as error:
        raise OutputPathError(
            f"{path} cannot be written: {error.strerror}. Choose another path."
        ) from None


def remove_stale_temp_files(directory: Path) -> None:
    """Delete the temporary files of killed writers under `directory`, following no symlinks."""
    for temp_path in directory.rglob(f".*{TEMP_SUFFIX}"):
        # In a read-only directory they are harmless; a ValueError means that the file is not ours.
        with suppress(OSError, ValueError):
            if _is_stale(temp_path):
                temp_path.unlink()


def _is_stale(temp_path: Path) -> bool:
    """Return True if the writer was a process of this host that has exited, or is long inactive."""
    import psutil

    _, host_id, pid, _ = temp_path.stem[1:].rsplit(".", 3)
    if host_id == _get_host_id() and not psutil.pid_exists(int(pid)):
        return True
    return time.time() - temp_path.stat().st_mtime > STALE_AFTER_S


def _get_host_id() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"
