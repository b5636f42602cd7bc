"""Listing the images in a directory, and pairing them by file name, ignoring letter case."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from harmonize.errors import PairingError
from harmonize.photos.files import IMAGE_EXTENSIONS

MAX_DEPTH = 3
GENERIC_DIRECTORY_NAMES = ("images", "real_images")
"""These determine neither the role nor the name of the images in them."""

GroupName = tuple[str, ...]
"""The subdirectory names and the stem, without role words."""


def list_visible_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without hidden files and archive metadata."""
    entries = directory.iterdir()
    return sorted(path for path in entries if not path.name.startswith((".", "__MACOSX")))


def list_images(directory: Path, max_depth: int = 0) -> Iterator[Path]:
    """Yield image paths down to `max_depth` subdirectory levels. Symlink cycles are skipped."""
    for path in list_visible_entries(directory):
        if path.suffix.lower() in IMAGE_EXTENSIONS:
            yield path
        elif max_depth and path.is_dir() and not directory.resolve().is_relative_to(path.resolve()):
            yield from list_images(path, max_depth - 1)


def group_images_by_stem(directory: Path) -> dict[str, list[Path]]:
    """Return the images directly in `directory`, by case-folded stem."""
    groups: dict[str, list[Path]] = {}
    for path in list_images(directory):
        groups.setdefault(path.stem.casefold(), []).append(path)
    return groups


def get_single_path(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise PairingError(f"{paths[0]} and {paths[1]} match the same name. Remove or rename one.")
    return paths[0]


def split_role(stem: str, role_words: Mapping[str, str]) -> tuple[str, str | None]:
    """Return `stem` in lower case without trailing `role_words`, and the role of the last one.

    A word follows "_", "-", "." or a space, or is the whole stem: `a_before_mask` is a's mask.
    """
    pattern = re.compile(rf"(?:^|[-_. ])({'|'.join(role_words)})$")
    name, role = stem.casefold(), None
    while match := pattern.search(name):
        name, role = name[: match.start()], role or role_words[match[1]]
    return name, role


class FileGroups:
    """The images under `directory`, grouped by their common name and then by role.

    `a_mask.png`, `masks/a.png` and `a/mask.png` are all the mask of `a`. `role_words` maps each
    word to its role, and an image without any of the words has `default_role`.
    """

    def __init__(
        self,
        directory: Path,
        role_words: Mapping[str, str],
        default_role: str,
        max_depth: int = MAX_DEPTH,
    ) -> None:
        self.directory = directory
        self.groups: dict[GroupName, dict[str, list[Path]]] = {}
        directory_roles = {
            word + plural: role for word, role in role_words.items() for plural in ("", "s")
        }
        for path in list_images(directory, max_depth):
            stem, role = split_role(path.stem, role_words)
            name_parts = [stem] if stem else []
            for part in map(str.casefold, reversed(path.relative_to(directory).parent.parts)):
                if part in directory_roles:
                    role = role or directory_roles[part]
                elif part not in GENERIC_DIRECTORY_NAMES:
                    name_parts.insert(0, part)
            group = self.groups.setdefault(tuple(name_parts), {})
            group.setdefault(role or default_role, []).append(path)

    def find_names(self, *roles: str) -> list[GroupName]:
        """Return the names of the groups that have any of `roles`."""
        return [name for name, group in self.groups.items() if group.keys() & roles]

    def find_path(self, name: GroupName, role: str) -> Path | None:
        paths = self.groups[name].get(role)
        return get_single_path(paths) if paths else None

    def get_path(self, name: GroupName, role: str, expected_suffix: str | None = None) -> Path:
        """Return the image with `role`. If it is missing, the error suggests `expected_suffix`."""
        if path := self.find_path(name, role):
            return path
        existing_path = next(iter(self.groups[name].values()))[0]
        suffix = f"_{role}.png" if expected_suffix is None else expected_suffix
        expected_name = ((name[-1] if name else "") + suffix).lstrip("_")
        raise PairingError(
            f"{existing_path} has no {role} image. Add {expected_name}, or remove it."
        )
