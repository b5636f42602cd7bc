"""Encoding and decoding the EXR files that datasets store."""

import io
from typing import Any

import cv2
import numpy as np
import OpenEXR
from numpy.typing import NDArray

from shadeforge_core.imaging.color import FloatArray

HALF_MAX = float(np.finfo(np.float16).max)
MAX_SIDE_PX = 4096  # twice that of the largest frame or light that a dataset stores


def encode_exr(pixels: FloatArray, *, half: bool = True) -> bytes:
    """Encode RGB or RGBA pixels losslessly. Half floats saturate rather than overflow."""
    stored = np.minimum(pixels, HALF_MAX).astype(np.float16) if half else pixels
    return _write_exr(stored, OpenEXR.ZIP_COMPRESSION)


def encode_exr_exactly(pixels: FloatArray) -> bytes:
    """Encode without compression: as half floats if they hold every value, and else as float32."""
    rows = pixels.reshape(len(pixels), -1)  # OpenCV narrows one channel five times as fast as three
    halves = np.reshape(cv2.addWeighted(rows, 1, rows, 0, 0, dtype=cv2.CV_16F), pixels.shape)
    is_exact = np.array_equal(_widen_halves(halves), pixels)
    return _write_exr(halves if is_exact else pixels, OpenEXR.NO_COMPRESSION)


def _write_exr(pixels: NDArray[Any], compression: OpenEXR.Compression) -> bytes:
    header = {"compression": compression, "type": OpenEXR.scanlineimage}
    stream = io.BytesIO()
    OpenEXR.File(header, {"RGBA"[: pixels.shape[2]]: np.ascontiguousarray(pixels)}).write(stream)
    return stream.getvalue()


def _widen_halves(pixels: NDArray[Any]) -> FloatArray:
    return np.asarray(cv2.multiply(pixels, (1, 1, 1, 1), dtype=cv2.CV_32F), np.float32)


def decode_exr(payload: bytes) -> FloatArray:
    """Decode the output of `encode_exr`. Any other payload raises ValueError or RuntimeError."""
    (part,) = OpenEXR.File(io.BytesIO(payload), header_only=True).parts
    names = "RGBA"[: max(3, len(part.header["channels"]))]
    low, high = np.array(part.header["dataWindow"], np.int64)
    if (
        sorted(channel.name for channel in part.header["channels"]) != sorted(names)
        or part.header["type"] != OpenEXR.scanlineimage
        or (high - low >= MAX_SIDE_PX).any()
    ):
        raise ValueError("an image is too large, or is not RGB")
    # OpenCV interleaves the channels and widens halves several times as fast as OpenEXR and numpy.
    channels = OpenEXR.File(io.BytesIO(payload), separate_channels=True).channels()
    planes = [channels[name].pixels for name in names]
    if len({(plane.shape, plane.dtype) for plane in planes}) > 1 or planes[0].dtype.kind != "f":
        raise ValueError("an image has channels of different types")
    pixels = cv2.merge(planes)
    return np.asarray(pixels, np.float32) if pixels.dtype == np.float32 else _widen_halves(pixels)
