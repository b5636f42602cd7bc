"""Physically plausible augmentation: exposure, albedo, body shape and background.

The `sample_*` functions draw an example's random choices into specs, without reading pixels. The
other functions apply a batch of specs to linear tensors on any device.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional as F

from harmonize.data.batch import to_float_tensor
from harmonize.data.config import NO_AUGMENTATION, AugmentConfig
from harmonize.data.skin import compute_log_albedo, compute_skin_weight, sample_skin_darkening
from harmonize.models.base import ImageBatch, MaskBatch
from harmonize.models.features import compute_weighted_mean
from harmonize.preprocessing import Box, get_box_shape

type Parameters = NDArray[np.float64]

# In the joint stage these examples keep their true light, so that a panorama remains usable.
TRUE_LIGHT_PROBABILITY = 0.2
MAX_CROP_ZOOM_OUT = 0.1
CLOTHING_TRANSFER_PROBABILITY = 0.4
CLOSE_UP_FRACTIONS = (0.2, 0.6)
MAX_SHADING_EXPONENT = 2.5

EXPOSURE_STD_EV = 0.5
WARMTH_STD_EV = 0.15
TINT_STD_EV = 0.04
LIGHT_JITTER_BASIS_EV = np.array(
    [
        [EXPOSURE_STD_EV, EXPOSURE_STD_EV, EXPOSURE_STD_EV],
        [WARMTH_STD_EV, 0, -WARMTH_STD_EV],
        [-TINT_STD_EV, TINT_STD_EV, -TINT_STD_EV],
    ]
)

# Of the background's log radiance, at the top, middle and bottom of the frame.
BACKGROUND_LIGHTNESS_STD = 0.7
BACKGROUND_COLOR_STD = 0.3
MAX_BACKGROUND_ZOOM = 0.35

WARP_KNOT_SHAPE = (4, 3)
WARP_STD = 0.025  # as a fraction of the crop's sides

MAX_ALBEDO = 0.9
WAVE_COUNT = 4
# Photos contain paler and purer colors than clothing does, which must not be mistaken for light.
FIGURE_PAINT_PROBABILITY = 0.3
CLOTHING_PAINT_PROBABILITY = 0.15
CHANNEL_SHUFFLE_PROBABILITY = 0.3


class AlbedoStd(NamedTuple):
    """Standard deviations of the log albedo."""

    lightness: float
    color: float
    skin_lightness: float


JITTER_STD = AlbedoStd(0.5, 0.2, 0.3)
RANDOMIZATION_STD = AlbedoStd(0.57, 0.28, 0.15)


@dataclass(frozen=True, eq=False)
class AlbedoSpec:
    """A smooth random function of the albedo: garments change separately and keep their pattern.

    Skin is the best cue to the input's lighting, so only its lightness changes.
    """

    channel_order: NDArray[np.int64]
    frequencies: Parameters
    """(wave, 3). The clothing's log gain is `amplitudes @ sin(frequencies @ log_rgb + phases)`."""
    phases: Parameters
    amplitudes: Parameters
    skin_gain: float
    paint_exponent: float | None = None
    """If set, the clothing is lightened by this exponent and multiplied by `paint_tint`."""
    paint_tint: Parameters | None = None
    preserves_skin: bool = True
    """False if the whole figure is painted, to represent objects that are not people."""


@dataclass(frozen=True, eq=False)
class BackgroundSpec:
    """A zoom into the backdrop, and a vertical color gradient on it."""

    box: Parameters
    """Left, top, right and bottom, as fractions of the frame."""
    gains: Parameters
    """(channel, knot): linear gains at the top, middle and bottom."""


@dataclass(frozen=True, eq=False)
class AugmentSpec:
    """Every random choice in the augmentation of one example."""

    is_mirrored: bool
    is_input_target: bool
    use_true_light: bool
    target_gain: Parameters
    """RGB gain of the target, the background and the panorama."""
    input_gain: Parameters
    crop_zoom: float
    warp_knots: Parameters
    """(2, *WARP_KNOT_SHAPE): x and y displacements, as fractions of the crop's sides."""
    transfers_clothing: bool
    albedo: AlbedoSpec | None
    background: BackgroundSpec
    visible_fraction: float
    """The upper part of the figure's height that the crop shows."""
    shading_exponent: float
    """Applied to the input's shading, relative to its mean."""
    skin_darkening: float


def sample_augment_spec(config: AugmentConfig, rng: np.random.Generator) -> AugmentSpec:
    is_input_target = rng.random() < config.already_right
    target_gain = sample_light_gain(config.light_jitter, rng)
    return AugmentSpec(
        is_mirrored=rng.random() < 0.5,
        is_input_target=is_input_target,
        use_true_light=rng.random() < TRUE_LIGHT_PROBABILITY,
        target_gain=target_gain,
        input_gain=target_gain if is_input_target else sample_light_gain(config.light_jitter, rng),
        crop_zoom=1 - MAX_CROP_ZOOM_OUT * rng.random() if config.light_jitter else 1.0,
        warp_knots=rng.normal(0, config.figure_jitter * WARP_STD, (2, *WARP_KNOT_SHAPE)),
        transfers_clothing=rng.random() < config.figure_jitter * CLOTHING_TRANSFER_PROBABILITY,
        albedo=sample_albedo_spec(config, rng),
        background=sample_background_spec(config.scenery_jitter, rng),
        visible_fraction=rng.uniform(*CLOSE_UP_FRACTIONS) if rng.random() < config.close_ups else 1,
        shading_exponent=(
            rng.uniform(1, MAX_SHADING_EXPONENT)
            if rng.random() < config.hard_light and not is_input_target
            else 1
        ),
        skin_darkening=sample_skin_darkening(config.dark_skin, rng),
    )


def create_identity_spec() -> AugmentSpec:
    """Return the spec that changes nothing, for validation."""
    spec = sample_augment_spec(NO_AUGMENTATION, np.random.default_rng(0))
    return replace(spec, is_mirrored=False, use_true_light=False)


def sample_light_gain(strength: float, rng: np.random.Generator) -> Parameters:
    """Draw an RGB gain: an exposure, and a color cast mostly along the warm-cold axis."""
    return np.exp2(strength * rng.standard_normal(3).clip(-2.5, 2.5) @ LIGHT_JITTER_BASIS_EV)


def sample_background_spec(strength: float, rng: np.random.Generator) -> BackgroundSpec:
    size = 1 - strength * MAX_BACKGROUND_ZOOM * rng.random(2)
    corner = (1 - size) * rng.random(2)
    lightness = rng.normal(0, BACKGROUND_LIGHTNESS_STD, (1, 3))
    color = rng.normal(0, BACKGROUND_COLOR_STD, (3, 3))
    return BackgroundSpec(
        np.concatenate([corner, corner + size]), np.exp(strength * (lightness + color))
    )


def sample_albedo_spec(config: AugmentConfig, rng: np.random.Generator) -> AlbedoSpec | None:
    """Draw a randomization with probability `config.recolour`, and otherwise a mild jitter."""
    if rng.random() >= config.recolour:
        if not config.figure_jitter:
            return None
        std = AlbedoStd(*(config.figure_jitter * value for value in JITTER_STD))
        return _sample_albedo_waves(std, CHANNEL_SHUFFLE_PROBABILITY, rng)
    spec = _sample_albedo_waves(RANDOMIZATION_STD, 1.0, rng)
    random_value = rng.random()
    if random_value >= FIGURE_PAINT_PROBABILITY + CLOTHING_PAINT_PROBABILITY:
        return spec
    hue, saturation = rng.random(3), 10 * rng.random() ** 3
    return replace(
        spec,
        paint_exponent=rng.uniform(0.03, 0.6),
        paint_tint=np.exp((hue.min() - hue) * saturation),
        preserves_skin=random_value >= FIGURE_PAINT_PROBABILITY,
    )


def _sample_albedo_waves(
    std: AlbedoStd, shuffle_probability: float, rng: np.random.Generator
) -> AlbedoSpec:
    lightness = rng.normal(0, std.lightness, (1, WAVE_COUNT))
    color = rng.normal(0, std.color, (3, WAVE_COUNT))
    return AlbedoSpec(
        channel_order=rng.permutation(3) if rng.random() < shuffle_probability else np.arange(3),
        frequencies=rng.normal(0, 0.5, (WAVE_COUNT, 3)),
        phases=rng.uniform(0, 2 * np.pi, WAVE_COUNT),
        amplitudes=(lightness + color) / np.sqrt(WAVE_COUNT / 2),  # a sine's variance is 1/2
        skin_gain=float(np.exp(rng.normal(0, std.skin_lightness))),
    )


def scale_channels(images: Tensor, gains: ArrayLike) -> Tensor:
    """Multiply by `gains` of shape (batch, channel), or (batch, 1) for all channels."""
    return images * to_float_tensor(gains, images.device)[..., None, None]


def crop_upper_part(box: Box, visible_fraction: float) -> Box:
    """Return the upper `visible_fraction` of `box`, with at most a square's width of its center."""
    if visible_fraction == 1:
        return box
    rows, columns = box
    height, width = get_box_shape(box)
    visible_height = max(round(visible_fraction * height), 1)
    margin = max(width - visible_height, 0) // 2
    return (
        slice(rows.start, rows.start + visible_height),
        slice(columns.start + margin, columns.stop - margin),
    )


def harden_shading(
    foreground: ImageBatch, shading: ImageBatch, mask: MaskBatch, exponents: Sequence[float]
) -> ImageBatch:
    """Return `foreground` as if its `shading` were raised to `exponents`, at the same mean."""
    if all(exponent == 1 for exponent in exponents):
        return foreground
    brightness = shading.mean(1, keepdim=True).clamp_(min=1e-4)
    gain = scale_channels(brightness.log(), np.subtract(exponents, 1)[:, None]).exp_()
    mean, hard_mean = (
        compute_weighted_mean(x, mask) + 1e-9 for x in (brightness, brightness * gain)
    )
    return foreground * (gain * mean / hard_mean)


def compute_warp_offsets(
    knots: ArrayLike, size: tuple[int, int], device: torch.device
) -> Float[Tensor, "batch 2 height width"]:
    """Interpolate a batch of `AugmentSpec.warp_knots` into an elastic warp, in pixels."""
    width, height = size
    knots_px = to_float_tensor(np.asarray(knots) * [[[width]], [[height]]], device)
    row_weights = _compute_cubic_weights(WARP_KNOT_SHAPE[0], height, device)
    column_weights = _compute_cubic_weights(WARP_KNOT_SHAPE[1], width, device)
    return row_weights @ knots_px @ column_weights.T


def tint_background(
    background: ImageBatch, specs: Sequence[BackgroundSpec], light_gains: ArrayLike
) -> ImageBatch:
    """Apply each spec's gradient and RGB light gain."""
    knots = np.array([spec.gains for spec in specs]) * np.asarray(light_gains)[..., None]
    gains = F.interpolate(
        to_float_tensor(knots, background.device), background.shape[2], mode="linear"
    )
    return background * gains[..., None]


def transfer_clothing_albedo(
    albedo: ImageBatch, donor_albedo: ImageBatch, donor_mask: MaskBatch
) -> ImageBatch:
    """Use the donor's albedo where both figures are clothed, to decorrelate shape and color."""
    weight = donor_mask
    for image in (albedo, donor_albedo):
        weight = weight * (1 - compute_skin_weight(compute_log_albedo(image)))
    return albedo + weight * (donor_albedo - albedo)


def randomize_albedo(albedo: ImageBatch, specs: Sequence[AlbedoSpec]) -> ImageBatch:
    """Apply one spec to each linear, unpremultiplied albedo."""
    device = albedo.device

    def mix_channels(matrices: ArrayLike, images: Tensor) -> Tensor:
        mixed = to_float_tensor(matrices, device) @ images.flatten(2)
        return mixed.unflatten(2, images.shape[2:])

    log_albedo = compute_log_albedo(albedo)
    waves = mix_channels([spec.frequencies for spec in specs], log_albedo)
    waves += to_float_tensor([spec.phases for spec in specs], device)[..., None, None]
    clothing = mix_channels([np.eye(3)[spec.channel_order] for spec in specs], albedo)
    clothing *= mix_channels([spec.amplitudes for spec in specs], waves.sin_()).exp_()

    if painted := {i: spec for i, spec in enumerate(specs) if spec.paint_tint is not None}:
        exponents = np.array([[spec.paint_exponent] for spec in painted.values()])
        tints = MAX_ALBEDO * np.array([spec.paint_tint for spec in painted.values()])
        lightened = scale_channels(clothing[list(painted)].clamp_(1e-3, 1).log_(), exponents).exp_()
        clothing[list(painted)] = scale_channels(lightened, tints)

    skin = scale_channels(albedo, [[spec.skin_gain] for spec in specs])
    skin_weight = scale_channels(
        compute_skin_weight(log_albedo), [[spec.preserves_skin] for spec in specs]
    )
    return clothing.lerp_(skin, skin_weight).clamp_(max=MAX_ALBEDO)


@cache
def _compute_cubic_weights(knot_count: int, length: int, device: torch.device) -> Tensor:
    """Return the (length, knot_count) matrix of cubic interpolation."""
    weights = cv2.resize(np.eye(knot_count), (knot_count, length), interpolation=cv2.INTER_CUBIC)
    return to_float_tensor(weights, device)
