import numpy as np
import pytest

from harmonize.errors import InvalidMaskError, NonFiniteOutputError
from harmonize.inference import Harmonizer, InferenceInput
from harmonize.models.config import MODEL_CONFIGS
from harmonize.models.registry import build_model
from tests.support.photo_scenes import make_composite

COMPOSITE, MASK = (array / np.float32(255) for array in make_composite())


@pytest.fixture(scope="module")
def harmonizer():
    return Harmonizer.load()


@pytest.mark.parametrize("selection", [np.s_[:, :], np.s_[0, 0], np.s_[-1, :], np.s_[::7, ::9]])
def test_degenerate_mask_on_black_gives_finite_gain(harmonizer, selection):
    mask = np.zeros_like(MASK)
    mask[selection] = 1
    prediction = harmonizer.predict(InferenceInput(np.zeros_like(COMPOSITE), mask))
    assert np.isfinite(prediction.log_gain).all()


@pytest.mark.parametrize(("mask", "message"), [(0 * MASK, "empty"), (MASK.T, r"shape \(128, 96\)")])
def test_invalid_mask_is_rejected(harmonizer, mask, message):
    with pytest.raises(InvalidMaskError, match=message):
        harmonizer.predict(InferenceInput(COMPOSITE, mask))


def test_nan_output_is_rejected():
    model = build_model(MODEL_CONFIGS["parametric"])
    model.shade.head.bias.data[:] = np.nan
    with pytest.raises(NonFiniteOutputError):
        Harmonizer(model).predict(InferenceInput(COMPOSITE, MASK))
