"""The exposure of a panorama that shows the photo's own scene."""

import cv2
import numpy as np
import pytest
import torch

from datagen.geometry.camera import Camera
from datagen.geometry.perspective import extract_perspective_view
from harmonize.models.config import MODEL_CONFIGS
from harmonize.models.registry import build_model
from harmonize.photos.registration import measure_panorama_exposure
from harmonize.weights import save_weights
from shadeforge import harmonize
from shadeforge_core.imaging.color import to_display


def make_panorama(seed):
    noise = np.random.default_rng(seed).normal(-1.5, 0.6, (16, 32)).astype(np.float32)
    return np.dstack([np.exp(cv2.resize(noise, (128, 64), interpolation=cv2.INTER_CUBIC))] * 3)


def take_photo(panorama, exposure, camera):
    return to_display((exposure * extract_perspective_view(panorama, camera)).clip(max=1))


@pytest.mark.parametrize("seed", range(8))
def test_exposure_is_recovered_for_any_camera_and_figure_position(seed):
    rng, panorama = np.random.default_rng(seed), make_panorama(seed)
    size = (160, 120) if seed % 2 else (120, 160)
    exposure, yaw_deg = np.exp(rng.uniform(-2, 1)), rng.uniform(-15, 15)
    camera = Camera(*size, rng.uniform(45, 70), yaw_deg, rng.uniform(-15, 15))
    photo = take_photo(panorama, exposure, camera)
    x = int(camera.project(np.array([0.0, 1, 0]))[0])
    is_occluded = np.zeros(photo.shape[:2], bool)
    is_occluded[30:, x - 8 : x + 8] = True
    photo[is_occluded] = 0.9
    actual = measure_panorama_exposure(panorama, photo, is_occluded, x / camera.width_px)
    assert actual == pytest.approx(exposure, rel=0.08)


def test_panorama_of_another_scene_is_not_registered():
    photo = take_photo(make_panorama(0), 1, Camera(160, 120, 90))
    is_occluded = np.zeros(photo.shape[:2], bool)
    assert measure_panorama_exposure(make_panorama(1), photo, is_occluded, 0.5) is None


@pytest.mark.parametrize("level", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (60, 80)], ids=str)
def test_uniform_photo_is_not_registered(level, shape):
    photo = np.full((*shape, 3), level, np.float32)
    assert measure_panorama_exposure(make_panorama(0), photo, np.zeros(shape, bool), 1) is None


@pytest.mark.parametrize(
    ("is_own_scene", "expected_range"), [(True, (1.5, 3)), (False, (0.9, 1.1))]
)
def test_lamp_brightens_the_figure_only_if_the_panorama_is_registered(
    tmp_path, is_own_scene, expected_range
):
    model, path = build_model(MODEL_CONFIGS["sidnet-photo"]), tmp_path / "weights"
    with torch.no_grad():
        model.gate[-1].head.bias.fill_(50)
    save_weights(path, model.config, model.state_dict())
    photo = take_photo(make_panorama(0), 1, Camera(320, 240, 90))
    mask = np.zeros(photo.shape[:2], np.float32)
    mask[80:200, 145:175] = 1
    photo[mask > 0] = 0.3
    unlit = make_panorama(0 if is_own_scene else 1)
    lit = unlit.copy()
    lit[28:36, :4] = 50  # behind the camera
    lit_mean, unlit_mean = (
        harmonize(photo, mask, weights=path, panorama=panorama)[mask > 0].mean()
        for panorama in (lit, unlit)
    )
    assert expected_range[0] < lit_mean / unlit_mean < expected_range[1]
