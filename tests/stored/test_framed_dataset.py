"""A framed dataset of format 2 keeps its plan, tuples and labels. Never regenerate it."""

import numpy as np
import pytest

from datagen.dataset.motion import MotionPoses
from datagen.dataset.plan import Plan
from datagen.dataset.plan_builder import extend_plan
from datagen.dataset.reader import open_dataset
from datagen.dataset.verification import verify_dataset

FIELD_NAMES = (
    *("composite", "target", "normals", "depth_m", "camera_matrix", "camera_to_world"),
    *("sun_direction", "sun_fraction", "spherical_harmonics"),
)


@pytest.fixture(scope="module")
def framed_directory(stored_directory):
    return stored_directory.parent / "2/framed"


@pytest.fixture(scope="module")
def dataset(framed_directory):
    return open_dataset(framed_directory / "dataset")


def test_tuples_match_the_stored_ones(dataset, framed_directory):
    samples = list(dataset.tuples("train"))
    with np.load(framed_directory / "tuples.npz") as expected:
        for name in FIELD_NAMES:
            actual = [getattr(sample, name) for sample in samples]
            np.testing.assert_allclose(actual, expected[name], atol=0.01, err_msg=name)


def test_settings_give_the_stored_plan(dataset):
    plan = extend_plan(Plan(), dataset.metadata.manifest)
    np.testing.assert_array_equal(plan.shards, dataset.metadata.plan.shards)


def test_every_file_is_valid(dataset):
    assert not verify_dataset(dataset.metadata).errors


def test_motion_poses_load(dataset):
    assert MotionPoses.load(dataset.metadata.get_shard_spec(0).motion_path).pose_count == 16
