"""Resolving a model's file references, which are often stale in downloaded models."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

TEXTURE_DIRECTORY_NAME = re.compile(r"(tex|textures?|images?|imgs?|maps?|materials?)-?(\d+k?)?|\dk")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tga", ".tif", ".tiff", ".bmp", ".webp", ".dds")
MAX_SEARCH_DEPTH = 2


def get_base_name(reference: str) -> str:
    """Return the last component of a POSIX or Windows path."""
    return _parse_reference(reference).name


def find_referenced_file(model_path: Path, reference: str) -> Path | None:
    """Return the file that the model names as `reference`, in any letter case or image format.

    The search covers the model's directory, its parent, and their texture directories. It skips
    other directories, because those of other models often hold unrelated files of the same name.
    """
    path = _parse_reference(reference)
    with suppress(OSError, ValueError):
        if (exact_path := model_path.parent / path).is_file():
            return exact_path
    suffixes = [path.suffix.lower()]
    if suffixes[0] in (*IMAGE_SUFFIXES, ".psd"):
        suffixes += IMAGE_SUFFIXES
    model_directories = (model_path.stem + ending for ending in ("", ".fbm", "_textures"))
    directory_names = {_normalize_name(name) for name in (*model_directories, *path.parts[:-1])}

    def rank_candidate(candidate: Path) -> tuple[int, bool, bool]:
        return (
            suffixes.index(candidate.suffix.lower()),
            _normalize_name(candidate.parent.name) != _normalize_name(path.parent.name),
            candidate.stem != path.stem,
        )

    search_roots = (model_path.parent, model_path.resolve().parent, model_path.parent.parent)
    for search_root in dict.fromkeys(search_roots):
        candidates = [
            entry
            for entry in _walk_texture_directories(search_root, directory_names, MAX_SEARCH_DEPTH)
            if _normalize_name(entry.stem) == _normalize_name(path.stem)
            and entry.suffix.lower() in suffixes
            and entry.is_file()
        ]
        if candidates:
            return min(candidates, key=rank_candidate)
    return None


def _walk_texture_directories(
    directory: Path, directory_names: set[str], depth: int
) -> Iterator[Path]:
    """Yield all entries, descending only into `directory_names` and texture directories."""
    with suppress(OSError):
        for entry in sorted(directory.iterdir()):
            yield entry
            name = _normalize_name(entry.name)
            is_searched = name in directory_names or TEXTURE_DIRECTORY_NAME.fullmatch(name)
            if depth and is_searched and entry.is_dir():
                yield from _walk_texture_directories(entry, directory_names, depth - 1)


def _parse_reference(reference: str) -> PurePosixPath:
    return PurePosixPath(reference.replace("\\", "/"))


def _normalize_name(name: str) -> str:
    """Ignore case, separators (sites rewrite spaces) and Unicode composition (macOS uses NFD)."""
    return re.sub(r"[\s_]|%20", "", unicodedata.normalize("NFKD", name.casefold()))
