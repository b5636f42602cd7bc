"""Exporting a `--preset paper` dataset as IllumHarmony, and importing it again."""

import json
import shutil

import imageio.v3 as iio
import numpy as np
import OpenEXR
import py360convert
import pytest

from datagen.formats.illumharmony.importer import import_illumharmony
from shadeforge import open_dataset
from tests.support import skies
from tests.support.cli_errors import get_error_line
from tests.support.paper_dataset import SUN_COLUMN

FIELD_OF_VIEW_DEG, FRAME_SHAPE = (90, 73.7), (120, 160)


@pytest.fixture(scope="module")
def imported_without_extras(illumharmony_export, tmp_path_factory):
    directory = tmp_path_factory.mktemp("without-extras")
    ignore = shutil.ignore_patterns("shadeforge")
    shutil.copytree(illumharmony_export, directory / "source", ignore=ignore)
    import_illumharmony(directory / "source", directory / "data", worker_count=1)
    return directory / "data"


def read_exr(path):
    return OpenEXR.File(str(path)).channels()["RGB"].pixels


def test_test_tuples_survive_within_8_bit_rounding(paper_dataset, imported_dataset):
    originals = list(open_dataset(paper_dataset).tuples("test"))
    assert len(originals) == 8
    assert max(sample.backdrop.max() for sample in originals) > 1
    assert max((sample.albedo * sample.shading).max() for sample in originals) > 1
    copies = open_dataset(imported_dataset).tuples("test")
    for expected, actual in zip(originals, copies, strict=True):
        for name in ("composite", "target", "mask"):
            assert np.abs(getattr(actual, name) - getattr(expected, name)).max() < 1.5 / 255
        for name in ("model", "panorama", "lighting"):
            assert getattr(actual, name) == getattr(expected, name)
        assert np.abs(actual.background - expected.background).max() < 0.6 / 255
        np.testing.assert_allclose(actual.illumination, expected.illumination, 1e-3, 1e-12)
        assert actual.foot_azimuth_deg == pytest.approx(expected.foot_azimuth_deg)


def test_placement_without_extras_is_within_3_pixels(paper_dataset, imported_without_extras):
    originals = open_dataset(paper_dataset).tuples("test")
    copies = open_dataset(imported_without_extras).tuples("test")
    for samples in zip(originals, copies, strict=True):
        expected, actual = (np.argwhere(sample.mask > 0.5) for sample in samples)
        assert actual.mean(axis=0) == pytest.approx(expected.mean(axis=0), abs=3)
        assert np.ptp(actual[:, 0]) == pytest.approx(np.ptp(expected[:, 0]), abs=3)


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("fixture_name", ["imported_dataset", "imported_without_extras"])
def test_sun_direction_agrees_with_backdrop(request, fixture_name, split):
    yaw_steps = []
    for sample in open_dataset(request.getfixturevalue(fixture_name)).tuples(split):
        red, green, _ = sample.backdrop[90, 79:81].mean(axis=0) / 0.1 - 1.1
        # The sun's angle to the right of the view direction.
        bearing = 2 * np.pi * (SUN_COLUMN + 0.5) / skies.WIDTH_PX - np.arctan2(green, red)
        yaw_steps.append(round(np.degrees(bearing) % 360 / 45 - 0.5))
        rows, columns = np.nonzero(sample.mask > 0.5)
        sunlight = sample.shading[rows, columns, 2]
        centroid_offset = np.average(columns, weights=sunlight) - columns.mean()
        assert centroid_offset * np.sign(np.sin(bearing)) > 0.01 * np.ptp(columns)
        sun_position = sample.illumination[..., 2].sum(axis=0).argmax() / 128
        assert sun_position == pytest.approx((bearing / (2 * np.pi) + 0.5) % 1, abs=0.02)
    assert sorted(yaw_steps) == list(range(8))


def test_theta_follows_authors_loader(illumharmony_export):
    """The loader rolls the panorama right by 180 degrees plus theta, which centers the view."""
    directory = illumharmony_export / "test"
    panorama = read_exr(directory / "illum_maps/compass_test.exr")
    width = panorama.shape[1]
    ground = np.zeros(panorama.shape[:2], np.float32)
    ground[:, round(10 / 360 * width) : round(330 / 360 * width)] = 1
    for theta_deg in range(0, 360, 45):
        rolled = np.roll(np.dstack([panorama, ground]), (180 + theta_deg) * width // 360, axis=1)
        expected = py360convert.e2p(rolled, FIELD_OF_VIEW_DEG, 0, 0, FRAME_SHAPE)[60:]
        suffix = f"2.2_{theta_deg}_0_90.png"
        background = iio.imread(directory / f"background_imgs/compass_test_{suffix}")[60:]
        assert np.abs(background / 255 - expected[..., :3] ** (1 / 2.2)).max() < 0.01
        mask = iio.imread(directory / f"placement_binary_masks/compass_test/background_{suffix}")
        assert not mask[:60].any()
        assert ((mask[60:] > 0) == (expected[..., 3] > 0.5)).mean() > 0.98


def test_imported_dataset_is_trained_on_and_scored(run_cli, imported_dataset, tmp_path):
    options = "--preset", "paper", "--model", "sidnet-small", "--batch", 2, "--workers", 0
    run_directory = tmp_path / "run"
    assert run_cli("train", imported_dataset, run_directory, "--steps", 2, *options).exit_code == 0
    options = "--weights", run_directory, "--json", "--lpips", "off"
    scores = json.loads(run_cli("evaluate", imported_dataset, *options).stdout)
    errors = [
        np.square(sample.composite - sample.target)[sample.mask > 0.5].mean()
        for sample in open_dataset(imported_dataset).tuples("test")
    ]
    expected_db = np.mean(-10 * np.log10(errors))
    assert scores["composite"]["sunny"]["fpsnr"] == pytest.approx(expected_db, abs=0.5)
    assert np.isfinite(scores["model"]["all"]["fpsnr"])


def test_imported_dataset_can_be_inspected(run_cli, imported_dataset, tmp_path):
    status = json.loads(run_cli("status", imported_dataset, "--json").stdout)
    assert status["planned"] == 16
    assert status["rendered"] == 16
    assert run_cli("verify", imported_dataset).exit_code == 0
    assert run_cli("preview", imported_dataset, tmp_path / "sheet.png", "--count", 2).exit_code == 0
    assert run_cli("report", imported_dataset, tmp_path / "report.html").exit_code == 0


@pytest.mark.parametrize("args", [["render"], ["submit"], ["verify", "--against-cycles", 1]])
def test_imported_dataset_cannot_be_rendered(run_cli, imported_dataset, args):
    assert "was imported" in get_error_line(run_cli(*args, imported_dataset))


def test_imported_dataset_cannot_be_planned(run_cli, paper_dataset, imported_dataset):
    result = run_cli("plan", paper_dataset.with_name("library"), imported_dataset)
    assert "was imported" in get_error_line(result)


def test_second_export_has_same_lists_and_credits(
    run_export, illumharmony_export, imported_dataset, output_directory
):
    assert run_export(imported_dataset, "illumharmony").exit_code == 0
    directories = illumharmony_export, output_directory
    expected, actual = (json.loads((path / "card.json").read_text()) for path in directories)
    assert actual["models"] == expected["models"]
    assert actual["tuples"] == expected["tuples"]
    expected, actual = ((path / "test/test_list.txt").read_text() for path in directories)
    assert actual == expected


def test_export_uses_field_of_view_of_format(run_export, tiny_dataset, output_directory):
    assert "recomputed" in run_export(tiny_dataset, "illumharmony").stderr
    assert json.loads((output_directory / "card.json").read_text())["settings"]["fov_x_deg"] == 90
    directory = output_directory / "test"
    _, _, name, image_name = (directory / "test_list.txt").read_text().split()[1].split("/")
    theta_deg = int(image_name.removesuffix(".png").split("_")[2])
    panorama = read_exr(directory / f"illum_maps/{name}.exr")
    view = py360convert.e2p(panorama, FIELD_OF_VIEW_DEG, 180 - theta_deg, 0, FRAME_SHAPE)
    actual = iio.imread(directory / f"background_imgs/{name}_2.2_{theta_deg}_0_90.png") / 255
    errors = actual - view.clip(0, 1) ** (1 / 2.2)
    assert np.abs(errors.reshape(12, 10, 16, 10, 3).mean(axis=(1, 3))).max() < 0.08
