"""The photo pipeline with ground shadows, which darken the background at full resolution."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from harmonize.inference import GainPrediction, Harmonizer
from harmonize.photos.config import HarmonizeOptions, ShadowOptions
from harmonize.photos.illumination import SUN_AZIMUTH_DEG, SUN_ELEVATION_DEG
from harmonize.photos.photo import Composite, Photo
from harmonize.photos.pipeline import HarmonizationResult, PhotoPipeline
from harmonize.photos.prediction import WorkingCopy
from harmonize.photos.relight import EdgeBackground
from harmonize.photos.strips import find_edge_pixels, iterate_strips, upsample_strip
from harmonize.shadows.light import UNKNOWN_LIGHT, GroundLight
from harmonize.shadows.network import ShadowNetwork, load_shadow_network
from harmonize.shadows.prediction import casts_shadow, predict_shadow
from shadeforge_core.imaging.color import (
    DISPLAY_GAMMA,
    DisplayRGB,
    FloatArray,
    LinearRGB,
    apply_power,
    compute_luminance,
    dequantize,
    to_display,
    to_linear,
)
from shadeforge_core.imaging.transforms import downscale_image, get_bounding_box

FIGURE_HEIGHT_PX = 240
"""Shadows are predicted at the scale that gives the largest figure at most this height."""


@dataclass(frozen=True)
class ShadowPipeline(PhotoPipeline):
    """Also draws each figure's shadow, from the light that it was relit with."""

    shadow_network: ShadowNetwork = field(default_factory=load_shadow_network)
    shadow_options: ShadowOptions = field(default_factory=ShadowOptions)

    def harmonize_batch(self, composites: Sequence[Composite]) -> list[HarmonizationResult]:
        return list(map(self._add_shadows, super().harmonize_batch(composites)))

    def _add_shadows(self, result: HarmonizationResult) -> HarmonizationResult:
        working_copy, figures = result.prediction.working_copy, result.prediction.figures
        lights = [
            self._get_ground_light(result.illumination, figure.prediction) for figure in figures
        ]
        transmittance = predict_transmittance(
            self.shadow_network, working_copy, lights, self.shadow_options.density
        )
        if transmittance is None:
            return result
        return result._replace(photo=darken_ground(result.photo, working_copy, transmittance))

    def _get_ground_light(
        self, panorama: LinearRGB | None, prediction: GainPrediction
    ) -> GroundLight:
        if panorama is not None:
            return GroundLight.from_panorama(panorama)
        elevation_deg = self.shadow_options.sun_elevation_deg
        if self._rotates_light or elevation_deg is not None:
            azimuth_deg = SUN_AZIMUTH_DEG - self.options.turn_deg % 360
            return GroundLight.from_sun(azimuth_deg, elevation_deg or SUN_ELEVATION_DEG)
        if prediction.ground_light is None:
            return UNKNOWN_LIGHT
        return GroundLight.from_estimate(prediction.ground_light)


def create_pipeline(
    harmonizer: Harmonizer,
    options: HarmonizeOptions,
    panorama: LinearRGB | None,
    *,
    shadow: bool,
    shadow_weights: Path | None,
) -> PhotoPipeline:
    """With `shadow`, it uses the network in `shadow_weights`, or else the shipped one."""
    if not shadow:
        return PhotoPipeline(harmonizer, options, panorama)
    network = load_shadow_network(shadow_weights)
    return ShadowPipeline(harmonizer, options, panorama, shadow_network=network)


def predict_transmittance(
    network: ShadowNetwork, working_copy: WorkingCopy, lights: Sequence[GroundLight], density: float
) -> FloatArray | None:
    """Return the fraction of the ground's light that remains, or None if no figure casts a shadow.

    `lights` has an entry for each figure of `working_copy`.
    """
    masks = [working_copy.mask * region for region in working_copy.regions]
    rows, _ = get_bounding_box(masks[0])
    scale = FIGURE_HEIGHT_PX / (rows.stop - rows.start)
    transmittance = None
    for mask, light in zip(masks, lights, strict=True):
        if casts_shadow(mask):
            factor = 1 - predict_shadow(network, downscale_image(mask, scale), light)
            transmittance = factor if transmittance is None else transmittance * factor
    if transmittance is None:
        return None
    if working_copy.is_colorless:
        transmittance = np.dstack([compute_luminance(transmittance)] * 3)
    return apply_power(transmittance, density)


def darken_ground(photo: Photo, working_copy: WorkingCopy, transmittance: FloatArray) -> Photo:
    """Return `photo`, which is the composite after relighting, with its background attenuated.

    The figures keep their values. At a soft edge only the background's part of the light changes.
    """
    composite, color_space = working_copy.composite, working_copy.color_space
    shape, pixels = composite.mask.shape, photo.pixels.copy()
    display_gain = apply_power(transmittance, 1 / DISPLAY_GAMMA)
    is_shadowed = 255 - cv2.inRange(transmittance, np.full(3, 0.9999), np.full(3, 2.0))
    region = np.asarray(cv2.resize(cv2.dilate(is_shadowed, np.ones((3, 3))), shape[::-1]), np.uint8)
    region[composite.mask == 255] = 0
    edge_background = EdgeBackground(working_copy)

    for strip in iterate_strips(region):
        image, mask = color_space.decode(pixels[strip]), composite.mask[strip]
        gain = upsample_strip(display_gain, shape, strip)
        result = image * gain
        if (edge := find_edge_pixels(mask))[0].size:
            background = edge_background.sample_colors(strip, edge)
            linear = to_linear(DisplayRGB(image[edge]))
            background_light = np.minimum(
                dequantize(255 - mask[edge])[:, None] * background, linear
            )
            blocked_light = background_light * (1 - to_linear(DisplayRGB(gain[edge])))
            result[edge] = to_display(LinearRGB(linear - blocked_light))
        cv2.copyTo(color_space.encode(result, pixels.dtype), region[strip], pixels[strip])
    return replace(photo, pixels=pixels)
