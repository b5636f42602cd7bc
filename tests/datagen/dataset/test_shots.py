"""Shots from the settings to a tuple's view, on point clouds instead of renders."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from assets_manifest.schema import Model
from datagen.dataset.config import FRAMINGS, DatasetSettings
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.plan import FRAMED_SHARD_DTYPE
from datagen.dataset.reader import open_dataset
from datagen.dataset.shot_sampler import get_shot, sample_shots
from datagen.geometry.placement import sample_framed_placement
from datagen.geometry.shot import fit_shot_camera
from shadeforge_core.errors import ConfigError, CorruptFileError, InvalidArgumentError
from tests.support.synthetic_dataset import (
    GROUNDLESS_PANORAMA_ID,
    compute_angle_difference_deg,
    decode_azimuth_deg,
    write_synthetic_dataset,
)

# Width, depth and height in meters.
PERSON, BOOT, CAR, PLATE = (0.5, 0.3, 1.75), (0.3, 0.1, 0.25), (4.5, 1.8, 1.6), (0.3, 0.3, 0.02)

any_box = st.sampled_from([PERSON, BOOT, CAR, (1.8, 4.5, 1.6), PLATE, (1, 1, 12)])
any_size = st.sampled_from(["640x480", "480x640", "640x360", "96x96"])
any_seed = st.integers(0, 2**31 - 1)


class BoxShot:
    """One random view of a box that stands on the origin, with the light's azimuth at 0."""

    def __init__(self, box, seed, **overrides):
        settings = DatasetSettings(**overrides)
        model = Model(id="box", file="", sha256="0" * 64, split="train", group="", height_m=box[2])
        poses = np.zeros(1, FRAMED_SHARD_DTYPE)
        poses["pose"], poses["pose_seed"] = seed % 3, seed
        sample_shots(poses, model, settings)
        grid = itertools.product(*np.linspace((-0.5, -0.5, 0), (0.5, 0.5, 1), 11).T)
        self.vertices = np.array(list(grid)) * box
        self.shot, self.size = get_shot(poses[0], model, settings), settings.frame_px
        self.render_camera = camera = fit_shot_camera(self.vertices, self.shot, self.size)
        rng = np.random.default_rng(seed)
        self.placement = sample_framed_placement(camera, camera.view, self.size, 0, rng)
        self.rays = self.vertices - (0, -camera.distance_m, camera.height_m)
        self.pixels = self.placement.camera.project(self.rays)
        self.is_visible = ((self.pixels > 0) & (self.pixels < self.size)).all(axis=1)
        slopes = self.rays[:, [0, 2]] / self.rays[:, 1:2] * (1, -1)
        self.render_pixels = camera.axis_px + camera.focal_px * slopes

    def map_to_view(self, render_pixels):
        x, y, weight = self.placement.homography @ [*render_pixels.T, np.ones(len(render_pixels))]
        return np.stack([x / weight, y / weight], axis=1)


@given(any_box, any_size, any_seed)
def test_render_maps_onto_the_true_perspective_of_the_view(box, size, seed):
    shot = BoxShot(box, seed, framing="mixed", size=size)
    np.testing.assert_allclose(shot.map_to_view(shot.render_pixels), shot.pixels, atol=1e-6)


@given(any_box, any_size, any_seed)
def test_render_contains_every_visible_point(box, size, seed):
    shot = BoxShot(box, seed, framing="mixed", size=size)
    pixels = shot.render_pixels[shot.is_visible]
    assert np.minimum(pixels, shot.render_camera.size_px - pixels).min() > 1


@given(any_box, any_size, any_seed, st.sampled_from([(1e-3, 0), (0, 1e-3)]))
def test_view_never_enlarges_the_render(box, size, seed, step):
    shot = BoxShot(box, seed, framing="mixed", size=size)
    pixels = shot.render_pixels[shot.is_visible]
    steps = shot.map_to_view(pixels + step) - shot.map_to_view(pixels)
    assert np.linalg.norm(steps, axis=1).max() < 1.005e-3


@given(any_box, any_size, any_seed)
def test_full_framing_shows_the_whole_subject(box, size, seed):
    assert BoxShot(box, seed, framing="full", size=size).is_visible.all()


@given(st.sampled_from([PERSON, BOOT, CAR, PLATE]), any_size, any_seed)
def test_full_framing_scales_with_the_subject(box, size, seed):
    shot = BoxShot(box, seed, framing="full", size=size)
    assert (np.ptp(shot.pixels, axis=0) / shot.size).max() > 0.45


@given(any_box, any_size, any_seed)
def test_shot_that_needs_no_ground_hides_the_feet(box, size, seed):
    shot = BoxShot(box, seed, framing="mixed", size=size)
    shows_feet = shot.is_visible[shot.vertices[:, 2] == 0].any()
    assert shows_feet == (shot.shot.cut_fraction == 0)


@given(any_box, any_size, any_seed)
def test_feet_are_in_the_direction_that_the_plan_tested(box, size, seed):
    shot = BoxShot(box, seed, framing="full", size=size)
    expected = -np.degrees(np.arctan(shot.shot.camera_height_m / shot.shot.distance_m))
    assert shot.placement.foot_elevation_deg == pytest.approx(expected)


@given(st.sampled_from(FRAMINGS), any_size, any_seed)
def test_head_is_in_the_frame(framing, size, seed):
    shot = BoxShot(PERSON, seed, framing=framing, size=size)
    is_head = (shot.vertices[:, 2] > 1.5) & (np.abs(shot.vertices[:, :2]).max(axis=1) < 0.08)
    assert shot.is_visible[is_head].all()


@pytest.mark.parametrize(
    "ranges",
    [
        {"distance_range_m": (3, 4)},
        {"camera_height_range_m": (0.4, 0.6)},
        {"pitch_range_deg": (-25, -20)},
        {"pitch_range_deg": (8, 8)},
        {"fov_x_range_deg": (25, 30)},
        {"distance_range_m": (2, 3), "pitch_range_deg": (-30, -25)},
        {
            "distance_range_m": (1, 6),
            "camera_height_range_m": (1.5, 2),
            "pitch_range_deg": (-15, 0),
            "fov_x_range_deg": (30, 50),
        },
    ],
    ids=str,
)
def test_camera_is_within_the_requested_ranges(ranges):
    for seed in range(6):
        shot = BoxShot(PERSON, seed, framing="mixed", **ranges)
        actual = {
            "distance_range_m": shot.render_camera.distance_m,
            "camera_height_range_m": shot.render_camera.height_m,
            "pitch_range_deg": shot.placement.camera.pitch_deg,
            "fov_x_range_deg": shot.placement.camera.fov_x_deg,
        }
        for name, bounds in ranges.items():
            assert actual[name] == pytest.approx(np.clip(actual[name], *bounds)), name


def test_contradictory_ranges_are_refused():
    with pytest.raises(InvalidArgumentError, match="`distance_range_m`, `fov_x_range_deg`"):
        BoxShot(PERSON, 0, framing="portrait", distance_range_m=(8, 9), fov_x_range_deg=(60, 70))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"pitch_range_deg": (10, -10)}, "a minimum and then a maximum"),
        ({"distance_range_m": (0, 3)}, "`distance_range_m`"),
        ({"framing": "half", "placement": "free"}, "`placement`"),
        ({"framing": "half", "fov_x_deg": 90}, "`fov_x_range_deg`"),
    ],
)
def test_invalid_settings_are_refused(overrides, message):
    with pytest.raises(ConfigError, match=message):
        DatasetSettings.parse(overrides, "settings")


@pytest.fixture(scope="module")
def mixed_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mixed")
    return open_dataset(
        write_synthetic_dataset(directory, 1, framing="mixed", poses=3, size="80x60")
    )


def test_mixed_framing_gives_a_model_all_three(mixed_dataset):
    assert sorted(mixed_dataset.metadata.plan.shards["framing"][:3]) == [0, 1, 2]


def test_only_cut_figures_stand_in_a_panorama_without_ground(mixed_dataset):
    tuples, metadata = mixed_dataset.tuples("train"), mixed_dataset.metadata
    framings = {
        FRAMINGS[metadata.plan.shards["framing"][spec.target.shard]]
        for spec in map(tuples.get_spec, range(len(tuples)))
        if metadata.get_panorama(spec.panorama).id == GROUNDLESS_PANORAMA_ID
    }
    assert framings == {"half", "portrait"}


def test_backdrop_behind_the_figure_has_the_azimuth_of_its_light(mixed_dataset):
    tuples = mixed_dataset.tuples("train")
    for index, sample in enumerate(tuples):
        spec = tuples.get_spec(index)
        x, y, weight = spec.placement.homography @ [spec.render_camera.axis_px[0], 10, 1]
        azimuth_deg = decode_azimuth_deg(sample.backdrop[int(y / weight), int(x / weight)])
        assert abs(compute_angle_difference_deg(azimuth_deg, spec.yaw_deg)) < 1


def test_manifest_that_lost_its_framing_is_refused(tmp_path):
    metadata = DatasetMetadata.load(
        write_synthetic_dataset(tmp_path, 1, framing="half", size="32x24")
    )
    metadata.manifest.replace(settings=DatasetSettings()).save(metadata.paths.manifest_path)
    with pytest.raises(CorruptFileError, match="`framing`"):
        DatasetMetadata.load(tmp_path)
