"""Alpha matting: soft edges for a binary mask, and edge colors without the old background."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import cg

from harmonize.photos.photo import Mask, Photo, convert_bit_depth, convert_to_gray
from harmonize.photos.strips import find_edge_pixels, iterate_strips
from shadeforge_core.imaging.color import FloatArray, PixelArray, dequantize, quantize
from shadeforge_core.imaging.transforms import downscale_image, get_bounding_box, resize_image

MAX_WORKING_PIXEL_COUNT = 600_000
BAND_FRACTION = 0.02
"""Half the width of the band in which alpha is solved for, over the root of the mask's area."""
MIN_BAND_PX = 2
COLOR_REGULARIZATION = 2e-5
"""Color variance below this is treated as noise, not as an edge."""
PRIOR_WEIGHT = 0.03
"""Pulls alpha toward the binary mask, which decides where the colors do not."""
ALPHA_CURVE = ((0.2, 0.85, 0.98), (0, 0.94, 1))
"""From solved to final alpha. It removes haze, and keeps slightly mixed pixels below 1."""
MAX_SOLVER_ITERATION_COUNT = 150
FILL_RADII_PX = (3, 10, 40)
MIN_SQUARED_CONTRAST = 1e-3


def refine_mask(pixels: PixelArray, binary_mask: Mask) -> Mask:
    """Return soft coverage of the size of `pixels`. `binary_mask` may be smaller."""
    height, width = pixels.shape[:2]
    mask = resize_image(binary_mask, width, height)
    box = get_bounding_box(mask, round(2 * BAND_FRACTION * np.sqrt(cv2.countNonZero(mask))) + 4)
    scale = np.sqrt(MAX_WORKING_PIXEL_COUNT / mask[box].size)
    image = dequantize(downscale_image(pixels[box], scale))
    alpha = _solve_alpha(image, downscale_image(mask[box], scale) > 127)
    if alpha.shape != mask[box].shape:
        alpha = _upsample_alpha(alpha, image, pixels[box])
    table = quantize(np.interp(np.linspace(0, 1, 256), *ALPHA_CURVE).astype(np.float32))
    refined = np.zeros_like(mask)
    refined[box] = cv2.LUT(quantize(alpha), table)
    return refined if refined.any() else mask


def extract_cutout(photo: Photo, mask: Mask) -> Photo:
    """Return `photo` with `mask` as its alpha, and without the background's color in soft edges.

    An edge pixel loses only the part of the local background color that it actually contains, so
    colors that are already unmixed stay as they are.
    """
    box = get_bounding_box(mask, FILL_RADII_PX[-1])
    pixels, coverage = photo.pixels.copy(), mask[box]
    scale = np.sqrt(MAX_WORKING_PIXEL_COUNT / coverage.size)
    image = dequantize(downscale_image(pixels[box], scale))
    alpha = downscale_image(coverage, scale)
    foreground, background = (_fill_colors(image, alpha == level) for level in (255, 0))
    has_both_colors = alpha.min() == 0 and alpha.max() == 255
    for strip in iterate_strips(coverage) if has_both_colors else ():
        edge = find_edge_pixels(coverage[strip])
        source = tuple(
            (indices + span.start) * alpha.shape[axis] // coverage.shape[axis]
            for axis, (indices, span) in enumerate(zip(edge, strip, strict=True))
        )
        colors, direction = dequantize(pixels[box][strip][edge]), background[source]
        direction -= foreground[source]
        background_fraction = ((colors - foreground[source]) * direction).sum(1) / (
            (direction**2).sum(1) + MIN_SQUARED_CONTRAST
        )
        max_fraction = np.minimum(3 * (1 - dequantize(coverage[strip][edge])), 1)
        colors -= background_fraction.clip(0, max_fraction)[:, None] * direction
        pixels[box][strip][edge] = quantize(colors, pixels.dtype)
    pixels = convert_to_gray(pixels) if photo.is_gray else pixels
    return replace(photo, pixels=pixels, alpha=convert_bit_depth(mask, pixels.dtype))


def _fill_colors(image: FloatArray, is_known: NDArray[np.bool_]) -> FloatArray:
    """Return at each pixel the mean of the nearest known colors."""
    weighted = np.dstack([image, np.ones_like(image[..., 0])]) * is_known[..., None]
    total = np.float32(1e-7) * (weighted.mean((0, 1)) + np.float32(1e-6))
    for index, radius in enumerate(FILL_RADII_PX):
        total = total + np.float32(0.02**index) * cv2.blur(weighted, (2 * radius + 1,) * 2)
    return np.asarray(total[..., :3] / total[..., 3:], np.float32)


def _solve_alpha(image: FloatArray, is_inside: NDArray[np.bool_]) -> FloatArray:
    """Closed-form matting (Levin et al., 2008) in a band around the edge of `is_inside`."""
    distance = sum(
        cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 3).clip(max=1e4)
        for side in (is_inside, ~is_inside)
    )
    band_px = max(BAND_FRACTION * np.sqrt(is_inside.sum()), MIN_BAND_PX)
    is_unknown = np.asarray(distance <= band_px)
    alpha = is_inside.astype(np.float32)
    if min(alpha.shape) < 3 or not is_unknown.any():
        return alpha
    rows = _build_laplacian(image, is_unknown)[is_unknown.ravel()]
    weights = PRIOR_WEIGHT * (0.1 + (np.asarray(distance)[is_unknown] / band_px) ** 2)
    matrix = rows[:, is_unknown.ravel()] + sparse.diags_array(weights)
    right_side = weights * alpha[is_unknown] - rows @ (alpha * ~is_unknown).ravel()
    preconditioner = sparse.diags_array(1 / matrix.diagonal())
    alpha[is_unknown], _ = cg(
        matrix,
        right_side,
        alpha[is_unknown],
        rtol=1e-3,
        maxiter=MAX_SOLVER_ITERATION_COUNT,
        M=preconditioner,
    )
    return alpha.clip(0, 1)


def _build_laplacian(image: FloatArray, is_unknown: NDArray[np.bool_]) -> sparse.csr_array:
    """Return the matting Laplacian of the 3x3 windows that contain an unknown pixel."""
    height, width = is_unknown.shape
    is_center = cv2.dilate(is_unknown.view(np.uint8), np.ones((3, 3)))[1:-1, 1:-1]
    rows, columns = np.nonzero(is_center)
    offsets = (np.arange(3)[:, None] * width + np.arange(3)).ravel()
    windows = ((rows * width + columns)[:, None] + offsets).astype(np.int32)
    colors = image.reshape(-1, 3)[windows].astype(np.float64)
    colors -= colors.mean(1, keepdims=True)
    covariance = colors.mT @ colors / 9 + COLOR_REGULARIZATION * np.eye(3)
    values = np.eye(9) - (1 + colors @ np.linalg.inv(covariance) @ colors.mT) / 9
    indices = np.repeat(windows, 9, axis=1).ravel(), np.tile(windows, 9).ravel()
    return sparse.csr_array((values.ravel(), indices), shape=(height * width,) * 2)


def _upsample_alpha(alpha: FloatArray, image: FloatArray, pixels: PixelArray) -> FloatArray:
    """Resize `alpha` to `pixels` by a guided filter, so that edges follow the finer image."""
    guide, full_guide = (cv2.cvtColor(array, cv2.COLOR_RGB2GRAY) for array in (image, pixels))
    guide_mean, alpha_mean, product_mean, square_mean = (
        cv2.blur(array, (3, 3)) for array in (guide, alpha, guide * alpha, guide * guide)
    )
    slope = (product_mean - guide_mean * alpha_mean) / (
        square_mean - guide_mean**2 + np.float32(MIN_SQUARED_CONTRAST)
    )
    size = pixels.shape[1::-1]
    upsampled = dequantize(full_guide)
    upsampled *= resize_image(slope, *size)
    upsampled += resize_image(alpha - slope * guide, *size)
    return upsampled
