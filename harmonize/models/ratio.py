"""SIDNet that predicts the ratio of target to source shading, and scales its input by it.

The modules are the paper's. Illumination stays linear and positive until it becomes shading, the
albedo module estimates the source shading, and the renderer predicts a weight for the ratio and a
residual. A new model is the identity.
"""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datagen.geometry.equirect import angles_to_direction, compute_pixel_angles
from harmonize.gain import apply_gain
from harmonize.models.base import BasesBatch, ImageBatch, ModelInput, ModelOutput, resize_like
from harmonize.models.blocks import DenseBlock, DescriptorBatch
from harmonize.models.config import RatioSIDNetConfig
from harmonize.models.features import (
    BACKGROUND_FEATURE_COUNT,
    FOREGROUND_FEATURE_COUNT,
    compute_background_color,
    compute_background_features,
    compute_foreground_features,
)
from harmonize.models.sidnet import RelightingModel, SIDNet, combine_bases
from shadeforge_core.imaging.color import DISPLAY_GAMMA, SHADING_GRAY

LOBE_MAP_WIDTH_PX = 32
MIN_RADIANCE = 1e-3
MAX_LOG_RADIANCE = 12
MAX_LOG_GAIN = 4.0
RESIDUAL_INIT_SCALE = 0.3
# The prior on the illumination is this fraction of the background's log mean brightness and color.
# Most of a background's color is albedo.
BRIGHTNESS_PRIOR_WEIGHT = 0.4
COLOR_PRIOR_WEIGHT = 0.3
DESCRIPTOR_LOSS_WEIGHT = 0.1
"""Few scenes do not determine the sun direction, so at weight 1 its error dominates the loss."""


def compute_lobe_axes(lobe_count: int) -> np.ndarray:
    """Return unit vectors on a Fibonacci sphere, with shape (lobe_count, 3)."""
    index = np.arange(lobe_count) + 0.5
    golden_angle_deg = 180 * (3 - math.sqrt(5))
    elevation_deg = np.degrees(np.arcsin(1 - 2 * index / lobe_count))
    return angles_to_direction(index * golden_angle_deg, elevation_deg)


class LobeEncoder(nn.Module):
    """Distributes each direction's flux over learned lobes, initialized on a Fibonacci sphere.

    It is linear, like light transport, so it generalizes to any exposure, color and sun intensity.
    """

    def __init__(self, lobe_count: int) -> None:
        super().__init__()
        directions = angles_to_direction(*compute_pixel_angles(LOBE_MAP_WIDTH_PX))
        cosines = np.einsum("kc,hwc->khw", compute_lobe_axes(lobe_count), directions)
        self.logits = nn.Parameter(torch.tensor(cosines * lobe_count / 2, dtype=torch.float32))

    def forward(self, panorama: ImageBatch) -> DescriptorBatch:
        height, width = panorama.shape[2:]
        # Computed on the device, so that a CUDA graph can capture it.
        row_edges = torch.linspace(math.pi, 0, height + 1, device=panorama.device).cos()
        sphere_fraction = row_edges.diff()[:, None] / (2 * width)
        with torch.autocast(panorama.device.type, enabled=False):
            flux = F.adaptive_avg_pool2d(
                panorama * sphere_fraction, (LOBE_MAP_WIDTH_PX // 2, LOBE_MAP_WIDTH_PX)
            )
            flux = flux * (height * width / self.logits[0].numel())
            return torch.einsum("bchw,khw->bck", flux, self.logits.softmax(0)) * len(self.logits)


class LobeRelighting(RelightingModel):
    """Its descriptor is the linear radiance of each lobe of a `LobeEncoder`."""

    @abstractmethod
    def encode_background(self, model_input: ModelInput) -> DescriptorBatch:
        """Return the log ratio of the descriptor to a prior from the background's mean color."""

    def estimate_illumination(self, model_input: ModelInput) -> DescriptorBatch:
        return self.apply_prior(model_input, self.encode_background(model_input))

    def apply_prior(self, model_input: ModelInput, residual: DescriptorBatch) -> DescriptorBatch:
        """Convert the result of `encode_background` to a descriptor."""
        color = compute_background_color(model_input)[..., 0] * DISPLAY_GAMMA
        brightness = color.mean(1, keepdim=True)
        prior = BRIGHTNESS_PRIOR_WEIGHT * brightness + COLOR_PRIOR_WEIGHT * (color - brightness)
        return (prior + residual).clamp(max=MAX_LOG_RADIANCE).exp()

    def compute_descriptor_loss(self, estimate: DescriptorBatch, target: DescriptorBatch) -> Tensor:
        """Compare in log space, because the lobe that contains the sun would dominate."""
        log_estimate, log_target = (
            (descriptor + MIN_RADIANCE).log() / DISPLAY_GAMMA for descriptor in (estimate, target)
        )
        return DESCRIPTOR_LOSS_WEIGHT * F.l1_loss(log_estimate, log_target)

    def compute_shading(
        self, model_input: ModelInput, descriptor: DescriptorBatch, bases: BasesBatch
    ) -> ImageBatch:
        radiance = SHADING_GRAY * combine_bases(descriptor, bases) + MIN_RADIANCE
        return resize_like(radiance ** (1 / DISPLAY_GAMMA), model_input.foreground)

    def convert_to_log_shading(self, shading: ImageBatch) -> ImageBatch:
        """Convert the result of `compute_shading` to a log gain, which is 0 for unit shading."""
        return shading.log() - math.log(SHADING_GRAY) / DISPLAY_GAMMA


class RatioSIDNet(SIDNet, LobeRelighting):
    def __init__(self, config: RatioSIDNetConfig) -> None:
        super().__init__(
            config,
            foreground_channels=FOREGROUND_FEATURE_COUNT,
            background_channels=BACKGROUND_FEATURE_COUNT,
            renderer_extra_channels=5,  # log ratio, mask, is_light_known
            renderer_out_channels=4,  # ratio weight, residual
        )
        self.panorama_encoder = LobeEncoder(config.bases)
        self.initialize_convolutions()
        self.zero_output_layers()
        for module in self.modules():
            if isinstance(module, DenseBlock):
                module.fuse.weight.data *= RESIDUAL_INIT_SCALE

    def get_input_layers(self) -> list[nn.Module]:
        return [self.panorama_encoder]

    def compute_bases(self, model_input: ModelInput) -> BasesBatch:
        features = self._downsample_if_coarse(compute_foreground_features(model_input))
        logits = self.shading_bases(features)[0]
        # Positive, and cheaper than softplus. At zero logits, unit radiance gives unit shading.
        return (logits + (logits**2 + 1).sqrt()) / self.config.bases

    def encode_background(self, model_input: ModelInput) -> DescriptorBatch:
        return self.background_encoder(compute_background_features(model_input))

    def render(
        self, model_input: ModelInput, shading: ImageBatch, is_light_known: Tensor
    ) -> ModelOutput:
        foreground, mask = model_input.foreground, model_input.mask
        features = compute_foreground_features(model_input)
        log_foreground = features[:, :3]
        log_source_shading, albedo_features = self.albedo_estimator(features)
        log_target_shading = self.convert_to_log_shading(shading)
        log_ratio = log_target_shading - log_source_shading

        inputs = self.select_renderer_inputs(
            albedo_features,
            albedo=log_foreground - log_source_shading * mask,
            shading=log_target_shading * mask,
            background=compute_background_color(model_input) * mask,
            foreground=log_foreground,
        )
        inputs += [2 * log_ratio * mask, mask, is_light_known[:, None, None, None] * mask]
        inputs = [self._downsample_if_coarse(x).to(albedo_features.dtype) for x in inputs]
        rendered = resize_like(self.renderer(torch.cat(inputs, 1))[0], mask)
        ratio_weight, residual = rendered.split([1, 3], 1)

        log_gain = (ratio_weight * log_ratio + residual / 4).clamp(-MAX_LOG_GAIN, MAX_LOG_GAIN)
        albedo_gain = (-log_source_shading).clamp(-MAX_LOG_GAIN, MAX_LOG_GAIN).exp()
        return ModelOutput(
            image=apply_gain(foreground, log_gain.exp()),
            log_gain=log_gain,
            shading=shading,
            albedo=apply_gain(foreground, albedo_gain),
        )

    def _downsample_if_coarse(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, 2) if self.config.coarse else x
