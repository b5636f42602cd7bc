"""A light estimator on frozen DINOv2 features. Attribute names are keys in weights files."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from harmonize.models.backbone import GRID_SIDE, INPUT_PX, QuantizedDINOv2
from harmonize.models.base import Block, ImageBatch, ModelInput
from harmonize.models.blocks import DescriptorBatch
from harmonize.models.features import (
    BACKGROUND_FEATURE_COUNT,
    MID_GRAY,
    compute_background_features,
    create_coordinates,
)
from shadeforge_core.pretrained.dinov2 import CHANNEL_COUNT, normalize_tokens

PIXEL_STD = 0.225
"""Of ImageNet, over its three channels."""
MAX_FEATURE = 3.0
"""A few channels are ten times as large as the others."""
TOKEN_SIZE = 64
HIDDEN_SIZE = 192
CHANNEL_DROPOUT, DROPOUT = 0.3, 0.1
COLOR_SCALE = 0.3
"""Illumination varies less in color than in brightness."""
GROUND_LIGHT_SHAPE = (4, 16)
"""Rows from the zenith to the horizon, and columns of azimuth, as in a panorama."""

type GroundLightBatch = Float[Tensor, "batch row column"]


class LightEstimate(NamedTuple):
    log_radiances: DescriptorBatch
    ground_light_logits: GroundLightBatch
    """Their softmax is the expected result of `compute_ground_light`."""


class PretrainedLightEncoder(Block):
    """Pools pretrained features and log colors of the background into a `LightEstimate`."""

    def __init__(self, basis_count: int) -> None:
        super().__init__()
        self.backbone = QuantizedDINOv2()
        self.project = nn.Conv2d(CHANNEL_COUNT + BACKGROUND_FEATURE_COUNT, TOKEN_SIZE, 1)
        self.hidden = nn.Linear(4 * TOKEN_SIZE + 3 * BACKGROUND_FEATURE_COUNT, HIDDEN_SIZE)
        self.head = nn.Linear(HIDDEN_SIZE, 4 * (1 + basis_count))
        self.ground_head = nn.Linear(HIDDEN_SIZE, math.prod(GROUND_LIGHT_SHAPE))
        for layer in self.get_output_layers():
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def get_output_layers(self) -> list[nn.Module]:
        return [self.head, self.ground_head]

    def forward(self, model_input: ModelInput) -> LightEstimate:
        features = F.dropout2d(self._extract_features(model_input), CHANNEL_DROPOUT, self.training)
        colors = F.adaptive_avg_pool2d(compute_background_features(model_input), GRID_SIDE)
        tokens = F.gelu(self.project(torch.cat([features, colors], 1)))
        x, y = (2 * axis for axis in create_coordinates(colors[:, :1]))
        moments = [
            (layer * weight).mean((2, 3)) for layer in (tokens, colors) for weight in (1, x, y)
        ]
        pooled = torch.cat([*moments, tokens.flatten(2).max(2).values / 2], 1)
        embedding = F.gelu(self.hidden(F.dropout(pooled, DROPOUT, self.training)))
        # One gray and three colored groups, each of an overall level and one value per lobe.
        level, lobes = self.head(embedding).float().unflatten(1, (4, -1)).tensor_split([1], 2)
        gray, color = (level + lobes).split([1, 3], 1)
        ground_logits = self.ground_head(embedding).float().unflatten(1, GROUND_LIGHT_SHAPE)
        return LightEstimate(gray + COLOR_SCALE * color, 2 * ground_logits)

    def _extract_features(self, model_input: ModelInput) -> Float[Tensor, "batch channel h w"]:
        image = (model_input.background - MID_GRAY) * (1 - model_input.hole) / PIXEL_STD
        tokens = self.backbone(F.interpolate(image, INPUT_PX, mode="bilinear"))
        features = normalize_tokens(tokens).clamp(-MAX_FEATURE, MAX_FEATURE)
        return features.mT.unflatten(2, (GRID_SIDE, GRID_SIDE))


def compute_ground_light(panorama: ImageBatch) -> GroundLightBatch:
    """Return the fraction of the ground's irradiance that comes from each cell of the sky."""
    row_count = panorama.shape[2] // 2
    zenith_angles = torch.linspace(0, math.pi / 2, row_count + 1, device=panorama.device)
    weights = zenith_angles.sin().square().diff()[:, None]
    irradiance = (panorama[:, :, :row_count].mean(1) + 1e-12) * weights
    cells = F.adaptive_avg_pool2d(irradiance, GROUND_LIGHT_SHAPE)
    return cells / cells.sum((1, 2), keepdim=True)
