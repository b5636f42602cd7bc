"""SIDNet as its authors released it: it synthesizes albedo, shading and image in display values."""

import torch
from torch import Tensor
from torch.nn import functional as F

from harmonize.models.base import BasesBatch, ImageBatch, ModelInput, ModelOutput, resize_like
from harmonize.models.blocks import DescriptorBatch, LightEncoder
from harmonize.models.config import DirectSIDNetConfig
from harmonize.models.sidnet import SIDNet, combine_bases

MASK_THRESHOLD = 0.5


class DirectSIDNet(SIDNet):
    def __init__(self, config: DirectSIDNetConfig) -> None:
        super().__init__(
            config,
            foreground_channels=3,
            background_channels=3,
            renderer_extra_channels=0,
            renderer_out_channels=3,
        )
        self.panorama_encoder = LightEncoder(3, config.bases, config.light)

    def compute_bases(self, model_input: ModelInput) -> BasesBatch:
        return self.shading_bases(model_input.foreground * (model_input.mask > MASK_THRESHOLD))[0]

    def estimate_illumination(self, model_input: ModelInput) -> DescriptorBatch:
        return self.background_encoder(model_input.background)

    def compute_shading(
        self, model_input: ModelInput, descriptor: DescriptorBatch, bases: BasesBatch
    ) -> ImageBatch:
        return combine_bases(descriptor, bases)

    def render(
        self, model_input: ModelInput, shading: ImageBatch, is_light_known: Tensor
    ) -> ModelOutput:
        binary_mask = model_input.mask > MASK_THRESHOLD
        foreground = model_input.foreground * binary_mask
        albedo, albedo_features = self.albedo_estimator(foreground)
        background = resize_like(model_input.background, foreground)
        inputs = self.select_renderer_inputs(
            albedo_features, albedo, shading * binary_mask, background, foreground
        )
        image = self.renderer(torch.cat([x.to(albedo_features.dtype) for x in inputs], 1))[0]
        # Edge pixels below the threshold are not in the network's input, so dilate into them.
        image = torch.where(binary_mask, image, F.max_pool2d(image, 5, 1, 2))
        return ModelOutput.from_image(model_input, image)._replace(shading=shading, albedo=albedo)
