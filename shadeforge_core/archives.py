"""Uncompressed ZIP and .npz archives, which may be corrupt or untrusted."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from shadeforge_core.atomic_io import open_atomic
from shadeforge_core.errors import CorruptFileError, MissingFileError, UserError

# numpy evaluates an array's header as a Python literal, and allocates the size that it states.
NUMPY_ERRORS = (SyntaxError, TokenError, TypeError, OverflowError, MemoryError)
READ_ERRORS = (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, *NUMPY_ERRORS)


@contextmanager
def translate_read_errors(path: Path, error_type: type[UserError] | None = None) -> Iterator[None]:
    """Convert the errors of parsers and of `check_invariants` to a UserError that names `path`."""
    try:
        yield
    except FileNotFoundError:
        raise (error_type or MissingFileError)(f"{path} is missing.") from None
    except READ_ERRORS:
        raise (error_type or CorruptFileError)(f"{path} is corrupt.") from None


def check_invariants(*conditions: Any) -> None:
    """Raise ValueError unless every element of every condition is true."""
    if not all(np.all(condition) for condition in conditions):
        raise ValueError("a stored value is out of range")


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Open an uncompressed member. A compressed one could expand to any size, and is rejected."""
    if name not in archive.NameToInfo:
        raise ValueError(f"member {name} is missing")
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"member {name} is compressed")
    return archive.open(name)


def load_arrays(path: Path, *names: str) -> list[NDArray[Any]]:
    """Read arrays from an .npz file without unpickling. Call it in `translate_read_errors`."""
    with zipfile.ZipFile(path) as archive:
        return [np.lib.format.read_array(open_member(archive, f"{name}.npy")) for name in names]


def save_arrays(path: Path, **arrays: Any) -> None:
    with open_atomic(path) as stream:
        np.savez(stream, **arrays)
