"""Selecting the pixels of a large photo to process, in pieces that fit in the CPU cache."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from harmonize.photos.photo import Mask
from shadeforge_core.imaging.color import PixelArray

STRIP_PIXEL_COUNT = 60_000


def iterate_strips(mask: Mask) -> Iterator[tuple[slice, slice]]:
    """Yield disjoint boxes of a few rows each, which together contain all nonzero pixels."""
    _, first_row, mask_width, mask_height = cv2.boundingRect(mask)
    row_count = max(STRIP_PIXEL_COUNT // max(mask_width, 1), 1)
    for start in range(first_row, first_row + mask_height, row_count):
        left, top, width, height = cv2.boundingRect(mask[start : start + row_count])
        if width:
            yield slice(start + top, start + top + height), slice(left, left + width)


def upsample_strip(
    layer: PixelArray,
    frame_shape: tuple[int, ...],
    strip: tuple[slice, slice],
    interpolation: int = cv2.INTER_LINEAR,
) -> PixelArray:
    """Return `strip` of `layer` as if all of it were resized to `frame_shape`."""
    if layer.shape[:2] == frame_shape:
        return np.ascontiguousarray(layer[strip])
    rows, columns = strip
    scale_y, scale_x = np.divide(layer.shape[:2], frame_shape)
    left, top = (columns.start + 0.5) * scale_x - 0.5, (rows.start + 0.5) * scale_y - 0.5
    return cv2.warpAffine(
        layer,
        np.array([[scale_x, 0, left], [0, scale_y, top]]),
        (columns.stop - columns.start, rows.stop - rows.start),
        flags=interpolation | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def find_edge_pixels(mask: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows and columns of the partially covered pixels."""
    return np.divmod(np.flatnonzero((mask > 0) & (mask < 255)), mask.shape[1])
