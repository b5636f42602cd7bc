"""The parametric model (after Wang et al. 2023): RGB curves, then a coarse shading map.

Both are independent of the image resolution and preserve texture. A new model is the identity.
Module attribute names are keys in weights files.
"""

import itertools

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from harmonize.gain import BLACK_LIFT, NEUTRAL_SHADING, apply_gain
from harmonize.models.base import (
    Block,
    CurvesBatch,
    HarmonizationModel,
    ImageBatch,
    ModelInput,
    ModelOutput,
    resize_like,
)
from harmonize.models.blocks import ShallowLightEncoder, create_conv3x3
from harmonize.models.config import SMALL_ESTIMATOR_SIZE, ParametricConfig
from harmonize.models.features import (
    BACKGROUND_FEATURE_COUNT,
    FOREGROUND_FEATURE_COUNT,
    compute_background_color,
    compute_background_features,
    compute_foreground_features,
    compute_log_mean_color,
    compute_weighted_mean,
)

SEGMENT_COUNT = 16
SLOPE_CONTROL_COUNT = 6
"""A curve's slopes are interpolated from this many control values, which keeps it smooth."""
CURVE_LOGIT_COUNT = 4 * (1 + SLOPE_CONTROL_COUNT)
# Illumination changes brightness more than color, and a curve's scale more than its shape.
COLOR_SCALE = 0.25
SHAPE_SCALE = 0.5
MAX_LOG_SLOPE = 3.0
MAX_LOG_SHADING = 1.5
BACKGROUND_COLOR_COUNT = 16
EMBEDDING_SIZE = 128


class DownBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.halve = nn.Conv2d(in_channels, out_channels, 3, 2, 1)
        self.refine = create_conv3x3(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = F.silu(self.halve(x))
        return x + F.silu(self.refine(x))


class UpBlock(nn.Module):
    """Adds a skip connection, and modulates the channels by the global embedding (FiLM)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(in_channels, out_channels, 1)
        self.steer = nn.Linear(EMBEDDING_SIZE, 2 * out_channels)
        self.refine = create_conv3x3(out_channels, out_channels)

    def forward(self, x: Tensor, skip: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.steer(embedding)[..., None, None].chunk(2, 1)
        x = F.interpolate(self.narrow(x), skip.shape[2:]).to(skip.dtype) + skip
        return F.silu(self.refine(x) * (1 + scale) + shift)


class OutputHead(Block):
    """A zero-initialized output layer whose result is float32 under autocast."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.head = layer
        for parameter in layer.parameters():
            nn.init.zeros_(parameter)

    def get_output_layers(self) -> list[nn.Module]:
        return [self.head]

    def forward(self, x: Tensor) -> Tensor:
        return self.head(x).float()


class ParametricModel(HarmonizationModel):
    def __init__(self, config: ParametricConfig) -> None:
        super().__init__()
        self.config = config
        widths = [config.width * factor for factor in (1, 2, 4, 6)]
        self.entry = nn.Conv2d(FOREGROUND_FEATURE_COUNT, widths[0], 3, 2, 1)
        self.down = nn.ModuleList(itertools.starmap(DownBlock, itertools.pairwise(widths)))
        self.background_encoder = ShallowLightEncoder(
            BACKGROUND_FEATURE_COUNT, BACKGROUND_COLOR_COUNT, SMALL_ESTIMATOR_SIZE
        )
        # The 6 extra inputs of `gather` and `tone` are the foreground and background mean colors.
        self.gather = nn.Linear(sum(widths[1:]) + 3 * BACKGROUND_COLOR_COUNT + 6, EMBEDDING_SIZE)
        self.weigh = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)
        self.up = nn.ModuleList(itertools.starmap(UpBlock, itertools.pairwise(widths[:0:-1])))
        self.initialize_convolutions()
        self.tone = OutputHead(nn.Linear(EMBEDDING_SIZE + 6, CURVE_LOGIT_COUNT))
        self.shade = OutputHead(create_conv3x3(widths[1], 1))

    def get_input_layers(self) -> list[nn.Module]:
        return [self.entry]

    def get_light_estimator_parameters(self) -> list[nn.Parameter]:
        return list(self.background_encoder.parameters())

    def forward(self, model_input: ModelInput, panorama: ImageBatch | None = None) -> ModelOutput:
        foreground, mask = model_input.foreground, model_input.mask
        x = F.silu(self.entry(compute_foreground_features(model_input)))
        feature_maps = []
        for block in self.down:
            x = block(x)
            feature_maps.append(x)

        mean_colors = torch.cat(
            [compute_log_mean_color(foreground, mask), compute_background_color(model_input)], 1
        ).flatten(1)
        pooled = [
            compute_weighted_mean(features, F.adaptive_avg_pool2d(mask, features.shape[2:]))
            for features in feature_maps
        ]
        descriptor = self.background_encoder(compute_background_features(model_input))
        vectors = [values.flatten(1) for values in (*pooled, descriptor, mean_colors)]
        embedding = F.silu(self.gather(torch.cat(vectors, 1)))
        embedding = embedding + F.silu(self.weigh(embedding))
        curves = decode_curves(self.tone(torch.cat([embedding.float(), mean_colors], 1)))

        for block, skip in zip(self.up, feature_maps[-2::-1], strict=True):
            x = block(x, skip, embedding)
        log_gain = resize_like(self.shade(x).clamp(-MAX_LOG_SHADING, MAX_LOG_SHADING), mask)
        # With a zero-mean map, the curves hold the whole exposure change and are usable alone.
        log_gain = log_gain - compute_weighted_mean(log_gain, mask)
        gain = log_gain.exp()
        return ModelOutput(
            image=apply_gain(apply_curves(foreground, curves), gain),
            log_gain=log_gain.expand_as(foreground),
            shading=(NEUTRAL_SHADING * gain).expand_as(foreground),
            curves=curves,
        )


def apply_curves(image: ImageBatch, curves: CurvesBatch) -> ImageBatch:
    """Map each channel through its piecewise linear curve."""
    segment_count = curves.shape[2] - 1
    position = image.flatten(2).clamp(0, 1) * segment_count
    index = position.long().clamp(0, segment_count - 1)
    start, increment = curves.gather(2, index), curves.diff().gather(2, index)
    return (start + increment * (position - index)).unflatten(2, image.shape[2:])


def decode_curves(logits: Float[Tensor, "batch value"]) -> CurvesBatch:
    """Integrate positive slopes from -BLACK_LIFT, so that the black level can change too.

    `logits` has four groups, one shared and one per channel, each of a scale and control values.
    """
    scale, controls = logits.unflatten(1, (4, -1)).split([1, SLOPE_CONTROL_COUNT], 2)
    shape = F.interpolate(controls, SEGMENT_COUNT + 1, mode="linear", align_corners=True)
    shared, per_channel = (scale + SHAPE_SCALE * shape).split([1, 3], 1)
    slopes = (shared + COLOR_SCALE * per_channel).clamp(-MAX_LOG_SLOPE, MAX_LOG_SLOPE).exp()
    widths = F.pad(logits.new_full([SEGMENT_COUNT], 1 / SEGMENT_COUNT), (1, 0), value=BLACK_LIFT)
    return (slopes * widths).cumsum(2) - BLACK_LIFT
