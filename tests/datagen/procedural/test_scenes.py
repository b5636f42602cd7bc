"""Procedural scenes, their rendering, and `assets places`."""

import numpy as np
import pytest

from datagen.geometry.equirect import (
    angles_to_direction,
    compute_pixel_angles,
    compute_pixel_solid_angles,
)
from datagen.procedural.camera import IncidentLight, apply_camera_effects
from datagen.procedural.random import SceneRandom
from datagen.procedural.scene import PANORAMA_WIDTH_PX, sample_scene
from datagen.procedural.sky import sample_sky
from shadeforge_core.imaging.hdr_io import read_panorama
from shadeforge_core.workers.worker import Worker

PIXEL_DIRECTIONS = angles_to_direction(*compute_pixel_angles(PANORAMA_WIDTH_PX)).reshape(-1, 3)
CALIBRATION_JOB = "tests.support.blender_probes:render_calibration_scene"


@pytest.fixture(scope="module")
def calibration_render(blender_worker):
    """The sun is behind the post, and the point light is 10 m above the camera."""
    return blender_worker.call(CALIBRATION_JOB, -90, (0.0, 0.0, 11.0))


@pytest.fixture(params=range(5))
def sun_and_panorama(request):
    """A sun's direction, and the green channel of a uniform sky that emits as much as that sun."""
    direction = angles_to_direction(*make_rng(request.param).uniform((-180, 0), (180, 80)))
    sky = np.ones((PANORAMA_WIDTH_PX // 2, PANORAMA_WIDTH_PX, 3), np.float32)
    lights = [IncidentLight(direction, np.full(3, 4 * np.pi))]
    panorama = apply_camera_effects(sky, lights, make_rng(request.param), is_night=False)
    return direction, panorama[..., 1]


def make_rng(seed):
    return SceneRandom(np.random.PCG64(seed))


def sample_sun_irradiances(weather):
    skies = [sample_sky(make_rng(seed), weather, 64) for seed in range(15)]
    return np.array([sky.sun_irradiance for sky in skies]) + 1e-30


def test_sky_is_rendered_at_its_own_pixels(calibration_render):
    panorama, _ = calibration_render
    assert panorama[51:59, 301:309, 0].min() > 0.9


def test_shadow_is_opposite_the_reported_sun(calibration_render):
    panorama, (sun, _) = calibration_render
    np.testing.assert_allclose(sun.direction, angles_to_direction(-90, 45))
    shadow_pixel_index = (PIXEL_DIRECTIONS @ (-2, 0, -1)).argmax()
    assert panorama.reshape(-1, 3)[shadow_pixel_index, 1] < 0.01


def test_unoccluded_lights_report_their_irradiance(calibration_render):
    _, (sun, point_light) = calibration_render
    assert sun.irradiance[1] == pytest.approx(2)
    assert point_light.irradiance[2] == pytest.approx(100 / 10**2)


def test_ground_radiance_follows_lamberts_law(calibration_render):
    panorama, _ = calibration_render
    _, sun_radiance, point_light_radiance = panorama[-12:].mean((0, 1))
    assert sun_radiance == pytest.approx(0.5 / np.pi * 2 * 0.5**0.5, rel=0.05)
    assert point_light_radiance == pytest.approx(0.5 / np.pi * 100 / 11**2, rel=0.05)


def test_occluded_light_reports_no_irradiance(blender_worker):
    _, (_, point_light) = blender_worker.call(CALIBRATION_JOB, 0, (-8.0, 0.0, 1.0))
    assert not point_light.irradiance.any()


def test_camera_effects_preserve_the_sun_direction(sun_and_panorama):
    direction, panorama = sun_and_panorama
    assert PIXEL_DIRECTIONS[panorama.argmax()] @ direction > np.cos(np.radians(1))


def test_camera_effects_preserve_the_sun_fraction(sun_and_panorama):
    _, panorama = sun_and_panorama
    mean_radiance = (panorama * compute_pixel_solid_angles(PANORAMA_WIDTH_PX)).sum() / (4 * np.pi)
    assert mean_radiance / panorama.min() == pytest.approx(2, rel=0.03)


def test_low_sun_is_redder():
    high, low = sample_sun_irradiances("sunny"), sample_sun_irradiances("low_sun")
    assert np.median(low[:, 0] / low[:, 2]) > 1.5 * np.median(high[:, 0] / high[:, 2])


def test_clouds_attenuate_the_sun():
    clear, cloudy = sample_sun_irradiances("sunny"), sample_sun_irradiances("cloudy")
    assert np.median(cloudy) < 0.1 * np.median(clear)


@pytest.mark.parametrize("seed", range(12))
def test_sampled_scene_is_valid(seed):
    scene = sample_scene(make_rng(seed))
    vertices, colors, material_types = scene.geometry.to_arrays()
    assert len(vertices) == len(colors) == len(material_types)
    assert np.isfinite(vertices).all()
    assert min(colors.min(), scene.sky.radiance.min(), scene.sky.sun_irradiance.min()) >= 0


def test_places_command_renders_only_missing_files(run_cli, require_blender, tmp_path):
    existing_path = tmp_path / "place_7_00001.exr"
    existing_path.write_bytes(b"existing")
    result = run_cli("assets", "places", tmp_path, "--count", 2, "--seed", 7)
    assert "1 of them new" in result.stdout
    assert existing_path.read_bytes() == b"existing"
    assert 0.05 < read_panorama(tmp_path / "place_7_00000.exr").mean() < 3


def test_places_command_rejects_a_file_as_directory(run_cli, tmp_path):
    (path := tmp_path / "file").touch()
    assert "is a file" in run_cli("assets", "places", path).stderr


def test_places_command_names_the_file_when_the_worker_exits(run_cli, monkeypatch, tmp_path):
    call = Worker.call
    monkeypatch.setattr(Worker, "call", lambda worker, *_, **__: call(worker, "os:_exit", 9))
    result = run_cli("assets", "places", tmp_path, "--count", 1, "--seed", 7)
    assert result.exit_code == 1
    assert "place_7_00000.exr could not be rendered" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.glob("*.exr"))
