"""The `restraint` option and the exposure of a panorama, with a model of known confidence."""

import numpy as np
import pytest
import torch

from harmonize.models.config import MODEL_CONFIGS
from harmonize.models.registry import build_model
from harmonize.models.tone import OUTPUT_SCALE
from harmonize.weights import save_weights
from shadeforge import harmonize
from tests.support.photo_scenes import FIGURE_BOX, make_composite

LOG_GAIN, CONFIDENCE = -0.4, 0.25


@pytest.fixture(scope="module")
def low_confidence_weights(tmp_path_factory):
    """A gated model that uses only its tone branch, which predicts LOG_GAIN and CONFIDENCE."""
    model, path = build_model(MODEL_CONFIGS["sidnet-photo"]), tmp_path_factory.mktemp("w") / "w"
    with torch.no_grad():
        model.gate[-1].head.bias.fill_(-50)
        model.tone_model.head.bias[0] = LOG_GAIN / OUTPUT_SCALE
        model.tone_model.head.bias[-1] = torch.tensor(CONFIDENCE).logit()
    save_weights(path, model.config, model.state_dict())
    return path


def measure_log_gain(weights, **options):
    """Return the log gain of the mean value of a uniform gray figure."""
    photo, mask = make_composite()
    photo[FIGURE_BOX] = 100
    result = harmonize(photo / 255, mask, weights=weights, **options)
    return np.log((result[FIGURE_BOX].mean() + 0.02) / (100 / 255 + 0.02))


def test_restraint_scales_the_log_gain_by_the_confidence(low_confidence_weights):
    assert measure_log_gain(low_confidence_weights) == pytest.approx(
        CONFIDENCE * LOG_GAIN, abs=0.005
    )


def test_whole_gain_is_applied_without_restraint(low_confidence_weights):
    assert measure_log_gain(low_confidence_weights, restraint=False) == pytest.approx(
        LOG_GAIN, abs=0.005
    )


def test_restraint_has_no_effect_on_a_model_without_confidence(write_gain_weights):
    assert measure_log_gain(write_gain_weights(np.exp([0.1] * 3))) == pytest.approx(0.1, abs=0.005)


def test_bright_lamp_in_a_panorama_does_not_overexpose_the_figure(low_confidence_weights):
    panorama = np.ones((16, 32, 3))
    panorama[6:10, :2] = 500
    actual = measure_log_gain(low_confidence_weights, panorama=panorama)
    assert actual == pytest.approx(CONFIDENCE * LOG_GAIN, abs=0.01)
