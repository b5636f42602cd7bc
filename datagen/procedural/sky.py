"""An analytic sky model in which scattering, clouds and the sun are consistent."""

from typing import Literal, NamedTuple

import numpy as np

from datagen.geometry.equirect import angles_to_direction, compute_pixel_angles
from datagen.procedural.random import FractalNoise, SceneRandom
from shadeforge_core.imaging.color import Float64Array

Weather = Literal["sunny", "low_sun", "dusk", "cloudy", "night"]

WEATHER_WEIGHTS: dict[Weather, float] = {
    "sunny": 32,
    "low_sun": 20,
    "dusk": 10,
    "cloudy": 26,
    "night": 12,
}
SUN_ELEVATION_RANGES_DEG = {
    "sunny": (15, 70),
    "low_sun": (2, 15),
    "dusk": (-1, 4),
    "cloudy": (8, 65),
    "night": (10, 60),
}
# RGB optical depths at the zenith. That of aerosols is scaled for each sky.
RAYLEIGH_DEPTH = np.array([0.05, 0.11, 0.25])
RELATIVE_AEROSOL_DEPTH = np.array([0.85, 1, 1.2])
OZONE_DEPTH = np.array([0.02, 0.022, 0])
MOON_PROBABILITY = 0.3


class ProceduralSky(NamedTuple):
    radiance: Float64Array
    """An equirectangular panorama without the sun's disk."""
    sun_direction: Float64Array
    sun_irradiance: Float64Array
    """RGB irradiance at normal incidence. At night, the sun fields describe the moon."""


def sample_sky(rng: SceneRandom, weather: Weather, width_px: int) -> ProceduralSky:
    directions = angles_to_direction(*compute_pixel_angles(width_px))
    sun_direction = angles_to_direction(
        rng.uniform(0, 360), rng.uniform(*SUN_ELEVATION_RANGES_DEG[weather])
    )
    cloud_bias = rng.uniform(0.5, 4) if weather == "cloudy" else rng.uniform(-4, 0.4)
    sky = _sample_clear_sky(rng, directions, sun_direction)
    sky = _add_clouds(rng, sky, directions, cloud_bias)
    if weather == "dusk":
        return sky._replace(sun_irradiance=sky.sun_irradiance * rng.uniform(0, 0.3) ** 2)
    return _convert_to_night(rng, sky, directions) if weather == "night" else sky


def _sample_clear_sky(
    rng: SceneRandom, directions: Float64Array, sun_direction: Float64Array
) -> ProceduralSky:
    """Model single scattering in a flat atmosphere, plus an isotropic multiple-scattering term."""
    rayleigh_depth = RAYLEIGH_DEPTH * rng.uniform(0.7, 1.1)
    aerosol_depth = RELATIVE_AEROSOL_DEPTH * rng.sample_log_uniform(0.015, 0.22)
    depth, cosine = rayleigh_depth + aerosol_depth, (directions @ sun_direction)[..., None]
    sun_air_mass = _compute_air_mass(sun_direction[2])
    view_air_mass = _compute_air_mass(np.abs(directions[..., 2:]))
    ground_sunlight = np.exp(-0.8 * depth * sun_air_mass)
    # Sunlight at the altitude of scattering has crossed less air than sunlight at the ground.
    upper_sunlight = np.exp(
        -(0.22 * depth + OZONE_DEPTH) * sun_air_mass * (0.5 + view_air_mass / 25)
    )
    multiple_scattering = upper_sunlight.mean((0, 1)) * (0.4 + sun_direction[2])
    rayleigh_source = 0.75 * (1 + cosine**2) * upper_sunlight
    rayleigh_source += 0.45 * multiple_scattering * (0.75, 1, 1.25)
    aerosol_phase = 0.65 * _evaluate_phase(cosine, rng.uniform(0.55, 0.75))
    aerosol_phase += 0.2 * _evaluate_phase(cosine, 0.92)
    aerosol_source = aerosol_phase * np.sqrt(ground_sunlight * upper_sunlight)
    aerosol_source += 0.3 * multiple_scattering
    source = (rayleigh_depth * rayleigh_source + aerosol_depth * aerosol_source) / depth
    radiance = source * (1 - np.exp(-depth * view_air_mass)) / (4 * np.pi)
    return ProceduralSky(radiance, sun_direction, ground_sunlight)


def _add_clouds(
    rng: SceneRandom, sky: ProceduralSky, directions: Float64Array, cloud_bias: float
) -> ProceduralSky:
    """Add clouds where unit-variance noise plus `cloud_bias` is positive: 0 covers half the sky."""
    cosine, sin_elevation = (directions @ sky.sun_direction)[..., None], np.abs(directions[..., 2:])
    x, y, _ = np.moveaxis(
        directions * rng.sample_log_uniform(12, 50) / (sin_elevation + 0.12), 2, 0
    )
    noise = FractalNoise(rng, rng.uniform(1.35, 1.8))
    thickness = np.maximum(noise(x, y * rng.sample_log_uniform(0.5, 1))[..., None] + cloud_bias, 0)
    opacity = 1 - np.exp(-thickness * rng.sample_log_uniform(0.6, 3))
    phase = 1 + rng.uniform(0.15, 0.9) * _evaluate_phase(cosine, rng.uniform(0.3, 0.7))
    sun_gain = 0.035 + 0.1 * max(sky.sun_direction[2], 0)
    cloud_radiance = _desaturate_color(sky.sun_irradiance**0.65, 0.55) * sun_gain * phase
    cloud_radiance += 0.5 * sky.radiance.mean((0, 1))
    cloud_radiance *= np.exp(-rng.uniform(0.05, 0.4) * thickness)
    if cloud_bias > 0.5:  # An overcast sky is gray, and brightest at the zenith.
        cloud_radiance *= 1 + rng.uniform(0, 2) * sin_elevation
        cloud_radiance = _desaturate_color(cloud_radiance, 0.5) * (0.95, 1, 1.08)
    return ProceduralSky(
        sky.radiance + opacity * (cloud_radiance - sky.radiance),
        sky.sun_direction,
        sky.sun_irradiance * (1 - opacity.flat[cosine.argmax()]) ** 2,
    )


def _convert_to_night(
    rng: SceneRandom, day_sky: ProceduralSky, directions: Float64Array
) -> ProceduralSky:
    """Treat the sun of `day_sky` as the moon or remove it, and add light pollution."""
    mean_radiance = day_sky.radiance.mean()
    radiance = day_sky.radiance / mean_radiance
    moon_irradiance = day_sky.sun_irradiance / mean_radiance
    if not rng.sample_bernoulli(MOON_PROBABILITY):
        radiance, moon_irradiance = _desaturate_color(radiance, 0.5) ** 0.3, np.zeros(3)
    x, y, z = np.moveaxis(directions, 2, 0)
    noise = FractalNoise(rng, 2.2)(40 * x, 40 * y)
    pollution = np.exp(0.8 * noise - np.abs(z) * rng.sample_log_uniform(3, 20))
    pollution_color = rng.uniform(0, 6) * rng.uniform((1, 0.5, 0.2), (1, 0.9, 0.8))
    radiance = radiance + pollution[..., None] * pollution_color
    return ProceduralSky(radiance, day_sky.sun_direction, moon_irradiance)


def _compute_air_mass(sin_elevation: Float64Array) -> Float64Array:
    """Evaluate Rozenberg's formula for the relative optical air mass."""
    sin_elevation = np.maximum(sin_elevation, 0)
    return 1 / (sin_elevation + 0.04 * np.exp(-11 * sin_elevation))


def _evaluate_phase(cosine: Float64Array, anisotropy: float) -> Float64Array:
    """Evaluate the Henyey-Greenstein phase function, normalized to a mean of 1."""
    return (1 - anisotropy**2) / (1 + anisotropy**2 - 2 * anisotropy * cosine) ** 1.5


def _desaturate_color(color: Float64Array, saturation: float) -> Float64Array:
    return color**saturation * color.mean(-1, keepdims=True) ** (1 - saturation)
