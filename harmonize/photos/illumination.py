"""Panoramas that light a photo's foreground."""

from pathlib import Path

import numpy as np

from datagen.geometry.equirect import angles_to_direction, compute_pixel_angles, rotate_panorama
from shadeforge_core.errors import InvalidImageError, MissingFileError
from shadeforge_core.imaging.color import FloatArray, LinearRGB, compute_luminance
from shadeforge_core.imaging.transforms import resize_image

WIDTH_PX = 128
MAX_HORIZON_ELEVATION_DEG = 25
EXPOSURE_QUANTILE = 0.6
"""A luminance quantile is affected neither by the sun nor by clipping."""
SUN_AZIMUTH_DEG, SUN_ELEVATION_DEG = 180, 25
SUN_SHARPNESS = 20
SUN_PEAK_RADIANCE = 25


def read_illumination(path: Path) -> LinearRGB:
    """Read an .hdr or .exr panorama at the size that models take."""
    from shadeforge_core.imaging.hdr_io import read_panorama

    if not path.is_file():
        raise MissingFileError(f"{path} is not a file. Give an equirectangular .hdr or .exr file.")
    return prepare_illumination(read_panorama(path, WIDTH_PX), str(path))


def prepare_illumination(panorama: FloatArray, name: str) -> LinearRGB:
    """Validate `panorama` and resize it to the size that models take. Errors call it `name`."""
    shape = panorama.shape
    if len(shape) != 3 or shape[2] != 3 or abs(shape[1] - 2 * shape[0]) > 2 or not shape[0]:
        raise InvalidImageError(
            f"{name} has shape {shape}, expected an equirectangular (h, 2h, 3) array."
        )
    resized = resize_image(np.maximum(panorama, 0).astype(np.float32), WIDTH_PX, WIDTH_PX // 2)
    if not (np.isfinite(resized).all() and _measure_horizon_luminance(resized) > 0):
        raise InvalidImageError(
            f"{name} is black around the horizon, or not finite. Use another panorama."
        )
    return LinearRGB(resized)


def match_exposure(panorama: LinearRGB, background_colors: LinearRGB) -> LinearRGB:
    """Scale `panorama`, whose unit is arbitrary, so that its horizon matches a background."""
    scale = _measure_luminance(background_colors) / _measure_horizon_luminance(panorama)
    return LinearRGB(panorama * np.float32(scale))


def rotate_illumination(panorama: LinearRGB, turn_deg: float) -> LinearRGB:
    return LinearRGB(rotate_panorama(panorama, turn_deg % 360))


def find_sun_azimuth_deg(panorama: LinearRGB) -> float:
    """Return the azimuth of the mean direction of the light from above the horizon."""
    azimuth_deg, elevation_deg = compute_pixel_angles(panorama.shape[1])
    weights = np.cos(np.radians(elevation_deg)) ** 2 * (elevation_deg > 0)
    flux = (compute_luminance(panorama) * weights).sum(0)
    return float(np.angle((flux * np.exp(1j * np.radians(azimuth_deg))).sum(), deg=True))


def create_reference_sky() -> LinearRGB:
    """Return uniform white light, plus a broad sun behind the camera."""
    directions = angles_to_direction(*compute_pixel_angles(WIDTH_PX))
    cosines = directions @ angles_to_direction(SUN_AZIMUTH_DEG, SUN_ELEVATION_DEG)
    radiance = 1 + SUN_PEAK_RADIANCE * np.exp(SUN_SHARPNESS * (cosines - 1))
    return LinearRGB(np.dstack([radiance] * 3).astype(np.float32))


def _measure_horizon_luminance(panorama: FloatArray) -> float:
    elevation_deg = compute_pixel_angles(WIDTH_PX)[1][:, 0]
    return _measure_luminance(panorama[np.abs(elevation_deg) < MAX_HORIZON_ELEVATION_DEG])


def _measure_luminance(colors: FloatArray) -> float:
    return float(np.quantile(compute_luminance(colors), EXPOSURE_QUANTILE))
