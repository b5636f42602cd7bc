import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from assets_manifest.schema import Ground, GroundPolygon
from datagen.geometry.camera import Camera, fit_render_camera
from datagen.geometry.equirect import direction_to_angles
from datagen.geometry.placement import PlacementSampler, compute_allowed_distance_bins

FIGURE_HEIGHT_M = 1.8
RENDER_CAMERA = fit_render_camera(
    np.array([[-0.2, 0, 0], [0.2, 0, 0], [0, 0, FIGURE_HEIGHT_M]]), 5.0, (640, 480)
)
GROUND_ACROSS_SEAM = GroundPolygon(outline=((140, -5), (230, -5), (230, -40), (140, -40)))
SEEDS = st.integers(0, 2**32)
YAWS_DEG = st.sampled_from(range(120, 255, 15))
RULES = st.sampled_from(["turned", "free"])


def make_sampler(rule, camera_height_m=1.4):
    ground = Ground(
        state="accepted", polygons=(GROUND_ACROSS_SEAM,), camera_height_m=camera_height_m
    )
    return PlacementSampler(ground, Camera(640, 480, 70), rule)


def sample_figure_angles(seed, yaw_deg, rule, camera_height_m=1.4):
    """Return the azimuth, and the foot's and head's elevations, of a randomly placed figure."""
    sampler = make_sampler(rule, camera_height_m)
    assume(sampler.find_ground_distance_bins(yaw_deg) & compute_allowed_distance_bins(5.0, rule))
    placement = sampler.sample_placement(RENDER_CAMERA, yaw_deg, np.random.default_rng(seed))
    points_m = np.array([[0, 0, 1], [0, FIGURE_HEIGHT_M, 1]]).T
    pixels = placement.homography @ np.linalg.solve(
        RENDER_CAMERA.upright_plane_homography, points_m
    )
    azimuths, elevations = direction_to_angles(
        np.linalg.solve(placement.camera.projection, pixels).T
    )
    return azimuths[0], *elevations


@given(SEEDS, YAWS_DEG, RULES)
def test_foot_azimuth_is_within_ground(seed, yaw_deg, rule):
    azimuth_deg, _, _ = sample_figure_angles(seed, yaw_deg, rule)
    assert 140 <= azimuth_deg % 360 <= 230


@given(SEEDS, YAWS_DEG, RULES)
def test_foot_elevation_is_within_ground(seed, yaw_deg, rule):
    _, foot_deg, _ = sample_figure_angles(seed, yaw_deg, rule)
    assert -40 <= foot_deg <= -5


@given(SEEDS, YAWS_DEG, RULES, st.floats(1, 2))
def test_placed_figure_has_true_height(seed, yaw_deg, rule, camera_height_m):
    _, foot_deg, head_deg = sample_figure_angles(seed, yaw_deg, rule, camera_height_m)
    distance_m = camera_height_m / np.tan(np.radians(-foot_deg))
    height_m = camera_height_m + distance_m * np.tan(np.radians(head_deg))
    assert height_m == pytest.approx(FIGURE_HEIGHT_M)


@given(SEEDS, YAWS_DEG)
def test_turned_figure_stands_at_light_yaw(seed, yaw_deg):
    azimuth_deg, _, _ = sample_figure_angles(seed, yaw_deg, "turned")
    assert azimuth_deg % 360 == pytest.approx(yaw_deg)


def test_view_without_ground_has_no_placement():
    sampler = make_sampler("turned")
    assert sampler.sample_placement(RENDER_CAMERA, 0, np.random.default_rng(0)) is None
