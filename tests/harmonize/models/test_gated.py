import numpy as np
import pytest
import torch
from torch.nn import functional as F

from datagen.geometry.equirect import angles_to_direction, compute_pixel_angles
from harmonize.errors import PretrainedWeightsError
from harmonize.models.backbone import INPUT_PX, LAYER_COUNT, QuantizedDINOv2
from harmonize.models.config import MODEL_CONFIGS
from harmonize.models.light_estimator import compute_ground_light
from harmonize.models.registry import build_model
from harmonize.preprocessing import CropTransform, get_box_shape, to_tensor
from shadeforge_core.pretrained.hub import DINOV2_SMALL
from tests.support.known_models import make_model_input, make_random_model

CONFIG = MODEL_CONFIGS["sidnet-photo"]


@torch.no_grad()
def test_frozen_features_are_close_to_those_of_transformers():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    backbone = QuantizedDINOv2()
    image = F.interpolate(torch.randn(1, 3, 12, 12), INPUT_PX, mode="bicubic")
    try:
        backbone.download_weights()
    except PretrainedWeightsError as error:
        pytest.skip(str(error))
    reference = transformers.Dinov2Model.from_pretrained(
        DINOV2_SMALL.repository, revision=DINOV2_SMALL.revision
    )
    expected = reference(image, output_hidden_states=True).hidden_states[LAYER_COUNT][:, 1:]
    assert (backbone(image) - expected).std() < 0.08 * expected.std()  # the rounding to 8 bits


def test_ground_light_of_a_uniform_sky_follows_the_cosine():
    rows = compute_ground_light(torch.ones(1, 3, 64, 128))[0].sum(1)
    np.testing.assert_allclose(
        rows, np.diff(np.sin(np.radians([0, 22.5, 45, 67.5, 90])) ** 2), 1e-4
    )


def test_failed_download_names_the_repository(monkeypatch):
    def refuse_connection(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse_connection)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *args, **kwargs: None)
    with pytest.raises(PretrainedWeightsError, match=DINOV2_SMALL.repository):
        QuantizedDINOv2().download_weights()


@pytest.mark.parametrize("azimuth_deg", [180, 135, 240])
@torch.no_grad()
def test_untrained_bases_follow_lamberts_law_for_a_surface_that_faces_the_camera(azimuth_deg):
    cosines = angles_to_direction(*compute_pixel_angles(128)) @ angles_to_direction(azimuth_deg, 0)
    lamp = np.dstack(
        [30 * np.exp(60 * (cosines - 1))] * 3
    )  # gives unit shading at normal incidence
    model = build_model(CONFIG)
    shading = model(make_model_input(), to_tensor(lamp)[None].expand(2, -1, -1, -1)).shading
    irradiance = (2.2 * model.convert_to_log_shading(shading)).exp().mean()
    assert irradiance == pytest.approx(-np.cos(np.radians(azimuth_deg)), abs=0.12)


@torch.no_grad()
def test_closed_gate_gives_the_result_of_the_tone_model():
    model, model_input = make_random_model(CONFIG), make_model_input()
    model.gate[-1].head.bias.fill_(-50)
    actual, expected = (
        network(model_input).apply_confidence(model_input) for network in (model, model.tone_model)
    )
    torch.testing.assert_close(actual, expected)


@torch.no_grad()
def test_open_gate_gives_full_confidence():
    model = make_random_model(CONFIG)
    model.gate[-1].head.bias.fill_(50)
    assert model(make_model_input()).confidence.tolist() == [1, 1]


@pytest.mark.parametrize("box_shape", [(400, 130), (300, 300), (200, 380)])
def test_people_portraits_and_wide_objects_fill_the_crop(box_shape):
    box = tuple(slice(0, side) for side in box_shape)
    region = CropTransform.from_box(box, CONFIG.preprocessing).region
    assert np.prod(get_box_shape(region)) > 0.85 * 96 * 64
