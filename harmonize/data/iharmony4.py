"""Listing the image pairs of iHarmony4 (Cong et al. 2020), or of one of its subsets."""

import functools
from pathlib import Path

from datagen.formats.iharmony4 import (
    COMPOSITE_DIRECTORY_NAME,
    MASK_DIRECTORY_NAME,
    REAL_DIRECTORY_NAME,
    get_mask_stem,
    get_merged_list_name,
    get_real_stem,
    get_subset_list_name,
)
from harmonize.data.image_pairs import ImagePair
from harmonize.photos.pairing import get_single_path, group_images_by_stem, list_visible_entries
from shadeforge_core.errors import InvalidFileError, MissingFileError


def find_subset_directories(directory: Path) -> list[Path]:
    """Return `directory` if it is a subset, else its subdirectories that are."""
    entries = _index_entries(directory)
    if COMPOSITE_DIRECTORY_NAME in entries:
        return [directory]
    return [path for path in entries.values() if path.is_dir() and _has_composites(path)]


def list_subset_pairs(subset_directory: Path, split: str) -> list[ImagePair]:
    """Return the pairs in the subset's list for `split`, which is train or test."""
    entries = _index_entries(subset_directory)

    @functools.cache
    def index_images(directory_name: str) -> dict[str, list[Path]]:
        return group_images_by_stem(entries[directory_name]) if directory_name in entries else {}

    def find_image(directory_name: str, stem: str) -> Path:
        paths = index_images(directory_name).get(stem.casefold())
        if not paths:
            raise MissingFileError(
                f"{subset_directory / directory_name} has no image {stem}, which the {split} list "
                "needs. Extract the dataset again, or remove that line from the list."
            )
        return get_single_path(paths)

    subset_name = _make_absolute(subset_directory).name
    return [
        ImagePair(
            name=stem,
            subset=subset_name,
            source_photo=get_real_stem(stem),
            foreground_path=find_image(COMPOSITE_DIRECTORY_NAME, stem),
            mask_path=find_image(MASK_DIRECTORY_NAME, get_mask_stem(stem)),
            target_path=find_image(REAL_DIRECTORY_NAME, get_real_stem(stem)),
            ignore_metadata=True,
        )
        for stem in _read_composite_stems(subset_directory, split)
    ]


def _index_entries(directory: Path) -> dict[str, Path]:
    """Return the entries of `directory` by case-folded name."""
    return {path.name.casefold(): path for path in list_visible_entries(directory)}


def _has_composites(directory: Path) -> bool:
    try:
        return COMPOSITE_DIRECTORY_NAME in _index_entries(directory)
    except PermissionError:  # such as lost+found
        return False


def _make_absolute(directory: Path) -> Path:
    """Resolve `.` and `..`, which have no name. A symbolic link keeps its own name."""
    return directory.resolve() if directory.name in ("", "..") else directory.absolute()


def _read_composite_stems(subset_directory: Path, split: str) -> list[str]:
    """Read the subset's own list, or else its lines of the merged list in the parent directory."""
    absolute_directory = _make_absolute(subset_directory)
    subset_name = absolute_directory.name
    list_name, merged_name = get_subset_list_name(subset_name, split), get_merged_list_name(split)
    # A renamed subset directory keeps the list of its original name.
    subset_lists = {
        name: path
        for name, path in _index_entries(subset_directory).items()
        if name.endswith(get_subset_list_name("", split))
    }
    if subset_lists:
        list_path = subset_lists.get(list_name.casefold())
        lines = _read_path_parts(list_path or get_single_path(list(subset_lists.values())))
    elif merged_path := _index_entries(absolute_directory.parent).get(merged_name.casefold()):
        lines = [
            parts
            for parts in _read_path_parts(merged_path)
            if subset_name.casefold() in map(str.casefold, parts[:-1])
        ]
    else:
        raise MissingFileError(
            f"{subset_directory} has no {list_name}, and its parent has no {merged_name}. "
            "Add one, with a composite's file name on each line."
        )
    return list(dict.fromkeys(Path(parts[-1]).stem for parts in lines))


def _read_path_parts(list_path: Path) -> list[list[str]]:
    """Split each line of a list file at forward or backward slashes."""
    try:
        lines = list_path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InvalidFileError(f"{list_path} is not UTF-8 text. Save it as UTF-8.") from None
    return [line.strip().replace("\\", "/").split("/") for line in lines if line.strip()]
