"""Ground shadows, normals and depth from both engines."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.shadow_reference import compute_shadow_psnr_db, render_reference_shadow
from datagen.geometry.equirect import angles_to_direction
from datagen.geometry.shadow_map import ShadowMap
from shadeforge_core.errors import UserError
from tests.support import skies
from tests.support.rendering import ENGINES

SUN_COLUMN = 80
LOW_SUN_ROW = 60  # 5 degrees above the horizon
BLUE_SKY = skies.add_ground(skies.make_uniform_sky() * (0.1, 0.15, 0.3), (0.1, 0.2, 0.05))
SPHERE_RADIUS_M = 0.9


@pytest.fixture(scope="module")
def slats_library(library_factory):
    overcast = skies.add_ground(skies.make_uniform_sky(), (0.2, 0.2, 0.2))
    return library_factory(
        "veiled", sunny=skies.add_sun(BLUE_SKY, SUN_COLUMN, 36), overcast=overcast
    )


@pytest.fixture(scope="module")
def samples_by_mode(slats_library, dataset_factory):
    """The same tuple in each shadow mode."""
    dataset = dataset_factory(slats_library, lightings=2, shadows=True)
    return {mode: dataset.tuples("train", shadow=mode)[0] for mode in ("layer", "target", "off")}


@pytest.fixture(scope="module", params=ENGINES)
def low_sun_shadows(request, library_factory, dataset_factory):
    """For each lighting, the shadowed cells beyond 3 m. The sun has no blue, unlike the sky."""
    sky = skies.add_sun(BLUE_SKY, SUN_COLUMN, LOW_SUN_ROW, (20, 10, 0))
    settings = {"engine": request.param, "lightings": 3, "samples": 4, "shadows": True}
    dataset = dataset_factory(library_factory("white", evening=sky), **settings)
    sun_azimuth_deg = (SUN_COLUMN + 0.5) / skies.WIDTH_PX * 360 - 180
    shadows = []
    for render in dataset.renders():
        points_m = ShadowMap.from_camera(render.framing, (96, 72)).compute_points_m(0)
        offsets_m = points_m @ -angles_to_direction(sun_azimuth_deg - render.light_yaw_deg, 0)
        red, _, blue = render.shadow.reshape(-1, 3).T
        is_shadowed = (red > 0.4) & (np.linalg.norm(points_m, axis=1) > 3)
        shadows.append(SimpleNamespace(offsets_m=offsets_m[is_shadowed], blue=blue[is_shadowed]))
    assert len(shadows) == 3
    return shadows


@pytest.fixture(scope="module", params=ENGINES)
def geometry_render(request, library_factory, dataset_factory):
    library = library_factory("white", uniform=skies.make_uniform_sky())
    settings = {"engine": request.param, "lightings": 2, "samples": 32, "geometry": True}
    return next(dataset_factory(library, **settings).renders())


def unproject_depth(render):
    """Return the surface points of the fully covered pixels, relative to the sphere's center."""
    camera, is_inside = render.framing, render.mask > 0.999
    y, x = (np.indices(is_inside.shape) + 0.5)[:, is_inside]
    right, down = (np.array([x, y]).T - camera.axis_px).T / camera.focal_px
    rays = np.stack([right, np.ones_like(right), -down], 1)
    return camera.position_m + render.depth_m[is_inside][:, None] * rays - (0, 0, SPHERE_RADIUS_M)


@pytest.mark.parametrize(("engine", "placement"), [("cycles", "free"), ("transport", "turned")])
def test_projected_shadow_matches_the_shadow_catcher(
    slats_library, dataset_factory, blender_worker, engine, placement
):
    settings = {"size": "160x120", "lightings": 2, "shadows": True, "placement": placement}
    tuples = dataset_factory(slats_library, engine=engine, **settings).tuples("train")
    prepared_path = slats_library.get_prepared_path(slats_library.models["veiled"])
    assert len(tuples) == 2
    for index, sample in enumerate(tuples):
        reference = render_reference_shadow(blender_worker, tuples, index, prepared_path, 64)
        assert reference.max() > 0.3
        frame_psnr_db, _ = compute_shadow_psnr_db(sample, reference)
        assert frame_psnr_db > 40


def test_shadow_points_away_from_the_sun(low_sun_shadows):
    assert min(shadow.offsets_m.min() for shadow in low_sun_shadows) > 2.5


def test_shadow_length_matches_the_sun_elevation(low_sun_shadows):
    elevation_deg = 90 - (LOW_SUN_ROW + 0.5) * 360 / skies.WIDTH_PX
    expected_length_m = 2 * SPHERE_RADIUS_M / np.tan(np.radians(elevation_deg))
    for shadow in low_sun_shadows:
        assert shadow.offsets_m.max() == pytest.approx(expected_length_m, rel=0.3)


def test_sun_shadow_keeps_the_skylight(low_sun_shadows):
    assert max(np.median(shadow.blue) for shadow in low_sun_shadows) < 0.02


def test_layer_mode_leaves_the_background_unchanged(samples_by_mode):
    sample = samples_by_mode["layer"]
    is_background = sample.mask == 0
    np.testing.assert_array_equal(sample.target[is_background], sample.composite[is_background])


def test_target_mode_changes_neither_composite_nor_figure(samples_by_mode):
    plain, shadowed = samples_by_mode["layer"], samples_by_mode["target"]
    np.testing.assert_array_equal(shadowed.composite, plain.composite)
    np.testing.assert_array_equal(shadowed.target[plain.mask == 1], plain.target[plain.mask == 1])


def test_target_mode_multiplies_the_backdrop_by_the_shadow(samples_by_mode):
    plain, shadowed = samples_by_mode["layer"], samples_by_mode["target"]
    is_background = plain.mask == 0
    expected = (plain.backdrop * (1 - plain.shadow)).clip(0, 1) ** (1 / 2.2)
    np.testing.assert_allclose(shadowed.target[is_background], expected[is_background], atol=1e-3)
    assert (plain.target - shadowed.target).max() > 0.05


def test_off_mode_has_an_empty_shadow(samples_by_mode):
    assert samples_by_mode["off"].shadow.size == 0


def test_target_mode_requires_rendered_shadows(slats_library, dataset_factory):
    dataset = dataset_factory(slats_library, lightings=2, size="32x24")
    with pytest.raises(UserError, match="shadows"):
        dataset.tuples("train", shadow="target")


def test_depth_lies_on_the_sphere(geometry_render):
    radii_m = np.linalg.norm(unproject_depth(geometry_render), axis=1)
    np.testing.assert_allclose(radii_m, SPHERE_RADIUS_M, atol=0.01)


def test_normals_are_radial(geometry_render):
    normals = geometry_render.normals[geometry_render.mask > 0.999]
    np.testing.assert_allclose(
        normals, unproject_depth(geometry_render) / SPHERE_RADIUS_M, atol=0.05
    )


def test_depth_covers_the_same_pixels_as_the_mask(geometry_render):
    np.testing.assert_array_equal(geometry_render.depth_m > 0, geometry_render.mask > 0)


def test_geometry_pass_does_not_affect_shading(geometry_render):
    shading = geometry_render.shading[geometry_render.mask > 0.999]
    assert shading.mean() == pytest.approx(1, abs=0.03)
