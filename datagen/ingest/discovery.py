"""Finding model and panorama files in the paths that a user passes."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from assets_manifest.library import MANIFEST_NAME, PREPARED_DIRECTORY
from datagen.ingest.config import (
    FIGURE_SUFFIX,
    MAX_MODEL_FILE_GB,
    MODEL_SUFFIXES,
    PANORAMA_SUFFIXES,
)
from shadeforge_core.errors import (
    CorruptFileError,
    InvalidFileError,
    LimitExceededError,
    MissingFileError,
    UserError,
)

SUPPORTED_SUFFIXES = (*PANORAMA_SUFFIXES, *MODEL_SUFFIXES, FIGURE_SUFFIX)
ARCHIVE_SUFFIXES = (".zip", ".rar", ".7z", ".tar", ".tgz", ".unitypackage")
UNSUPPORTED_MODEL_SUFFIXES = (
    *(".dae", ".max", ".3ds", ".c4d", ".ma"),
    *(".mb", ".vrm", ".abc", ".skp", ".ztl"),
)
LFS_POINTER_PREFIX = b"version https://git-lfs"


def is_panorama(path: Path) -> bool:
    return path.suffix.lower() in PANORAMA_SUFFIXES


def discover_sources(paths: Sequence[Path]) -> tuple[list[Path], dict[Path, UserError]]:
    """Expand the directories in `paths`. Return the distinct usable files, and errors by path."""
    sources: dict[Path, Path] = {}
    errors: dict[Path, UserError] = {}
    for path in paths:
        for candidate in _list_candidates(path, errors) if path.is_dir() else [path]:
            try:
                _check_file_type(candidate)
                _check_file_content(candidate)
            except UserError as error:
                errors[candidate] = error
            else:
                sources.setdefault(candidate.parent.resolve() / candidate.name, candidate)
    return list(sources.values()), errors


def _list_candidates(directory: Path, errors: dict[Path, UserError]) -> list[Path]:
    """List candidate files recursively. Add unreadable or empty directories to `errors`."""
    walk_errors: list[OSError] = []
    candidates = list(_walk_directory(directory, walk_errors))
    for error in walk_errors:
        errors[Path(error.filename)] = InvalidFileError(
            f"{error.filename} cannot be read ({error.strerror})."
        )
    if not candidates and not walk_errors:
        suffixes = " ".join(PANORAMA_SUFFIXES + MODEL_SUFFIXES)
        errors[directory] = MissingFileError(
            f"{directory} contains no models or panoramas ({suffixes})."
        )
    return candidates


def _walk_directory(directory: Path, walk_errors: list[OSError]) -> Iterator[Path]:
    """Skip hidden entries, symbolic link cycles, datasets, and the prepared files of libraries."""
    visited = set()
    for parent, subdirectories, file_names in os.walk(
        directory, onerror=walk_errors.append, followlinks=True
    ):
        is_dataset = "dataset.json" in file_names and bool({"plan", "shards"} & {*subdirectories})
        real_path = Path(parent).resolve()
        if is_dataset or real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        excluded = {"__MACOSX", PREPARED_DIRECTORY} if MANIFEST_NAME in file_names else {"__MACOSX"}
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name not in excluded
        )
        files = [Path(parent, name) for name in sorted(file_names) if not name.startswith(".")]
        usable_stems = {path.stem for path in files if path.suffix.lower() in SUPPORTED_SUFFIXES}
        usable_stems.update(subdirectories)
        for path in files:
            suffix = path.suffix.lower()
            # Report an archive or a native model file only if it was not extracted or exported.
            needs_conversion = (
                suffix in ARCHIVE_SUFFIXES + UNSUPPORTED_MODEL_SUFFIXES
                and path.stem not in usable_stems
            )
            if needs_conversion or suffix in SUPPORTED_SUFFIXES:
                yield path


def _check_file_type(path: Path) -> None:
    suffix = path.suffix.lower()
    if not path.exists():
        raise MissingFileError(f"{path} does not exist.")
    if not path.is_file():
        raise InvalidFileError(f"{path} is not a regular file or a directory.")
    if suffix in ARCHIVE_SUFFIXES:
        raise InvalidFileError(f"{path} is an archive. Extract it and add the directory.")
    if suffix in UNSUPPORTED_MODEL_SUFFIXES:
        raise InvalidFileError(f"{path} has an unsupported format. Export it as .glb or .fbx.")
    if suffix not in SUPPORTED_SUFFIXES:
        raise InvalidFileError(
            f"{path} is neither an HDR panorama ({' '.join(PANORAMA_SUFFIXES)}) nor a model "
            f"({' '.join(MODEL_SUFFIXES)}). Convert it to one of those formats."
        )


def _check_file_content(path: Path) -> None:
    if not is_panorama(path) and path.stat().st_size > MAX_MODEL_FILE_GB * 1e9:
        raise LimitExceededError(
            f"{path} is larger than {MAX_MODEL_FILE_GB} GB. Export a decimated version."
        )
    try:
        str(path.parent.resolve() / path.name).encode()
    except UnicodeEncodeError:
        raise InvalidFileError(f"{path}: the path is not valid UTF-8. Rename it.") from None
    try:
        with path.open("rb") as stream:
            header = stream.read(len(LFS_POINTER_PREFIX))
    except OSError as error:
        raise InvalidFileError(
            f"{path} cannot be read ({error.strerror}). Make it readable."
        ) from None
    if not header:
        raise CorruptFileError(f"{path} is empty. Download it again.")
    if header == LFS_POINTER_PREFIX:
        raise InvalidFileError(f"{path} is a Git LFS pointer. Run `git lfs pull`.")
