"""Color spaces as types, the transfer function between them, and integer pixel formats."""

from typing import Any, NewType

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

FloatArray = NDArray[np.float32]
Float64Array = NDArray[np.float64]
UInt8Image = NDArray[np.uint8]
PixelArray = NDArray[Any]
"""Stored pixel values: uint8, uint16, or float32 in 0..1."""
LinearRGB = NewType("LinearRGB", FloatArray)
"""Scene-linear Rec.709, (h, w, 3)."""
DisplayRGB = NewType("DisplayRGB", FloatArray)
"""Gamma-encoded, 0..1, (h, w, 3)."""

DISPLAY_GAMMA = 2.2
LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)
MIDDLE_GRAY = 0.18
CLIPPING_THRESHOLD = 0.98
"""A display value above it counts as clipped."""
SHADING_GRAY = 0.588
"""SIDNet and its dataset store shading as an image of the figure with this uniform albedo."""
EPSILON = 1e-30


def to_display(image: LinearRGB) -> DisplayRGB:
    """Clip to 0..1 and encode with a pure power of 2.2, not the piecewise sRGB curve."""
    return DisplayRGB(apply_power(image, 1 / DISPLAY_GAMMA, max_value=1))


def to_linear(image: DisplayRGB) -> LinearRGB:
    return LinearRGB(apply_power(image, DISPLAY_GAMMA))


def apply_power(values: FloatArray, exponent: float, max_value: float = np.inf) -> FloatArray:
    """Return `clip(values, 0, max_value) ** exponent`, 3 to 10 times as fast as numpy."""
    # log() takes a slow path for 0, so clip to a positive minimum and threshold it away at the end.
    min_value = EPSILON ** (1 / max(exponent, 1))
    result = np.empty(np.shape(values), np.float32)
    np.clip(values, min_value, max_value, out=result)
    if (row := result.reshape(1, -1)).size:
        cv2.log(row, row)
        row *= np.float32(exponent)
        cv2.exp(row, row)
        cv2.threshold(row, 2 * min_value**exponent, 0, cv2.THRESH_TOZERO, row)
    return result


def compute_luminance(image: FloatArray) -> FloatArray:
    """Return the Rec.709 luminance of the linear colors in the last axis."""
    return image @ LUMINANCE_WEIGHTS


def get_white_level(dtype: DTypeLike) -> int:
    pixel_type: np.dtype[Any] = np.dtype(dtype)
    return 1 if pixel_type.kind == "f" else np.iinfo(pixel_type).max


def quantize(image: FloatArray, dtype: DTypeLike = np.uint8) -> PixelArray:
    """Clip `image` to 0..1, and round it to the full range of `dtype`."""
    clipped = np.clip(image, 0.0, 1.0)
    white_level = get_white_level(dtype)
    if white_level == 1 or not clipped.size:
        return clipped.astype(dtype, copy=False)
    if white_level == 255:
        return cv2.convertScaleAbs(clipped.reshape(1, -1), alpha=255).reshape(clipped.shape)
    return np.rint(clipped * white_level).astype(dtype)


def dequantize(pixels: PixelArray) -> FloatArray:
    """Return `pixels` as float32 in 0..1."""
    return np.multiply(pixels, np.float32(1 / get_white_level(pixels.dtype)), dtype=np.float32)
