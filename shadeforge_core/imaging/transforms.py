"""Resampling, homographies and alpha compositing."""

import cv2
import numpy as np
from numpy.typing import NDArray

from shadeforge_core.imaging.color import FloatArray, LinearRGB, PixelArray

Matrix = NDArray[np.float64]

MIN_BILINEAR_SCALE = 0.7
"""Bilinear sampling aliases below this scale, so a smaller image is area-averaged first."""


def resize_image(image: PixelArray, width: int, height: int) -> PixelArray:
    """Resize by area averaging along a shrinking axis, and linearly along a growing one.

    Neither filter rings, and area averaging conserves the mean radiance.
    """
    reduced_size = min(width, image.shape[1]), min(height, image.shape[0])
    if reduced_size != image.shape[1::-1]:
        image = cv2.resize(image, reduced_size, interpolation=cv2.INTER_AREA)
        if reduced_size == (width, height):
            return image
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def downscale_image(image: PixelArray, scale: float) -> PixelArray:
    """Shrink a large image quickly, for a preview or a network input. Never enlarges."""
    if scale >= 1:
        return image
    width, height = (max(round(side * scale), 1) for side in image.shape[1::-1])
    # OpenCV halves an image many times faster than it resizes by a general factor.
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return resize_image(image, width, height)


def sample_bilinear(image: FloatArray, columns: FloatArray, rows: FloatArray) -> FloatArray:
    """Sample an RGB image whose pixel centers are at integer coordinates. Both axes wrap."""
    padded = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)  # remap is 3 times as fast on 4 channels
    values = cv2.remap(padded, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    return np.asarray(cv2.cvtColor(values, cv2.COLOR_RGBA2RGB), np.float32)


def apply_homography(matrix: Matrix, points: Matrix) -> Matrix:
    """Map homogeneous (..., 3) points to Cartesian (..., 2) points."""
    mapped = points @ matrix.T
    return mapped[..., :2] / mapped[..., 2:]


def get_image_corners(width: int, height: int) -> Matrix:
    """Return the corners as homogeneous points, clockwise from the origin."""
    return np.array([[0.0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]])


def composite_over(foreground: FloatArray, alpha: FloatArray, background: FloatArray) -> LinearRGB:
    """Apply the over operator. `foreground` is premultiplied by `alpha`."""
    return LinearRGB(foreground + invert_alpha(alpha) * background)


def invert_alpha(alpha: FloatArray) -> FloatArray:
    """Return `1 - alpha` in three channels, because numpy broadcasts slowly along a short axis."""
    return np.stack([1 - alpha] * 3, axis=-1)


def get_bounding_box(mask: PixelArray, margin_px: int = 0) -> tuple[slice, slice]:
    """Return the rows and columns of the nonzero pixels, with a margin clipped to the image."""
    left, top, width, height = cv2.boundingRect((mask > 0).view(np.uint8))
    return (
        slice(max(top - margin_px, 0), min(top + height + margin_px, mask.shape[0])),
        slice(max(left - margin_px, 0), min(left + width + margin_px, mask.shape[1])),
    )


def safe_divide(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Return the quotient, or 0 where `denominator` is not positive."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
