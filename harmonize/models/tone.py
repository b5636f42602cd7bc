"""The tone model: RGB curves, saturation and a planar shading map, from color statistics.

It sees only statistics of 8x8 cells, which cannot identify a photo, so it generalizes from a few
thousand of them. A new model is the identity. Module attribute names are keys in weights files.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from harmonize.gain import NEUTRAL_SHADING, apply_gain
from harmonize.models.base import HarmonizationModel, ImageBatch, MaskBatch, ModelInput, ModelOutput
from harmonize.models.config import ToneConfig
from harmonize.models.features import compute_log_color, compute_weighted_mean, create_coordinates
from harmonize.models.parametric import CURVE_LOGIT_COUNT, apply_curves, decode_curves

CELL_PX = 8
CELL_FEATURE_COUNT = 16
CHROMA_SCALE = 3.0
"""Log colors vary less in chroma than in brightness."""
DROPOUT = 0.1
OUTPUT_SCALE = 0.3
"""Typical corrections are this small."""
LOGIT_COUNTS = (CURVE_LOGIT_COUNT, 1, 1, 1, 1)
"""Curves, saturation, shading slope along x and along y, and confidence."""


class ToneEstimate(NamedTuple):
    logits: Float[Tensor, "batch logit"]
    embedding: Float[Tensor, "batch channel"]

    @property
    def confidence_logit(self) -> Float[Tensor, " batch"]:
        return self.logits[:, -1]


class _Cells(NamedTuple):
    features: Float[Tensor, "batch cell channel"]
    coverage: Float[Tensor, "batch cell 1"]


class ToneModel(HarmonizationModel):
    """Encodes each cell, pools foreground and background, and repeats that with their context."""

    def __init__(self, config: ToneConfig) -> None:
        super().__init__()
        self.config = config
        width, embedding_size = config.width, config.embedding_size
        # Each list has one layer for the foreground and one for the background.
        self.stems = nn.ModuleList(nn.Linear(CELL_FEATURE_COUNT, width) for _ in range(2))
        self.encoders = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.refiners = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.context = nn.Linear(4 * width, 2 * width)
        self.gather = nn.Linear(8 * width, embedding_size)
        self.hidden = nn.Linear(embedding_size, embedding_size)
        self.head = nn.Linear(embedding_size, sum(LOGIT_COUNTS))
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
        self.zero_output_layers()

    def get_input_layers(self) -> list[nn.Module]:
        return [self.stems]

    def get_output_layers(self) -> list[nn.Module]:
        return [self.head]

    def forward(self, model_input: ModelInput, panorama: ImageBatch | None = None) -> ModelOutput:
        return decode_tone(self.estimate_tone(model_input), model_input)

    def estimate_tone(self, model_input: ModelInput) -> ToneEstimate:
        # Pixels at the mask's edge mix both sides, and would reveal a synthetic perturbation.
        visibility = 1 - _dilate_mask(model_input.hole)
        statistics = (
            _compute_cell_statistics(model_input.foreground, model_input.mask.square().square()),
            _compute_cell_statistics(model_input.background, visibility),
        )
        regions = [
            cells._replace(features=F.silu(encoder(F.silu(stem(cells.features)))))
            for cells, stem, encoder in zip(statistics, self.stems, self.encoders, strict=True)
        ]
        pooled = torch.cat([_pool_cells(cells) for cells in regions], 1)
        contexts = self.context(pooled)[:, None].chunk(2, 2)
        refined = [
            _pool_cells(cells._replace(features=F.silu(refiner(cells.features) + context)))
            for cells, refiner, context in zip(regions, self.refiners, contexts, strict=True)
        ]
        summary = F.dropout(torch.cat([pooled, *refined], 1), DROPOUT, self.training)
        embedding = F.silu(self.gather(summary))
        embedding = embedding + F.silu(self.hidden(embedding))
        return ToneEstimate(self.head(embedding).float(), embedding)


def decode_tone(estimate: ToneEstimate, model_input: ModelInput) -> ModelOutput:
    """Apply `estimate` to the foreground of `model_input`, which may have any size."""
    foreground, mask = model_input.foreground, model_input.mask
    curve_logits, *scalars, _ = (OUTPUT_SCALE * estimate.logits).split(LOGIT_COUNTS, 1)
    saturation, slope_x, slope_y = (scalar[..., None, None].tanh() for scalar in scalars)
    curves = decode_curves(curve_logits)
    x, y = (axis - compute_weighted_mean(axis, mask) for axis in create_coordinates(mask))
    log_shading = slope_x * x + slope_y * y
    log_color = compute_log_color(foreground)
    log_gain = log_shading + saturation * (log_color - log_color.mean(1, keepdim=True))
    return ModelOutput(
        image=apply_gain(apply_curves(foreground, curves), log_gain.exp()),
        log_gain=log_gain,
        shading=(NEUTRAL_SHADING * log_shading.exp()).expand_as(foreground),
        curves=curves,
        confidence=estimate.confidence_logit.sigmoid(),
    )


@torch.no_grad()
def _compute_cell_statistics(image: ImageBatch, weight: MaskBatch) -> _Cells:
    """Return the weighted moments and extremes of each cell. Pixels of weight 0 are ignored."""

    def split_cells(pixels: Tensor) -> Float[Tensor, "channel pixel batch cell"]:
        # Reductions over leading axes are vectorized.
        blocks = pixels.unflatten(3, (-1, CELL_PX)).unflatten(2, (-1, CELL_PX))
        return blocks.permute(1, 3, 5, 0, 2, 4).flatten(4).flatten(1, 2).contiguous()

    colors, weights = split_cells(image), split_cells(weight)[0]
    total_weight = weights.sum(0)
    normalized_weights = weights / total_weight.clamp(min=1e-6)
    log_colors = compute_log_color(colors)
    log_brightness = log_colors.mean(0)
    mean_color = (log_colors * normalized_weights).sum(1)
    brightness = mean_color.mean(0)
    deviation = ((log_brightness - brightness).abs() * normalized_weights).sum(0)
    saturation = ((log_colors.amax(0) - log_colors.amin(0)) * normalized_weights).sum(0)
    is_ignored = (weights <= weights.amax(0) / 2).float()
    maxima = (colors - 2 * is_ignored).amax(1).clamp(min=0)
    minima = compute_log_color((colors + 2 * is_ignored).amin(1).clamp(max=1))
    coverage = total_weight / CELL_PX**2
    mean_coverage = coverage.mean(1, keepdim=True).clamp(min=1e-6)
    x, y = (axis.flatten(1) for axis in create_coordinates(weight[..., ::CELL_PX, ::CELL_PX]))
    features = [
        brightness,
        *(CHROMA_SCALE * (mean_color - brightness)),
        *(4 * maxima - 2),
        2 * maxima.amax(0) ** 8,  # resolves the levels near clipping
        *(minima / 2),
        4 * deviation,
        2 * saturation,
        2 * x * (brightness - (brightness * coverage).mean(1, keepdim=True) / mean_coverage),
        x,
        y,
    ]
    return _Cells(torch.stack(features, 2), coverage[..., None])


def _dilate_mask(mask: MaskBatch) -> MaskBatch:
    """Equivalent to a 3x3 `max_pool2d`, which is many times slower on a CPU."""
    padded = F.pad(mask, (1, 1, 1, 1))
    rows = padded[:, :, :-2].maximum(padded[:, :, 1:-1]).maximum(padded[:, :, 2:])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])


def _pool_cells(cells: _Cells) -> Float[Tensor, "batch channel"]:
    """Return the mean and the maximum of each feature, weighted by coverage."""
    features, coverage = cells
    mean = (features * coverage).sum(1) / coverage.sum(1).clamp(min=1e-3)
    maximum = (features * (4 * coverage).clamp(max=1)).max(1).values
    return torch.cat([2 * mean, maximum / 2], 1)
