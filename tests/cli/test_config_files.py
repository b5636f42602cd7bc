"""`--config`, `--print-config` and `assets split`."""

import json
import shutil

import pytest

from assets_manifest.library import Library
from shadeforge import open_dataset
from tests.support.training import STORED_DATASET, compute_max_weight_difference, train_small_model


def print_config(run_cli, *args):
    result = run_cli(*args, "--print-config")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_flags_override_the_file_even_with_default_values(run_cli, tmp_path):
    path = tmp_path / "train.toml"
    path.write_text("seed = 3\nlearning-rate = 0.5\nrender_from_input = false\nworkers = 5")
    args = ["train", "data", "run", "--config", path, "--seed=0", "--render-from-input"]
    expected = {"seed": 0, "learning_rate": 0.5, "render_from_input": True, "workers": 5}
    assert print_config(run_cli, *args).items() >= expected.items()


@pytest.mark.parametrize(
    "args",
    [
        *(["train", "--model", name] for name in ("sidnet-photo", "parametric", "rainnet", "a:b")),
        ["train", "--preset", "paper", "--bases", 4],
        ["train", "--panoramas", "extra", "--minutes", 3],
        ["plan", "--preset", "paper"],
        ["plan", "--preset", "photo"],
    ],
    ids=str,
)
def test_printed_config_resolves_to_itself(run_cli, tmp_path, args):
    command, path = [args[0], tmp_path / "a", tmp_path / "b"], tmp_path / "config.json"
    expected = print_config(run_cli, *command, *args[1:])
    path.write_text(json.dumps(expected))
    assert print_config(run_cli, *command, "--config", path) == expected
    assert list(tmp_path.iterdir()) == [path]


def test_stored_run_is_a_config_that_repeats_and_resumes_it(run_cli, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train_small_model(first, model="parametric", steps=2, seed=5)
    args = ["--config", first, "--workers", 0, "--device", "cpu"]
    run_cli("train", STORED_DATASET, second, *args)
    assert compute_max_weight_difference(first, second) == 0
    assert "after 3 steps" in run_cli("train", STORED_DATASET, first, *args, "--steps", 3).stdout


@pytest.mark.parametrize("config", [STORED_DATASET, STORED_DATASET / "dataset.json"])
def test_stored_dataset_is_a_config(run_cli, tmp_path, config):
    settings = print_config(run_cli, "plan", "library", tmp_path / "new", "--config", config)
    assert settings == open_dataset(STORED_DATASET).settings.model_dump(mode="json")


def test_misspelled_option_in_a_file_is_named(run_cli, tmp_path):
    (tmp_path / "train.toml").write_text("learning_rat = 0.5")
    result = run_cli("train", "data", "run", "--config", tmp_path / "train.toml")
    assert "Did you mean learning_rate" in result.stderr


@pytest.fixture
def library(stored_directory, tmp_path):
    """Training panoramas a1, a2 (one group) and b, and the test panorama c."""
    library = Library(shutil.copytree(stored_directory / "library", tmp_path / "library"))
    template = next(iter(library.panoramas.values()))
    library.save_assets(
        template.replace(id=name, group=name[0], sha256=str(index) * 64, split=split)
        for index, (name, split) in enumerate(
            {"a1": "train", "a2": "train", "b": "train", "c": "test"}.items()
        )
    )
    return library


@pytest.mark.parametrize(
    ("args", "expected"), [([], ["a1", "a2", "c"]), (["--others", "train"], ["a1", "a2"])]
)
def test_listed_id_moves_its_whole_group(run_cli, library, tmp_path, args, expected):
    (tmp_path / "test.txt").write_text("# the paper's split\r\na1\r\n\r\n")
    run_cli("assets", "split", library.directory, "--test", tmp_path / "test.txt", *args)
    panoramas = Library(library.directory).panoramas
    assert [name for name in ("a1", "a2", "b", "c") if panoramas[name].split == "test"] == expected


@pytest.mark.parametrize(
    ("train_id", "message"), [("a2", "the group a"), ("a1", "Both lists"), ("z", "lacks: z")]
)
def test_conflicting_lists_change_nothing(run_cli, library, tmp_path, train_id, message):
    manifest = library.manifest_path.read_bytes()
    (tmp_path / "test.txt").write_text("a1\nb")
    (tmp_path / "train.txt").write_text(train_id)
    args = ["--test", tmp_path / "test.txt", "--train", tmp_path / "train.txt"]
    assert message in run_cli("assets", "split", library.directory, *args).stderr
    assert library.manifest_path.read_bytes() == manifest
