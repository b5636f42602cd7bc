"""Decoding masks (gray, colored, labeled, lossy, or a cut-out's alpha), and downscaling them."""

import logging

import cv2
import numpy as np

from harmonize.errors import InvalidMaskError
from harmonize.photos.mask_levels import decode_levels
from harmonize.photos.photo import (
    FLIP_CODES,
    TRANSPOSING_ORIENTATIONS,
    Mask,
    Photo,
    apply_orientation,
    convert_bit_depth,
)
from shadeforge_core.imaging.color import FloatArray, UInt8Image, dequantize
from shadeforge_core.imaging.transforms import downscale_image

logger = logging.getLogger(__name__)

MIN_ALIGNMENT_RATIO = 1.5
"""A mask fits a photo clearly better if its outline lies on edges that are this much stronger."""
ALIGNMENT_SIDE_PX = 256
MAX_FLAT_COLOR_COUNT = 32
MAX_STRAY_TRANSPARENCY_FRACTION = 0.02
"""Editors leave some transparent pixels along the borders of otherwise opaque images."""
MIN_WORKING_PIXEL_COUNT = 400_000
MAX_WORKING_PIXEL_COUNT = 3_000_000
MAX_WORKING_SIDE_PX = 8192
"""Filter kernels grow with the foreground's length, so very long frames need their own limit."""


def decode_mask(photo: Photo, mask_image: Photo) -> Mask:
    """Return the coverage that `mask_image` describes, checked against `photo`."""
    mask = _extract_coverage(mask_image)
    if mask_image.size != photo.size:
        is_transposed = mask_image.size == photo.size[::-1]
        if not (is_transposed and photo.orientation in TRANSPOSING_ORIENTATIONS):
            actual, expected = ("x".join(map(str, image.size)) for image in (mask_image, photo))
            raise InvalidMaskError(
                f"{mask_image.name} is {actual}, but {photo.name} is {expected}. Give a mask of "
                "the same size, or a `position` if these are a background and its cut-out."
            )
        mask = apply_orientation(mask, photo.orientation)  # its editor ignored the EXIF tag
    elif mask_image.orientation == 1 and photo.orientation in (5, *FLIP_CODES):
        mask = _resolve_orientation(photo, mask, mask_image.name)
    if not mask.any():
        raise InvalidMaskError(f"{mask_image.name} is empty. Paint the figure white on black.")
    return mask


def is_probably_inverted(mask: Mask) -> bool:
    """Return True if the whole border of `mask` is white and some interior pixel is black."""
    borders = (mask[0], mask[-1], mask[:, 0], mask[:, -1])
    return min(border.min() for border in borders) == 255 and not mask.all()


def compute_working_scale(
    mask: Mask, crop_height_px: int, min_pixel_count: int = MIN_WORKING_PIXEL_COUNT
) -> float:
    """Return the smallest scale, within limits, at which the foreground fills the model's crop."""
    foreground_side_px = np.sqrt(cv2.countNonZero(mask))
    min_scale, max_scale = np.sqrt(np.array([min_pixel_count, MAX_WORKING_PIXEL_COUNT]) / mask.size)
    scale = float(np.clip(crop_height_px / foreground_side_px, min_scale, max_scale))
    return min(scale, MAX_WORKING_SIDE_PX / max(mask.shape), 1.0)


def downscale_mask(mask: Mask, scale: float) -> FloatArray:
    """Return the coverage in 0..1, downscaled by `scale`."""
    alpha = dequantize(downscale_image(mask, scale))
    if not alpha.any():  # a mask of a few pixels was rounded to zero
        alpha = downscale_image((mask > 0).astype(np.float32), scale)
    return alpha


def _resolve_orientation(photo: Photo, mask: Mask, mask_name: str) -> Mask:
    """Decide by the photo's edges whether `mask` follows its upright or its stored pixels."""
    oriented = apply_orientation(mask, photo.orientation)
    if oriented.shape != mask.shape or np.array_equal(oriented, mask):
        return mask
    scale, kernel = ALIGNMENT_SIDE_PX / max(photo.size), np.ones((3, 3))

    def compute_gradient(image: np.ndarray) -> FloatArray:
        small = dequantize(downscale_image(image, scale))
        gradient = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, kernel)
        return np.atleast_3d(gradient).sum(2, dtype=np.float32)

    edges = compute_gradient(photo.pixels)
    difference = compute_gradient(mask) - compute_gradient(oriented)  # shared outlines cancel
    upright_score, stored_score = ((edges * (sign * difference).clip(0)).sum() for sign in (1, -1))
    if upright_score > MIN_ALIGNMENT_RATIO * stored_score:
        return mask
    is_stored = stored_score > MIN_ALIGNMENT_RATIO * upright_score
    logger.warning(
        "%s has EXIF orientation %d. %s %s",
        photo.name,
        photo.orientation,
        mask_name,
        "fits its stored pixels, so it gets that orientation too."
        if is_stored
        else "is taken to fit the upright photo. Check that the right pixels changed.",
    )
    return oriented if is_stored else mask


def _extract_coverage(mask_image: Photo) -> Mask:
    stride = max(max(mask_image.size) // 256, 1)
    sample = convert_bit_depth(mask_image.pixels[::stride, ::stride], np.uint8)
    if mask_image.alpha is not None:
        alpha = convert_bit_depth(mask_image.alpha, np.uint8)
        alpha_sample = alpha[::stride, ::stride]
        if (alpha_sample < 128).mean() > MAX_STRAY_TRANSPARENCY_FRACTION:
            if not _is_black_and_white(sample[alpha_sample == 255]):
                return alpha
            return np.asarray(cv2.multiply(decode_levels(mask_image), alpha, scale=1 / 255))
    if _is_color_photo(sample):
        raise InvalidMaskError(
            f"{mask_image.name} looks like a photo, not a mask. Give the composite first and its "
            "mask second, or a `position` if this is the background for a cut-out."
        )
    return decode_levels(mask_image)


def _is_black_and_white(colors: UInt8Image) -> bool:
    black_count, white_count = (colors.max(1) == 0).sum(), (colors.min(1) == 255).sum()
    return bool(black_count and white_count and black_count + white_count > 0.9 * len(colors))


def _is_color_photo(sample: UInt8Image) -> bool:
    """Return True for many distinct colors. A painted mask has a few, and their blends."""
    red, green, blue = np.moveaxis(sample, 2, 0)  # numpy reduces slowly along a short axis
    chroma = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    colors_5bit = sample[chroma > 8] // 8
    counts = np.sort(np.bincount(colors_5bit @ np.array([1024, 32, 1])))[::-1]
    return bool(counts[MAX_FLAT_COLOR_COUNT:].sum() > 0.03 * red.size)
