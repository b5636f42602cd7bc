"""How a predicted gain reaches the pixels."""

from functools import partial

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from harmonize.inference import Harmonizer
from harmonize.models.base import HarmonizationModel, ModelOutput
from harmonize.models.config import MODEL_CONFIGS, ParametricConfig
from harmonize.models.registry import build_model
from harmonize.photos.config import HarmonizeOptions, Placement
from harmonize.photos.cutouts import paste_cutout
from harmonize.photos.photo import Composite, Photo
from harmonize.photos.pipeline import PhotoPipeline
from shadeforge import harmonize
from tests.support.known_models import scale_pixels
from tests.support.photo_scenes import (
    FIGURE_BOX,
    compute_max_error,
    make_bgr_profile,
    make_composite,
    make_cutout,
    make_linear_profile,
    make_texture,
)

SHIPPED_MODELS = ["sidnet-small", "parametric"]
UNRESTRAINED = HarmonizeOptions(restraint=False)


class HalvingModel(HarmonizationModel):
    """Implements only the required interface, and records its input."""

    config = ParametricConfig()

    def forward(self, model_input, panorama=None):
        self.last_input = model_input
        return ModelOutput.from_image(model_input, model_input.foreground / 2)


def make_sun_panorama(column):
    panorama = np.full((64, 128, 3), 0.5)
    panorama[20:30, column] = 300
    return panorama


@pytest.fixture
def relight(light_following_weights):
    return partial(harmonize, *make_composite(), weights=light_following_weights)


@settings(max_examples=15)
@given(st.integers(1, 70), st.integers(1, 70), st.floats(0.01, 1), st.sampled_from([0, 1, 2]))
def test_zero_mask_and_zero_strength_preserve_pixels(
    light_following_weights, height, width, mask_density, strength
):
    rng = np.random.default_rng(0)
    photo = rng.integers(0, 256, (height, width, 3), np.uint8)
    mask = rng.random((height, width)) * (rng.random((height, width)) < mask_density)
    mask[-1, -1] = 0.3
    result = harmonize(photo, mask, weights=light_following_weights, strength=strength)
    is_preserved = (mask == 0) | (strength == 0)
    np.testing.assert_array_equal(result[is_preserved], photo[is_preserved])


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_untrained_model_returns_the_composite(name):
    photo, mask = make_composite()
    mask[19, FIGURE_BOX[1]] = 77
    composite = Composite.from_arrays(photo / np.float32(255), mask)
    harmonizer = Harmonizer(build_model(MODEL_CONFIGS[name]), precision="float32")
    result = PhotoPipeline(harmonizer, UNRESTRAINED).harmonize(composite)
    np.testing.assert_allclose(result.photo.pixels, composite.photo.pixels, atol=1e-4)


def test_minimal_model_runs_in_the_pipeline():
    photo, mask = make_composite()
    photo[FIGURE_BOX] = 200
    pipeline = PhotoPipeline(Harmonizer(HalvingModel(), "cpu"), UNRESTRAINED)
    result = pipeline.harmonize(Composite.from_arrays(photo, mask))
    assert compute_max_error(result.photo.pixels[FIGURE_BOX], 100) <= 1


def test_model_receives_the_clean_background_of_a_cutout():
    background = np.zeros((96, 128, 3), np.uint8)
    background[FIGURE_BOX] = 255  # hidden by the cut-out, so inpainting could not recover it
    cutout = Photo.from_channels("cutout", make_cutout(margin=0))
    composite = paste_cutout(cutout, Photo("background", background), Placement(position=(52, 20)))
    model = HalvingModel()
    PhotoPipeline(Harmonizer(model, "cpu")).harmonize(composite)
    torch.testing.assert_close(model.last_input.background[0, :, 32, 29], torch.ones(3))


def test_translucent_cutout_is_separated_from_its_clean_background():
    background = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    cutout = Photo.from_channels("cutout", np.full((60, 14, 4), (180, 180, 180, 128), np.uint8))
    composite = paste_cutout(cutout, Photo("background", background), Placement(position=(52, 20)))
    result = PhotoPipeline(Harmonizer(HalvingModel(), "cpu")).harmonize(composite)
    prediction = result.prediction.figures[0].prediction
    assert compute_max_error(255 * prediction.foreground[prediction.mask > 0], 180) < 3


def test_batch_equals_separate_calls(light_following_weights):
    pipeline = PhotoPipeline(Harmonizer.load(light_following_weights, "cpu", "float32"))
    two_figures = make_composite((30, 30, 30))
    two_figures[1][20:80, 100:110] = 255
    composites = [
        Composite.from_arrays(*two_figures),
        Composite.from_arrays(*make_composite(), illumination=np.float32(make_sun_panorama(96))),
        Composite.from_arrays(*make_composite((200, 200, 200))),
    ]
    for composite, result in zip(composites, pipeline.harmonize_batch(composites), strict=True):
        expected = pipeline.harmonize(composite).photo.pixels
        assert compute_max_error(result.photo.pixels, expected) <= 1


def test_scene_replaces_the_photo_as_the_light_source(light_following_weights):
    pipeline = PhotoPipeline(Harmonizer.load(light_following_weights), UNRESTRAINED)
    dark_photo, mask = make_composite((30, 30, 30))
    scene = dark_photo / np.float32(255)
    result = pipeline.harmonize(Composite.from_arrays(*make_composite(), scene=scene))
    expected = pipeline.harmonize(Composite.from_arrays(dark_photo, mask))
    assert compute_max_error(result.photo.pixels[mask > 0], expected.photo.pixels[mask > 0]) <= 1


def test_large_photo_keeps_its_noise_at_borders_and_isolated_pixels(dimming_weights):
    photo, mask = make_texture(1501, 2003), np.zeros((1501, 2003), np.uint8)
    mask[301:, :333] = mask[7, 1990] = 255
    result = harmonize(photo, mask, weights=dimming_weights)
    assert compute_max_error(result, np.where(mask[..., None], scale_pixels(photo), photo)) < 1


@pytest.mark.parametrize("side_px", [200, 1200])
def test_soft_edge_has_no_halo(write_gain_weights, side_px):
    alpha = np.zeros((side_px, side_px), np.float32)
    alpha[side_px // 8 : -side_px // 8, side_px // 2 : side_px // 2 + side_px // 7] = 1
    alpha = cv2.GaussianBlur(alpha, (3, 3), 1)

    def composite_level(level):
        return 255 * (alpha * (level / 255) ** 2.2 + (1 - alpha) * 0.8) ** (1 / 2.2)

    weights = write_gain_weights([0.6] * 3)
    result = harmonize(composite_level(90) / 255, alpha, weights=weights, restraint=False)
    assert compute_max_error(255 * result, composite_level(scale_pixels(90, 0.6))) < 2


def test_brightened_highlights_are_compressed_not_clipped(write_gain_weights):
    photo, mask = np.tile(np.linspace(0.7, 1, 96)[:, None], 128), np.zeros((96, 128))
    mask[:, FIGURE_BOX[1]] = 1
    column = harmonize(photo, mask, weights=write_gain_weights([1.3] * 3), restraint=False)[:, 60]
    assert np.diff(column).min() > 0
    assert column[0] > 0.9
    assert column[-1] == pytest.approx(1)


def test_each_figure_gets_its_own_curves(curve_weights):
    photo, mask = np.full((900, 1200, 3), 100, np.uint8), np.zeros((900, 1200), np.uint8)
    for left, level in ((100, 60), (900, 200)):
        photo[100:800, left : left + 150], mask[100:800, left : left + 150] = level, 255
    photo[400] = 100
    options = {"weights": curve_weights, "restraint": False}
    result = harmonize(photo, mask, **options)
    right_only = harmonize(photo, mask * (np.arange(1200) > 600), **options)
    assert result[400, 150, 1] > result[400, 950, 1] + 15
    assert compute_max_error(result[:, 600:], right_only[:, 600:]) <= 1


def test_colorless_photo_stays_colorless(write_gain_weights):
    photo, mask = make_composite()
    weights = write_gain_weights((0.7, 0.85, 0.7))
    result = harmonize(photo[..., [0, 0, 0]], mask, weights=weights, restraint=False)
    assert not np.ptp(result, axis=2).any()


def test_gain_is_converted_to_the_profile_primaries(light_following_weights):
    photo, mask = make_composite()
    bgr_image = Image.fromarray(photo[..., ::-1])
    bgr_image.info["icc_profile"] = make_bgr_profile()
    options = {"weights": light_following_weights, "panorama": np.ones((8, 16, 3)) * [1.5, 1, 0.6]}
    expected, result = harmonize(photo, mask, **options), harmonize(bgr_image, mask, **options)
    assert compute_max_error(expected, photo) > 10
    assert compute_max_error(np.asarray(result)[..., ::-1], expected) <= 2
    assert result.info["icc_profile"] == bgr_image.info["icc_profile"]


def test_gain_acts_on_display_values_of_a_linear_profile(dimming_weights):
    photo, mask = make_composite()
    image = Image.fromarray(np.rint(255 * (photo / 255) ** 2.2).astype(np.uint8))
    image.info["icc_profile"] = make_linear_profile()
    result = np.asarray(harmonize(image, mask, weights=dimming_weights))
    expected = 255 * (scale_pixels(photo[FIGURE_BOX]) / 255) ** 2.2
    assert compute_max_error(result[FIGURE_BOX], expected) < 2


def test_turn_deg_rotates_light_from_behind_the_camera_to_the_right(relight):
    behind_camera, expected = make_sun_panorama(0), relight(panorama=make_sun_panorama(96))
    assert compute_max_error(relight(panorama=behind_camera), expected) > 5
    assert compute_max_error(relight(panorama=behind_camera, turn_deg=90), expected) <= 1


def test_panorama_exposure_has_no_effect(relight):
    panorama = make_sun_panorama(96)
    assert compute_max_error(relight(panorama=1000 * panorama), relight(panorama=panorama)) <= 1


def test_panorama_color_tints_the_figure(relight):
    panorama = make_sun_panorama(96)
    is_brighter = relight(panorama=panorama * [1, 1, 2]) > relight(panorama=panorama)
    assert is_brighter[FIGURE_BOX][..., 2].all()


def test_turn_deg_without_panorama_is_continuous_at_zero(relight):
    assert compute_max_error(relight(turn_deg=0.1), relight()) <= 1
    assert compute_max_error(relight(turn_deg=90), relight()) > 3


@pytest.mark.parametrize("model", ["sidnet-photo", *SHIPPED_MODELS])
def test_shipped_model_follows_background_brightness(model):
    dark, bright = (
        harmonize(*make_composite([level] * 3), model=model)[FIGURE_BOX].mean()
        for level in (30, 190)
    )
    assert dark < 0.8 * bright


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("model", ["sidnet-photo", *SHIPPED_MODELS])
def test_gpu_result_matches_cpu(model):
    photo, mask = make_composite((30, 30, 30))
    composite = Composite.from_arrays(photo / np.float32(255), mask)
    expected, result = (
        PhotoPipeline(Harmonizer.load(None, device, precision, model), UNRESTRAINED)
        .harmonize(composite)
        .photo.pixels
        for device, precision in (("cpu", "float32"), ("cuda", "auto"))
    )
    assert np.abs(result - expected)[mask > 0].mean() < 1 / 255


@pytest.mark.parametrize(
    ("model_name", "expected_count"), [("sidnet-small", 1), ("sidnet-photo", 2)]
)
def test_only_a_gated_model_also_estimates_the_light_under_a_panorama(model_name, expected_count):
    harmonizer, outputs = Harmonizer.load(device="cpu", model_name=model_name), []
    harmonizer.model.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    pipeline = PhotoPipeline(harmonizer, panorama=make_sun_panorama(0).astype(np.float32))
    pipeline.harmonize(Composite.from_arrays(*make_composite()))
    assert len(outputs) == expected_count
