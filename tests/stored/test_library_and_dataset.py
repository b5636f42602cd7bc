"""Libraries and datasets of every format version open in every later release."""

import shutil

import numpy as np
import pytest

from shadeforge import open_dataset


@pytest.fixture
def stored_copy(stored_directory, tmp_path):
    for name in ("library", "dataset"):
        shutil.copytree(stored_directory / name, tmp_path / name)
    return tmp_path


def test_stored_dataset_gives_same_tuple(stored_directory):
    target = open_dataset(stored_directory / "dataset").tuples("train")[0].target
    assert target == pytest.approx(np.load(stored_directory / "first-target.npy"), abs=0.01)


def test_stored_dataset_passes_verification(run_cli, stored_copy):
    assert run_cli("verify", stored_copy / "dataset").exit_code == 0


def test_stored_library_plans_same_shards(run_cli, stored_copy, require_blender):
    result = run_cli("plan", stored_copy / "library", stored_copy / "dataset")
    assert "New: 0 renders" in result.stdout
    assert len(list(open_dataset(stored_copy / "dataset").renders())) == 8


def test_verify_reads_ground_of_dataset_without_test_tuples(run_cli, stored_copy):
    (stored_copy / "dataset/panoramas/ground.json").write_text("{")
    assert "ground.json cannot be parsed" in run_cli("verify", stored_copy / "dataset").stderr
