import json
import shutil
import signal

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harmonize.data.dataset import TrainingDataset
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.evaluator import evaluate_model
from harmonize.inference import Harmonizer
from harmonize.training.checkpoint import RunDirectory
from harmonize.training.config import RuntimeConfig, TrainConfig
from harmonize.training.errors import InvalidCheckpointError, NonFiniteLossError, RunLockedError
from harmonize.training.history import load_history
from harmonize.training.monitor import TrainingMonitor
from harmonize.training.trainer import Trainer, train_model
from shadeforge_core.errors import (
    DeviceUnavailableError,
    InvalidArgumentError,
    OutputPathError,
    ResourceError,
)
from tests.support.image_layouts import write_iharmony4, write_retouchings
from tests.support.training import (
    STORED_DATASET,
    compute_max_weight_difference,
    encode_random_panorama,
    load_run_weights,
    send_sigterm_after_step,
    train_small_model,
)


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train_small_model(directory, steps=40)
    return directory


@pytest.fixture(scope="module")
def iharmony4_directory(tmp_path_factory):
    return write_iharmony4(tmp_path_factory.mktemp("iharmony4"), {"HCOCO": 40}, train_count=30)


@pytest.fixture(scope="module")
def parametric_run(iharmony4_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train_small_model(directory, iharmony4_directory, model="parametric", steps=60, light_jitter=0)
    return directory


def test_first_stage_has_the_rendering_losses(finished_run):
    assert set(load_history(finished_run).points[0].losses) == {"shading", "albedo", "image"}


@pytest.mark.parametrize("name", ["albedo", "descriptor"])
def test_sidnet_losses_decrease(finished_run, name):
    entries = load_history(finished_run).points
    values = [entry.losses[name] for entry in entries if name in entry.losses]
    assert np.mean(values[-5:]) < 0.9 * np.mean(values[:5])


def test_tensorboard_has_scalars_and_images(finished_run):
    events = EventAccumulator(str(finished_run / "tensorboard")).Reload()
    assert events.Scalars("loss/image")[-1].step == 40
    assert len(events.Images("figures")) > 0


def test_checkpoint_keys_are_stable(finished_run):
    checkpoint = RunDirectory(finished_run).load_checkpoint()
    assert set(checkpoint) == {"model", "average", "optimizers", "tally", "points", "shards"}


def test_discriminator_loss_decreases(parametric_run):
    entries = load_history(parametric_run).points
    losses = [entry.losses["discriminator"] for entry in entries if entry.stage == 2]
    assert losses[-1] < losses[0]


def test_parametric_model_learns_from_iharmony4(parametric_run, iharmony4_directory):
    config = EvaluationConfig(restraint=False)
    result = evaluate_model(iharmony4_directory, Harmonizer.load(parametric_run), config)
    assert result.get_mean("model", "fmse") < 0.3 * result.get_mean("composite", "fmse")


def test_best_step_has_the_highest_validation_score(parametric_run):
    history = load_history(parametric_run)
    scores = {entry.step: entry.validation_fpsnr or 0 for entry in history.points}
    assert scores[history.best_step] == max(scores.values())
    assert scores[history.best_step] > 20


def test_best_weights_are_saved_instead_of_the_last(tmp_path, monkeypatch):
    scores, validated_weights = iter([10.0, 30.0, 20.0]), []

    def compute_validation_fpsnr(self, model):
        validated_weights.append({key: value.clone() for key, value in model.state_dict().items()})
        return next(scores)

    monkeypatch.setattr(TrainingMonitor, "compute_validation_fpsnr", compute_validation_fpsnr)
    assert train_small_model(tmp_path, steps=3, first_stage_share=0).history.best_step == 2
    torch.testing.assert_close(load_run_weights(tmp_path), validated_weights[1], atol=0, rtol=0)


def test_short_run_validates_no_more_examples_than_it_trains(tmp_path, monkeypatch):
    monkeypatch.setattr(
        TrainingDataset, "load_validation_batches", lambda self, _: [self.load_batch(range(8))]
    )
    entries = train_small_model(tmp_path, steps=10).history.points
    assert [entry.step for entry in entries if entry.validation_fpsnr] == [4, 8, 10]


def test_init_keeps_the_weights_that_are_not_trained(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train_small_model(first, preset="paper", steps=2)
    train_small_model(second, preset="paper", steps=1, init=first, first_stage_share=0)
    before, after = load_run_weights(first), load_run_weights(second)
    changed = {name.split(".")[0] for name in before if not before[name].equal(after[name])}
    assert changed == {"background_encoder"}


def test_sigterm_saves_the_interrupted_step(tmp_path):
    with send_sigterm_after_step(2):
        result = train_small_model(tmp_path, steps=10)
    assert result.stop_signal == signal.SIGTERM
    assert RunDirectory(tmp_path).load_checkpoint()["tally"]["step"] == 3


def test_resumed_adversarial_run_equals_an_uninterrupted_one(tmp_path):
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    train_small_model(whole, model="parametric", steps=8)
    with send_sigterm_after_step(5):
        assert train_small_model(resumed, model="parametric", steps=8).stop_signal
    train_small_model(resumed, model="parametric", steps=8)
    assert load_history(resumed).points == load_history(whole).points
    assert compute_max_weight_difference(resumed, whole) == 0


def test_run_resumed_without_a_budget_keeps_its_own(tmp_path):
    with send_sigterm_after_step(1):
        train_small_model(tmp_path, steps=4)
    assert train_small_model(tmp_path).history.points[-1].step == 4


def test_time_budget_ends_the_run(tmp_path):
    result = train_small_model(tmp_path, minutes=1e-9)
    assert result.history.points[-1].step == 1
    assert result.weights_path.exists()


def test_non_finite_loss_stops_the_run(tmp_path):
    with pytest.raises(NonFiniteLossError, match="not finite at step"):
        train_small_model(tmp_path, steps=20, learning_rate=1e30)
    assert not (tmp_path / "weights.safetensors").exists()


def raise_gpu_out_of_memory():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    "allocate", [raise_gpu_out_of_memory, lambda: torch.empty(1 << 58), lambda: np.empty(1 << 58)]
)
def test_failed_allocation_names_the_batch_size(tmp_path, monkeypatch, allocate):
    monkeypatch.setattr(Trainer, "compute_gradients", lambda self, batch: allocate())
    with pytest.raises(ResourceError, match="`batch` 2"):
        train_small_model(tmp_path)


def test_step_that_exceeds_the_available_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("harmonize.training.trainer.get_available_memory_bytes", lambda: 1 << 20)
    with pytest.raises(ResourceError, match="cpu ran out of memory"):
        train_small_model(tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_auto_device_refuses_the_cpu_in_a_gpu_job(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(DeviceUnavailableError, match="SLURM_JOB_GPUS"):
        train_model(STORED_DATASET, tmp_path, TrainConfig(steps=1))


def test_outdated_weights_of_an_extended_run_are_reported(tmp_path, caplog):
    train_small_model(tmp_path, steps=1)
    with send_sigterm_after_step(1):
        train_small_model(tmp_path, steps=4)
    Harmonizer.load(tmp_path)
    assert "has not finished again" in caplog.text
    train_small_model(tmp_path)
    caplog.clear()
    Harmonizer.load(tmp_path)
    assert caplog.text == ""


def test_compile_option_compiles_the_objective(tmp_path, monkeypatch):
    graphs, compile_function = [], torch.compile

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph

    def compile_without_code_generation(function, **options):
        return compile_function(function, backend=record_graph, **options)

    monkeypatch.setattr(torch, "compile", compile_without_code_generation)
    config = TrainConfig(model="parametric", steps=1, batch=2, crop_px=64, first_stage_share=0.9)
    train_model(STORED_DATASET, tmp_path, config, RuntimeConfig(workers=0, compile="on"))
    assert graphs


def test_other_options_leave_a_run_unchanged(finished_run):
    contents = {path: path.read_bytes() for path in finished_run.iterdir() if path.is_file()}
    with pytest.raises(OutputPathError, match="`seed` 0"):
        train_small_model(finished_run, seed=1)
    assert {path: path.read_bytes() for path in contents} == contents


def test_weights_without_a_checkpoint_are_not_overwritten(tmp_path):
    (tmp_path / "weights.safetensors").write_text("original")
    with pytest.raises(OutputPathError, match="no run that can be resumed"):
        train_small_model(tmp_path, steps=1)
    assert (tmp_path / "weights.safetensors").read_text() == "original"


def test_locked_run_is_refused(tmp_path):
    with RunDirectory(tmp_path).acquire_lock(), pytest.raises(RunLockedError):
        train_small_model(tmp_path, steps=1)


@pytest.mark.parametrize("key", ["model", "shards"])
def test_checkpoint_of_another_run_is_refused(finished_run, tmp_path, key):
    run = RunDirectory(shutil.copytree(finished_run, tmp_path / "run"))
    run.save_checkpoint(run.load_checkpoint() | {key: {}})
    with pytest.raises(InvalidCheckpointError, match="does not belong to"):
        train_small_model(run.path)


def test_resume_refuses_changed_ground(finished_run, tmp_path):
    run_directory = shutil.copytree(finished_run, tmp_path / "run")
    dataset_directory = shutil.copytree(STORED_DATASET, tmp_path / "dataset")
    ground_path = dataset_directory / "panoramas" / "ground.json"
    annotations = json.loads(ground_path.read_text())
    annotations["panoramas"]["meadow"]["polygons"][0]["outline"][0][0] += 20
    ground_path.write_text(json.dumps(annotations))
    with pytest.raises(InvalidArgumentError, match="other data"):
        train_small_model(run_directory, dataset_directory, steps=41)


def test_resume_accepts_only_the_same_panoramas(tmp_path):
    run_directory, panorama_path = tmp_path / "run", tmp_path / "panoramas" / "noise.exr"
    options = {"panoramas": panorama_path.parent, "panorama_views": 2}
    panorama_path.parent.mkdir()
    panorama_path.write_bytes(encode_random_panorama(0))
    train_small_model(run_directory, steps=1, **options)
    entry = train_small_model(run_directory, steps=2, **options).history.points[-1]
    assert "elsewhere" in entry.losses
    panorama_path.write_bytes(encode_random_panorama(1))
    with pytest.raises(InvalidArgumentError, match="`panoramas` differ"):
        train_small_model(run_directory, steps=3, **options)


def test_resume_accepts_only_the_same_photos(tmp_path):
    run_directory, pair_directory = tmp_path / "run", write_retouchings(tmp_path / "pairs", 3)
    for step_count in (1, 2):
        train_small_model(run_directory, pair_directory, model="parametric", steps=step_count)
    write_retouchings(pair_directory, 4)
    with pytest.raises(InvalidArgumentError, match="other data"):
        train_small_model(run_directory, pair_directory, model="parametric", steps=3)
