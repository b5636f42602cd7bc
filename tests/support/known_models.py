"""Real models whose output layers are set so that their effect is known, and model inputs."""

import numpy as np
import torch

from harmonize.models.base import ModelInput
from harmonize.models.config import MODEL_CONFIGS, SMALL_ESTIMATOR_SIZE, ParametricConfig
from harmonize.models.registry import build_model
from harmonize.weights import save_weights

DIMMING_GAIN = float(np.exp(-0.1))
"""The effect of `write_dimming_weights`."""


def write_sidnet_weights(path, gain=(1, 1, 1), ratio_weight=0.0):
    """Write a SIDNet that scales by `gain`, and follows the light to the power `ratio_weight`."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = build_model(MODEL_CONFIGS["sidnet-small"].replace(cues=SMALL_ESTIMATOR_SIZE))
        torch.nn.init.normal_(model.shading_bases.head.weight, std=0.1)
    model.renderer.head.bias.data = torch.tensor([ratio_weight, *(4 * np.log(gain))]).float()
    save_weights(path, model.config, model.state_dict())
    return path


def write_dimming_weights(path):
    """Write a SIDNet with a gain of DIMMING_GAIN."""
    return write_sidnet_weights(path, [DIMMING_GAIN] * 3)


def write_curve_weights(path):
    """Write a parametric model with nonlinear curves, darker for a brighter figure, and no map."""
    model = build_model(ParametricConfig())
    with torch.no_grad():
        model.tone.head.bias[:14] = torch.tensor([-0.3, *[1, 1, 0, -1, -1, 0], 0.8, *[0] * 6])
        model.tone.head.weight[0, -5] = -0.3
    save_weights(path, model.config, model.state_dict())
    return path


def scale_pixels(pixels, gain=DIMMING_GAIN):
    """Return the expected effect of `gain` on 8-bit `pixels`, without rounding."""
    return (pixels + 0.02 * 255) * gain - 0.02 * 255


def make_random_model(config):
    """Return a model whose zero-initialized parameters are random, so it is not the identity."""
    torch.manual_seed(0)
    model = build_model(config)
    for parameter in model.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.1)
    return model.eval()


def make_model_input(crop_shape=(64, 32)):
    torch.manual_seed(0)
    mask, hole = torch.ones(2, 1, *crop_shape), torch.zeros(2, 1, 32, 32)
    return ModelInput(torch.rand(2, 3, *crop_shape), mask, torch.rand(2, 3, 32, 32), hole)
