"""Photos and composites in memory, in their original bit depth and color space."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

from shadeforge_core.imaging.color import (
    DisplayRGB,
    LinearRGB,
    PixelArray,
    dequantize,
    get_white_level,
    quantize,
)
from shadeforge_core.imaging.icc import convert_profile
from shadeforge_core.imaging.transforms import downscale_image

Mask = NDArray[np.uint8]
"""The foreground's coverage of each pixel, from 0 to 255."""

TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
"""By EXIF orientation, the argument of `cv2.flip` after any transposition."""


@dataclass(frozen=True)
class Photo:
    name: str
    """Identifies the photo in error messages."""
    pixels: PixelArray
    """(h, w, 3), with the EXIF orientation applied, not premultiplied."""
    alpha: PixelArray | None = None
    is_gray: bool = False
    """The source had one color channel, so the three channels of `pixels` are equal."""
    profile: bytes | None = None
    exif: bytes = b""
    orientation: int = 1
    """The EXIF orientation that was applied to `pixels`."""
    is_lossy: bool = False
    dpi: tuple[float, float] | None = None
    color_chunks: Mapping[bytes, bytes] = field(default_factory=dict)
    """A PNG source's color tags by chunk type. `profile` is their ICC equivalent."""

    @classmethod
    def from_channels(cls, name: str, channels: PixelArray, **metadata: Any) -> Self:
        """Split a gray, gray and alpha, RGB or RGBA array."""
        channels = np.atleast_3d(channels)
        channel_count = channels.shape[2]
        alpha = np.ascontiguousarray(channels[..., -1]) if channel_count in (2, 4) else None
        if channel_count < 3:
            pixels = cv2.cvtColor(np.ascontiguousarray(channels[..., 0]), cv2.COLOR_GRAY2RGB)
        else:
            pixels = np.ascontiguousarray(channels)
            if channel_count == 4:
                pixels = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
        return cls(name, pixels, alpha, is_gray=channel_count < 3, **metadata)

    def to_channels(self) -> PixelArray:
        """Invert `from_channels`."""
        color = self.pixels[..., 0] if self.is_gray else self.pixels
        return color if self.alpha is None else np.dstack([color, self.alpha])

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def has_transparency(self) -> bool:
        return self.alpha is not None and self.alpha.min() < get_white_level(self.alpha.dtype)


class Composite(NamedTuple):
    """The input of the photo pipeline."""

    photo: Photo
    mask: Mask
    background: PixelArray | None = None
    """The frame without the foreground, encoded like `photo.pixels`, if it is known."""
    illumination: LinearRGB | None = None
    """The true light as a panorama. Unlike the pipeline's `panorama`, it keeps its exposure."""
    scene: DisplayRGB | None = None
    """An sRGB frame of the photo's size to estimate the light from, instead of the photo."""

    @classmethod
    def from_arrays(cls, pixels: PixelArray, mask: PixelArray, **fields: Any) -> Self:
        """Wrap sRGB `pixels` and `mask`, each uint8, uint16, or float32 in 0..1."""
        return cls(Photo("`composite`", pixels), convert_bit_depth(mask, np.uint8), **fields)


def convert_bit_depth(pixels: PixelArray, dtype: DTypeLike) -> PixelArray:
    return pixels if pixels.dtype == dtype else quantize(dequantize(pixels), dtype)


def create_srgb_preview(photo: Photo, pixel_count: int) -> Photo:
    """Return `photo` in 8-bit sRGB, downscaled to at most `pixel_count` pixels."""
    scale = np.sqrt(pixel_count / np.prod(photo.size))

    def downscale_to_uint8(pixels: PixelArray) -> PixelArray:
        return np.ascontiguousarray(convert_bit_depth(downscale_image(pixels, scale), np.uint8))

    profile = None if photo.is_gray else photo.profile
    srgb_pixels = convert_profile(downscale_to_uint8(photo.pixels), profile, None)
    alpha = None if photo.alpha is None else downscale_to_uint8(photo.alpha)
    return Photo(photo.name, srgb_pixels, alpha, photo.is_gray)


def convert_to_gray(pixels: PixelArray) -> PixelArray:
    """Return the luma of RGB `pixels`, in three equal channels."""
    return cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def apply_orientation(pixels: PixelArray, orientation: int) -> PixelArray:
    """Transpose and flip stored `pixels` as the EXIF `orientation` specifies."""
    if orientation in TRANSPOSING_ORIENTATIONS:
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, FLIP_CODES[orientation]) if orientation in FLIP_CODES else pixels
