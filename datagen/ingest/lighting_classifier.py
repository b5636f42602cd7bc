"""Estimating a panorama's lighting class from its name and from exposure-invariant statistics.

The pixel model is a multinomial logistic regression. benchmarks/panorama_labels.py fits it.
"""

import re
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from assets_manifest.groups import split_words
from assets_manifest.schema import LightingClass
from datagen.geometry.equirect import (
    angles_to_direction,
    compute_pixel_angles,
    compute_pixel_solid_angles,
)
from shadeforge_core.config import FrozenModel
from shadeforge_core.imaging.color import FloatArray, LinearRGB, compute_luminance
from shadeforge_core.imaging.transforms import resize_image

ANALYSIS_WIDTH_PX = 512
COARSE_WIDTH_PX = 128
SUN_RADIUS_DEG = 4
MODEL_PATH = Path(__file__).with_name("lighting_model.json")

# Keywords take precedence over pixels, because night panoramas are exposed like daytime ones.
LIGHTING_KEYWORDS: dict[LightingClass, str] = {
    "indoor": "indoors?|interior|room|bathroom|hall|warehouse|garage",
    "night": "night|midnight|moonlit|moonless|moonrise",
    "sunrise_sunset": "sunrise|sunset|dawn|dusk|twilight",
    "sunny": "sunny",
    "cloudy": "overcast|misty|foggy|(?<!partly_)cloudy",
}


class FeatureWeights(FrozenModel):
    bounds: tuple[float, float]
    """The feature is clipped to the range of the training data."""
    weights: tuple[float, ...]
    """One for each class."""


class LightingModel(FrozenModel):
    classes: tuple[LightingClass, ...]
    biases: tuple[float, ...]
    features: dict[str, FeatureWeights]

    def predict_class(self, features: dict[str, float]) -> LightingClass:
        logits = np.array(self.biases)
        for name, feature in self.features.items():
            logits += np.clip(features[name], *feature.bounds) * np.array(feature.weights)
        return self.classes[logits.argmax()]


def classify_lighting(panorama: LinearRGB, name: str = "") -> LightingClass:
    """Classify by the keywords in `name`, or else by the pixels."""
    return find_keyword_class(name) or _load_model().predict_class(compute_features(panorama))


def find_keyword_class(name: str) -> LightingClass | None:
    words = "_".join(split_words(name))
    for lighting, keywords in LIGHTING_KEYWORDS.items():
        if re.search(rf"(?<![a-z])({keywords})(?![a-z])", words):
            return lighting
    return None


def compute_features(panorama: LinearRGB) -> dict[str, float]:
    """Return statistics that depend on neither exposure nor yaw. Ratios are logarithms."""
    pixels = resize_image(panorama, ANALYSIS_WIDTH_PX, ANALYSIS_WIDTH_PX // 2)
    pixels = (pixels / max(float(pixels.mean()), 1e-30) + 1e-6).astype(np.float32)
    coarse_pixels = resize_image(pixels, COARSE_WIDTH_PX, COARSE_WIDTH_PX // 2)
    features = _compute_source_features(pixels) | _compute_sky_features(coarse_pixels)
    return {name: float(value) for name, value in features.items()}


def _compute_source_features(pixels: FloatArray) -> dict[str, float]:
    """Describe the peak, which is the brightest pixel above the horizon, and the other lamps."""
    sky = pixels[: len(pixels) // 2]
    luminance = compute_luminance(sky)
    flux = luminance * compute_pixel_solid_angles(ANALYSIS_WIDTH_PX)[: len(sky)]
    directions = _get_sky_directions()
    peak_index = np.unravel_index(luminance.argmax(), flux.shape)
    is_sun = directions @ directions[peak_index] > np.cos(np.radians(SUN_RADIUS_DEG))
    median = np.median(luminance[::4, ::4])
    other_flux = flux * ~is_sun
    sun_fraction = flux[is_sun].sum() / flux.sum()
    peak_elevation_deg = np.degrees(np.arcsin(directions[peak_index][2].clip(0, 1)))
    sun_height = np.clip(peak_elevation_deg / 25, 0, 1)
    red, _, blue = np.log(sky[is_sun].sum(0))
    return {
        "peak_to_median": np.log(luminance.max() / median),
        "peak_elevation": np.log1p(peak_elevation_deg),
        "peak_blue_to_red": blue - red,
        "sun_fraction": np.sqrt(sun_fraction),
        "high_sun_fraction": np.sqrt(sun_fraction) * sun_height,
        "lamp_fraction": other_flux[luminance > 20 * median].sum() / other_flux.sum(),
        "second_peak_to_mean": np.log(luminance[~is_sun].max() / other_flux.sum()),
    }


def _compute_sky_features(pixels: FloatArray) -> dict[str, float]:
    """Describe the color, level and texture of elevation bands."""
    elevation_deg = compute_pixel_angles(COARSE_WIDTH_PX)[1][:, 0]
    log_luminance = np.log(compute_luminance(pixels))
    red, green, blue = np.moveaxis(np.log(pixels), 2, 0)
    ground_level = np.median(log_luminance[elevation_deg < -15])
    features: dict[str, float] = {}
    for band, (low_deg, high_deg) in {
        "zenith": (40, 90),
        "low_sky": (3, 25),
        "ground": (-60, -10),
    }.items():
        rows = (low_deg < elevation_deg) & (elevation_deg < high_deg)
        levels, blueness = log_luminance[rows], (blue - red)[rows]
        is_bright = levels >= np.quantile(levels, 0.9)
        features |= {
            f"{band}_to_ground": float(np.median(levels) - ground_level),
            f"{band}_blue_to_red": np.median(blueness),
            f"{band}_bright_blue_to_red": np.median(blueness[is_bright]),
            f"{band}_greenness": np.median((green - (red + blue) / 2)[rows]),
            f"{band}_contrast": float(np.log(levels.std() + 0.1)),
            f"{band}_color_contrast": np.log(blueness.std() + 0.05),
            f"{band}_texture": np.log(np.median(abs(levels - np.roll(levels, 1, 1))) + 0.01),
        }
    return features


@cache
def _get_sky_directions() -> NDArray[np.float32]:
    azimuth_deg, elevation_deg = compute_pixel_angles(ANALYSIS_WIDTH_PX)
    directions = angles_to_direction(azimuth_deg, elevation_deg[: ANALYSIS_WIDTH_PX // 4])
    return directions.astype(np.float32)


@cache
def _load_model() -> LightingModel:
    return LightingModel.load(MODEL_PATH)
