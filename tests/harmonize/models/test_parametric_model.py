import numpy as np
import pytest
import torch

from harmonize.models.config import ParametricConfig
from harmonize.models.parametric import apply_curves
from tests.support.known_models import make_model_input, make_random_model


@pytest.fixture(scope="module")
def output():
    with torch.no_grad():
        return make_random_model(ParametricConfig())(make_model_input())


def test_curves_are_increasing(output):
    assert output.curves.diff().min() > 0


def test_gain_map_is_gray_with_zero_mean(output):
    assert output.log_gain.std() > 0.01
    assert not output.log_gain.diff(dim=1).any()
    assert output.log_gain.mean((1, 2, 3)).abs().max() < 1e-5


def test_apply_curves_interpolates_linearly(output):
    image, curves = make_model_input().foreground, output.curves
    expected = np.interp(image[1, 1], np.linspace(0, 1, curves.shape[2]), curves[1, 1])
    np.testing.assert_allclose(apply_curves(image, curves)[1, 1], expected, atol=1e-5)
