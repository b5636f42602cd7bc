"""Statistics of how a subject looks in an image, to compare targets with photographs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from shadeforge_core.config import FrozenModel
from shadeforge_core.imaging.color import (
    DISPLAY_GAMMA,
    DisplayRGB,
    FloatArray,
    PixelArray,
    compute_luminance,
)
from shadeforge_core.imaging.transforms import resize_image

PHOTO_HISTOGRAMS_PATH = Path(__file__).with_name("photo_histograms.json")
MEASURED_SIDE_PX = 640
"""Larger images are reduced to this longer side, because sharpness depends on the resolution."""
EDGE_MARGIN_PX = 2
MIN_REGION_PIXELS = 64
BIN_COUNT = 16
# Each floor keeps the logarithm finite for a black, gray or flat region.
MIN_BRIGHTNESS, MIN_CONTRAST, MIN_SATURATION, MIN_DETAIL = 0.02, 0.005, 0.02, 1e-4
FINE_BLUR_PX, COARSE_BLUR_PX = 0.7, 2.0


class RegionStatistics(NamedTuple):
    """Base-2 logarithms, measured on display values."""

    brightness: float
    """The mean luma, converted to linear light."""
    contrast: float
    """The standard deviation of the luma."""
    saturation: float
    """The sum of the pixels' chroma, over the sum of their largest channels."""
    sharpness: float
    """The RMS of the finest detail, over that of the next coarser band."""


STATISTIC_NAMES = tuple(
    f"{scope} {name}" for scope in ("relative", "subject") for name in RegionStatistics._fields
)
"""A relative statistic is the subject's minus the background's."""

type Statistics = NDArray[np.float64]
"""The last axis follows STATISTIC_NAMES."""


class Histogram(FrozenModel):
    low: float
    high: float
    counts: tuple[int, ...]
    """In BIN_COUNT equal bins. The first and the last also count the values beyond them."""

    def count_values(self, values: Statistics) -> NDArray[np.intp]:
        """Return the counts of `values` in the same bins."""
        bounds = self.low, self.high
        return np.histogram(values.clip(*bounds), BIN_COUNT, bounds)[0]

    def compute_overlap(self, values: Statistics) -> float:
        """Return the histogram intersection with `values`: 0 if disjoint, 1 if identical."""
        fractions = np.divide(self.counts, sum(self.counts))
        return float(np.minimum(fractions, self.count_values(values) / len(values)).sum())


class PhotoHistograms(FrozenModel):
    """The schema of photo_histograms.json, which `benchmarks/sensor.py photos` writes."""

    photo_count: int
    histograms: dict[str, Histogram]


def build_histograms(rows: Sequence[Statistics]) -> PhotoHistograms:
    """Count the results of `measure_appearance`, within 3 standard deviations of their mean."""
    histograms = {}
    for name, values in zip(STATISTIC_NAMES, np.transpose(rows), strict=True):
        low, high = (round(values.mean() + z_score * values.std(), 2) for z_score in (-3, 3))
        histogram = Histogram(low=low, high=high, counts=())
        histograms[name] = histogram.replace(counts=histogram.count_values(values).tolist())
    return PhotoHistograms(photo_count=len(rows), histograms=histograms)


def measure_appearance(image: DisplayRGB, mask: FloatArray) -> Statistics | None:
    """Return the statistics of one image, or None if its subject or background is too small."""
    if (scale := MEASURED_SIDE_PX / max(mask.shape)) < 1:
        width, height = (max(round(scale * side), 1) for side in mask.shape[::-1])
        image = DisplayRGB(resize_image(image, width, height))
        mask = resize_image(mask, width, height)
    kernel = np.ones((2 * EDGE_MARGIN_PX + 1,) * 2, np.uint8)
    regions = [cv2.erode(region.view(np.uint8), kernel) for region in (mask > 0.5, mask <= 0.5)]
    if min(map(cv2.countNonZero, regions)) < MIN_REGION_PIXELS:
        return None

    luma, (red, green, blue) = compute_luminance(image), cv2.split(image)
    peak = np.maximum(np.maximum(red, green), blue)
    chroma = peak - np.minimum(np.minimum(red, green), blue)
    fine, coarse = (cv2.GaussianBlur(luma, (0, 0), px) for px in (FINE_BLUR_PX, COARSE_BLUR_PX))
    bands = np.square(luma - fine), np.square(fine - coarse)

    def measure_region(region: PixelArray) -> Statistics:
        mean_luma, luma_std = (value.item() for value in cv2.meanStdDev(luma, mask=region))
        mean_chroma, mean_peak, fine_energy, coarse_energy = (
            cv2.mean(values, region)[0] for values in (chroma, peak, *bands)
        )
        return np.log2(
            RegionStatistics(
                brightness=max(mean_luma, MIN_BRIGHTNESS) ** DISPLAY_GAMMA,
                contrast=max(luma_std, MIN_CONTRAST),
                saturation=max(mean_chroma / max(mean_peak, MIN_BRIGHTNESS), MIN_SATURATION),
                sharpness=max(fine_energy**0.5, MIN_DETAIL) / max(coarse_energy**0.5, MIN_DETAIL),
            )
        )

    subject, background = map(measure_region, regions)
    return np.concatenate([subject - background, subject])
