"""`shadeforge.train`, `load_model` and `--model package.module:factory`."""

import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import shadeforge
from harmonize.training.history import load_history
from tests.support.custom_networks import BackgroundGain, NormalizedCnn, WrongShape
from tests.support.image_layouts import MASK, make_photo, write_iharmony4, write_png
from tests.support.training import (
    IN_PROCESS_ARGS,
    compute_max_weight_difference,
    load_run_weights,
    send_sigterm_after_step,
)

OPTIONS = {"batch": 2, "crop_px": 64, "device": "cpu", "workers": 0}
FACTORY = "tests.support.custom_networks:NormalizedCnn"


@pytest.fixture(scope="module")
def run_directory(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    shadeforge.train(dataset_directory, directory, model=FACTORY, steps=4, **OPTIONS)
    return directory


def test_module_learns_and_receives_the_weights(tmp_path):
    directory = write_iharmony4(tmp_path / "pairs", {"HCOCO": 40}, train_count=8)
    network = BackgroundGain()
    options = OPTIONS | {"steps": 40, "learning_rate": 0.1, "light_jitter": 0}
    trained = shadeforge.train(directory, tmp_path / "run", model=network, **options)
    table = shadeforge.evaluate(directory, {"mine": trained}, restraint=False)
    assert table["mine"]["all"]["fmse"] < 0.5 * table["composite"]["all"]["fmse"]
    assert network.exponent == load_run_weights(tmp_path / "run")["network.exponent"]


def test_running_statistics_are_saved(run_directory):
    assert load_run_weights(run_directory)["network.layers.1.num_batches_tracked"] == 4


def test_resumed_run_equals_an_uninterrupted_one(dataset_directory, run_directory, tmp_path):
    with send_sigterm_after_step(1), pytest.raises(SystemExit):
        shadeforge.train(dataset_directory, tmp_path, model=FACTORY, steps=4, **OPTIONS)
    shadeforge.train(dataset_directory, tmp_path, model=NormalizedCnn(), **OPTIONS)
    assert compute_max_weight_difference(tmp_path, run_directory) == 0


def test_loaded_model_changes_only_the_figure(run_directory):
    result = shadeforge.load_model(run_directory, NormalizedCnn())(make_photo(0), MASK)
    np.testing.assert_array_equal((result != make_photo(0)).any(2) & (MASK == 0), False)
    assert (result != make_photo(0)).any()


def test_apply_takes_the_factory(run_cli, run_directory, tmp_path):
    paths = [tmp_path / name for name in ("photo.png", "mask.png", "result.png")]
    write_png(paths[0], make_photo(0))
    write_png(paths[1], MASK)
    run_cli("apply", *paths, "--weights", run_directory, "--model", FACTORY)
    expected = shadeforge.load_model(run_directory, FACTORY)(make_photo(0), MASK)
    np.testing.assert_array_equal(Image.open(paths[2]), expected)


def test_commands_import_only_the_network_that_is_named(
    run_cli, dataset_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "my_net.py").write_text(f"from {FACTORY.replace(':', ' import ')} as Net\n")
    model_args = ["--model", "my_net:Net"]
    run_cli("train", dataset_directory, "run", *model_args, "--steps", 1, *IN_PROCESS_ARGS)
    del sys.modules["my_net"]
    for args in (
        ["evaluate", dataset_directory, "--weights", "run"],
        ["compare", dataset_directory, "run"],
        ["train", dataset_directory, "other", "--config", "run"],
    ):
        assert "my_net:Net" in run_cli(*args).stderr
        assert "my_net" not in sys.modules
    evaluated = run_cli("evaluate", dataset_directory, "--weights", "run", *model_args, "--json")
    compared = run_cli("compare", dataset_directory, "run", *model_args, "--json")
    assert json.loads(compared.stdout)["run"] == json.loads(evaluated.stdout)["model"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (torch.nn.Conv2d(3, 3, 1), r"expected forward\(composite, mask\)"),
        (WrongShape(), r"returned \(2, 1, 64, 32\)"),
        ("absent_module:build", "cannot be imported"),
        ("builtins:object", "expected a torch.nn.Module"),
        ("torch.nn:Conv2d", "without arguments"),
        ("unet", "package.module:factory"),
    ],
)
def test_invalid_network_is_explained(dataset_directory, tmp_path, model, message):
    with pytest.raises(shadeforge.UserError, match=message):
        shadeforge.train(dataset_directory, tmp_path, model=model, steps=1, **OPTIONS)


@pytest.mark.parametrize("model", ["dovenet", "rainnet"])
def test_baseline_trains_with_its_discriminators(dataset_directory, tmp_path, model):
    options = OPTIONS | {"steps": 2, "width": 4, "adversarial_weight": 0.01}
    shadeforge.train(dataset_directory, tmp_path, model=model, **options)
    assert set(load_history(tmp_path).points[-1].losses) == {
        "image",
        "adversarial",
        "discriminator",
    }
    assert shadeforge.evaluate(dataset_directory, {"run": tmp_path})["run"]["all"]["gain_db"] != 0
