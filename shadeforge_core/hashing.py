"""Hashes of files."""

import hashlib
from pathlib import Path


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
