"""Directions and solid angles in an equirectangular panorama.

Azimuth is 0 at the center column and grows to the right; elevation is 0 on the horizon and grows
upward. Azimuth 0 is +Y, azimuth 90 is +X, and +Z is up.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.transforms import resize_image

ALBEDO_ESTIMATE_WIDTH_PX = 256


def angles_to_direction(azimuth_deg: ArrayLike, elevation_deg: ArrayLike) -> NDArray[np.float64]:
    """Return unit vectors along a new last axis."""
    azimuth, elevation = map(np.radians, np.broadcast_arrays(azimuth_deg, elevation_deg))
    radius = np.cos(elevation)
    return np.stack([np.sin(azimuth) * radius, np.cos(azimuth) * radius, np.sin(elevation)], -1)


def direction_to_angles(
    directions: NDArray[np.floating],
) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Return the azimuth and elevation, in degrees, of vectors of any length."""
    x, y, z = np.moveaxis(directions, -1, 0)
    return np.degrees(np.arctan2(x, y)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def compute_pixel_angles(width: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the azimuth (1, w) and elevation (h, 1) of the pixel centers, in degrees."""
    step_deg = 360 / width
    azimuth = (np.arange(width) + 0.5) * step_deg - 180
    elevation = 90 - (np.arange(width // 2) + 0.5) * step_deg
    return azimuth[None], elevation[:, None]


def compute_pixel_solid_angles(width: int) -> NDArray[np.float64]:
    """Return the steradians per pixel of each row, with shape (h, 1)."""
    edges = np.sin(np.radians(np.linspace(90, -90, width // 2 + 1)))
    return (-np.diff(edges) * 2 * np.pi / width)[:, None]


def rotate_panorama(panorama: FloatArray, azimuth_deg: float) -> FloatArray:
    """Rotate about the vertical axis, so that `azimuth_deg` moves to the center column."""
    shift, fraction = divmod(azimuth_deg / 360 * panorama.shape[1], 1)
    rotated = np.roll(panorama, -int(shift), axis=1)
    if not fraction:
        return rotated
    return rotated + np.float32(fraction) * (np.roll(rotated, -1, axis=1) - rotated)


def estimate_ground_albedo(panorama: LinearRGB) -> FloatArray:
    """Return the RGB albedo of a diffuse floor: upwelling over downwelling irradiance."""
    width = ALBEDO_ESTIMATE_WIDTH_PX
    radiance = resize_image(panorama, width, width // 2)
    _, elevation_deg = compute_pixel_angles(width)
    weights = compute_pixel_solid_angles(width) * np.abs(np.sin(np.radians(elevation_deg)))
    row_sums = np.ones(width) @ radiance  # several times as fast as sum() over the columns
    downwelling, upwelling = (half.sum(0) for half in np.split(row_sums * weights, 2))
    return np.clip(upwelling / np.maximum(downwelling, 1e-12), 0, 1).astype(np.float32)
