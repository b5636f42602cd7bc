"""SIDNet (Hu et al. 2023): the modules and steps that its designs share.

Equation and table numbers refer to the paper. Module attribute names are keys in weights files.
"""

from abc import abstractmethod

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from harmonize.models.base import (
    BasesBatch,
    HarmonizationModel,
    ImageBatch,
    ModelInput,
    ModelOutput,
)
from harmonize.models.blocks import DescriptorBatch, LightEncoder, ShallowLightEncoder, UNet
from harmonize.models.config import DirectSIDNetConfig, RatioSIDNetConfig


def combine_bases(descriptor: DescriptorBatch, bases: BasesBatch) -> ImageBatch:
    """Weight the shading `bases` by the illumination `descriptor` (Eq. 3), in float32."""
    with torch.autocast(bases.device.type, enabled=False):
        return torch.einsum("bck,bkhw->bchw", descriptor, bases)


class RelightingModel(HarmonizationModel):
    """A model that shades its bases with an illumination descriptor, known or estimated."""

    accepts_panorama = True
    panorama_encoder: nn.Module
    background_encoder: nn.Module

    def get_light_estimator_parameters(self) -> list[nn.Parameter]:
        return list(self.background_encoder.parameters())

    def encode_panorama(self, panorama: ImageBatch) -> DescriptorBatch:
        """Return the illumination descriptor of a linear panorama (Eq. 2)."""
        return self.panorama_encoder(panorama)

    @abstractmethod
    def estimate_illumination(self, model_input: ModelInput) -> DescriptorBatch:
        """Return the illumination descriptor estimated from the background (Eq. 6)."""

    @abstractmethod
    def compute_shading(
        self, model_input: ModelInput, descriptor: DescriptorBatch, bases: BasesBatch
    ) -> ImageBatch:
        """Return the shading as unclipped display values of a gray surface (Eq. 3)."""

    def compute_descriptor_loss(self, estimate: DescriptorBatch, target: DescriptorBatch) -> Tensor:
        """Return the first term of Eq. 8."""
        return F.l1_loss(estimate, target)


class SIDNet(RelightingModel):
    """Four of the five modules. A subclass adds `panorama_encoder`."""

    config: RatioSIDNetConfig | DirectSIDNetConfig

    def __init__(
        self,
        config: RatioSIDNetConfig | DirectSIDNetConfig,
        *,
        foreground_channels: int,
        background_channels: int,
        renderer_extra_channels: int,
        renderer_out_channels: int,
    ) -> None:
        super().__init__()
        self.config = config
        albedo_channels = config.albedo.width if config.render_from_feature else 3
        image_count = 1 + config.render_from_background + config.render_from_input
        renderer_in_channels = albedo_channels + 3 * image_count + renderer_extra_channels
        self.shading_bases = UNet(foreground_channels, config.bases, config.shading, config.dropout)
        self.albedo_estimator = UNet(foreground_channels, 3, config.albedo, config.dropout)
        self.renderer = UNet(renderer_in_channels, renderer_out_channels, config.renderer)
        self.background_encoder = (
            ShallowLightEncoder(background_channels, config.bases, config.cues)
            if config.shallow_light
            else LightEncoder(background_channels, config.bases, config.light)
        )

    def forward(self, model_input: ModelInput, panorama: ImageBatch | None = None) -> ModelOutput:
        """Harmonize as in Fig. 6c. Without `panorama`, the illumination is estimated."""
        if panorama is None:
            descriptor = self.estimate_illumination(model_input)
        else:
            descriptor = self.encode_panorama(panorama)
        bases = self.compute_bases(model_input)
        shading = self.compute_shading(model_input, descriptor, bases)
        is_light_known = descriptor.new_full(descriptor.shape[:1], panorama is not None)
        return self.render(model_input, shading, is_light_known)._replace(bases=bases)

    @abstractmethod
    def compute_bases(self, model_input: ModelInput) -> BasesBatch:
        """Return the foreground's shading bases (Eq. 1)."""

    @abstractmethod
    def render(
        self, model_input: ModelInput, shading: ImageBatch, is_light_known: Float[Tensor, " batch"]
    ) -> ModelOutput:
        """Estimate the albedo and render it under `shading` (Eq. 4 and 5).

        `is_light_known` is 1 where `shading` comes from a panorama, and 0 where it is estimated.
        """

    def select_renderer_inputs(
        self,
        albedo_features: Tensor,
        albedo: Tensor,
        shading: Tensor,
        background: Tensor,
        foreground: Tensor,
    ) -> list[Tensor]:
        """Return the inputs that the config enables (the ablations of Table V)."""
        inputs = [albedo_features if self.config.render_from_feature else albedo, shading]
        if self.config.render_from_background:
            inputs.append(background)
        if self.config.render_from_input:
            inputs.append(foreground)
        return inputs
