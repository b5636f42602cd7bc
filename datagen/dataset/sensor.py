"""The camera model's random choices for one tuple. `image_formation` applies them to pixels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from datagen.dataset.config import SensorMode
from datagen.geometry.placement import Placement

SUBJECT_METERING_PROBABILITY = 0.75
SUBJECT_METERING_WEIGHT, SCENE_METERING_WEIGHT = (0.7, 1.0), (0.3, 0.6)
WHITE_BALANCE_STRENGTH = (0.3, 0.9)
WARMTH_MEAN_EV, WARMTH_STD_EV, TINT_STD_EV = 0.03, 0.09, 0.025
WHITE_LEVEL = (2.0, 8.0)
MAX_BLACK_LEVEL = 0.008
NOISE_STD = (0.002, 0.016)
JPEG_QUALITY = (75, 98)
SEPARATE_SENSOR_PROBABILITY = 0.8
# A cut-out is metered on its subject, because its scene is not composed. This stands for the scene.
CUTOUT_EXPOSURE_STD_EV = 0.4
MAX_Z_SCORE = 2.0

# The standard deviation of a pixel's box filter followed by bilinear interpolation, in pixels.
RESAMPLING_BLUR_PX = 0.5
RENDER_BLUR_PX = 0.75
MAX_SUBJECT_BLUR_PX = 0.9
MIN_DEFOCUS_TEXELS = 0.75  # the radius, in pixels of the panorama
MAX_DEFOCUS_FRACTION = 0.025  # the radius, of the frame's longer side


class Normal(NamedTuple):
    """A normal distribution, clipped at MAX_Z_SCORE."""

    mean: float
    std: float

    def sample_value(self, rng: np.random.Generator) -> float:
        return self.mean + self.std * min(max(rng.standard_normal(), -MAX_Z_SCORE), MAX_Z_SCORE)


# Base-2 logarithms, fitted to photographs by `benchmarks/sensor.py fit`. Changing any constant in
# this module changes the tuples of stored datasets.
LOG_DISTRIBUTIONS = {
    "exposure": Normal(-0.3, 0.6),
    "contrast": Normal(0.6, 0.15),
    "saturation": Normal(-0.12, 0.35),
    "aperture_m": Normal(-7.0, 1.0),
    "sharpening": Normal(0.75, 0.2),
}


@dataclass(frozen=True)
class SensorSpec:
    """How one camera turns linear light into display values."""

    subject_weight: float
    """The weight of the subject in exposure metering. The rest is on the scene."""
    exposure_ev: float
    """Added to the metered exposure."""
    white_balance_strength: float
    """The fraction of the light's color cast that is removed, in logarithms."""
    color_cast_ev: tuple[float, float, float]
    contrast: float
    """The exponent of the tone curve in the shadows."""
    white_level: float
    """The exposed linear value at which the tone curve reaches white."""
    black_level: float
    saturation: float
    sharpening: float
    """The amount of an unsharp mask with the 3x3 binomial kernel, on display values."""
    noise_std: float
    """In display values."""
    jpeg_quality: int


@dataclass(frozen=True)
class CaptureSpec:
    """The cameras of one tuple. Input and target share a mask, so they also share the lens."""

    target: SensorSpec
    source: SensorSpec | None
    """The camera of the input's subject. None: that of the target, at the target's exposure."""
    defocus_radius_px: float
    """Of the circle of confusion at infinity, with the subject in focus."""
    subject_blur_px: float
    """The standard deviation of the Gaussian that matches the subject to the ground under it."""
    noise_seed: int

    @property
    def sensors(self) -> tuple[SensorSpec, SensorSpec]:
        """Of the target, and of the input's subject."""
        return self.target, self.source or self.target


def sample_capture_spec(
    mode: SensorMode, placement: Placement, panorama_width_px: int, rng: np.random.Generator
) -> CaptureSpec:
    """Draw a tuple's cameras. The target's does not depend on `mode`."""
    is_subject_metered = rng.random() < SUBJECT_METERING_PROBABILITY
    weights = SUBJECT_METERING_WEIGHT if is_subject_metered else SCENE_METERING_WEIGHT
    target = sample_sensor_spec(rng.uniform(*weights), 0.0, rng)
    aperture_m = 2 ** LOG_DISTRIBUTIONS["aperture_m"].sample_value(rng)
    defocus_radius_px, subject_blur_px = _compute_blur_px(placement, panorama_width_px, aperture_m)
    noise_seed = int(rng.integers(1 << 31))
    source = None
    if mode == "separate" and rng.random() < SEPARATE_SENSOR_PROBABILITY:
        source = sample_sensor_spec(1.0, Normal(0, CUTOUT_EXPOSURE_STD_EV).sample_value(rng), rng)
        source = replace(source, sharpening=target.sharpening)  # no change of light can undo it
    return CaptureSpec(target, source, defocus_radius_px, subject_blur_px, noise_seed)


def sample_sensor_spec(
    subject_weight: float, exposure_offset_ev: float, rng: np.random.Generator
) -> SensorSpec:
    def sample_log_uniform(low: float, high: float) -> float:
        return float(low * (high / low) ** rng.random())

    warmth_ev = Normal(WARMTH_MEAN_EV, WARMTH_STD_EV).sample_value(rng)
    tint_ev = Normal(0, TINT_STD_EV).sample_value(rng)
    return SensorSpec(
        subject_weight=subject_weight,
        exposure_ev=LOG_DISTRIBUTIONS["exposure"].sample_value(rng) + exposure_offset_ev,
        white_balance_strength=rng.uniform(*WHITE_BALANCE_STRENGTH),
        color_cast_ev=(warmth_ev - tint_ev, tint_ev, -warmth_ev - tint_ev),
        contrast=2 ** LOG_DISTRIBUTIONS["contrast"].sample_value(rng),
        white_level=sample_log_uniform(*WHITE_LEVEL),
        black_level=MAX_BLACK_LEVEL * rng.random() ** 4,
        saturation=2 ** LOG_DISTRIBUTIONS["saturation"].sample_value(rng),
        sharpening=2 ** LOG_DISTRIBUTIONS["sharpening"].sample_value(rng),
        noise_std=sample_log_uniform(*NOISE_STD),
        jpeg_quality=int(rng.integers(*JPEG_QUALITY, endpoint=True)),
    )


def _compute_blur_px(
    placement: Placement, panorama_width_px: int, aperture_m: float
) -> tuple[float, float]:
    """Return the defocus radius and the subject's blur, which hide an enlarged panorama.

    Where the ground under the subject is visible, the subject is blurred to match it. Elsewhere
    the subject stays sharp, and the backdrop is defocused enough to hide the panorama's pixels.
    """
    camera = placement.camera
    _, weighted_foot_row, distance_m = placement.ground_homography[:, 2].tolist()
    enlargement = 2 * np.pi * camera.focal_px / panorama_width_px
    radius_px = camera.focal_px * aperture_m / (2 * distance_m)
    subject_blur_px = 0.0
    if weighted_foot_row / distance_m < camera.height_px:
        variance = (RESAMPLING_BLUR_PX * enlargement) ** 2 - RENDER_BLUR_PX**2
        subject_blur_px = min(max(variance, 0) ** 0.5, MAX_SUBJECT_BLUR_PX)
    else:
        radius_px = max(radius_px, MIN_DEFOCUS_TEXELS * enlargement)
    return min(radius_px, MAX_DEFOCUS_FRACTION * max(camera.size_px)), subject_blur_px
