"""Finding skin by its albedo, and darkening it.

Public 3D people are mostly light-skinned, so a model learns to interpret dark skin as dim light.
"""

from collections.abc import Sequence

import numpy as np
import torch

from harmonize.data.batch import to_float_tensor
from harmonize.models.base import ImageBatch, MaskBatch
from harmonize.models.features import compute_weighted_mean

ALBEDO_OFFSET = 0.01
# Skin tones form an ellipse in log(red / green) and log(green / blue) of the linear color.
SKIN_CENTER = (0.72, 0.48)
SKIN_RADII = (0.55, 0.48)
MELANIN_ABSORPTION = (1.0, 1.15, 1.25)
"""Relative to red. Darker skin is also more saturated."""
DARKEST_SKIN_RED = 0.06
MIN_DARKENING = 0.35


def compute_log_albedo(albedo: ImageBatch) -> ImageBatch:
    return (albedo + ALBEDO_OFFSET).log_()


def compute_skin_weight(log_albedo: ImageBatch) -> MaskBatch:
    """Return a weight that is near 1 for skin tones and near 0 for other colors."""
    red, green, blue = log_albedo.split(1, dim=1)
    x = (red - green).sub_(SKIN_CENTER[0]).div_(SKIN_RADII[0])
    y = (green - blue).sub_(SKIN_CENTER[1]).div_(SKIN_RADII[1])
    # The clamp keeps exp out of the slow subnormal range.
    return x.square_().addcmul_(y, y).clamp_(max=5).square_().neg_().exp_()


def sample_skin_darkening(probability: float, rng: np.random.Generator) -> float:
    """Draw an amount for `darken_skin`, which is nonzero with `probability`."""
    return rng.uniform(MIN_DARKENING, 1) if rng.random() < probability else 0.0


def darken_skin(albedo: ImageBatch, mask: MaskBatch, amounts: Sequence[float]) -> ImageBatch:
    """Scale the skin of each linear, unpremultiplied `albedo` in place. Its texture remains.

    An amount of 1 brings the mean red of the skin within `mask` to DARKEST_SKIN_RED.
    """
    if not (indices := np.flatnonzero(amounts).tolist()):
        return albedo
    selected = albedo[indices]
    # The square root saturates the weight, so that the ellipse's rim leaves no light patches.
    weight = compute_skin_weight(compute_log_albedo(selected)).sqrt_()
    red = selected[:, :1]
    # Weighted by itself, so that brown hair hardly counts.
    mean_red = compute_weighted_mean(red, red * weight * mask[indices])
    max_density = (mean_red / DARKEST_SKIN_RED).clamp_(min=1).log_()
    absorption = to_float_tensor(np.outer(amounts, MELANIN_ABSORPTION)[indices], albedo.device)
    albedo[indices] = selected * torch.exp(-absorption[..., None, None] * max_density * weight)
    return albedo
