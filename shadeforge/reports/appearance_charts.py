"""The SVG coordinates of the dataset report's histograms of targets and of photographs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from datagen.dataset.appearance import (
    BIN_COUNT,
    PHOTO_HISTOGRAMS_PATH,
    STATISTIC_NAMES,
    Histogram,
    PhotoHistograms,
    Statistics,
)

PLOT_WIDTH, PLOT_HEIGHT = 240, 110


class AppearanceChart(NamedTuple):
    name: str
    overlap: float
    photo_path: str
    target_path: str
    ticks: list[tuple[float, str]]


class AppearanceComparison(NamedTuple):
    charts: list[AppearanceChart]
    photo_count: int
    target_count: int
    mean_overlap: float
    width: int = PLOT_WIDTH
    height: int = PLOT_HEIGHT


def compare_with_photos(rows: Sequence[Statistics]) -> AppearanceComparison | None:
    """Plot the results of `measure_appearance`. Returns None if there are none."""
    if not rows:
        return None
    photos = PhotoHistograms.load(PHOTO_HISTOGRAMS_PATH)
    charts = [
        _build_chart(name, photos.histograms[name], values)
        for name, values in zip(STATISTIC_NAMES, np.transpose(rows), strict=True)
    ]
    mean_overlap = float(np.mean([chart.overlap for chart in charts]))
    return AppearanceComparison(charts, photos.photo_count, len(rows), mean_overlap)


def _build_chart(name: str, photos: Histogram, values: Statistics) -> AppearanceChart:
    counts = np.array([photos.counts, photos.count_values(values)])
    fractions = counts / counts.sum(axis=1, keepdims=True)
    photo_path, target_path = map(_format_step_path, fractions / fractions.max())
    span = photos.high - photos.low
    step = 2.0 ** np.ceil(np.log2(span / 5))
    ticks = [
        (PLOT_WIDTH * (exponent - photos.low) / span, _format_power(exponent))
        for exponent in np.arange(np.ceil(photos.low / step) * step, photos.high, step).tolist()
    ]
    return AppearanceChart(name, photos.compute_overlap(values), photo_path, target_path, ticks)


def _format_power(exponent: float) -> str:
    return f"1/{2**-exponent:.0f}" if exponent <= -2 else f"{2**exponent:.3g}"


def _format_step_path(relative_heights: ArrayLike) -> str:
    rows = PLOT_HEIGHT * (1 - np.asarray(relative_heights))
    steps = "".join(f"V{row:.1f}h{PLOT_WIDTH / BIN_COUNT:g}" for row in rows)
    return f"M0 {PLOT_HEIGHT}{steps}V{PLOT_HEIGHT}"
