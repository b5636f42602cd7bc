"""Converting the gray levels or colors of a mask image to coverage.

A mask is either soft coverage, or a map of labels in which every label but the background is the
figure. Labels are told apart by being constant over areas, where soft coverage varies.
"""

import logging

import cv2
import numpy as np
from numpy.typing import NDArray

from harmonize.photos.photo import Mask, Photo, convert_bit_depth
from shadeforge_core.imaging.color import PixelArray, get_white_level

logger = logging.getLogger(__name__)

MAX_SMALL_LABEL = 16
MAX_FEW_LEVEL_COUNT = 32
RINGING_AMPLITUDE = 40
"""Next to an edge, JPEG ringing deviates this far from black and white."""
MIN_DARK_BORDER_FRACTION = 0.05
MIN_PLATEAU_FRACTION = 0.05
"""Of the figure's area. A level that is constant over this much of it is a label."""
SAMPLE_GRID_SIDE = 512


def decode_levels(mask_image: Photo) -> Mask:
    """Return the coverage that the color channels of `mask_image` describe."""
    channels = [cv2.extractChannel(mask_image.pixels, 0)]
    if not mask_image.is_gray:
        channels += [cv2.extractChannel(mask_image.pixels, index) for index in (1, 2)]
    has_color = not all(np.array_equal(channels[0], channel) for channel in channels[1:])
    is_integer = mask_image.pixels.dtype.kind == "u"
    levels = _subtract_background(mask_image, channels if has_color else channels[:1])
    if is_integer and not mask_image.is_lossy and _is_label_map(levels):
        return _merge_labels(levels, mask_image.name, has_color=has_color)

    mask = convert_bit_depth(levels, np.uint8)
    white_level = max(int(mask.max()), 1) if has_color else 255  # labeling tools use dark red
    if is_integer or has_color:
        white_level = _find_lowest_plateau(mask) or white_level
    black_level = min(RINGING_AMPLITUDE, white_level // 3) if mask_image.is_lossy else 0
    table = np.rint(np.interp(np.arange(256), (black_level, white_level - black_level), (0, 255)))
    return np.asarray(cv2.LUT(mask, table.astype(np.uint8)))


def _subtract_background(mask_image: Photo, channels: list[PixelArray]) -> PixelArray:
    """Return each pixel's largest channel difference from the background color."""
    color = _find_background_color(mask_image, channels)
    if color is not None:
        logger.warning(
            "%s has no black background. Its border color %s is taken as the background.",
            mask_image.name,
            tuple(color.tolist()),
        )
        channels = [
            cv2.absdiff(channel, np.full_like(channel, value))
            for channel, value in zip(channels, color, strict=True)
        ]
    levels = channels[0]
    for channel in channels[1:]:
        levels = cv2.max(levels, channel)
    return levels


def _find_background_color(mask_image: Photo, channels: list[PixelArray]) -> PixelArray | None:
    """Return the most common border color, or None if the background is black."""
    is_gray = len(channels) == 1
    if is_gray and (channels[0].dtype.kind == "f" or channels[0].min() == 0):
        return None
    border = np.stack([np.r_[part[0], part[-1], part[:, 0], part[:, -1]] for part in channels], 1)
    is_dark = convert_bit_depth(border.max(1), np.uint8) <= RINGING_AMPLITUDE
    has_small_labels = is_gray and not mask_image.is_lossy and _is_label_map(channels[0])
    # A black figure can touch the bottom and the sides, but hardly both top corners.
    is_figure_dark = not (is_gray or is_dark[[0, mask_image.size[0] - 1]].any())
    min_dark_fraction = 0.3 if is_figure_dark else MIN_DARK_BORDER_FRACTION
    if is_dark.mean() >= min_dark_fraction and not has_small_labels:
        return None
    colors, counts = np.unique(border, axis=0, return_counts=True)
    if is_gray and (counts.max() < len(border) / 2 or not _has_two_plateaus(channels[0])):
        return None
    is_uniform = all(channel.min() == channel.max() for channel in channels)
    return None if is_uniform else colors[counts.argmax()]


def _sample_levels(levels: PixelArray) -> tuple[PixelArray, NDArray[np.bool_]]:
    """Return a grid of `levels`, and for each sample whether its four neighbors equal it."""
    stride = max(max(levels.shape) // SAMPLE_GRID_SIDE, 1)
    rows, columns = (np.arange(0, side, stride) for side in levels.shape)
    sample = levels[::stride, ::stride]
    is_flat = np.ones(sample.shape, bool)
    for step in (-1, 1):
        is_flat &= levels[:, ::stride].take(rows + step, 0, mode="clip") == sample
        is_flat &= levels[::stride].take(columns + step, 1, mode="clip") == sample
    return sample, is_flat


def _has_two_plateaus(levels: PixelArray) -> bool:
    """Return True if two levels cover most of the image, unlike in a gradient."""
    sample, is_flat = _sample_levels(levels)
    counts = np.sort(np.unique(sample[is_flat], return_counts=True)[1])
    return len(counts) > 1 and bool(counts[-2] >= MIN_PLATEAU_FRACTION * (sample.size - counts[-1]))


def _is_label_map(levels: PixelArray) -> bool:
    max_level = levels.max()
    if max_level <= MAX_SMALL_LABEL:
        return True
    if np.count_nonzero(levels == max_level) == np.count_nonzero(levels):
        return True
    sample, is_flat = _sample_levels(levels)
    is_intermediate = (sample > 0) & (sample < max_level)
    if not is_intermediate.any() or is_flat[is_intermediate].mean() < 0.5:
        return False
    values, ranks = np.unique(sample, return_inverse=True)
    if len(values) <= MAX_FEW_LEVEL_COUNT:
        return True
    # Many instance ids, or else a gradient, which steps from each level to the next.
    steps = np.abs(np.r_[np.diff(ranks, axis=0).ravel(), np.diff(ranks, axis=1).ravel()])
    has_thin_levels = len(np.unique(sample[is_flat])) < 0.9 * len(values)
    return not has_thin_levels and bool(np.median(steps[steps > 0]) > 3)


def _merge_labels(levels: PixelArray, name: str, *, has_color: bool) -> Mask:
    is_figure, is_top_label = levels > 0, levels == levels.max()
    if np.count_nonzero(is_top_label) < np.count_nonzero(is_figure):
        can_be_void = has_color or levels.max() == get_white_level(levels.dtype)
        if can_be_void and _is_void_label(levels, is_top_label):
            is_figure &= ~is_top_label
        logger.info("%s holds labels. All but the background and outlines are the figure.", name)
    return is_figure.view(np.uint8) * np.uint8(255)


def _is_void_label(levels: PixelArray, is_top_label: NDArray[np.bool_]) -> bool:
    """Return True if the top label marks pixels to ignore, as the outlines of Pascal VOC do."""
    is_other_label = (levels > 0) & ~is_top_label
    if is_top_label.sum() > is_other_label.sum():
        return False
    if levels[is_other_label].max() <= MAX_FEW_LEVEL_COUNT:
        return True
    near_others, near_top = (
        cv2.dilate(region.view(np.uint8), np.ones((3, 3))).view(bool)
        for region in (is_other_label, is_top_label)
    )
    outer_length = (near_top & (levels == 0)).sum()
    inner_length = (near_others & is_top_label).sum()
    uncovered_length = (near_others & (levels == 0)).sum()
    return bool(min(inner_length, outer_length) > uncovered_length)


def _find_lowest_plateau(mask: Mask) -> int | None:
    """Return the lowest label of a mask with antialiased or lossy edges."""
    sample, is_flat = _sample_levels(mask)
    is_figure = sample > RINGING_AMPLITUDE
    counts = np.bincount(sample[is_flat & is_figure], minlength=256)
    plateaus = np.flatnonzero(counts > MIN_PLATEAU_FRACTION * is_figure.sum())
    return int(plateaus[0]) if plateaus.size else None
