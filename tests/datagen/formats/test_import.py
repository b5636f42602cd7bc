"""Importing a directory that shadeforge did not write."""

import io
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from datagen.dataset.imported import compute_box_placement
from datagen.geometry.camera import MARGIN_PX, fit_render_camera
from shadeforge import open_dataset
from tests.support.cli_errors import get_error_line
from tests.support.illumharmony import (
    TEST_LINES,
    format_list_entry,
    get_background_color,
    get_figure_color,
    write_box_image,
)


@pytest.fixture
def dataset_directory(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def run_import(run_cli, release_directory, dataset_directory):
    return lambda *options: run_cli(
        "import", release_directory, dataset_directory, "--workers", 1, *options
    )


def get_figure_box(sample):
    """Return top, bottom, left and right."""
    rows, columns = np.nonzero(sample.mask > 0.5)
    return rows.min(), rows.max() + 1, columns.min(), columns.max() + 1


def encode_small_png(_):
    stream = io.BytesIO()
    Image.new("RGB", (64, 64)).save(stream, "PNG")
    return stream.getvalue()


def test_test_tuples_are_placed_as_listed(run_import, dataset_directory):
    assert "(4 train, 3 test)" in run_import().stdout
    tuples = open_dataset(dataset_directory).tuples("test", seed=5)
    # The height is 1.8 / 1.4 of the rows below the horizon, or else half the render's.
    expected_boxes = [(48, 102, 34.6, 45.4), (52, 88, 0, 7.2), (5, 55, 95, 105)]
    for sample, expected in zip(tuples, expected_boxes, strict=True):
        assert get_figure_box(sample) == pytest.approx(expected, abs=0.6)
    assert len({sample.name for sample in tuples}) == 3


def test_test_tuples_show_listed_images(run_import, dataset_directory):
    run_import()
    tuples = open_dataset(dataset_directory).tuples("test", seed=5)
    for sample, (source, target, _, _) in zip(tuples, TEST_LINES, strict=True):
        inside, outside = sample.mask > 0.999, sample.mask == 0
        assert np.abs(255 * sample.composite[inside] - get_figure_color(*source)).max() < 0.3
        assert np.abs(255 * sample.target[inside] - get_figure_color(*target)).max() < 0.3
        assert np.abs(255 * sample.target[outside] - get_background_color(*target)).max() < 0.3
        assert sample.albedo[inside] == pytest.approx((128 / 255) ** 2.2, rel=0.01)
        assert sample.shading[inside] == pytest.approx((150 / 255) ** 2.2 / 0.588, rel=0.01)


def test_test_tuples_have_listed_illumination(run_import, dataset_directory):
    run_import()
    tuples = open_dataset(dataset_directory).tuples("test")
    for sample, (_, (panorama, theta_deg), _, _) in zip(tuples, TEST_LINES, strict=True):
        # The sun is at a quarter of the width, and the loader rolls by 180 degrees plus theta.
        sun_column = sample.illumination.sum(axis=(0, 2)).argmax()
        assert sun_column == pytest.approx((32.5 + (180 + theta_deg) / 360 * 128) % 128, abs=1)
        assert np.median(sample.illumination) == pytest.approx(0.2 + (panorama == "quarry_01"))
    assert [sample.lighting for sample in tuples] == ["night", "night", "sunrise_sunset"]


def test_training_figures_stand_on_near_ground(run_import, dataset_directory):
    run_import()
    tuples = open_dataset(dataset_directory).tuples("train")
    samples = [tuples.draw(index) for index in range(20)]
    for sample in samples:
        top, bottom, left, right = get_figure_box(sample)
        assert 100 <= bottom <= 120
        assert 99 <= (left + right) / 2 <= 140
        assert bottom - top == pytest.approx((bottom - 60) * 1.8 / 1.4, abs=1)
        assert (sample.composite != sample.target).any()
    assert len(set(map(get_figure_box, samples))) > 10


@given(st.integers(0, 639), st.integers(0, 479), st.floats(0.2, 1.5))
def test_figure_is_always_inside_frame(x, y, width_m):
    camera = fit_render_camera(np.array([[0, 0, 0], [width_m, 0, 1.8]]), 5, (640, 480))
    scale, *corner = compute_box_placement(camera, np.array([x, y]), (640, 480))
    size = np.array([camera.width_px, camera.height_px])
    assert scale > 0
    assert (corner + scale * MARGIN_PX >= -1e-9).all()
    assert (corner + scale * (size - MARGIN_PX) <= np.array([640, 480]) + 1e-9).all()


def test_test_split_alone_is_imported_and_keeps_foot_points(
    run_cli, run_export, release_directory, dataset_directory, output_directory
):
    shutil.rmtree(release_directory / "train")
    result = run_cli("import", release_directory.parent, dataset_directory, "--workers", 1)
    assert "(0 train, 3 test)" in result.stdout
    assert run_export(dataset_directory, "illumharmony").exit_code == 0
    lines = (output_directory / "test/test_list.txt").read_text().splitlines()
    expected = [f"{row}_{column}" for *_, row, column in TEST_LINES]
    assert [line.split()[2] for line in lines] == expected


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: content[: len(content) // 2], encode_small_png, lambda _: b"<html>"],
    ids=["truncated", "resized", "not an image"],
)
def test_invalid_image_omits_its_shard_until_repaired(
    run_cli, run_import, release_directory, dataset_directory, corrupt
):
    path = release_directory / "train/objects" / format_list_entry("train", "Field", 90)
    content = path.read_bytes()
    path.write_bytes(corrupt(content))
    result = run_import()
    assert result.exit_code == 1
    assert str(path) in result.stderr
    assert "(0 train, 3 test)" in result.stdout
    (shard_path,) = dataset_directory.rglob("*.zip")
    modification_time_ns = shard_path.stat().st_mtime_ns
    path.write_bytes(content)
    assert run_import().exit_code == 0
    assert shard_path.stat().st_mtime_ns == modification_time_ns
    assert json.loads(run_cli("status", dataset_directory, "--json").stdout)["rendered"] == 7


@pytest.mark.parametrize("has_source_digests", [True, False])
def test_corrected_mask_of_equal_size_replaces_only_its_shard(
    run_import, release_directory, dataset_directory, has_source_digests
):
    run_import()
    if not has_source_digests:  # as in datasets of 0.1.0
        (dataset_directory / "plan/sources.json").unlink()
    test_names = [sample.name for sample in open_dataset(dataset_directory).tuples("test")]
    (mask_path,) = release_directory.glob("train/objects/*/mask_foreground/*.bmp")
    write_box_image(mask_path, 255, box=np.s_[10:110, 70:80])
    for _ in range(2):
        assert run_import().exit_code == 0
        dataset = open_dataset(dataset_directory)
        areas = {render.split: render.mask.sum() for render in dataset.renders()}
        assert areas == {"train": 1000, "test": 2000}
        assert [sample.name for sample in dataset.tuples("test")] == test_names
        assert len(list(dataset_directory.rglob("*.zip"))) == 3


def test_verify_rejects_truncated_views_and_import_restores_them(
    run_cli, run_import, dataset_directory
):
    run_import()
    for path in dataset_directory.glob("panoramas/quarry*/views/*.exr"):
        path.write_bytes(path.read_bytes()[:-9])
    assert "2 panorama files failed" in run_cli("verify", dataset_directory).stderr
    run_import()
    assert run_cli("verify", dataset_directory).exit_code == 0


def test_invalid_image_does_not_stop_other_workers(run_cli, release_directory, dataset_directory):
    (release_directory / "train/objects" / format_list_entry("train", "Field", 90)).write_text("x")
    result = run_cli("import", release_directory, dataset_directory, "--workers", 2)
    assert "(0 train, 3 test)" in result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("../images/../image_45_0.png", "line 5 of"),
        ("/absolute/images/Field/image_45_0.png", "line 5 of"),
        ("Man 0001/images/Field/image_45_135.png", "are missing: 2,"),
    ],
)
def test_invalid_list_is_rejected_before_writing(
    run_import, release_directory, dataset_directory, line, message
):
    with (release_directory / "train/train_list.txt").open("a") as stream:
        stream.write(f"\n{line}")
    assert message in get_error_line(run_import())
    assert not dataset_directory.exists()


def test_incomplete_download_is_reported(run_import, release_directory):
    next((release_directory / "train/background_imgs").iterdir()).unlink()
    (release_directory / "test/test_list.txt").write_text("")
    result = run_import()
    assert result.exit_code == 0
    assert "test_list.txt is empty" in result.stderr
    assert "1 of 4 training views" in result.stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], ("Editorial", "Ann")), (["--licence", "CC0-1.0"], ("CC0-1.0", "Ann"))],
)
def test_second_import_changes_only_given_terms(run_import, dataset_directory, options, expected):
    run_import("--licence", "Editorial", "--credit", "Ann")
    assert run_import(*options).exit_code == 0
    metadata = open_dataset(dataset_directory).metadata
    assets = [entry.asset for entry in (*metadata.models, *metadata.panoramas)]
    assert {(asset.licence, asset.credit) for asset in assets} == {expected}


@pytest.mark.parametrize("name", ["dataset", "formats/imported", "library", "library/library.toml"])
def test_import_refuses_to_overwrite_other_data(
    run_cli, release_directory, stored_directory, tmp_path, name
):
    directory = shutil.copytree(stored_directory, tmp_path / "stored")
    result = run_cli("import", release_directory, directory / name)
    assert "Choose a new directory" in get_error_line(result)


def test_source_without_lists_is_rejected(run_cli, tmp_path, dataset_directory):
    assert "train_list.txt" in get_error_line(run_cli("import", tmp_path, dataset_directory))
