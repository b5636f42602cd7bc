"""Enforcing the triangle and memory limits, before the import where a file header allows it."""

import re
from pathlib import Path

from datagen.ingest.config import IMPORT_BYTES_PER_TRIANGLE, MAX_TRIANGLES
from shadeforge_core.errors import LimitExceededError
from shadeforge_core.resources import get_available_memory_bytes

MIN_MEMORY_CHECK_TRIANGLES = 100_000
MAX_PLY_HEADER_BYTES = 65_536
STL_HEADER_BYTES = 84  # the last 4 are the triangle count
STL_TRIANGLE_BYTES = 50


def check_triangle_count(triangle_count: int) -> None:
    if triangle_count > MAX_TRIANGLES:
        raise LimitExceededError(
            f"the model has more than {MAX_TRIANGLES:,} triangles. Export a decimated version."
        )


def check_import_size(triangle_count: int) -> None:
    """Also refuse a model that is within MAX_TRIANGLES, but would exhaust this machine's memory."""
    check_triangle_count(triangle_count)
    if triangle_count < MIN_MEMORY_CHECK_TRIANGLES:
        return
    required_bytes = triangle_count * IMPORT_BYTES_PER_TRIANGLE
    available_bytes = get_available_memory_bytes()
    if required_bytes > available_bytes:
        raise LimitExceededError(
            f"importing {triangle_count:,} triangles takes about {required_bytes / 1e9:.1f} GB of "
            f"memory, and {available_bytes / 1e9:.1f} GB is available. Export a version with at "
            f"most {available_bytes / IMPORT_BYTES_PER_TRIANGLE / 1e6:.1f} million triangles."
        )


def read_declared_triangle_count(path: Path) -> int:
    """Return a lower bound from the header of a PLY or binary STL file, or 0 for other formats."""
    match path.suffix.lower():
        case ".ply":
            declaration = re.search(r"(?m)^element face (\d{1,18})", read_ply_header(path))
            return int(declaration[1]) if declaration else 0
        case ".stl":
            with path.open("rb") as stream:
                header = stream.read(STL_HEADER_BYTES)
            count = int.from_bytes(header[STL_HEADER_BYTES - 4 :], "little")
            is_binary = path.stat().st_size == STL_HEADER_BYTES + STL_TRIANGLE_BYTES * count
            return count if is_binary else 0
    return 0


def read_ply_header(path: Path) -> str:
    with path.open("rb") as stream:
        header, _, _ = stream.read(MAX_PLY_HEADER_BYTES).partition(b"end_header")
    return header.decode(errors="replace")
