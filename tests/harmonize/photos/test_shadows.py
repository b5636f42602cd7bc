"""`apply --shadow`, `harmonize(shadow=True)` and `train --shadow`."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from datagen.geometry.equirect import angles_to_direction, compute_pixel_angles
from harmonize.models.light_estimator import compute_ground_light
from harmonize.photos.config import Placement
from harmonize.photos.cutouts import paste_cutout
from harmonize.photos.photo import Photo
from harmonize.photos.prediction import WorkingCopy
from harmonize.photos.shadowing import darken_ground
from harmonize.preprocessing import to_tensor
from harmonize.shadows.light import GroundLight
from shadeforge import harmonize
from tests.support.cli_errors import get_error_line
from tests.support.paper_dataset import paper_dataset  # noqa: F401
from tests.support.photo_scenes import compute_max_error

GROUND_LEVEL = 200
WIDTH, HEIGHT, FOCAL_PX, HORIZON_ROW = 320, 240, 277, 100
CAMERA_HEIGHT_M, DISTANCE_M, FIGURE_HEIGHT_M = 1.5, 5, 1.75
PIXELS_PER_M = FOCAL_PX / DISTANCE_M
FOOT_ROW = round(HORIZON_ROW + CAMERA_HEIGHT_M * PIXELS_PER_M)


def make_scene(foot_row=FOOT_ROW, column=WIDTH // 2):
    """Return a pillar of a person's size on plain ground, and its mask."""
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[foot_row - round(FIGURE_HEIGHT_M * PIXELS_PER_M) : foot_row, column - 9 : column + 9] = 255
    return np.dstack([np.where(mask, 90, GROUND_LEVEL).astype(np.uint8)] * 3), mask


def make_sunny_panorama(azimuth_deg, elevation_deg=40):
    directions = angles_to_direction(*compute_pixel_angles(128))
    cosines = directions @ angles_to_direction(azimuth_deg, elevation_deg)
    return np.dstack([1 + 3000 * np.exp(1500 * (cosines - 1))] * 3).astype(np.float32)


def measure_shadow_offset_m(result, mask):
    """Return the shadow's centroid on the ground, right of and behind the figure."""
    darkening = (GROUND_LEVEL - result[..., 1].astype(float)) * (mask == 0)
    rows, columns = np.nonzero(darkening > 0.3 * darkening.max())
    depth_m = FOCAL_PX * CAMERA_HEIGHT_M / (rows + 0.5 - HORIZON_ROW)
    offsets_m = [(columns + 0.5 - WIDTH / 2) * depth_m / FOCAL_PX, depth_m - DISTANCE_M]
    return np.average(offsets_m, axis=1, weights=darkening[rows, columns] * depth_m**3)


def measure_direction_error_deg(result, mask, sun_azimuth_deg):
    shadow_azimuth_deg = np.degrees(np.arctan2(*measure_shadow_offset_m(result, mask)))
    return abs((shadow_azimuth_deg - sun_azimuth_deg) % 360 - 180)


@pytest.fixture
def add_shadow(dimming_weights):
    return lambda *args, **options: harmonize(
        *args, shadow=True, weights=dimming_weights, **options
    )


@pytest.mark.parametrize("azimuth_deg", [0, 35, 90, 140, -60, -120])
def test_shadow_points_away_from_sun(add_shadow, azimuth_deg):
    composite, mask = make_scene()
    result = add_shadow(composite, mask, panorama=make_sunny_panorama(azimuth_deg))
    assert measure_direction_error_deg(result, mask, azimuth_deg) < 15


def test_shadow_length_follows_sun_elevation(add_shadow):
    composite, mask = make_scene()
    result = add_shadow(composite, mask, panorama=make_sunny_panorama(90, 45))
    assert -measure_shadow_offset_m(result, mask)[0] == pytest.approx(FIGURE_HEIGHT_M / 2, rel=0.25)


@pytest.mark.parametrize("panorama", [None, make_sunny_panorama(180)], ids=["estimated", "known"])
def test_shadow_follows_turn(add_shadow, panorama):
    composite, mask = make_scene()
    result = add_shadow(composite, mask, panorama=panorama, turn_deg=90)
    assert measure_direction_error_deg(result, mask, 90) < 15


def test_unknown_light_gives_only_contact_shadow(add_shadow):
    composite, mask = make_scene()
    darkening = (GROUND_LEVEL - add_shadow(composite, mask)[..., 1].astype(int)) * (mask == 0)
    assert darkening[FOOT_ROW, WIDTH // 2] > 15
    assert np.delete(darkening, np.s_[WIDTH // 2 - 55 : WIDTH // 2 + 55], axis=1).max() < 5


def test_figure_cut_by_frame_gets_no_shadow(add_shadow):
    composite, mask = make_scene(foot_row=HEIGHT)
    result = add_shadow(composite, mask, panorama=make_sunny_panorama(120))
    np.testing.assert_array_equal(result[mask == 0], composite[mask == 0])


def test_shadow_changes_neither_figure_nor_sky(add_shadow, dimming_weights):
    composite, mask = make_scene()
    options = {"panorama": make_sunny_panorama(150, 10)}
    is_changed = add_shadow(composite, mask, **options) != harmonize(
        composite, mask, weights=dimming_weights, **options
    )
    assert not is_changed[mask == 255].any()
    assert not is_changed[:HORIZON_ROW].any()


def test_each_figure_gets_shadow(add_shadow):
    (left, left_mask), (right, right_mask) = make_scene(column=60), make_scene(200, 250)
    result = add_shadow(np.minimum(left, right), left_mask | right_mask)
    assert result[[FOOT_ROW, 200], [60, 250]].max() < GROUND_LEVEL - 15


def test_soft_edge_darkens_only_its_background_part():
    alpha = cv2.GaussianBlur(make_scene()[1], (0, 0), 1)
    cutout = Photo("cutout", np.full((HEIGHT, WIDTH, 3), 40, np.uint8), alpha)
    ground = Photo("ground", np.full((HEIGHT, WIDTH, 3), GROUND_LEVEL, np.uint8))
    composite = paste_cutout(cutout, ground, Placement())
    transmittance = np.full((HEIGHT, WIDTH, 3), 0.5**2.2, np.float32)
    result = darken_ground(composite.photo, WorkingCopy(composite, 128), transmittance)
    expected = paste_cutout(cutout, replace(ground, pixels=ground.pixels // 2), Placement())
    assert compute_max_error(result.pixels, expected.photo.pixels) <= 2  # two roundings


@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (2, 300), (300, 2)], ids=str)
def test_degenerate_mask_gives_finite_result(add_shadow, shape):
    mask = np.pad(np.ones(shape, np.float32), 4)
    result = add_shadow(np.full(mask.shape, 0.5), mask, panorama=make_sunny_panorama(70, 2))
    assert np.isfinite(result).all()


def estimate_ground_light(*azimuths_deg):
    """Return the light of an estimate that considers suns at `azimuths_deg` equally likely."""
    panoramas = [to_tensor(make_sunny_panorama(azimuth_deg)) for azimuth_deg in azimuths_deg]
    return GroundLight.from_estimate(compute_ground_light(torch.stack(panoramas)).mean(0).numpy())


@pytest.mark.parametrize("azimuth_deg", [-130, 10, 75, 180])
def test_confident_estimate_keeps_the_direction_of_its_sun(azimuth_deg):
    (peak,) = estimate_ground_light(azimuth_deg).peaks
    assert peak.direction @ angles_to_direction(azimuth_deg, 40) > np.cos(np.radians(15))


def test_estimate_without_a_dominant_direction_has_no_peak():
    assert not estimate_ground_light(*range(0, 360, 20)).peaks


def test_apply_equals_harmonize(apply_and_load, save_image, add_shadow):
    composite, mask = make_scene()
    result = apply_and_load(save_image(composite), save_image(mask), "--shadow", "--turn-deg", 70)
    np.testing.assert_array_equal(result, add_shadow(composite, mask, turn_deg=70))


def test_harmonizer_weights_are_refused_as_shadow_weights(
    run_apply, save_image, tmp_path, dimming_weights
):
    args = "--shadow", "--shadow-weights", dimming_weights
    result = run_apply(*map(save_image, make_scene()), tmp_path / "out.png", *args)
    assert "holds no shadow network" in get_error_line(result)


def test_trained_network_draws_shadow(run_cli, add_shadow, paper_dataset, tmp_path):  # noqa: F811
    assert run_cli("train", paper_dataset, tmp_path, "--shadow", "--steps", 3).exit_code == 0
    result = add_shadow(*make_scene(), shadow_weights=tmp_path)
    assert result[FOOT_ROW, WIDTH // 2, 1] < GROUND_LEVEL - 5
    assert (result != add_shadow(*make_scene())).any()
    assert "exists" in get_error_line(run_cli("train", paper_dataset, tmp_path, "--shadow"))


@pytest.mark.parametrize(
    ("args", "message"), [((), "stores no shadows"), (("--batch", 4), "--batch does not apply")]
)
def test_invalid_training_input_is_refused(run_cli, stored_directory, tmp_path, args, message):
    result = run_cli("train", stored_directory / "dataset", tmp_path, "--shadow", *args)
    assert message in get_error_line(result)
