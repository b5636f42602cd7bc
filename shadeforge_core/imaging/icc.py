"""ICC profiles. A profile is its bytes, and None stands for sRGB."""

import io
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image, ImageCms

from shadeforge_core.errors import InvalidImageError
from shadeforge_core.imaging.color import (
    DISPLAY_GAMMA,
    DisplayRGB,
    FloatArray,
    LinearRGB,
    PixelArray,
    dequantize,
    quantize,
    to_display,
    to_linear,
)

GAMMA_TOLERANCE = 0.15
"""Transfer curves this close to DISPLAY_GAMMA, such as sRGB's, are treated as equal to it."""


class ColorSpace(NamedTuple):
    """A profile approximated by an exponent and a matrix.

    `encode` inverts `decode` exactly, so the approximation never alters an unchanged pixel.
    """

    exponent: float = 1.0
    """Maps stored values to display values."""
    srgb_to_native: FloatArray | None = None
    """The matrix between linear colors, if the primaries differ from sRGB's."""

    def decode(self, pixels: PixelArray) -> DisplayRGB:
        """Return display values, in the native primaries."""
        values = dequantize(pixels)
        return DisplayRGB(values if self.exponent == 1 else values ** np.float32(self.exponent))

    def encode(self, display: FloatArray, dtype: DTypeLike) -> PixelArray:
        if self.exponent != 1:
            display = np.maximum(display, 0) ** np.float32(1 / self.exponent)
        return quantize(display, dtype)

    def to_srgb(self, display: DisplayRGB) -> DisplayRGB:
        if self.srgb_to_native is None:
            return display
        return to_display(LinearRGB(to_linear(display) @ np.linalg.inv(self.srgb_to_native).T))

    def convert_log_gain(self, srgb_log_gain: FloatArray) -> FloatArray:
        """Return the native log gain that tints gray as `srgb_log_gain` does, to first order."""
        if self.srgb_to_native is None:
            return srgb_log_gain
        return srgb_log_gain @ self.srgb_to_native.T


@lru_cache(maxsize=8)
def get_color_space(profile: bytes | None) -> ColorSpace:
    """Fit a ColorSpace to an RGB `profile`. Any other profile is treated as sRGB."""
    if profile is None or get_color_model(profile) != "RGB":
        return ColorSpace()
    levels = np.arange(64, 208, 16, dtype=np.uint8)
    srgb_levels = convert_profile(np.dstack([levels] * 3), profile, None)[0, :, 1].clip(1)
    exponent = float(np.log(srgb_levels / 255).sum() / np.log(levels / 255).sum())
    if abs(exponent - 1) * DISPLAY_GAMMA < GAMMA_TOLERANCE:
        exponent = 1.0
    native, srgb = _open_profile(profile).profile, _open_profile(None).profile
    if not native.is_matrix_shaper:
        return ColorSpace(exponent)
    matrix = np.linalg.lstsq(_get_colorants(native), _get_colorants(srgb))[0].astype(np.float32)
    return ColorSpace(exponent, None if np.allclose(matrix, np.eye(3), atol=0.01) else matrix)


def get_color_model(profile: bytes) -> str:
    """Return "RGB", "GRAY" or "CMYK". Raise OSError if `profile` is corrupt."""
    return _open_profile(profile).profile.xcolor_space.strip()


def convert_profile(pixels: PixelArray, source: bytes | None, target: bytes | None) -> PixelArray:
    """Convert RGB `pixels` from the `source` to the `target` profile, keeping their dtype."""
    if source == target:
        return pixels
    if pixels.dtype == np.uint8:
        return np.asarray(_transform_image(Image.fromarray(pixels), source, target))
    # Pillow converts only 8 bits. Adding the quantization residual keeps gradients smooth.
    values = dequantize(pixels)
    rounded = quantize(values)
    converted = dequantize(convert_profile(rounded, source, target))
    return quantize(converted + values - dequantize(rounded), pixels.dtype)


def convert_cmyk_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    return _transform_image(image, profile, None) if profile else image.convert("RGB")


def _transform_image(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    intent, flags = ImageCms.Intent.RELATIVE_COLORIMETRIC, ImageCms.Flags.BLACKPOINTCOMPENSATION
    profiles = _open_profile(source), _open_profile(target)
    try:
        return ImageCms.buildTransform(*profiles, image.mode, "RGB", intent, flags).apply(image)
    except ImageCms.PyCMSError:
        raise InvalidImageError(
            "A color profile cannot be converted. Export the image again as sRGB."
        ) from None


def _open_profile(profile: bytes | None) -> ImageCms.ImageCmsProfile:
    source = io.BytesIO(profile) if profile else ImageCms.createProfile("sRGB")
    return ImageCms.ImageCmsProfile(source)


def _get_colorants(profile: ImageCms.core.CmsProfile) -> FloatArray:
    """Return the XYZ coordinates of the primaries, as columns."""
    colorants = profile.red_colorant, profile.green_colorant, profile.blue_colorant
    return np.array([colorant[0] for colorant in colorants if colorant], np.float32).T
