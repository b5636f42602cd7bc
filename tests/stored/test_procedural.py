"""Seeded figures, poses and scenes, and prepared files, against those of format 1.

procedural/prepared.blend has every 250th triangle of figure 1 of seed 3. Tolerances allow only
for differences between CPUs.
"""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from datagen.blender_client import call_blender
from datagen.blender_client.procedural import render_procedural_panorama
from datagen.procedural.figure_spec import sample_figure_spec
from datagen.procedural.random import SceneRandom
from datagen.procedural.scene import sample_scene
from tests.support.rendering import blender_worker

__all__ = ["blender_worker"]


@pytest.fixture(scope="module")
def expected(stored_directory):
    with np.load(stored_directory / "procedural/expected.npz") as arrays:
        return dict(arrays)


def inspect_figure(worker, path, height_m=1.7, pose_seed=None, color_seed=None):
    model = SimpleNamespace(
        id="figure", file="figure", rotation_deg=(0, 0, 0), height_m=height_m, posable=True
    )
    job = "tests.support.blender_probes:inspect_figure"
    return worker.call(job, path, model, pose_seed, color_seed)


def test_figure_specs_are_unchanged(stored_directory):
    specs = [sample_figure_spec(3, index).model_dump(mode="json") for index in range(14)]
    assert specs == json.loads((stored_directory / "procedural/figure_specs.json").read_text())


def test_figure_mesh_is_unchanged(blender_worker, expected, tmp_path):
    spec, source_path = sample_figure_spec(3, 1), tmp_path / "test.figure"
    spec.save(source_path)
    prepared = call_blender(blender_worker, "importing.prepare:prepare_model", source_path)
    vertices = inspect_figure(blender_worker, prepared.blend_path, spec.height_m).vertices[::200]
    reference = expected["figure_vertices"]  # stored before loading centered them
    np.testing.assert_allclose(vertices - vertices[0], reference - reference[0], atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_stored_rig_gives_the_same_pose(blender_worker, stored_directory, expected, seed):
    path = stored_directory / "procedural/prepared.blend"
    vertices = inspect_figure(blender_worker, path, pose_seed=seed).vertices
    np.testing.assert_allclose(vertices[::20], expected["posed_vertices"][seed], atol=1e-5)


def test_stored_garments_are_recolored_identically(blender_worker, stored_directory, expected):
    path = stored_directory / "procedural/prepared.blend"
    figure = inspect_figure(blender_worker, path, color_seed=5)
    np.testing.assert_allclose(figure.face_tints, expected["face_tints"], rtol=1e-5)
    assert figure.node_count == expected["tint_node_count"]  # includes the skin color's nodes


@pytest.mark.parametrize("index", range(16))
def test_scene_is_unchanged(expected, index):
    scene = sample_scene(SceneRandom(np.random.PCG64([7, index])))
    vertices, colors, material_types = scene.geometry.to_arrays()
    statistics = [
        len(vertices),
        abs(vertices).mean(),
        colors.mean(),
        material_types.mean(),
        scene.sky.radiance.mean(),
        scene.sky.sun_irradiance.mean(),
        len(scene.point_lights),
        scene.camera_position_m[2],
    ]
    np.testing.assert_allclose(statistics, expected["scene_statistics"][index], rtol=1e-4)


def test_panorama_is_unchanged(blender_worker, expected):
    panorama = render_procedural_panorama(blender_worker, 7, 0)
    block_means = panorama.reshape(4, 56, 8, 56, 3).mean((1, 3))
    np.testing.assert_allclose(block_means, expected["panorama_block_means"], rtol=0.02)
