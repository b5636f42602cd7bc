from pathlib import Path

import pydantic
import pytest

from harmonize.training.config import Hyperparameters, TrainConfig
from shadeforge_core.errors import InvalidArgumentError


def test_default_config_resolves_to_the_field_defaults():
    assert TrainConfig().resolve_hyperparameters() == Hyperparameters()


@pytest.mark.parametrize(
    ("options", "batch_size"),
    [
        ({"preset": "paper"}, 4),
        ({"model": "parametric"}, 16),
        ({"preset": "paper", "batch": 8}, 8),
    ],
)
def test_option_overrides_preset_even_with_the_default_value(options, batch_size):
    assert TrainConfig(**options).resolve_hyperparameters().batch == batch_size


def test_options_have_the_range_of_their_hyperparameter():
    with pytest.raises(pydantic.ValidationError, match="less than 1"):
        TrainConfig(first_stage_share=1)


def test_panoramas_enable_extra_views():
    assert TrainConfig(panoramas=Path("panoramas")).resolve_hyperparameters().panorama_views == 8


def test_shape_options_reach_the_model_config():
    config = TrainConfig(bases=4, render_from_input=False, crop_px=96).resolve_model_config()
    assert config.bases == 4
    assert not config.render_from_input
    assert config.crop_width_px == 48


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unpaired": "photos"}, "`unpaired` does not apply"),
        ({"model": "parametric", "bases": 4}, "`bases` does not apply"),
        ({"model": "parametric", "preset": "paper"}, "`preset` does not apply"),
        ({"model": "sidnet", "small_estimator": True}, "only to a new sidnet-small"),
        ({"panorama_views": 2}, "needs `panoramas`"),
        ({"panoramas": "panoramas", "panorama_views": 0}, "at least 1"),
    ],
)
def test_options_without_effect_are_rejected(options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        TrainConfig(**options).check_options()


def test_shape_option_must_match_the_initial_weights():
    with pytest.raises(InvalidArgumentError, match="`bases` would change the shape"):
        TrainConfig(bases=4).adapt_model_config(TrainConfig().resolve_model_config())
