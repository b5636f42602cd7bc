import cv2
import numpy as np
import pytest

from datagen.dataset.appearance import (
    STATISTIC_NAMES,
    build_histograms,
    measure_appearance,
)
from shadeforge.reports.appearance_charts import compare_with_photos

MASK = np.pad(np.ones((120, 60), np.float32), ((0, 0), (60, 0)))
TEXTURE = np.random.default_rng(0).uniform(0.3, 0.5, (120, 120, 1)).astype(np.float32)
IMAGE = TEXTURE * np.float32([1, 0.8, 0.6])


def measure_with_subject(subject):
    statistics = measure_appearance(np.where(MASK[..., None] > 0, subject, IMAGE), MASK)
    return dict(zip(STATISTIC_NAMES, statistics, strict=True))


@pytest.mark.parametrize(
    ("subject", "name", "expected"),
    [
        (IMAGE * 2 ** (1 / 2.2), "relative brightness", 1),
        (IMAGE * 2 - 0.2, "relative contrast", 1),
        (TEXTURE * np.float32([1, 0.9, 0.8]), "relative saturation", -1),
        (IMAGE * 2, "relative sharpness", 0),
    ],
)
def test_relative_statistic_is_log_ratio(subject, name, expected):
    assert measure_with_subject(subject)[name] == pytest.approx(expected, abs=0.06)


def test_blurred_subject_is_less_sharp():
    assert measure_with_subject(cv2.GaussianBlur(IMAGE, (0, 0), 1))["relative sharpness"] < -1


def test_black_image_has_finite_statistics():
    assert np.isfinite(measure_appearance(0 * IMAGE, MASK)).all()


@pytest.mark.parametrize("alpha", [0, 1])
def test_image_without_subject_or_background_is_skipped(alpha):
    assert measure_appearance(IMAGE, np.full_like(MASK, alpha)) is None


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (1, 0.617), (10, 0)])
def test_overlap_matches_that_of_normal_distributions(shift, expected):
    rows = np.random.default_rng(0).standard_normal((5000, len(STATISTIC_NAMES)))
    histogram = build_histograms(rows).histograms[STATISTIC_NAMES[0]]
    assert histogram.compute_overlap(rows[:, 1] + shift) == pytest.approx(expected, abs=0.04)


def test_report_charts_every_statistic():
    comparison = compare_with_photos([measure_appearance(IMAGE, MASK)])
    assert tuple(chart.name for chart in comparison.charts) == STATISTIC_NAMES
