"""The engine on a stored scene, against stored Cycles renders and analytic values. No Blender."""

from dataclasses import replace

import numpy as np
import pytest

from datagen.dataset.render_error import measure_render_error
from datagen.dataset.shard import Passes
from datagen.transport.sky import Lighting, split_sky
from tests.support import skies
from tests.support.stored_scene import PANORAMAS, load_scene

drjit = pytest.importorskip("drjit")
backend = pytest.importorskip("datagen.transport.backend")
Relighter = pytest.importorskip("datagen.transport.relight").Relighter

pytestmark = pytest.mark.xdist_group("transport")
parametrize_lightings = pytest.mark.parametrize("index", range(len(PANORAMAS)), ids=list(PANORAMAS))


@pytest.fixture(scope="module")
def scene():
    backend.activate_backend()
    yield load_scene()
    drjit.sync_thread()


@pytest.fixture(scope="module")
def relighter(scene):
    return Relighter(scene.captured, 0, scene.shadow_map)


@pytest.fixture(scope="module")
def renders(scene, relighter):
    images = relighter.relight(scene.lightings)
    return [Passes(relighter.mask, relighter.albedo, *image) for image in images]


def make_lighting(panorama, floor_albedo=1.0):
    return Lighting(split_sky(panorama.astype(np.float32)), 0, np.full(3, floor_albedo))


def collect_kernel_hashes(captured, seed, shadow_map, lightings):
    with drjit.kernel_history() as history:
        list(Relighter(captured, seed, shadow_map).relight(lightings))
    hashes = {kernel.hash for kernel in history if kernel.type == drjit.KernelType.JIT}
    assert hashes
    return hashes


@parametrize_lightings
def test_glossy_image_matches_cycles(scene, renders, index):
    assert measure_render_error(renders[index], scene.references[index]).image_db > 38


@parametrize_lightings
def test_brightness_matches_cycles(scene, renders, index):
    assert (
        abs(measure_render_error(renders[index], scene.references[index]).image_brightness) < 0.02
    )


@parametrize_lightings
def test_ground_shadow_matches_cycles(scene, renders, index):
    assert np.abs(renders[index].shadow - scene.references[index].shadow).mean() < 0.01


def test_mask_matches_cycles(scene, relighter):
    assert np.abs(relighter.mask - scene.references[0].mask).max() < 0.04


def test_diffuse_albedo_matches_cycles(scene, relighter):
    assert np.abs(relighter.albedo - scene.references[0].albedo).mean() < 0.001


def test_white_furnace_has_unit_shading(scene):
    """The limit of four bounces loses a little light."""
    captured = scene.captured
    white_materials = {
        name: materials._replace(
            base_color=np.ones_like(materials.base_color),
            gloss=materials.gloss * (0, 0, 0, 0) + (1, 0, 1, 1),
        )
        for name, materials in vars(captured).items()
        if name.endswith("materials")
    }
    relighter = Relighter(replace(captured, **white_materials), 0, None)
    (image,) = relighter.relight([make_lighting(skies.make_uniform_sky())])
    assert image.shading[relighter.mask > 0.5].mean() == pytest.approx(1, abs=0.025)


def test_lighting_is_independent_of_its_batch(scene, relighter, renders):
    (image,) = relighter.relight(scene.lightings[-1:])
    np.testing.assert_allclose(image.glossy_image, renders[-1].glossy_image, rtol=1e-4, atol=1e-6)


def test_pixels_are_independent_of_thread_count(scene, renders):
    backend.activate_backend(thread_count=3)
    images = list(Relighter(scene.captured, 0, scene.shadow_map).relight(scene.lightings))
    backend.activate_backend()
    np.testing.assert_array_equal(images[0].glossy_image, renders[0].glossy_image)


@pytest.mark.parametrize("offset", range(8))
def test_upload_launches_no_kernel(scene, offset):
    """A kernel that read numpy's memory would have a variant for each alignment."""
    values = np.arange(72, dtype=np.float32)[offset : offset + 64]
    with drjit.kernel_history() as history:
        array = backend.upload_floats(values)
    assert list(history) == []
    assert array.numpy().ctypes.data % 32 == 0
    np.testing.assert_array_equal(array.numpy(), values)


@pytest.mark.parametrize("thread_count", [3, 1])
def test_new_pose_compiles_no_kernel(scene, thread_count):
    """A value that entered a kernel as a literal would cause compilation for every pose."""
    backend.activate_backend(thread_count=thread_count)
    captured, scale = scene.captured, 1.01
    camera = captured.camera.replace(focal_px=captured.camera.focal_px / scale)
    other_pose = replace(
        captured,
        camera=camera,
        triangles_m=captured.triangles_m[5:] * scale,
        atlas=type(captured.atlas)(*(x[5:] for x in vars(captured.atlas).values())),
    )
    shadow_map = replace(scene.shadow_map, viewpoint_height_m=1.1)
    first_hashes = collect_kernel_hashes(captured, 0, scene.shadow_map, scene.lightings)
    assert collect_kernel_hashes(other_pose, 1, shadow_map, scene.lightings * 2) <= first_hashes


def test_fully_transparent_model_is_error(scene):
    invisible = replace(scene.captured, texel_opacity=0 * scene.captured.texel_opacity)
    with pytest.raises(ValueError, match="fully transparent"):
        Relighter(invisible, 0, None)
