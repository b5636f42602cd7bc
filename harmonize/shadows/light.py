"""The light that reaches the ground, split into a few peaks and a smooth sky."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from datagen.geometry.equirect import (
    angles_to_direction,
    compute_pixel_angles,
    compute_pixel_solid_angles,
)
from shadeforge_core.imaging.color import FloatArray, LinearRGB, compute_luminance
from shadeforge_core.imaging.transforms import resize_image

MAX_PEAK_COUNT = 3
MIN_PEAK_FRACTION = 0.04
PEAK_RADIUS_DEG = 9
SKY_SHAPE = (8, 32)
"""Rows from the zenith to the horizon, and columns of azimuth."""
SUN_FRACTION = np.array([0.73, 0.69, 0.62], np.float32)
"""Of the ground's light on a clear day. The remaining skylight is bluish."""
SUN_SPREAD_RAD = 0.025
ESTIMATE_WIDTH_PX = 32
ESTIMATED_PEAK_RADIUS_DEG = 50
MIN_CERTAIN_FRACTION = 0.3
"""Estimated light has a direction if its peak is expected to give this much of the irradiance."""
ESTIMATED_SPREAD_SCALE = 0.6
UNIFORM_SKY = np.ones(SKY_SHAPE, np.float32)


class Peak(NamedTuple):
    direction: FloatArray
    """A unit vector: X to the right, Y from the camera to the figure, and Z up."""
    spread_rad: float
    fraction: FloatArray
    """Of the ground's irradiance, for each color channel."""


class GroundLight(NamedTuple):
    peaks: list[Peak]
    """The strongest first."""
    sky_radiance: FloatArray
    """Gray, of SKY_SHAPE, relative to its mean as weighted by the ground."""
    is_known: bool = True
    """False if nothing is known about the light's direction."""

    @property
    def sky_fraction(self) -> FloatArray:
        return np.ones(3, np.float32) - sum(peak.fraction for peak in self.peaks)

    @classmethod
    def from_sun(cls, azimuth_deg: float, elevation_deg: float) -> Self:
        direction = angles_to_direction(azimuth_deg, elevation_deg).astype(np.float32)
        return cls([Peak(direction, SUN_SPREAD_RAD, SUN_FRACTION)], UNIFORM_SKY)

    @classmethod
    def from_estimate(cls, fractions: FloatArray) -> Self:
        """Convert a model's expected `fractions` of the ground's irradiance, by cell of the sky.

        The uncertainty of the sun's direction becomes the spread of a single peak.
        """
        directions, weights = _compute_sky_cells(ESTIMATE_WIDTH_PX)
        cell_weights = resize_image(weights, *fractions.shape[::-1])
        radiance = cv2.resize(fractions / cell_weights, weights.shape[::-1])
        gray = radiance * weights / (radiance * weights).sum()
        excess = np.maximum(gray - np.median(gray / weights) * weights, 0).ravel()
        directions = directions.reshape(-1, 3)
        is_near = directions @ directions.T > np.cos(np.radians(ESTIMATED_PEAK_RADIUS_DEG))
        excess *= is_near[(is_near @ excess).argmax()]
        if excess.sum() < MIN_CERTAIN_FRACTION:
            return cls([], UNIFORM_SKY, is_known=False)
        direction, spread_rad = _compute_mean_direction(excess, directions)
        fraction = np.full(3, excess.sum(), np.float32)
        return cls([Peak(direction, ESTIMATED_SPREAD_SCALE * spread_rad, fraction)], UNIFORM_SKY)

    @classmethod
    def from_panorama(cls, panorama: LinearRGB) -> Self:
        """Split an equirectangular panorama whose center column is behind the figure."""
        directions, weights = _compute_sky_cells(panorama.shape[1])
        irradiance = (panorama[: len(weights)] + np.float32(1e-12)) * weights[..., None]
        fractions = irradiance / irradiance.sum((0, 1))
        peaks = []
        for _ in range(MAX_PEAK_COUNT):
            if (peak := _extract_peak(fractions, directions, weights)) is None:
                break
            peaks.append(peak)
        sky = compute_luminance(fractions) + np.float32(1e-12)
        radiance = resize_image(sky / weights, *SKY_SHAPE[::-1]) * (weights.sum() / sky.sum())
        return cls(sorted(peaks, key=lambda peak: -peak.fraction.sum()), radiance)


UNKNOWN_LIGHT = GroundLight([], UNIFORM_SKY, is_known=False)


def _extract_peak(
    fractions: FloatArray, directions: FloatArray, weights: FloatArray
) -> Peak | None:
    """Subtract the strongest peak from `fractions` in place, and return it."""
    gray = compute_luminance(fractions)
    cosines = directions @ directions.reshape(-1, 3)[cv2.GaussianBlur(gray, (3, 3), 0).argmax()]
    is_inside, is_near = (cosines > np.cos(np.radians(k * PEAK_RADIUS_DEG)) for k in (1, 2))
    is_around = is_near & ~is_inside
    base_radiance = np.median(fractions[is_around] / weights[is_around, None], axis=0)
    excess = np.maximum(fractions[is_inside] - base_radiance * weights[is_inside, None], 0)
    gray_excess = compute_luminance(excess)
    if gray_excess.sum() < MIN_PEAK_FRACTION:
        return None
    fractions[is_inside] -= excess
    return Peak(*_compute_mean_direction(gray_excess, directions[is_inside]), excess.sum(0))


def _compute_sky_cells(width: int) -> tuple[FloatArray, FloatArray]:
    """Return the directions of a panorama's upper half, and their projected solid angles."""
    directions = angles_to_direction(*compute_pixel_angles(width))[: width // 4]
    weights = directions[..., 2] * compute_pixel_solid_angles(width)[: width // 4]
    return directions.astype(np.float32), weights.astype(np.float32)


def _compute_mean_direction(
    weights: FloatArray, directions: FloatArray
) -> tuple[FloatArray, float]:
    """Return the weighted mean of `directions` as a unit vector, and their spread in radians."""
    mean = weights @ directions / weights.sum()
    length = np.linalg.norm(mean)
    return mean / length, float(np.sqrt(max(1 - length, 0)))
