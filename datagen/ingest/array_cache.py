"""Reading and writing the small arrays that a library caches for each asset."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from shadeforge_core.atomic_io import open_atomic
from shadeforge_core.imaging.color import FloatArray


def load_cached_array(path: Path, shape: tuple[int, ...]) -> FloatArray | None:
    """Return None if the file is missing or corrupt, or does not have `shape`."""
    with suppress(OSError, ValueError, EOFError):
        # With mmap, a corrupt header cannot cause a huge allocation.
        return np.array(np.load(path, mmap_mode="r"), np.float32).reshape(shape)
    return None


def save_cached_array(path: Path, array: FloatArray) -> None:
    with open_atomic(path) as stream:
        np.save(stream, array)
