"""Running a model on composites. `photos.pipeline` applies the predicted gains to pixels."""

import itertools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch

from harmonize.config import Device, Precision
from harmonize.devices import autocast_bfloat16, select_device, should_use_bfloat16
from harmonize.errors import InvalidMaskError, NonFiniteOutputError, PanoramaUnsupportedError
from harmonize.gain import BLACK_LIFT, convert_curves_to_log_tone, sample_tables
from harmonize.models.base import HarmonizationModel, ModelInput, ModelOutput
from harmonize.preprocessing import (
    CropTransform,
    build_model_input,
    estimate_foreground,
    resize_background,
    to_array,
    to_tensor,
)
from harmonize.weights import load_selected_model
from shadeforge_core.errors import InvalidImageError
from shadeforge_core.imaging.color import DisplayRGB, FloatArray, LinearRGB

BATCH_PIXEL_COUNT = 70_000
"""Crop pixels per forward pass. Batched like this, a small crop costs a third as much."""


class InferenceInput(NamedTuple):
    """One foreground in its frame. Images are sRGB display values of the mask's size."""

    composite: DisplayRGB
    mask: FloatArray
    background: DisplayRGB | None = None
    """The frame without the foreground, if it is known."""
    scene: DisplayRGB | None = None
    """The frame to estimate the light from. By default `background`, or else `composite`."""
    panorama: LinearRGB | None = None
    """The known illumination: equirectangular, with its center column behind the foreground."""


@dataclass(frozen=True)
class GainPrediction:
    """A model's input and output for one foreground, as (h, w, c) arrays of the crop size."""

    transform: CropTransform
    foreground: FloatArray
    mask: FloatArray
    log_gain: FloatArray
    shading: FloatArray | None = None
    albedo: FloatArray | None = None
    bases: FloatArray | None = None
    log_tone: FloatArray | None = None
    """The model's curves as a tone table of log gains, which add to `log_gain`."""
    confidence: float | None = None
    """The fraction of both log gains that the model recommends applying, if it predicts one."""
    relighting_weight: float | None = None
    ground_light: FloatArray | None = None
    """The expected fraction of the ground's irradiance from each cell of the sky, if estimated."""

    def apply_confidence(self) -> Self:
        """Return the prediction with its log gains scaled by `confidence`."""
        if self.confidence is None:
            return self
        scale = np.float32(self.confidence)
        log_tone = None if self.log_tone is None else scale * self.log_tone
        return replace(self, log_gain=scale * self.log_gain, log_tone=log_tone, confidence=1.0)

    def compute_log_brightness(self) -> float:
        """Return the log of the result's mean display value, including `BLACK_LIFT`."""
        log_gain = self.log_gain
        if self.log_tone is not None:
            log_gain = log_gain + sample_tables(self.log_tone, self.foreground)
        brightness = ((self.foreground + BLACK_LIFT) * np.exp(log_gain)).mean(2)
        return float(np.log(np.average(brightness, weights=self.mask + np.float32(1e-6))))


class Harmonizer:
    """A model on its device, in evaluation mode. It can be shared between threads."""

    def __init__(
        self, model: HarmonizationModel, device: Device = "auto", precision: Precision = "auto"
    ) -> None:
        self.device = select_device(device)
        self.model = model.to(self.device).eval()
        self.preprocessing = model.config.preprocessing
        self.use_bfloat16 = should_use_bfloat16(precision, self.device)
        self._forward_lock = threading.Lock()  # one forward pass already uses every core

    @classmethod
    def load(
        cls,
        weights: Path | None = None,
        device: Device = "auto",
        precision: Precision = "auto",
        model_name: str | None = None,
    ) -> Self:
        """Load `weights`, or else the shipped model `model_name`, or else the default model."""
        return cls(load_selected_model(weights, model_name), device, precision)

    @property
    def accepts_panorama(self) -> bool:
        return self.model.accepts_panorama

    def check_accepts_panorama(self) -> None:
        if not self.accepts_panorama:
            raise PanoramaUnsupportedError(
                f"The {self.model.config.design} model estimates the light from the background "
                "only. For `panorama` or `turn_deg`, use SIDNet, which is the default model."
            )

    def predict(self, inference_input: InferenceInput) -> GainPrediction:
        return self.predict_batch([inference_input])[0]

    def predict_batch(self, inputs: Iterable[InferenceInput]) -> list[GainPrediction]:
        """Predict in order. Consecutive inputs with the same panorama shape share a pass."""
        crop_pixel_count = self.preprocessing.crop_height_px * self.preprocessing.crop_width_px
        batch_size = max(BATCH_PIXEL_COUNT // crop_pixel_count, 1)
        # Cropping is lazy, so `inputs` may generate large frames one at a time.
        crops = map(self._crop_input, inputs)
        return [
            prediction
            for _, group in itertools.groupby(crops, _get_panorama_shape)
            for batch in itertools.batched(group, batch_size)
            for prediction in self._run_model(batch)
        ]

    def _crop_input(self, inference_input: InferenceInput) -> "_CroppedInput":
        _check_input(inference_input)
        composite, mask, background, scene, panorama = inference_input
        if panorama is not None:
            self.check_accepts_panorama()
        if scene is None:
            scene = background
        transform = CropTransform.from_mask(mask, self.preprocessing)
        layers = (
            transform.to_crop(estimate_foreground(composite, mask, background)),
            transform.to_crop(mask[transform.box]),
            *resize_background(composite if scene is None else scene, mask, self.preprocessing),
        )
        return _CroppedInput(transform, layers, scene is not None, panorama)

    @torch.inference_mode()
    def _run_model(self, batch: Sequence["_CroppedInput"]) -> list[GainPrediction]:
        foreground, alpha, background, background_alpha = map(
            self._stack_images, zip(*(crop.layers for crop in batch), strict=True)
        )
        model_input = build_model_input(
            foreground,
            alpha,
            background,
            background_alpha,
            self.preprocessing,
            is_background_clean=torch.tensor([crop.is_background_clean for crop in batch]),
        )
        panoramas = [crop.panorama for crop in batch if crop.panorama is not None]
        panorama = self._stack_images(panoramas) if panoramas else None
        with self._forward_lock, autocast_bfloat16(self.device, self.use_bfloat16):
            output: ModelOutput = self.model(model_input, panorama)
        if not all(tensor.isfinite().all() for tensor in output if tensor is not None):
            raise NonFiniteOutputError(
                "The model's output is infinite or NaN. Use other `weights`."
            )
        return [
            _extract_prediction(crop.transform, model_input, output, index)
            for index, crop in enumerate(batch)
        ]

    def _stack_images(self, images: Sequence[FloatArray]) -> torch.Tensor:
        return torch.stack([to_tensor(image) for image in images]).to(self.device)


class _CroppedInput(NamedTuple):
    transform: CropTransform
    layers: tuple[FloatArray, ...]
    """The four images that `build_model_input` takes."""
    is_background_clean: bool
    panorama: LinearRGB | None


def _get_panorama_shape(crop: _CroppedInput) -> tuple[int, ...] | None:
    return None if crop.panorama is None else crop.panorama.shape


def _extract_prediction(
    transform: CropTransform, model_input: ModelInput, output: ModelOutput, index: int
) -> GainPrediction:
    shading, albedo, bases = (
        None if layer is None else to_array(layer[index])
        for layer in (output.shading, output.albedo, output.bases)
    )
    curves = None if output.curves is None else output.curves[index].tolist()
    confidence, relighting_weight = (
        None if values is None else values[index].item()
        for values in (output.confidence, output.relighting_weight)
    )
    ground_light = None
    if (logits := output.ground_light_logits) is not None:
        ground_light = logits[index].flatten().softmax(0).view_as(logits[index]).cpu().numpy()
    return GainPrediction(
        transform,
        foreground=to_array(model_input.foreground[index]),
        mask=to_array(model_input.mask[index])[..., 0],
        log_gain=to_array(output.log_gain[index]),
        shading=shading,
        albedo=albedo,
        bases=bases,
        log_tone=None if curves is None else convert_curves_to_log_tone(curves),
        confidence=confidence,
        relighting_weight=relighting_weight,
        ground_light=ground_light,
    )


def _check_input(inference_input: InferenceInput) -> None:
    composite, mask, background, scene, _ = inference_input
    if mask.ndim != 2 or composite.shape != (*mask.shape, 3):
        raise InvalidMaskError(
            f"`composite` has shape {composite.shape} and `mask` has shape {mask.shape}, "
            "expected (h, w, 3) and (h, w)."
        )
    for name, image in (("background", background), ("scene", scene)):
        if image is not None and image.shape != composite.shape:
            raise InvalidImageError(
                f"`{name}` has shape {image.shape}, expected {composite.shape}."
            )
    if not mask.any():
        raise InvalidMaskError("`mask` is empty. Paint the foreground white on black.")
