"""Both engines against analytic results, in the real Blender."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from datagen.dataset.render_error import compute_psnr_db
from datagen.geometry.camera import Camera
from datagen.geometry.perspective import extract_perspective_view
from shadeforge_core.imaging.hdr_io import read_panorama
from tests.support import skies
from tests.support.rendering import ENGINES, parametrize_engines

SUN_COLUMN = 80  # halfway between two of the eight planned yaw angles
CHECKER_ALBEDO = [0.8, 0.5, 0.3]


@pytest.fixture(scope="module")
def azimuth_library(library_factory):
    """A white sphere under a blue sun, in a panorama whose red and green encode the azimuth."""
    azimuth = 2 * np.pi * (np.arange(skies.WIDTH_PX) + 0.5) / skies.WIDTH_PX
    colors = 0.1 * np.dstack([1.1 + np.cos(azimuth), 1.1 + np.sin(azimuth), 0 * azimuth])
    sky = skies.add_sun(skies.make_uniform_sky(0.0) + colors, SUN_COLUMN, 40, (0, 0, 2.5))
    return library_factory("white", azimuth=sky)


@pytest.fixture(scope="module", params=ENGINES)
def sunlit_spheres(request, azimuth_library, dataset_factory):
    """Measurements of the sphere in each of eight tuples."""
    dataset = dataset_factory(azimuth_library, engine=request.param, samples=16, size="160x120")
    return [measure_sunlit_sphere(sample) for sample in dataset.tuples("train")]


@pytest.fixture(scope="module", params=ENGINES)
def white_furnace_render(request, library_factory, dataset_factory):
    library = library_factory("white", uniform=skies.make_uniform_sky())
    return next(dataset_factory(library, engine=request.param, lightings=2).renders())


@pytest.fixture(scope="module", params=ENGINES)
def checker(request, library_factory, dataset_factory):
    """A render in uniform light, and masks of the black and colored squares in its upper half."""
    library = library_factory("checker", uniform=skies.make_uniform_sky())
    dataset = dataset_factory(library, engine=request.param, lightings=2, samples=256)
    render = next(dataset.renders())
    is_interior = cv2.erode((render.mask > 0.99).astype(np.uint8), np.ones((3, 3))) > 0
    is_interior[len(is_interior) // 2 :] = False
    is_black = is_interior & (render.albedo[..., 0] < 0.01)
    is_colored = is_interior & (render.albedo[..., 0] > 0.7)
    assert min(is_black.sum(), is_colored.sum()) > 100
    return SimpleNamespace(render=render, is_black=is_black, is_colored=is_colored)


@pytest.fixture(scope="module")
def green_ground_library(library_factory):
    return library_factory(
        "white", lawn=skies.add_ground(skies.make_uniform_sky(), (0.05, 0.4, 0.05))
    )


@pytest.fixture(scope="module")
def courtyard(builtin_library, library_factory, dataset_factory):
    """A real panorama, and the arguments of a Blender scene that it lights."""
    path = builtin_library.get_source_path(builtin_library.panoramas["courtyard"])
    panorama = read_panorama(path)
    library = library_factory("white", courtyard=panorama)
    dataset = dataset_factory(library, engine="cycles", samples=1, lightings=2)
    spec = dataset.metadata.get_shard_spec(0)
    return panorama, spec, library.get_prepared_path(spec.model)


def measure_sunlit_sphere(sample):
    """`sun_azimuth` is in radians to the right of the view, decoded from the backdrop."""
    rows, columns = np.nonzero(sample.mask > 0.5)
    red, green, _ = sample.backdrop[int(rows.mean()), int(columns.mean())] / 0.1 - 1.1
    sunlight = sample.target[rows, columns, 2] ** 2.2
    return SimpleNamespace(
        sun_azimuth=2 * np.pi * (SUN_COLUMN + 0.5) / skies.WIDTH_PX - np.arctan2(green, red),
        centroid_x=(np.average(columns, weights=sunlight) - columns.mean()) / np.ptp(columns),
        centroid_y=np.average(rows, weights=sunlight) - rows.mean(),
        mean_sunlight=sunlight.mean(),
        illumination=sample.illumination,
    )


def measure_underside_shading(dataset):
    render = next(dataset.renders())
    return render.shading[-18:][render.mask[-18:] > 0.99].mean(axis=0)


def test_lightings_cover_all_sun_azimuths(sunlit_spheres):
    octants = [int(np.degrees(sphere.sun_azimuth) % 360 // 45) for sphere in sunlit_spheres]
    assert sorted(octants) == list(range(8))


def test_sun_lights_the_side_that_the_backdrop_implies(sunlit_spheres):
    for sphere in sunlit_spheres:
        assert sphere.centroid_x * np.sign(np.sin(sphere.sun_azimuth)) > 0.03


def test_sun_lights_the_top(sunlit_spheres):
    assert max(sphere.centroid_y for sphere in sunlit_spheres) < 0


def test_sun_behind_the_camera_lights_the_front(sunlit_spheres):
    is_bright = [sphere.mean_sunlight > 0.15 for sphere in sunlit_spheres]
    assert is_bright == [np.cos(sphere.sun_azimuth) < 0 for sphere in sunlit_spheres]


def test_illumination_has_the_sun_at_its_azimuth(sunlit_spheres):
    for sphere in sunlit_spheres:
        sun_position = sphere.illumination[..., 2].sum(axis=0).argmax() / 128
        assert sun_position == pytest.approx((sphere.sun_azimuth / (2 * np.pi) + 0.5) % 1, abs=0.02)


def test_white_furnace_conserves_energy(white_furnace_render):
    image, is_inside = white_furnace_render.image, white_furnace_render.mask > 0.99
    assert image[:40][is_inside[:40]].mean() == pytest.approx(1, abs=0.005)
    assert image[is_inside].mean() > 0.98  # The bounce limit darkens the contact with the floor.


def test_white_furnace_shading_is_one(white_furnace_render):
    shading = white_furnace_render.shading[white_furnace_render.mask > 0.99]
    assert np.median(np.abs(shading - 1)) < 0.03


def test_albedo_is_premultiplied_by_the_mask(white_furnace_render):
    expected = np.dstack([white_furnace_render.mask] * 3)
    np.testing.assert_allclose(white_furnace_render.albedo, expected, atol=0.005)


def test_mask_is_antialiased(white_furnace_render):
    mask = white_furnace_render.mask
    assert 0.02 < ((mask > 0.05) & (mask < 0.95)).mean() < 0.15


def test_figure_fills_the_documented_fraction_of_the_frame(white_furnace_render):
    height_px = (white_furnace_render.mask > 0.5).any(axis=1).sum()
    assert height_px == pytest.approx(72 * 410 / 480, abs=2)


def test_shading_is_independent_of_albedo(checker):
    shading = checker.render.shading
    expected = shading[checker.is_colored].mean(axis=0)
    assert shading[checker.is_black].mean(axis=0) == pytest.approx(expected, rel=0.02)


def test_image_equals_the_texture_in_uniform_light(checker):
    image = checker.render.image
    assert image[checker.is_colored].mean(axis=0) == pytest.approx(CHECKER_ALBEDO, rel=0.06)
    assert image[checker.is_black].mean() < 0.01


def test_albedo_equals_the_texture(checker):
    albedo = checker.render.albedo
    assert np.median(albedo[checker.is_colored], axis=0) == pytest.approx(CHECKER_ALBEDO, abs=0.02)
    assert albedo[checker.is_black].min() == pytest.approx(0.004, rel=0.05)  # the documented floor


@parametrize_engines
def test_panorama_floor_reflects_the_ground_color(green_ground_library, dataset_factory, engine):
    dataset = dataset_factory(green_ground_library, engine=engine, lightings=2, floor="panorama")
    red, green, _ = measure_underside_shading(dataset)
    assert green > 1.5 * red


@parametrize_engines
def test_gray_floor_ignores_the_ground_color(green_ground_library, dataset_factory, engine):
    dataset = dataset_factory(green_ground_library, engine=engine, lightings=2, floor="grey")
    red, green, _ = measure_underside_shading(dataset)
    assert green == pytest.approx(red, rel=0.01)


@parametrize_engines
def test_kept_materials_have_specular_highlights(azimuth_library, dataset_factory, engine):
    glossy_dataset = dataset_factory(azimuth_library, engine=engine, materials="keep", samples=16)
    highlights = [
        (render.image - render.albedo * render.shading)[..., 2].max()
        for render in glossy_dataset.renders()
    ]
    assert max(highlights) > 0.05


@pytest.mark.parametrize(("yaw_deg", "pitch_deg"), [(0, 0), (135, -8), (183.5, 20)])
def test_perspective_view_matches_cycles(courtyard, blender_worker, yaw_deg, pitch_deg):
    panorama, spec, prepared_path = courtyard
    camera = Camera(320, 200, 75.0, yaw_deg, pitch_deg)
    reference = blender_worker.call(
        "tests.support.blender_probes:render_environment_view", spec, prepared_path, camera
    )
    assert reference.std() > 0.05
    assert compute_psnr_db(extract_perspective_view(panorama, camera), reference) > 45
