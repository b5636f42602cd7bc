"""A photo of rendered people with known masks, made from the studio's example."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from harmonize.errors import SegmentationWeightsError
from harmonize.photos.segmentation import DETECTOR, MASK_MODEL, locate_weights

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "harmonize" / "studio" / "page" / "example"


def make_person_photo():
    """Return 900x600 pixels with a large and a small person, and the mask of each."""
    photo, masks = Image.open(EXAMPLE_DIRECTORY / "background.jpg").convert("RGB"), []
    cutout = Image.open(EXAMPLE_DIRECTORY / "cutout.png")
    for height_px, position in ((460, (330, 110)), (240, (90, 230))):
        person = ImageOps.contain(cutout, (height_px, height_px))
        photo.paste(person, position, person)
        mask = Image.new("L", photo.size)
        mask.paste(person.getchannel("A"), position)
        masks.append(np.asarray(mask))
    return np.asarray(photo), masks


def find_torso_point(mask):
    """Return x and y of a pixel in the middle of the person in `mask`."""
    rows = np.flatnonzero(mask.any(1))
    y = int(np.quantile(rows, 0.5))
    return int(np.median(np.flatnonzero(mask[y]))), y


def compute_iou(actual, expected):
    actual, expected = np.asarray(actual) > 127, np.asarray(expected) > 127
    return (actual & expected).sum() / (actual | expected).sum()


def require_segmentation_models():
    try:
        for model in (DETECTOR, MASK_MODEL):
            locate_weights(model)
    except SegmentationWeightsError:
        pytest.skip("needs Hugging Face, or its cache")
