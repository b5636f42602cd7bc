import pytest
import torch

from harmonize.models.config import MODEL_CONFIGS, SMALL_ESTIMATOR_SIZE, DirectSIDNetConfig
from harmonize.models.registry import build_model
from harmonize.models.sidnet import combine_bases
from tests.support.known_models import make_model_input

SMALL_CONFIG = MODEL_CONFIGS["sidnet-small"]
PAPER_PARAMETER_COUNT = 10_402_758
UPSTREAM_UNUSED_PARAMETER_COUNT = 148_096


def count_parameters(config):
    """Return the parameter count of each module."""
    modules = build_model(config).named_children()
    return {name: sum(x.numel() for x in module.parameters()) for name, module in modules}


def count_inference_parameters(config):
    counts = count_parameters(config)
    return sum(counts.values()) - counts["panorama_encoder"]


@pytest.fixture(scope="module")
def model():
    return build_model(SMALL_CONFIG).requires_grad_(False)


@pytest.fixture
def right_half_panorama():
    panorama = torch.zeros(1, 3, 32, 64)
    panorama[..., 32:] = 1
    return panorama


def test_direct_design_has_the_papers_parameter_count():
    count = count_inference_parameters(DirectSIDNetConfig.from_sizes(MODEL_CONFIGS["sidnet"]))
    assert count + UPSTREAM_UNUSED_PARAMETER_COUNT == PAPER_PARAMETER_COUNT


def test_ratio_design_has_nearly_the_papers_parameter_count():
    assert count_inference_parameters(MODEL_CONFIGS["sidnet"]) == pytest.approx(10.25e6, rel=1e-3)


def test_shading_is_the_weighted_sum_of_bases():
    descriptor, bases = torch.rand(1, 3, 5), torch.rand(1, 5, 4, 2)
    expected_green = sum(descriptor[0, 1, index] * bases[0, index] for index in range(5))
    torch.testing.assert_close(combine_bases(descriptor, bases)[0, 1], expected_green)


def test_panorama_encoder_is_linear(model, right_half_panorama):
    right, left = right_half_panorama, right_half_panorama.flip(3)
    expected = 1e4 * model.encode_panorama(right) + model.encode_panorama(left)
    torch.testing.assert_close(model.encode_panorama(1e4 * right + left), expected)


def test_unit_radiance_gives_unit_mean_descriptor(model):
    descriptor = model.encode_panorama(torch.ones(1, 3, 32, 64))
    assert float(descriptor.mean()) == pytest.approx(1, abs=1e-3)


def test_panorama_encoder_distinguishes_left_from_right(model, right_half_panorama):
    right, left = map(model.encode_panorama, (right_half_panorama, right_half_panorama.flip(3)))
    assert (left - right).abs().mean() > 0.5


@pytest.mark.parametrize("config", [SMALL_CONFIG, DirectSIDNetConfig.from_sizes(SMALL_CONFIG)])
@pytest.mark.parametrize(
    ("ablation", "removed_channel_count"),
    [
        ({"render_from_input": False}, 3),
        ({"render_from_background": False}, 3),
        ({"render_from_feature": False}, 16 - 3),
    ],
)
def test_ablation_removes_renderer_inputs(config, ablation, removed_channel_count):
    full, ablated = build_model(config), build_model(config.replace(**ablation))
    in_channels = [model.renderer.encoder.stem.in_channels for model in (full, ablated)]
    assert in_channels[0] - in_channels[1] == removed_channel_count
    assert ablated(make_model_input()).image.shape == (2, 3, 64, 32)


@pytest.mark.parametrize("config", [SMALL_CONFIG, DirectSIDNetConfig.from_sizes(SMALL_CONFIG)])
def test_bases_field_sets_the_basis_count(config):
    assert build_model(config.replace(bases=4))(make_model_input()).bases.shape[1] == 4


def test_small_estimator_changes_only_the_background_encoder():
    default_counts = count_parameters(SMALL_CONFIG)
    small_counts = count_parameters(SMALL_CONFIG.replace(cues=SMALL_ESTIMATOR_SIZE))
    assert small_counts.pop("background_encoder") < default_counts.pop("background_encoder") / 2
    assert small_counts == default_counts
