"""Input features of the gain-predicting models: log colors and pixel coordinates."""

import torch
from torch import Tensor

from harmonize.gain import BLACK_LIFT
from harmonize.models.base import ModelInput
from shadeforge_core.imaging.color import CLIPPING_THRESHOLD

MID_GRAY = 0.45
FOREGROUND_FEATURE_COUNT = 6
BACKGROUND_FEATURE_COUNT = 11


def compute_log_color(image: Tensor) -> Tensor:
    """Return display values in log space, where albedo and shading are additive."""
    return ((image + BLACK_LIFT) / MID_GRAY).log()


def compute_weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    """Return each channel's mean over the pixels, which is 0 if `weight` is all zero."""
    total_weight = weight.sum((2, 3), keepdim=True).clamp(min=1e-6)
    return (values * weight).sum((2, 3), keepdim=True) / total_weight


def compute_log_mean_color(image: Tensor, weight: Tensor) -> Tensor:
    """Return the log of the weighted mean color, which is mid-gray if `weight` is all zero."""
    total = (image * weight).sum((2, 3), keepdim=True) + MID_GRAY
    return compute_log_color(total / (weight.sum((2, 3), keepdim=True) + 1))


def compute_background_color(model_input: ModelInput) -> Tensor:
    """Return the log mean color of the background outside the hole."""
    return compute_log_mean_color(model_input.background, 1 - model_input.hole)


def compute_foreground_features(model_input: ModelInput) -> Tensor:
    """Return log color, 1, x and y, each multiplied by the mask."""
    mask = model_input.mask
    log_color = compute_log_color(model_input.foreground)
    features = torch.cat([log_color, torch.ones_like(mask), *create_coordinates(mask)], 1)
    return (features * mask).contiguous(memory_format=torch.channels_last)


def compute_background_features(model_input: ModelInput) -> Tensor:
    """Return features that do not depend on the background pixels inside the hole."""
    background, hole = model_input.background, model_input.hole
    x, y = create_coordinates(hole)
    visibility = 1 - hole
    hole_x = (x * hole).sum((2, 3), keepdim=True) / hole.sum((2, 3), keepdim=True).clamp(min=1)
    mean_color = compute_background_color(model_input)
    deviation = (compute_log_color(background) - mean_color) * visibility
    contrast = deviation.mean(1, keepdim=True)
    is_clipped = (background.amax(1, keepdim=True) > CLIPPING_THRESHOLD) * visibility
    colors = [2 * contrast, 5 * (deviation - contrast), mean_color.expand_as(deviation)]
    return torch.cat([*colors, is_clipped, hole, x - hole_x, y], 1)


def create_coordinates(reference: Tensor) -> tuple[Tensor, Tensor]:
    """Return x and y in -1..1 for each pixel of `reference`."""
    y, x = (torch.linspace(-1, 1, side, device=reference.device) for side in reference.shape[2:])
    return x.expand_as(reference), y[:, None].expand_as(reference)
