"""The `plan` command."""

import shutil

import numpy as np
import pytest

from assets_manifest.library import Library
from assets_manifest.schema import Ground, GroundPolygon
from datagen.ingest.builtin import add_figures
from shadeforge import open_dataset
from shadeforge_core.text import format_size
from tests.support.cli_errors import get_error_line

pytestmark = pytest.mark.usefixtures("require_blender")


@pytest.fixture
def library(stored_directory, tmp_path):
    """A writable library with one figure and one panorama, `meadow`."""
    return Library(shutil.copytree(stored_directory / "library", tmp_path / "library"))


@pytest.fixture
def dataset_directory(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def rendered_dataset(stored_directory, dataset_directory):
    return shutil.copytree(stored_directory / "dataset", dataset_directory)


@pytest.fixture
def run_plan(run_cli, library, dataset_directory):
    return lambda *options: run_cli("plan", library.directory, dataset_directory, *options)


def test_replanning_keeps_shards_and_test_tuples(
    run_cli, builtin_library, tiny_dataset, dataset_directory, tmp_path
):
    library = Library(shutil.copytree(builtin_library.directory, tmp_path / "library"))
    original = open_dataset(shutil.copytree(tiny_dataset, dataset_directory)).tuples("test")
    tuple_count, composite = len(original), original[0].composite
    add_figures(library, 6)
    library.get_ground_path("ninomaru_teien").unlink()

    assert "New: 16 renders" in run_cli("plan", library.directory, dataset_directory).stdout
    replanned = open_dataset(dataset_directory).tuples("test")
    assert replanned.shards.tolist() == original.shards.tolist()
    assert len(replanned) == tuple_count
    assert (replanned[0].composite == composite).all()

    assert run_cli("plan", library.directory, dataset_directory, "--new-test-tuples").exit_code == 0
    assert len(open_dataset(dataset_directory).tuples("test")) < tuple_count


@pytest.mark.parametrize(
    ("flag", "value"), [("--samples", 7), ("--seed", 1), ("--size", "64x48"), ("--lightings", 2)]
)
def test_incompatible_setting_is_rejected(run_plan, rendered_dataset, flag, value):
    expected = (rendered_dataset / "dataset.json").read_bytes()
    assert flag in get_error_line(run_plan(flag, value))
    assert (rendered_dataset / "dataset.json").read_bytes() == expected


def test_flags_override_windows_config_file(run_plan, dataset_directory, tmp_path):
    config_path = tmp_path / "plan.TOML"
    config_path.write_bytes(
        b'\xef\xbb\xbfsize = "64X48"\r\nposes = 3\r\nTurn-Step-Deg = 90\r\nengine = "Cycles"\r\n'
    )
    result = run_plan("--config", config_path, "--poses", 1)
    settings = open_dataset(dataset_directory).settings
    assert settings.size == "64x48"
    assert settings.poses == 1
    assert settings.engine == "cycles"
    assert "Planned 4 renders" in result.stdout
    assert "of disk" in result.stdout


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--size", "big"), ("--poses", 0), ("--turn-step-deg", 7)],
)
def test_invalid_flag_is_named_in_one_line(run_plan, dataset_directory, flag, value):
    assert flag in get_error_line(run_plan(flag, value))
    assert not dataset_directory.exists()


def test_american_spelling_of_config_key_gets_suggestion(run_plan, tmp_path):
    (tmp_path / "plan.toml").write_text("recolor = true")
    assert "Did you mean recolour?" in get_error_line(run_plan("--config", tmp_path / "plan.toml"))


def test_changed_model_retires_its_renders(run_plan, library, rendered_dataset):
    library.save_assets([library.models["figure_0_000"].replace(height_m=1.2)])
    result = run_plan()
    assert "old renders are unused: figure_0_000" in result.stderr
    assert "New: 8 renders" in result.stdout
    assert not list(open_dataset(rendered_dataset).renders())


def test_reviewed_only_omits_proposed_ground(run_plan, library, rendered_dataset):
    proposal = library.load_ground("meadow").replace(state="proposed")
    proposal.save(library.get_ground_path("meadow"))
    assert "--reviewed-only" in run_plan().stderr
    assert len(open_dataset(rendered_dataset).tuples("train")) > 0
    assert "`shadeforge annotate`" in run_plan("--reviewed-only").stderr
    assert len(open_dataset(rendered_dataset).tuples("train")) == 0


def test_backdrop_of_interrupted_plan_is_rebuilt_for_new_settings(
    run_cli, run_plan, library, dataset_directory, tmp_path
):
    run_plan("--size", "16x16", "--fov-x-deg", 120)
    (dataset_directory / "dataset.json").unlink()
    shutil.rmtree(dataset_directory / "plan")
    assert run_plan("--size", "96x72").exit_code == 0
    run_cli("plan", library.directory, tmp_path / "reference", "--size", "96x72")
    actual, expected = (
        np.load(next(directory.rglob("backdrop.npy")))
        for directory in (dataset_directory, tmp_path / "reference")
    )
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_missing_panorama_is_named_and_leaves_no_temp_file(run_plan, library, dataset_directory):
    (library.directory / "meadow.exr").unlink()
    assert "meadow" in get_error_line(run_plan())
    assert not list(dataset_directory.rglob("*.partial"))


def test_plan_prints_size_of_panorama_copies(run_plan, dataset_directory):
    stdout = run_plan("--poses", 1).stdout
    paths = dataset_directory.glob("panoramas/meadow-*/*")
    assert f"panoramas take {format_size(sum(path.stat().st_size for path in paths))}" in stdout


def test_ground_too_near_for_a_figure_is_explained(run_plan, library):
    polygon = GroundPolygon(outline=((-40, -60), (40, -60), (40, -80), (-40, -80)))
    Ground(state="accepted", polygons=(polygon,)).save(library.get_ground_path("meadow"))
    assert "ground of 1 of them is too near" in run_plan("--poses", 1).stderr


@pytest.mark.parametrize(("height_m", "is_named"), [(0.1, True), (0.5, False)])
def test_tiny_model_is_named(run_plan, height_m, is_named):
    notes = run_plan("--poses", 1, "--height-m", height_m).stderr
    assert ("under 24 px tall" in notes) == is_named
