import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from harmonize.evaluation import protocols
from tests.support.image_layouts import MASK, make_photo, shift_figure

TARGET = make_photo(0)
IMAGE = shift_figure(make_photo(0) // 2 + make_photo(1) // 2, 30)


def test_frame_ssim_matches_its_definition():
    x, y = IMAGE / 255, TARGET / 255
    mean_x, mean_y, mean_xy, mean_squares = (
        gaussian_filter(values, (1.5, 1.5, 0), radius=5)[5:-5, 5:-5]
        for values in (x, y, x * y, x * x + y * y)
    )
    expected = (2 * mean_x * mean_y + 1e-4) * (2 * (mean_xy - mean_x * mean_y) + 9e-4)
    expected /= (mean_x**2 + mean_y**2 + 1e-4) * (mean_squares - mean_x**2 - mean_y**2 + 9e-4)
    scores = protocols.compute_frame_scores(IMAGE, TARGET, MASK)
    assert scores["ssim"] == pytest.approx(np.mean(expected), abs=1e-4)


def test_frame_scores_do_not_depend_on_the_strip_size(monkeypatch):
    expected = protocols.compute_frame_scores(IMAGE, TARGET, MASK)
    monkeypatch.setattr(protocols, "STRIP_PIXEL_COUNT", 7 * 64)
    assert protocols.compute_frame_scores(IMAGE, TARGET, MASK) == pytest.approx(expected, abs=1e-4)
