"""Ground from a painted mask of a whole panorama."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from annotate.polygons import Polygons, combine_polygons, trace_panorama_mask
from shadeforge_core.errors import InvalidImageError
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.image_io import open_image

MAX_WIDTH_PX = 16384
WORKING_WIDTH_PX = 2048
# A color whose uniform areas cover less of the image than this is the soft edge of a brush.
MIN_COLOR_FRACTION = 1e-4


def read_mask_polygons(path: Path) -> Polygons:
    """Trace a two-color PNG. Ground has the color that does not dominate the sky."""
    pixels = _read_premultiplied_rgba(path)
    colors = _find_painted_colors(pixels, path)
    first_distances = _compute_color_distances(pixels, colors[0])
    if not first_distances.any():
        if colors[0, :3].any():
            raise InvalidImageError(
                f"{path} has only one color. Make it black if there is no ground."
            )
        return ()
    # A thin stroke has no uniform area, so its color is the one farthest from the first.
    farthest_color = pixels.reshape(-1, 4)[first_distances.argmax()]
    second_color = colors[1] if len(colors) == 2 else farthest_color
    mask = first_distances < _compute_color_distances(pixels, second_color)
    if mask[: len(mask) // 4].mean() > 0.5:
        mask = ~mask
    tolerance_deg = max(0.2, 270 / mask.shape[1])
    return combine_polygons(
        trace_panorama_mask(mask, top_deg=90, tolerance_deg=tolerance_deg, min_area_deg2=0.5)
    )


def check_panorama_size(path: Path, width: int, height: int) -> None:
    if abs(width - 2 * height) > 2 or height < 8:
        raise InvalidImageError(
            f"{path}: image size is {width}x{height}, expected an aspect ratio of 2:1. "
            "Annotate the whole panorama."
        )


def _read_premultiplied_rgba(path: Path) -> NDArray[np.uint16]:
    with open_image(path, ["PNG"], max_side_px=MAX_WIDTH_PX) as image:
        check_panorama_size(path, *image.size)
        width = min(image.width, WORKING_WIDTH_PX) // 2 * 2
        resized = image.resize((width, width // 2), Image.Resampling.NEAREST)
    if resized.mode.startswith("I"):  # 16-bit gray, which convert() would clip
        return np.repeat(np.asarray(resized, np.uint16)[..., None], 4, axis=2)
    return np.asarray(resized.convert("RGBA").convert("RGBa"), np.uint16)


def _find_painted_colors(pixels: NDArray[np.uint16], path: Path) -> NDArray[np.uint16]:
    """Return the one or two colors that fill uniform areas, as (color, 4)."""
    # Packed into one integer each, colors compare and sort many times faster than as rows.
    packed = pixels.view(np.uint64)[..., 0]
    centers = packed[1:-1, 1:-1]
    neighbors = (packed[:-2, 1:-1], packed[2:, 1:-1], packed[1:-1, :-2], packed[1:-1, 2:])
    is_uniform = np.logical_and.reduce([centers == neighbor for neighbor in neighbors])
    packed_colors, counts = np.unique(centers[is_uniform], return_counts=True)
    colors = packed_colors[counts >= MIN_COLOR_FRACTION * is_uniform.size, None].view(np.uint16)
    if len(colors) not in (1, 2) or counts.sum() < is_uniform.size / 2:
        raise InvalidImageError(
            f"{path} has more than two colors. Paint the ground in one and the rest in another."
        )
    return colors


def _compute_color_distances(pixels: NDArray[np.uint16], color: NDArray[np.uint16]) -> FloatArray:
    """Return the sum of the absolute differences of the four channels."""
    differences = cv2.absdiff(pixels, color.astype(np.float64)).astype(np.float32)
    return np.asarray(cv2.transform(differences, np.ones((1, 4))), np.float32)
