"""Checks on the directories that datasets and exports are written to."""

import os
from collections.abc import Collection
from pathlib import Path

from shadeforge_core.errors import InvalidArgumentError, OutputPathError


def check_directory_unused(
    directory: Path, description: str, allowed_names: Collection[str] = ()
) -> None:
    """Raise OutputPathError if `directory` has visible entries other than `allowed_names`."""
    entries = directory.glob("[!.]*")
    if directory.is_file() or any(entry.name not in allowed_names for entry in entries):
        raise OutputPathError(
            f"{directory} holds other data and is not {description}. Choose a new directory."
        )


def get_relative_path(source_directory: Path, dataset_directory: Path) -> str:
    """Return the path from a dataset to its library or import source, as dataset.json stores it."""
    relative_path = os.path.relpath(source_directory.resolve(), dataset_directory.resolve())
    if relative_path.encode(errors="replace").decode() != relative_path:
        raise InvalidArgumentError(
            f"{source_directory} has a path that is not UTF-8. Rename that directory."
        )
    return relative_path
