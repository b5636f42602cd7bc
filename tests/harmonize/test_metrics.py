import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from harmonize.metrics import compute_authors_scores, compute_foreground_scores, compute_ssim_map


def make_block_mask(value):
    mask = torch.zeros(1, 1, 32, 40)
    mask[..., 8:24, 10:20] = value
    return mask


@pytest.mark.parametrize(
    ("compute_scores", "fmae", "fpsnr"),
    [(compute_foreground_scores, 0.1, 20), (compute_authors_scores, 0.05, 23.01)],
)
def test_soft_mask_reduces_only_the_authors_errors(compute_scores, fmae, fpsnr):
    target = torch.full((1, 3, 32, 40), 0.5)
    scores = compute_scores(target + 0.1, target, make_block_mask(0.5))
    assert float(scores["fmae"]) == pytest.approx(fmae, abs=1e-4)
    assert float(scores["fpsnr"]) == pytest.approx(fpsnr, abs=1e-2)


def test_foreground_scores_ignore_the_background():
    torch.manual_seed(0)
    prediction, target, background = torch.rand(3, 1, 3, 32, 40)
    mask = make_block_mask(1)
    torch.testing.assert_close(
        compute_foreground_scores(torch.where(mask > 0, prediction, background), target, mask),
        compute_foreground_scores(prediction, target, mask),
    )


@pytest.mark.parametrize("is_grad_enabled", [False, True])
def test_ssim_matches_its_definition(is_grad_enabled):
    x, noise = np.random.default_rng(0).random((2, 24, 30), np.float32)
    y = (x + noise) / 2
    mean_x, mean_y, mean_xy, mean_squares = (
        gaussian_filter(values, 1.5, mode="constant", radius=5)
        for values in (x, y, x * y, x * x + y * y)
    )
    expected = (2 * mean_x * mean_y + 1e-4) * (2 * (mean_xy - mean_x * mean_y) + 9e-4)
    expected /= (mean_x**2 + mean_y**2 + 1e-4) * (mean_squares - mean_x**2 - mean_y**2 + 9e-4)
    with torch.set_grad_enabled(is_grad_enabled):
        actual = compute_ssim_map(torch.tensor(x)[None, None], torch.tensor(y)[None, None])
    np.testing.assert_allclose(actual[0, 0], expected, atol=1e-4)
