import numpy as np
import py360convert
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datagen.geometry.camera import Camera
from datagen.geometry.equirect import (
    angles_to_direction,
    compute_pixel_solid_angles,
    direction_to_angles,
    estimate_ground_albedo,
    rotate_panorama,
)
from datagen.geometry.perspective import extract_perspective_view

AZIMUTHS_DEG = st.floats(-179, 179)


@given(AZIMUTHS_DEG, st.floats(-89, 89))
def test_angles_round_trip_through_direction(azimuth_deg, elevation_deg):
    angles = direction_to_angles(angles_to_direction(azimuth_deg, elevation_deg))
    assert angles == pytest.approx((azimuth_deg, elevation_deg), abs=1e-6)


def test_azimuth_90_is_positive_x():
    assert angles_to_direction(90, 0) == pytest.approx([1, 0, 0])


def test_pixel_solid_angles_sum_to_sphere():
    assert 64 * compute_pixel_solid_angles(64).sum() == pytest.approx(4 * np.pi)


def test_ground_albedo_is_ratio_of_uniform_hemispheres():
    panorama = np.full((128, 256, 3), 2, np.float32)
    panorama[64:] *= (0.1, 0.2, 0.3)
    assert estimate_ground_albedo(panorama) == pytest.approx([0.1, 0.2, 0.3], rel=1e-4)


@given(st.integers(0, 63))
def test_rotate_panorama_centers_azimuth(column):
    panorama = np.zeros((1, 64, 1), np.float32)
    panorama[0, column] = 1
    assert rotate_panorama(panorama, column / 64 * 360 - 180)[0, 32, 0] == pytest.approx(1)


@pytest.mark.parametrize("size", [(48, 30), (4, 3), (47, 31)], ids=["dense", "sparse", "odd"])
@given(AZIMUTHS_DEG, st.floats(-20, 20), st.floats(20, 120))
def test_perspective_view_matches_py360convert(size, yaw_deg, pitch_deg, fov_x_deg):
    panorama = np.random.default_rng(0).random((32, 64, 3), np.float32)
    camera = Camera(*size, fov_x_deg, yaw_deg, pitch_deg)
    fovs_deg = [2 * np.degrees(np.arctan((side - 1) / 2 / camera.focal_px)) for side in size]
    expected = py360convert.e2p(panorama, fovs_deg, yaw_deg, pitch_deg, size[::-1])
    np.testing.assert_allclose(extract_perspective_view(panorama, camera), expected, atol=0.05)
