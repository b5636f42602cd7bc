"""What holds for every design that reads a crop and a separate background."""

import pytest
import torch

from harmonize.models.config import MODEL_CONFIGS, DirectSIDNetConfig, ToneConfig
from harmonize.models.parametric import apply_curves
from harmonize.models.registry import build_model
from tests.support.known_models import make_model_input, make_random_model

CONFIGS = {
    "ratio": MODEL_CONFIGS["sidnet-small"],
    "direct": DirectSIDNetConfig.from_sizes(MODEL_CONFIGS["sidnet-small"]),
    "gated": MODEL_CONFIGS["sidnet-photo"],
    "tone": ToneConfig(),
    "parametric": MODEL_CONFIGS["parametric"],
}


@pytest.mark.parametrize("design", CONFIGS)
@torch.no_grad()
def test_curves_and_log_gain_reproduce_the_output_image(design):
    model_input = make_model_input()
    output = make_random_model(CONFIGS[design])(model_input)
    foreground = model_input.foreground
    if output.curves is not None:
        foreground = apply_curves(foreground, output.curves)
    expected = (foreground + 0.02) * output.log_gain.exp() - 0.02
    assert (output.image - model_input.foreground).abs().max() > 0.01
    torch.testing.assert_close(output.image.clamp(min=0), expected.clamp(min=0))


@pytest.mark.parametrize("design", ["ratio", "parametric", "tone"])
@pytest.mark.parametrize("crop_shape", [(64, 32), (96, 48), (80, 32)])
def test_untrained_gain_model_is_the_identity(design, crop_shape):
    model_input = make_model_input(crop_shape)
    output = build_model(CONFIGS[design])(model_input)
    torch.testing.assert_close(output.image, model_input.foreground)


@pytest.mark.parametrize("design", ["ratio", "gated", "parametric", "tone"])
def test_gain_model_ignores_background_inside_the_hole(design):
    model, model_input = make_random_model(CONFIGS[design]), make_model_input()
    model_input.hole[..., :9] = 1
    background = torch.where(model_input.hole > 0, 1, model_input.background)
    assert model(model_input).image.equal(model(model_input._replace(background=background)).image)


@pytest.mark.parametrize("design", CONFIGS)
def test_light_estimator_parameters_are_the_background_encoder(design):
    model = build_model(CONFIGS[design])
    expected = [
        id(parameter)
        for key, parameter in model.named_parameters()
        if key.startswith("background_encoder.")
    ]
    assert list(map(id, model.get_light_estimator_parameters())) == expected
