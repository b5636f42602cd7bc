"""Scores say which tuples they are of, and exclude the assets that the weights trained on."""

import json
import shutil

import numpy as np
import pytest

from assets_manifest.schema import Panorama
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.evaluator import create_evaluator, evaluate_model
from harmonize.inference import Harmonizer
from harmonize.training_assets import AssetIdentities, TrainingAssets
from harmonize.weights import get_shipped_weights_path, load_model
from shadeforge import open_dataset
from tests.support.known_models import write_sidnet_weights
from tests.support.synthetic_dataset import write_synthetic_dataset
from tests.support.training import encode_random_panorama, train_small_model

CONFIG = EvaluationConfig(lpips="off", precision="float32")


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    return write_synthetic_dataset(directory, 3, 4, size="96x72", poses=2)


@pytest.fixture(scope="module")
def run_directory(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train_small_model(directory, dataset_directory, steps=1)
    return directory


def copy_with_group(dataset_directory, output_directory, asset_id, group):
    """Return a copy of the dataset in which the asset belongs to `group`."""
    metadata = open_dataset(shutil.copytree(dataset_directory, output_directory)).metadata
    text = metadata.paths.manifest_path.read_text()
    text = text.replace(f'"group": "{asset_id}"', f'"group": "{group}"')
    metadata.paths.manifest_path.write_text(text)
    return output_directory


def copy_without_first_shard(dataset_directory, output_directory, split):
    dataset = open_dataset(shutil.copytree(dataset_directory, output_directory))
    dataset.metadata.get_shard_path(dataset.tuples(split).get_target(0).shard).unlink()
    return len(dataset.tuples(split)) - len(open_dataset(output_directory).tuples(split))


def test_own_test_split_has_no_overlap(dataset_directory, run_directory):
    result = evaluate_model(dataset_directory, Harmonizer.load(run_directory), CONFIG)
    assert result.protocol.overlap == ([], [], 0, True, [])


def test_trained_location_is_reported_and_left_out(
    run_cli, dataset_directory, run_directory, tmp_path
):
    moved = copy_with_group(
        dataset_directory, tmp_path / "a", "test_panorama_0", "Train_Panorama_0"
    )
    panoramas = [sample.panorama for sample in open_dataset(moved).tuples("test")]
    result = run_cli("evaluate", moved, "--weights", run_directory, "--lpips", "off", "--json")
    table = json.loads(result.stdout)
    assert "test_panorama_0" in result.stderr
    assert f"of {len(panoramas)} tuples remain, given the training data of model." in result.stderr
    assert table["protocol"]["overlap"]["tuples"] == panoramas.count("test_panorama_0")
    assert table["model"]["all"]["tuples"] == panoramas.count("test_panorama_1")


def test_split_of_only_trained_people_is_marked_as_invalid(
    run_cli, dataset_directory, run_directory, tmp_path
):
    moved = copy_with_group(dataset_directory, tmp_path / "a", "test_model_0", "train_model_1")
    result = run_cli("evaluate", moved, "--weights", run_directory, "--lpips", "off", "--limit", 1)
    assert "test_model_0" in result.stderr
    assert "not a valid test" in result.stdout


def test_keep_overlap_scores_every_tuple(dataset_directory, run_directory, tmp_path):
    moved = copy_with_group(
        dataset_directory, tmp_path / "a", "test_panorama_0", "train_panorama_0"
    )
    config = CONFIG.replace(keep_overlap=True)
    source = create_evaluator(moved, Harmonizer.load(run_directory), config).source
    assert len(source) == len(open_dataset(moved).tuples("test"))


def test_weights_record_extra_panoramas_and_the_assets_of_init(run_directory, tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra" / "qwantani_noon_1k.exr").write_bytes(encode_random_panorama(0))
    options = {"init": run_directory, "panoramas": tmp_path / "extra", "panorama_views": 1}
    train_small_model(tmp_path / "run", steps=1, **options)
    names = load_model(tmp_path / "run").training_assets.panoramas.names
    assert {"qwantani", "train_panorama_0", "meadow"} <= set(names)


def test_renamed_copy_is_recognized_by_its_hash(dataset_directory):
    asset = open_dataset(dataset_directory).metadata.models[0].asset
    assets = TrainingAssets(models=AssetIdentities.from_assets([asset]))
    assert assets.matches_asset(asset.replace(file="other.glb", group="other"))


def test_shipped_weights_record_their_locations():
    fields = {"sha256": "0" * 64, "split": "test", "lighting": "sunny", "width_px": 4096}
    panorama = Panorama(id="a", group="a", file="kloofendal_misty_morning_4k.exr", **fields)
    assert load_model(get_shipped_weights_path()).training_assets.matches_asset(panorama)


def test_weights_without_a_record_are_reported(dataset_directory, tmp_path, caplog):
    harmonizer = Harmonizer.load(write_sidnet_weights(tmp_path / "old.safetensors"))
    assert create_evaluator(dataset_directory, harmonizer, CONFIG).source.overlap.unchecked
    assert "do not record" in caplog.text


def test_half_rendered_test_split_is_reported(dataset_directory, run_directory, tmp_path, caplog):
    missing_count = copy_without_first_shard(dataset_directory, tmp_path / "half", "test")
    whole, half = (
        evaluate_model(directory, Harmonizer.load(run_directory), CONFIG.replace(limit=1)).to_dict()
        for directory in (dataset_directory, tmp_path / "half")
    )
    assert half["protocol"]["missing_tuples"] == missing_count
    assert half["protocol"]["digest"] != whole["protocol"]["digest"]
    assert f"{missing_count} of its planned tuples" in caplog.text


def test_half_rendered_training_split_is_reported(dataset_directory, tmp_path, caplog):
    missing_count = copy_without_first_shard(dataset_directory, tmp_path / "half", "train")
    train_small_model(tmp_path / "run", tmp_path / "half", steps=1)
    assert json.loads((tmp_path / "run/run.json").read_text())["missing_tuples"] == missing_count
    assert "were not rendered" in caplog.text


def test_validation_on_training_people_is_reported(tmp_path, caplog):
    directory = write_synthetic_dataset(tmp_path / "dataset", 2, 12, size="96x72")
    train_small_model(tmp_path / "run", directory, steps=1)
    assert "Validation reuses training people" in caplog.text


def test_authors_protocol_applies_the_gain_to_the_placed_figure(dataset_directory, tmp_path):
    harmonizer = Harmonizer.load(write_sidnet_weights(tmp_path / "w.safetensors", (0.5,) * 3))
    config = CONFIG.replace(protocol="authors", limit=1)
    evaluator = create_evaluator(dataset_directory, harmonizer, config)
    (example,) = evaluator.source
    (image,) = evaluator.methods["model"]([example])
    is_opaque = example.mask > 0.999
    expected = (example.composite[is_opaque] + 0.02) * 0.5 - 0.02
    assert np.abs(image[is_opaque] - expected).mean() < 0.02
    np.testing.assert_allclose(image[example.mask == 0], example.composite[example.mask == 0], 1e-3)


def test_authors_protocol_gives_the_network_a_clean_background(dataset_directory, tmp_path):
    train_small_model(tmp_path, dataset_directory, preset="paper", steps=1)
    harmonizer, inputs = Harmonizer.load(tmp_path), []
    harmonizer.model.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    evaluate_model(dataset_directory, harmonizer, CONFIG.replace(protocol="authors", limit=1))
    blue = inputs[0].background[0, 2]  # constant in a synthetic panorama
    assert float(blue.max() - blue.min()) < 1e-3
