import pytest
import torch
from torch import nn

from harmonize.models.registry import build_model
from harmonize.training.config import PAPER_HYPERPARAMETERS, Hyperparameters, TrainConfig
from harmonize.training.optimizer import (
    CombinedOptimizer,
    MovingAverage,
    Muon,
    compute_learning_rate,
)


@pytest.mark.parametrize(
    ("step", "progress", "expected"),
    [(0, 0, 1 / 30), (14, 0.01, 0.5), (100, 0.4, 1), (700, 0.7, 0.5), (999, 0.999, 0.03)],
)
def test_learning_rate_warms_up_and_decays(step, progress, expected):
    hyperparameters = Hyperparameters(learning_rate=1)
    assert compute_learning_rate(hyperparameters, step, progress) == pytest.approx(expected)


@pytest.mark.parametrize(("step", "progress"), [(0, 0), (999, 0.999)])
def test_paper_learning_rate_is_constant(step, progress):
    assert compute_learning_rate(PAPER_HYPERPARAMETERS, step, progress) == 1e-4


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (40, 6)])
def test_muon_update_approximates_the_polar_factor_of_the_gradient(shape):
    torch.manual_seed(0)
    weight = nn.Parameter(torch.zeros(shape))
    weight.grad = 1000 * torch.randn(shape)
    Muon([weight], 1.0, torch.float32).step()
    left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
    update = -weight.detach().flatten(1)
    singular_values = (left.T @ update @ right.T) / (0.2 * max(update.shape) ** 0.5)
    torch.testing.assert_close(singular_values, torch.eye(len(right)), atol=0.35, rtol=0)


def test_estimator_decay_shrinks_only_the_estimator_weights():
    model = build_model(TrainConfig().resolve_model_config())
    for weight in model.parameters():
        nn.init.ones_(weight)
        weight.grad = torch.zeros_like(weight)
    hyperparameters = Hyperparameters(optimizer="adam", estimator_decay=2)
    CombinedOptimizer(model, None, hyperparameters, use_bfloat16=False).step([0.1, 0.1])
    for name, weight in model.named_parameters():
        is_decayed = name.startswith("background_encoder.") and weight.ndim > 1
        assert float(weight.detach().mean()) == pytest.approx(0.8 if is_decayed else 1), name


@pytest.mark.parametrize(("window_fraction", "expected"), [(1, 2.5), (0, 4)])
def test_moving_average_ranges_from_the_mean_to_the_last_weights(window_fraction, expected):
    model = nn.Linear(1, 1)
    average = MovingAverage(model, window_fraction)
    for step, value in enumerate([1, 2, 3, 4]):
        nn.init.constant_(model.weight, value)
        average.update_weights(step)
    assert float(average.model.weight) == pytest.approx(expected)
