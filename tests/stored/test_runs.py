"""Interrupted runs of every format must resume. Never regenerate these files.

Each archive in runs/ holds a run that was interrupted while training on `make_synthetic_batch`,
and the history and weight norms that the release which wrote it reached at the last step.
"""

import json
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from harmonize.data.dataset import TrainingDataset
from harmonize.training.history import History, load_history
from harmonize.training.record import RunRecord
from harmonize.training.trainer import train_model
from tests.support.training import (
    IN_PROCESS_RUNTIME,
    STORED_DATASET,
    load_run_weights,
    make_synthetic_batch,
)

ARCHIVE_PATHS = sorted(Path(__file__).parent.glob("*/runs/*.zip"))


@pytest.fixture(
    scope="module", params=ARCHIVE_PATHS, ids=lambda path: f"{path.parts[-3]}-{path.stem}"
)
def resumed_run(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(directory)
    record = RunRecord.load(directory / "run.json")

    def read_batch(self, indices):
        return SimpleNamespace(compose=lambda _: make_synthetic_batch(record.network, indices))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(TrainingDataset, "read_batch", read_batch)
        train_model(STORED_DATASET, directory, record.settings, IN_PROCESS_RUNTIME)
    return directory


def test_resumed_run_has_the_stored_losses(resumed_run):
    expected = History.load(resumed_run / "finished-history.json").points
    for entry, expected_entry in zip(load_history(resumed_run).points, expected, strict=True):
        assert entry.losses == pytest.approx(expected_entry.losses, rel=1e-4)


def test_resumed_run_has_the_stored_weight_norms(resumed_run):
    expected = json.loads((resumed_run / "finished-weight-norms.json").read_text())
    norms = {name: float(weight.norm()) for name, weight in load_run_weights(resumed_run).items()}
    assert norms == pytest.approx(expected, rel=1e-4, abs=2e-5)


def test_oldest_run_resumes_with_its_original_command(run_cli, stored_directory, tmp_path):
    run_directory = shutil.copytree(stored_directory / "run", tmp_path / "run")
    args = "--steps 6 --batch 2 --init first.safetensors --precision float32 --workers 1"
    result = run_cli("train", STORED_DATASET, run_directory, *args.split())
    assert result.exit_code == 0, result.stderr
    assert "Continuing from step 4" in result.stderr
    entries = load_history(run_directory).points
    assert entries[:4] == load_history(stored_directory / "run").points
    assert [entry.step for entry in entries[4:]] == [5, 6]


def test_migration_fills_in_the_historical_values_not_the_current_defaults(stored_directory):
    hyperparameters = RunRecord.load(stored_directory / "run" / "run.json").recipe
    assert hyperparameters.figure_jitter == 0
    assert hyperparameters.estimator_decay == 0
    assert hyperparameters.recolour == 0.4


def test_v1_run_refuses_other_data(run_cli, stored_directory, tmp_path):
    run_directory = shutil.copytree(stored_directory / "run", tmp_path / "run")
    record = json.loads((run_directory / "run.json").read_text())
    (run_directory / "run.json").write_text(json.dumps(record | {"data": "0" * 64}))
    args = "--batch 2 --init first.safetensors --precision float32"
    assert "other data" in run_cli("train", STORED_DATASET, run_directory, *args.split()).stderr
