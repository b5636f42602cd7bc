"""From a composite to harmonized pixels. `evaluate`, `apply` and the studio all run this.

1. `WorkingCopy` downscales the composite and splits its mask into figures.
2. `Harmonizer` predicts a gain for each figure, at the model's crop size.
3. With the `restraint` option, the model's confidence scales that gain.
4. `relight_photo` applies the gains to the original pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from harmonize.inference import GainPrediction, Harmonizer
from harmonize.photos.config import Curves, HarmonizeOptions
from harmonize.photos.illumination import create_reference_sky, match_exposure, rotate_illumination
from harmonize.photos.photo import Composite, Photo
from harmonize.photos.prediction import Figure, PhotoPrediction, WorkingCopy
from harmonize.photos.registration import measure_panorama_exposure
from harmonize.photos.relight import relight_photo
from shadeforge_core.imaging.color import LinearRGB, to_linear
from shadeforge_core.imaging.transforms import get_bounding_box

MAX_ROTATION_LOG_GAIN = 0.7


class HarmonizationResult(NamedTuple):
    photo: Photo
    """The input photo with new pixels, of the same dtype and color space."""
    prediction: PhotoPrediction
    illumination: LinearRGB | None
    """The panorama that lit the figures, exposed and rotated. None if the light was estimated."""


class _KnownLight(NamedTuple):
    panorama: LinearRGB
    is_registered: bool
    """Whether the background is a view of the panorama, so that the exposure is measured."""


@dataclass(frozen=True)
class PhotoPipeline:
    harmonizer: Harmonizer
    options: HarmonizeOptions = field(default_factory=HarmonizeOptions)
    panorama: LinearRGB | None = None
    """The light for all composites, at any exposure. By default the light is estimated."""
    curves: Curves | None = None
    """Applied to the foreground after the gain."""

    def __post_init__(self) -> None:
        if self.panorama is not None or self._rotates_light:
            self.harmonizer.check_accepts_panorama()

    def harmonize(self, composite: Composite) -> HarmonizationResult:
        return self.harmonize_batch([composite])[0]

    def harmonize_batch(self, composites: Sequence[Composite]) -> list[HarmonizationResult]:
        """Harmonize each composite. Their figures share forward passes."""
        crop_height_px = self.harmonizer.preprocessing.crop_height_px
        working_copies = [WorkingCopy(composite, crop_height_px) for composite in composites]
        lights = list(map(self._find_known_light, working_copies))
        panoramas = [light.panorama if light else None for light in lights]
        predictions = self._predict_figures(working_copies, panoramas)
        results = []
        for index, working_copy in enumerate(working_copies):
            gains = self._adjust_gains(working_copy, lights[index], predictions[index])
            figures = list(map(Figure, working_copy.regions, gains))
            prediction = PhotoPrediction(working_copy, figures)
            photo = relight_photo(prediction, self.options.strength, self.curves)
            results.append(HarmonizationResult(photo, prediction, panoramas[index]))
        return results

    @property
    def _rotates_light(self) -> bool:
        return self.options.turn_deg % 360 != 0

    def _find_known_light(self, working_copy: WorkingCopy) -> _KnownLight | None:
        """Return the known light, rotated by `turn_deg`, or None if it must be estimated."""
        if (illumination := working_copy.composite.illumination) is not None:
            light = _KnownLight(illumination, is_registered=True)
        elif self.panorama is not None:
            light = _expose_panorama(self.panorama, working_copy)
        else:
            return None
        if not self._rotates_light:
            return light
        return light._replace(panorama=rotate_illumination(light.panorama, self.options.turn_deg))

    def _predict_figures(
        self, working_copies: Sequence[WorkingCopy], panoramas: Sequence[LinearRGB | None]
    ) -> list[list[GainPrediction]]:
        """Return, for each working copy, the prediction for each of its regions."""
        inputs = (
            working_copy.create_inference_input(region, panorama)
            for working_copy, panorama in zip(working_copies, panoramas, strict=True)
            for region in working_copy.regions
        )
        predictions = iter(self.harmonizer.predict_batch(inputs))
        return [[next(predictions) for _ in copy.regions] for copy in working_copies]

    def _adjust_gains(
        self, working_copy: WorkingCopy, light: _KnownLight | None, gains: list[GainPrediction]
    ) -> list[GainPrediction]:
        """Apply `restraint`. Then expose `panorama`, or apply `turn_deg` if there is none."""
        if working_copy.composite.illumination is not None:
            return self._apply_restraint(gains)
        if light is not None:
            # A photo is exposed for its subject, and only a gated model has learned that.
            if not self.harmonizer.model.has_gate:
                return gains
            (estimates,) = self._predict_figures([working_copy], [None])
            return [
                _match_brightness(relit, estimate, light.is_registered)
                for relit, estimate in zip(gains, self._apply_restraint(estimates), strict=True)
            ]
        gains = self._apply_restraint(gains)
        if self._rotates_light:
            sky = match_exposure(create_reference_sky(), to_linear(working_copy.background_colors))
            rotated_sky = rotate_illumination(sky, self.options.turn_deg)
            unrotated, rotated = self._predict_figures([working_copy] * 2, [sky, rotated_sky])
            gains = list(map(_add_rotation_gain, gains, unrotated, rotated))
        return gains

    def _apply_restraint(self, gains: list[GainPrediction]) -> list[GainPrediction]:
        return [gain.apply_confidence() for gain in gains] if self.options.restraint else gains


def _expose_panorama(panorama: LinearRGB, working_copy: WorkingCopy) -> _KnownLight:
    """Scale `panorama`, whose unit is arbitrary, to the exposure of the photo."""
    _, columns = get_bounding_box(working_copy.regions[0])
    figure_x = (columns.start + columns.stop) / 2 / working_copy.mask.shape[1]
    scale = measure_panorama_exposure(panorama, *working_copy.subsample_frame(), figure_x)
    if scale is None:
        colors = to_linear(working_copy.background_colors)
        return _KnownLight(match_exposure(panorama, colors), is_registered=False)
    return _KnownLight(LinearRGB(panorama * np.float32(scale)), is_registered=True)


def _match_brightness(
    relit: GainPrediction, estimate: GainPrediction, is_registered: bool
) -> GainPrediction:
    """Give `relit` the mean brightness of `estimate`, which was predicted from the background.

    Under a registered panorama, `relit` keeps its own brightness by the weight that the gate gives
    to relighting.
    """
    assert estimate.relighting_weight is not None
    offset = estimate.compute_log_brightness() - relit.compute_log_brightness()
    offset *= 1 - is_registered * estimate.relighting_weight
    return replace(relit, log_gain=relit.log_gain + np.float32(offset))


def _add_rotation_gain(
    prediction: GainPrediction, unrotated: GainPrediction, rotated: GainPrediction
) -> GainPrediction:
    """Add the effect of rotating a reference sky, as a photo hardly determines its sun direction.

    The added gain is gray with zero mean, so the predicted color and exposure remain.
    """
    difference = (rotated.log_gain - unrotated.log_gain).mean(2, keepdims=True)
    difference -= np.average(difference[..., 0], weights=prediction.mask + np.float32(1e-6))
    difference = difference.clip(-MAX_ROTATION_LOG_GAIN, MAX_ROTATION_LOG_GAIN)
    shading = None if prediction.shading is None else prediction.shading * np.exp(difference)
    return replace(prediction, log_gain=prediction.log_gain + difference, shading=shading)
