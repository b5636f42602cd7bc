"""Built-in figures, the poses of rigged models, and orientation estimation on posed figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from assets_manifest.library import Library
from datagen.blender.figures.poses import apply_random_pose
from datagen.blender_client import call_blender
from datagen.ingest.builtin import add_builtin_panoramas, add_figures
from datagen.ingest.model_import import prepare_missing_models
from datagen.ingest.orientation import (
    AXES,
    compute_upright_rotation,
    estimate_height_m,
    estimate_orientation,
    sample_surface_points,
)
from shadeforge_core.imaging.hdr_io import read_panorama_width

FIGURE_COUNT = 7
FIGURE_INDICES = st.integers(0, FIGURE_COUNT - 1)
AXIS_INDICES = st.integers(0, 5)


@pytest.fixture(scope="module")
def figure_library(require_blender, tmp_path_factory):
    library = Library(tmp_path_factory.mktemp("figures"), create=True)
    prepare_missing_models(library, add_figures(library, FIGURE_COUNT, seed=3))
    return library


@pytest.fixture(scope="module")
def rest_figures(figure_library, blender_worker):
    models = figure_library.models.values()
    return [inspect_figure(blender_worker, figure_library, model) for model in models]


@pytest.fixture
def two_figure_library(require_blender, run_cli, tmp_path):
    assert run_cli("assets", "figures", tmp_path, "--count", 2).exit_code == 0
    return Library(tmp_path)


def inspect_figure(worker, library, model, pose_seed=None):
    prepared_path = library.get_prepared_path(model)
    return worker.call(
        "tests.support.blender_probes:inspect_figure", prepared_path, model, pose_seed
    )


def test_builtin_assets_fill_both_splits(two_figure_library):
    for assets in (two_figure_library.models, two_figure_library.panoramas):
        assert {asset.split for asset in assets.values()} == {"train", "test"}


def test_builtin_assets_are_extended_without_changes(two_figure_library, run_cli):
    previous_assets = set(two_figure_library.assets)
    add_figures(two_figure_library, 5)
    add_builtin_panoramas(two_figure_library)
    assert previous_assets < set(two_figure_library.assets)
    assert len(two_figure_library.assets) == 13
    result = run_cli("assets", "check", two_figure_library.directory)
    assert result.stdout.endswith("0 errors, 0 warnings.\n")


def test_builtin_panoramas_have_their_recorded_width(two_figure_library):
    for panorama in two_figure_library.panoramas.values():
        path = two_figure_library.get_source_path(panorama)
        assert read_panorama_width(path) == panorama.width_px


def test_split_option_applies_only_to_new_figures(two_figure_library, run_cli):
    previous_splits = [model.split for model in two_figure_library.models.values()]
    run_cli("assets", "figures", two_figure_library.directory, "--count", 9, "--split", "train")
    splits = [model.split for model in Library(two_figure_library.directory).models.values()]
    assert splits == previous_splits + ["train"] * 7


def test_figure_is_deterministic_across_libraries(figure_library, blender_worker, tmp_path):
    library = Library(tmp_path, create=True)
    (model,) = add_figures(library, 1, seed=3)
    prepare_missing_models(library, [model])
    np.testing.assert_array_equal(
        inspect_figure(blender_worker, library, model, 5).vertices,
        inspect_figure(blender_worker, figure_library, model, 5).vertices,
    )


def test_pose_depends_on_the_seed(rest_figures):
    rig, vertices = rest_figures[0].rig, rest_figures[0].vertices
    difference = apply_random_pose(rig, vertices, 5) - apply_random_pose(rig, vertices, 6)
    assert np.abs(difference).max() > 0.02


def test_figures_have_their_recorded_height(figure_library, rest_figures):
    heights_m = [figure.vertices[:, 2].max() for figure in rest_figures]
    expected = [model.height_m for model in figure_library.models.values()]
    assert heights_m == pytest.approx(expected, abs=1e-4)


def test_figures_differ_in_height(figure_library):
    assert np.ptp([model.height_m for model in figure_library.models.values()]) > 0.1


def test_figures_differ_in_garment_color(figure_library, blender_worker):
    chest_colors = []
    for model in figure_library.models.values():
        args = figure_library.get_prepared_path(model), model, (100, 100), None
        preview = call_blender(blender_worker, "preview:render_model_preview", *args)
        chest_colors.append(preview[32, 46])
    assert np.ptp(chest_colors, axis=0).min() > 0.1


@given(FIGURE_INDICES, st.integers(0, 2**31))
def test_every_pose_is_physically_plausible(rest_figures, index, seed):
    """The conditions share one test because posing dominates its run time."""
    rest_vertices, rig = rest_figures[index].vertices, rest_figures[index].rig
    vertices = apply_random_pose(rig, rest_vertices, seed)

    for foot in ("left foot", "right foot"):
        sole_z = vertices[rig.select_vertices(foot), 2].min()
        assert sole_z == pytest.approx(vertices[:, 2].min(), abs=0.005)
    assert 0.94 < np.ptp(vertices[:, 2]) / np.ptp(rest_vertices[:, 2]) < 1.1

    hands = vertices[rig.select_vertices("left hand", "right hand")][::20]
    torso = [vertices[rig.select_vertices(name)].mean(0) for name in ("hips", "spine", "chest")]
    assert KDTree(torso).query(hands)[0].min() > 0.1

    is_head = rig.select_vertices("head") & (rig.weights[:, 0] > 0.9999)
    rest_variance = rest_vertices[is_head].var(0).sum()
    assert vertices[is_head].var(0).sum() == pytest.approx(rest_variance, rel=1e-3)


@given(FIGURE_INDICES, st.integers(0, 999), AXIS_INDICES, AXIS_INDICES)
def test_person_rotation_is_recovered_from_any_axes(rest_figures, index, seed, up, left):
    figure, rotation = rest_figures[index], compute_upright_rotation(AXES[up], AXES[left])
    vertices = apply_random_pose(figure.rig, figure.vertices, seed) @ rotation.T
    estimate = estimate_orientation(sample_surface_points(vertices[figure.triangles])).rotation
    assert (estimate @ rotation)[2, 2] == 1


@pytest.mark.parametrize("norm_order", [2, np.inf], ids=["ellipsoid", "box"])
@pytest.mark.parametrize("extent", [(4.5, 1.8, 1.4), (1.8, 0.5, 0.4), (1, 1, 1), (0.3, 0.1, 0.1)])
def test_elongated_object_keeps_its_up_axis(extent, norm_order):
    directions = np.random.default_rng(0).normal(size=(5000, 3))
    points = directions / np.linalg.norm(directions, norm_order, axis=1, keepdims=True)
    rotation = estimate_orientation(points * extent).rotation
    assert rotation[2, 2] == 1


@given(st.floats(1.45, 2.05), st.sampled_from([1, 0.01, 0.001, 0.0254, 0.3048, 100]))
def test_person_height_is_recovered_from_any_unit(height_m, unit_m):
    estimate_m, _ = estimate_height_m(height_m / unit_m, is_person=True)
    assert estimate_m == pytest.approx(height_m, abs=0.001)
