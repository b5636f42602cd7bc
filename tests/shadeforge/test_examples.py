"""The scripts in examples/ run, and print finite results."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "args", "pattern"),
    [
        ("custom_network", ["run", "2"], r"mine: \d+\.\d+ dB"),
        ("custom_training_loop", ["2"], r"gain: -?\d+\.\d+ dB"),
        ("light_estimation", ["2"], r"median error: \d+\.\d degrees"),
    ],
)
def test_example_runs(dataset_directory, tmp_path, monkeypatch, capsys, name, args, pattern):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name, str(dataset_directory), *args])
    runpy.run_path(str(EXAMPLE_DIRECTORY / f"{name}.py"), run_name="__main__")
    assert re.search(pattern, capsys.readouterr().out)
