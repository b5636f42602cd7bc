"""Color and tone mismatches that turn an ordinary photo into a training pair."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from harmonize.data.batch import to_float_tensor
from harmonize.models.base import ImageBatch
from harmonize.models.features import MID_GRAY, create_coordinates
from shadeforge_core.imaging.color import DISPLAY_GAMMA

UNCHANGED_PROBABILITY = 0.25
MISMATCH_PROBABILITIES = {
    "exposure": 0.42,
    "white_balance": 0.06,
    "contrast": 0.16,
    "saturation": 0.17,
    "black_level": 0.04,
    "side_light": 0.15,
}
"""Of each kind being the main mismatch of a perturbed subject."""
SECOND_MISMATCH_PROBABILITY = 0.05
COLOR_CAST_PROBABILITY = 0.8
"""A subject that is exposed differently normally has another white balance too."""
SCENE_LIGHT_PROBABILITY = 0.25
"""The whole photo's light changes, so that the subject's absolute brightness is not sufficient."""


class ToneChange(NamedTuple):
    """A change of display values. All zeros is the identity."""

    gain_ev: NDArray[np.float64]
    """For red, green and blue."""
    log_gamma: NDArray[np.float64]
    """The log of each channel's exponent."""
    log_saturation: float
    black_level: float
    slope_ev: NDArray[np.float64]
    """The gain at the right and at the bottom edge, relative to the center."""


def sample_subject_change(rng: np.random.Generator) -> ToneChange:
    """Draw one main mismatch, and sometimes others. None is too small to be seen."""
    main_kind = rng.choice(list(MISMATCH_PROBABILITIES), p=list(MISMATCH_PROBABILITIES.values()))

    def sample_amount(kind: str, low: float, high: float) -> float:
        is_present = kind == main_kind or rng.random() < SECOND_MISMATCH_PROBABILITY
        return is_present * rng.uniform(low, high) * (1 if rng.random() < 0.5 else -1)

    exposure_ev = sample_amount("exposure", 0.4, 1.7)
    warmth_ev = sample_amount("white_balance", 0.25, 0.6)
    if exposure_ev and rng.random() < COLOR_CAST_PROBABILITY:
        warmth_ev += rng.uniform(-0.4, 0.4)
    tint_ev = rng.normal(0, 0.25) * warmth_ev
    log_gamma = sample_amount("contrast", 0.2, 0.5)
    pivot_ev = DISPLAY_GAMMA * np.log2(MID_GRAY) * -np.expm1(log_gamma)  # keeps mid-gray
    angle = rng.normal(0, 0.5)
    return ToneChange(
        gain_ev=exposure_ev + pivot_ev + np.array([warmth_ev, tint_ev, -warmth_ev]),
        log_gamma=np.full(3, log_gamma),
        log_saturation=sample_amount("saturation", 0.3, 0.8),
        black_level=sample_amount("black_level", 0.04, 0.14),
        slope_ev=sample_amount("side_light", 0.7, 1.8) * np.array([np.cos(angle), np.sin(angle)]),
    )


def sample_scene_change(rng: np.random.Generator) -> ToneChange:
    """Draw an augmentation of a whole photo, against memorizing its colors."""
    light_ev = rng.normal(-0.3, 0.5) + rng.normal(0, 0.15) * np.array([1, 0, -1])
    return ToneChange(
        gain_ev=light_ev * (rng.random() < SCENE_LIGHT_PROBABILITY),
        log_gamma=rng.normal(0, 0.12) + rng.normal(0, 0.03, 3),
        log_saturation=rng.normal(0, 0.12),
        black_level=0.0,
        slope_ev=np.zeros(2),
    )


def apply_tone_changes(images: ImageBatch, changes: list[ToneChange]) -> ImageBatch:
    """Apply one change to each image of display values, and clip the result."""
    gain_ev, log_gamma, log_saturation, black_level, slope_ev = (
        to_float_tensor(values, images.device).reshape(len(changes), -1, 1, 1)
        for values in zip(*changes, strict=True)
    )
    gray = images.mean(1, keepdim=True)
    saturated = torch.lerp(gray, images, log_saturation.exp()).clamp_(min=1e-4)
    x, y = create_coordinates(gray)
    ev_to_log_display = float(np.log(2)) / DISPLAY_GAMMA
    log_images = saturated.log_().mul_(log_gamma.exp()).add_(gain_ev * ev_to_log_display)
    log_images.add_(slope_ev[:, :1] * x + slope_ev[:, 1:] * y, alpha=ev_to_log_display)
    return log_images.exp_().mul_(1 - black_level).add_(black_level).clamp_(0, 1)
