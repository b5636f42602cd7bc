import pytest
import torch

from harmonize.data.batch import ExtraViews
from harmonize.models.registry import build_model
from harmonize.training.config import TrainConfig
from harmonize.training.objectives import OBJECTIVES
from tests.support.training import make_synthetic_batch


def create_objective_and_batch(**options):
    torch.manual_seed(0)
    config = TrainConfig(crop_px=64, **options)
    model_config = config.resolve_model_config()
    model = build_model(model_config)
    objective = OBJECTIVES[config.family](model, config.resolve_hyperparameters())
    return objective, make_synthetic_batch(model_config, range(2))


def get_children_with_gradients(module):
    parameters = module.named_parameters()
    return {name.split(".")[0] for name, weight in parameters if weight.grad is not None}


def add_extra_views(batch):
    layers = batch.model_input.background, batch.model_input.hole, batch.panorama
    return batch._replace(extra_views=ExtraViews(*(layer[:, None] for layer in layers)))


@pytest.mark.parametrize(
    ("loss_name", "network_name"),
    [("image", "model"), ("adversarial", "model"), ("discriminator", "discriminator")],
)
def test_each_adversarial_loss_trains_one_network(loss_name, network_name):
    objective, batch = create_objective_and_batch(model="parametric")
    objective(batch, stage=2)[loss_name].backward()
    assert get_children_with_gradients(objective) == {network_name}


def test_zero_adversarial_weight_leaves_only_the_image_loss():
    objective, batch = create_objective_and_batch(model="parametric", adversarial_weight=0)
    assert set(objective(batch, stage=2)) == {"image"}


def test_paper_second_stage_trains_only_the_background_encoder():
    objective, batch = create_objective_and_batch(preset="paper")
    sum(objective(batch, stage=2).values()).backward()
    assert get_children_with_gradients(objective.model) == {"background_encoder"}


@pytest.mark.parametrize("stage", [1, 2])
def test_extra_views_train_only_the_background_encoder(stage):
    objective, batch = create_objective_and_batch()
    objective(add_extra_views(batch), stage)["elsewhere"].backward()
    assert get_children_with_gradients(objective.model) == {"background_encoder"}


def test_extra_view_loss_decreases():
    objective, batch = create_objective_and_batch()
    optimizer, losses = torch.optim.Adam(objective.parameters(), 1e-3), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(objective(add_extra_views(batch), stage=1)["elsewhere"])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize(("target_value", "expected"), [(1.0, 0.0), (0.9, 0.6)])
def test_overshoot_is_free_only_where_the_target_is_clipped(target_value, expected):
    objective, batch = create_objective_and_batch(ssim_weight=0)
    batch = batch._replace(target=torch.full_like(batch.target, target_value))
    loss = objective.compute_image_loss(torch.full_like(batch.target, 1.5), batch)
    assert float(loss) == pytest.approx(expected, abs=1e-5)
