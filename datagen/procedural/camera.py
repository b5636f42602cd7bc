"""Camera effects on a rendered panorama: glare, white balance and exposure."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from datagen.geometry.equirect import (
    angles_to_direction,
    compute_pixel_angles,
    compute_pixel_solid_angles,
)
from datagen.procedural.random import SceneRandom
from shadeforge_core.imaging.color import Float64Array, LinearRGB

# Published daytime panoramas have about this mean. Most night panoramas are below it.
MEAN_RADIANCE = 0.66
DISK_RADIUS_RAD = 0.012
GLARE_RADIUS_RAD = 0.02


class IncidentLight(NamedTuple):
    """The light that reaches the camera from a source too small for camera rays to hit."""

    direction: Float64Array
    irradiance: Float64Array


def apply_camera_effects(
    radiance: LinearRGB, lights: Iterable[IncidentLight], rng: SceneRandom, is_night: bool
) -> LinearRGB:
    """Add `lights` to `radiance` as disks with glare, then apply white balance and exposure."""
    width_px = radiance.shape[1]
    directions = angles_to_direction(*compute_pixel_angles(width_px))
    solid_angles = compute_pixel_solid_angles(width_px)[..., None]
    panorama, glare_fraction = radiance.astype(float), rng.sample_log_uniform(0.003, 0.04)
    for light in lights:
        angle_rad = np.arccos((directions @ light.direction).clip(-1, 1))[..., None]
        disk = np.exp(-((angle_rad / DISK_RADIUS_RAD) ** 2))
        glare = (angle_rad**2 + GLARE_RADIUS_RAD**2) ** -1.4
        panorama += light.irradiance * (
            disk / (disk * solid_angles).sum()
            + glare_fraction * glare / (glare * solid_angles).sum()
        )
    mean_color = (panorama * solid_angles).sum((0, 1)) / (4 * np.pi)
    white_balance = mean_color ** -rng.uniform(0.2, 0.9) * np.exp(rng.normal(0, 0.05, 3))
    target_mean = MEAN_RADIANCE * np.exp(rng.normal(0, 0.25))
    if is_night:
        target_mean *= rng.sample_log_uniform(0.2, 1.2)
    panorama = panorama * white_balance * target_mean / (mean_color * white_balance).mean()
    return LinearRGB(panorama.astype(np.float32))
