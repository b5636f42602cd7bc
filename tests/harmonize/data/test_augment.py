import numpy as np
import pytest
import torch

from harmonize.data.augment import (
    AlbedoSpec,
    compute_warp_offsets,
    randomize_albedo,
    sample_albedo_spec,
    sample_augment_spec,
    sample_light_gain,
    transfer_clothing_albedo,
)
from harmonize.data.config import AugmentConfig

SKIN, BLUE, GREEN = [0.45, 0.22, 0.13], [0.05, 0.1, 0.5], [0.05, 0.4, 0.1]


def make_row(*colors):
    return torch.tensor(colors).T[None, :, None]


def sample_warp_offsets(seed):
    knots = sample_augment_spec(AugmentConfig(), np.random.default_rng(seed)).warp_knots
    return compute_warp_offsets([knots], (64, 128), torch.device("cpu"))[0]


def test_clothing_transfer_keeps_skin_and_uncovered_pixels():
    albedo, donor = make_row(SKIN, BLUE, BLUE, BLUE), make_row(GREEN, GREEN, SKIN, GREEN)
    actual = transfer_clothing_albedo(albedo, donor, make_row([1], [1], [1], [0]))
    torch.testing.assert_close(actual, make_row(SKIN, GREEN, BLUE, BLUE), atol=1e-3, rtol=0)


def test_albedo_spec_permutes_clothing_and_scales_skin():
    spec = AlbedoSpec(np.array([2, 0, 1]), np.zeros((4, 3)), np.zeros(4), np.zeros((3, 4)), 0.5)
    actual = randomize_albedo(make_row(SKIN, BLUE), [spec])
    expected = make_row([0.225, 0.11, 0.065], [0.5, 0.05, 0.1])
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_randomized_albedo_stays_in_physical_range():
    rng = np.random.default_rng(0)
    specs = [sample_albedo_spec(AugmentConfig(recolour=1), rng) for _ in range(50)]
    albedo = randomize_albedo(torch.from_numpy(rng.random((50, 3, 8, 8), np.float32)), specs)
    torch.testing.assert_close(albedo, albedo.clamp(0, 0.9))


def test_albedo_jitter_has_configured_lightness_std():
    rng = np.random.default_rng(0)
    specs = [sample_albedo_spec(AugmentConfig(recolour=0), rng) for _ in range(1000)]
    albedo = randomize_albedo(torch.full((1000, 3, 1, 1), 0.05), specs)
    assert albedo.log().mean(1).std().item() == pytest.approx(0.5, rel=0.15)


def test_light_gain_has_configured_exposure_std():
    rng = np.random.default_rng(0)
    green_ev = np.log2([sample_light_gain(2, rng)[1] for _ in range(1000)])
    assert green_ev.std() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_elastic_warp_moves_a_few_pixels(seed):
    assert 0.5 < sample_warp_offsets(seed).abs().mean() < 5


@pytest.mark.parametrize("seed", range(5))
def test_elastic_warp_never_folds(seed):
    x_offsets, y_offsets = sample_warp_offsets(seed)
    assert min(x_offsets.diff(dim=1).min(), y_offsets.diff(dim=0).min()) > -1
