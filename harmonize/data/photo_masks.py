"""The photos of `train --photos`, each with its own mask or with an automatic one."""

import hashlib
import logging
import os
from pathlib import Path

import numpy as np

from harmonize.data.image_pairs import ImagePair
from harmonize.data.layouts import PHOTO_ROLES, create_pair
from harmonize.errors import NoSubjectError
from harmonize.photos.pairing import FileGroups
from harmonize.photos.segmentation import DETECTOR, MASK_MODEL, Resolution, Segmenter
from shadeforge_core.errors import InvalidArgumentError, InvalidImageError
from shadeforge_core.imaging.image_io import write_image
from shadeforge_core.progress import track_progress

logger = logging.getLogger(__name__)

TRAINING_RESOLUTION = Resolution(detector_px=224, mask_px=256)
"""A mask is used at about 100 px, so more photos are worth more than finer masks."""
MIN_PREDICTED_IOU = 0.8


def list_masked_photos(directory: Path) -> list[ImagePair]:
    """List the photos under `directory`, each as its own target.

    A photo without a mask gets one of its most prominent person, or is left out if none is found.
    Automatic masks are cached by content, and `directory` is never written to.
    """
    if not directory.is_dir():
        raise InvalidArgumentError(f"`photos`: {directory} is not a directory.")
    groups = FileGroups(directory, PHOTO_ROLES, "photo")
    names, photos = groups.find_names("photo"), []
    segmenter = Segmenter(resolution=TRAINING_RESOLUTION)
    with track_progress("Masking photos", len(names)) as advance:
        for name in names:
            path, mask_path = groups.get_path(name, "photo"), groups.find_path(name, "mask")
            photo = create_pair(groups, name, path, mask_path or path, path)
            if mask_path := mask_path or _find_automatic_mask(photo, segmenter):
                photos.append(photo._replace(mask_path=mask_path))
            advance(1)
    if not photos:
        raise InvalidArgumentError(
            f"`photos`: {directory} has no usable photo. Expected photos of people, or NAME.jpg "
            "with NAME_mask.png."
        )
    if excluded_count := len(names) - len(photos):
        logger.info("Left out %d of %d photos, which have no mask.", excluded_count, len(names))
    return photos


def _find_automatic_mask(photo: ImagePair, segmenter: Segmenter) -> Path | None:
    """Return the cached mask of `photo`, after computing it if needed."""
    try:
        with photo.target_path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
        digest.update(repr((DETECTOR, MASK_MODEL, TRAINING_RESOLUTION, MIN_PREDICTED_IOU)).encode())
        mask_path = _get_cache_directory() / f"{digest.hexdigest()}.png"
        rejection_path = mask_path.with_suffix(".rejected")
        if mask_path.exists() or rejection_path.exists():
            return mask_path if mask_path.exists() else None
        pixels = photo.load_photo(photo.target_path).pixels
    except (InvalidImageError, OSError) as error:
        logger.warning("Skipped: %s", error)
        return None
    mask_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        mask, _, predicted_iou = segmenter.segment_person(np.asarray(pixels, np.uint8))
    except NoSubjectError:
        rejection_path.touch()
        return None
    if predicted_iou < MIN_PREDICTED_IOU or not mask.any():
        rejection_path.touch()
        return None
    write_image(mask_path, mask)
    return mask_path


def _get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shadeforge" / "masks"
