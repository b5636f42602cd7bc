"""Decomposing the difference between input and target into brightness, color and shading."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from datagen.dataset.appearance import Statistics, measure_appearance
from datagen.dataset.reader import Tuples
from datagen.dataset.sampler import TupleSplit
from shadeforge_core.imaging.color import DisplayRGB, FloatArray
from shadeforge_core.imaging.transforms import get_bounding_box
from shadeforge_core.progress import track_progress


class ErrorComponents(NamedTuple):
    """The terms of a composite's mean squared error on the figure, in display values."""

    brightness: float
    """The error that the optimal scalar gain removes."""
    color: float
    """The further error that the optimal per-channel gain removes."""
    shading: float
    """The residual, which varies across the figure."""


class TupleDifference(NamedTuple):
    split: TupleSplit
    tuple_index: int
    lighting: str
    errors: ErrorComponents
    target_appearance: Statistics | None = None

    @property
    def shading_fraction(self) -> float:
        return self.errors.shading / max(sum(self.errors), 1e-12)


class DifferenceSummary(NamedTuple):
    tuple_count: int
    fractions: ErrorComponents
    input_psnr_db: float
    oracle_psnr_db: float


def apply_color_oracle(composite: DisplayRGB, mask: FloatArray, target: DisplayRGB) -> DisplayRGB:
    """Apply the per-channel gain that minimizes the squared error to `target` over the figure."""
    box = get_bounding_box(mask)
    weight = mask[box][..., None]
    figure, residual = weight * composite[box], target[box] - composite[box]
    correlation = (weight * figure * residual).sum((0, 1), np.float64)
    energy = (weight * figure * figure).sum((0, 1), np.float64)
    result = composite.copy()
    result[box] = np.clip(composite[box] + figure * (correlation / np.maximum(energy, 1e-12)), 0, 1)
    return result


def decompose_error(composite: DisplayRGB, target: DisplayRGB, mask: FloatArray) -> ErrorComponents:
    box = get_bounding_box(mask)
    composite, target, mask = DisplayRGB(composite[box]), DisplayRGB(target[box]), mask[box]

    def compute_mse(image: FloatArray) -> float:
        return float(np.average(np.square(image - target).mean(axis=2), weights=mask))

    def flatten_channels(image: DisplayRGB) -> DisplayRGB:
        return DisplayRGB(image.reshape(len(image), -1, 1))

    # On a single-channel image, the oracle fits one gain for all three channels.
    brightness_corrected = apply_color_oracle(
        flatten_channels(composite), np.repeat(mask, 3, axis=1), flatten_channels(target)
    ).reshape(target.shape)
    images = (composite, brightness_corrected, apply_color_oracle(composite, mask, target))
    errors = np.minimum.accumulate([compute_mse(image) for image in images])
    total, after_brightness, after_color = errors.tolist()
    return ErrorComponents(total - after_brightness, after_brightness - after_color, after_color)


def measure_differences(splits: Mapping[TupleSplit, Tuples], count: int) -> list[TupleDifference]:
    """Decompose the error of up to `count` tuples, drawn uniformly from all `splits`."""
    split_names = list(splits)
    offsets = np.cumsum([0, *map(len, splits.values())])
    indices = np.random.default_rng(0).choice(offsets[-1], min(count, offsets[-1]), replace=False)
    differences = []
    with track_progress("Measuring", len(indices)) as advance:
        for global_index in np.sort(indices).tolist():
            split_index = int(offsets.searchsorted(global_index, side="right")) - 1
            split, index = split_names[split_index], int(global_index - offsets[split_index])
            sample = splits[split][index]
            if sample.mask.any():
                errors = decompose_error(sample.composite, sample.target, sample.mask)
                appearance = measure_appearance(sample.target, sample.mask)
                differences.append(
                    TupleDifference(split, index, sample.lighting, errors, appearance)
                )
            advance(1)
    return differences


def summarize_differences(differences: Sequence[TupleDifference]) -> DifferenceSummary:
    """Average with equal weight for each tuple, so that day-night pairs do not dominate."""
    errors = np.array([difference.errors for difference in differences]) + 1e-10
    totals = errors.sum(axis=1)
    return DifferenceSummary(
        tuple_count=len(differences),
        fractions=ErrorComponents(*(errors / totals[:, None]).mean(axis=0)),
        input_psnr_db=-10 * np.log10(totals).mean(),
        oracle_psnr_db=-10 * np.log10(errors[:, -1]).mean(),
    )
