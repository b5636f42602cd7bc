"""Detecting the layout of a directory of images, and listing its image pairs."""

import zlib
from pathlib import Path
from typing import Literal, NamedTuple

from datagen.dataset.metadata import MANIFEST_FILE_NAME
from harmonize.data.iharmony4 import find_subset_directories, list_subset_pairs
from harmonize.data.image_pairs import ImagePair
from harmonize.photos.pairing import FileGroups
from shadeforge_core.errors import InvalidArgumentError, InvalidFileError

Layout = Literal["iHarmony4", "RealHM", "retouchings", "references"]
GroupName = tuple[str, ...]

VALIDATION_MODULUS = 20
"""One source photo in this many is held out for validation, with all of its composites."""
PAIR_ROLES = {word: word for word in ("before", "after", "composite", "reference", "mask")}
REALHM_ROLES = {"gt": "gt", "fore": "fore", "mask": "mask"}  # RealHM's "fore" is the background
PHOTO_ROLES = {"photo": "photo", "mask": "mask", "background": "background", "bg": "background"}


class PairListing(NamedTuple):
    layout: Layout
    pairs: list[ImagePair]


def is_image_directory(path: Path) -> bool:
    """Return True for any directory other than a rendered dataset."""
    return path.is_dir() and not (path / MANIFEST_FILE_NAME).exists()


def list_image_pairs(directory: Path, split: Literal["train", "test"]) -> PairListing:
    """List the pairs of `split` for iHarmony4, and all pairs for layouts without splits."""
    if subset_directories := find_subset_directories(directory):
        pairs = [pair for path in subset_directories for pair in list_subset_pairs(path, split)]
        if not pairs:
            raise InvalidFileError(f"The {split} lists of {directory} name no composite.")
        return PairListing("iHarmony4", pairs)
    groups = FileGroups(directory, PAIR_ROLES, "composite")
    if names := groups.find_names("before", "after"):
        pairs = [pair for name in names for pair in _create_retouching_pairs(groups, name)]
        return PairListing("retouchings", pairs)
    if names := groups.find_names("reference"):
        return PairListing("references", [_create_reference_pair(groups, name) for name in names])
    groups = FileGroups(directory, REALHM_ROLES, "foreground")
    if groups.find_names("fore") and (names := groups.find_names("gt")):
        return PairListing("RealHM", [_create_realhm_pair(groups, name) for name in names])
    raise InvalidFileError(
        f"{directory} is not a dataset: it has no {MANIFEST_FILE_NAME}, and is not iHarmony4, "
        "RealHM, or a directory of NAME_before, NAME_after and NAME_mask images."
    )


def list_unpaired_photos(directory: Path) -> list[ImagePair]:
    """List real photos with a mask and an optional clean background. Each is its own target."""
    if not directory.is_dir():
        raise InvalidArgumentError(f"`unpaired`: {directory} is not a directory.")
    groups, pairs = FileGroups(directory, PHOTO_ROLES, "photo"), []
    for name in groups.find_names("photo"):
        photo_path, mask_path = (groups.get_path(name, role) for role in ("photo", "mask"))
        pair = create_pair(groups, name, photo_path, mask_path, photo_path)
        pairs.append(pair._replace(clean_background_path=groups.find_path(name, "background")))
    if len(pairs) < 2:
        raise InvalidArgumentError(
            f"`unpaired`: {directory} has fewer than two photos, so no subject can be moved into "
            "another. Expected NAME.jpg and NAME_mask.png images."
        )
    return pairs


def split_validation_pairs(pairs: list[ImagePair]) -> tuple[list[ImagePair], list[ImagePair]]:
    """Return the training pairs and the validation pairs. The former are never empty."""
    training_pairs: list[ImagePair] = []
    validation_pairs: list[ImagePair] = []
    for pair in pairs:
        checksum = zlib.crc32(pair.source_photo.encode(errors="surrogateescape"))
        (training_pairs if checksum % VALIDATION_MODULUS else validation_pairs).append(pair)
    return (training_pairs, validation_pairs) if training_pairs else (pairs, [])


def create_pair(
    groups: FileGroups, name: GroupName, foreground_path: Path, mask_path: Path, target_path: Path
) -> ImagePair:
    """Name a pair after its file group. The first directory level is its subset."""
    pair_name = "_".join(name) or groups.directory.resolve().name
    subset = name[0] if len(name) > 1 else "all"
    return ImagePair(pair_name, subset, pair_name, foreground_path, mask_path, target_path)


def _create_retouching_pairs(groups: FileGroups, name: GroupName) -> list[ImagePair]:
    """Retouch only the foreground, or only the background (Wang et al. 2023, Section 6.1)."""
    before, after, mask = (groups.get_path(name, role) for role in ("before", "after", "mask"))
    pairs = []
    for role, foreground, target in (("before", after, before), ("after", before, after)):
        pair = create_pair(groups, name, foreground, mask, target)
        pairs.append(pair._replace(name=f"{pair.name}_{role}", background_path=target))
    return pairs


def _create_reference_pair(groups: FileGroups, name: GroupName) -> ImagePair:
    composite, mask, reference = (
        groups.get_path(name, role) for role in ("composite", "mask", "reference")
    )
    return create_pair(groups, name, composite, mask, composite)._replace(reference_path=reference)


def _create_realhm_pair(groups: FileGroups, name: GroupName) -> ImagePair:
    foreground = groups.get_path(name, "foreground", ".jpg")
    mask, target, background = (
        groups.get_path(name, role, f"_{role}.jpg") for role in ("mask", "gt", "fore")
    )
    pair = create_pair(groups, name, foreground, mask, target)
    return pair._replace(background_path=background, ignore_metadata=True)
