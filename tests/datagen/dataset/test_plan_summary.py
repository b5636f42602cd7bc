"""Counts of usable tuples, and the notes on backdrops."""

import json

import pytest

from assets_manifest.schema import GroundPolygon
from datagen.dataset.manifest import GroundAnnotations
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.plan_summary import get_backdrop_warnings
from datagen.dataset.reader import open_dataset
from tests.support.synthetic_dataset import GROUND, write_synthetic_dataset


def test_status_counts_the_tuples_that_the_reader_yields(tmp_path, run_cli):
    dataset = open_dataset(write_synthetic_dataset(tmp_path, 2, size="32x24"))
    planned = {split: len(dataset.tuples(split)) for split in ("train", "val", "test")}
    dataset.metadata.get_shard_path(int(dataset.metadata.get_split_mask("train").argmax())).unlink()
    rendered = {split: len(open_dataset(tmp_path).tuples(split)) for split in planned}
    status = json.loads(run_cli("status", tmp_path, "--json").stdout)
    assert status["tuples"] == {"planned": planned, "rendered": rendered}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        # The panoramas are 512 px wide. At 90 degrees, the focal length is half a frame.
        ({"size": "320x24", "fov_x_deg": 90}, None),
        ({"size": "400x24", "fov_x_deg": 90}, "up to 2.5 times"),
        ({"size": "96x72", "framing": "half", "fov_x_range_deg": (20, 20)}, "up to 3.3 times"),
    ],
)
def test_enlargement_above_two_is_reported(tmp_path, settings, expected):
    metadata = DatasetMetadata.load(write_synthetic_dataset(tmp_path, 1, **settings))
    notes = [note for note in get_backdrop_warnings(metadata) if "enlarge" in note]
    assert [expected in note for note in notes] == ([True] if expected else [])


def test_panorama_whose_ground_no_figure_reaches_is_named(tmp_path):
    metadata = DatasetMetadata.load(write_synthetic_dataset(tmp_path, 1, size="32x24"))
    distant = GroundPolygon(outline=((-180, -2), (180, -2), (180, -4), (-180, -4)))
    grounds = GroundAnnotations.load(metadata.paths.ground_path).panoramas
    grounds["train_panorama_1"] = GROUND.replace(polygons=(distant,))
    GroundAnnotations(panoramas=grounds).save(metadata.paths.ground_path)
    (note,) = get_backdrop_warnings(metadata)
    assert "as its backdrop: train_panorama_1." in note
