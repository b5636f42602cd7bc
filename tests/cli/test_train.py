import os
import signal
import subprocess
import sys
import time

import pytest

from harmonize.training.checkpoint import RunDirectory
from harmonize.training.history import load_history
from harmonize.weights import get_shipped_weights_path
from tests.support.image_layouts import MASK, make_photo, write_png, write_retouchings
from tests.support.training import (
    IN_PROCESS_ARGS,
    SMALL_RUN_ARGS,
    STORED_DATASET,
    compute_max_weight_difference,
    encode_random_panorama,
)

TRAIN_ARGS = ["-m", "shadeforge", "train", STORED_DATASET]
PARAMETRIC_ARGS = ["--model", "parametric", *IN_PROCESS_ARGS]


def wait_for_checkpoint(process, run_directory, previous_step):
    history_path = run_directory / "history.json"
    while not history_path.exists() or load_history(run_directory).points[-1].step <= previous_step:
        assert process.poll() is None
        time.sleep(0.01)


def test_terminated_then_killed_run_equals_an_uninterrupted_one(run_cli, tmp_path):
    whole, resumed, step = tmp_path / "whole", tmp_path / "resumed", 0
    args = ["--steps", "16", "--dropout", "0.1", *SMALL_RUN_ARGS]
    assert run_cli("train", STORED_DATASET, whole, *args, "--workers", 0).exit_code == 0
    command = [sys.executable, *TRAIN_ARGS, resumed, *args, "--checkpoint-minutes", "0"]
    for signal_number, workers, exit_code in (
        (signal.SIGTERM, "1", 143),
        (signal.SIGKILL, "0", -9),
    ):
        with subprocess.Popen([*command, "--workers", workers], start_new_session=True) as process:
            wait_for_checkpoint(process, resumed, step)
            os.killpg(process.pid, signal_number)  # like Slurm, signal the loader too
        assert process.returncode == exit_code
        assert not (resumed / "weights.safetensors").exists()
        step = RunDirectory(resumed).load_checkpoint()["tally"]["step"]
    result = run_cli("train", STORED_DATASET, resumed, *args, "--workers", 0)
    assert f"Continuing from step {step}" in result.stderr
    assert compute_max_weight_difference(resumed, whole) == 0
    assert load_history(resumed).points == load_history(whole).points


@pytest.mark.parametrize(
    "model", ["sidnet-small", "parametric", "tests.support.custom_networks:BackgroundGain"]
)
def test_two_ranks_equal_one(run_cli, tmp_path, model):
    # torchrun's rendezvous listens on every interface, so it gets its own network namespace.
    isolation = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *isolation, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare and ip")
    args = ["--model", model, "--steps", "6", "--precision", "float32", *IN_PROCESS_ARGS]
    assert run_cli("train", STORED_DATASET, tmp_path / "one", *args).exit_code == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    subprocess.run(
        [*isolation, *torchrun, "--master-addr", "127.0.0.1", *TRAIN_ARGS, tmp_path / "two", *args],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
    )
    difference = compute_max_weight_difference(tmp_path / "one", tmp_path / "two")
    print(f"largest weight difference: {difference:.1e}")
    assert difference < 1e-5


def test_unpaired_photos_are_counted(run_cli, tmp_path):
    for index in range(2):
        write_png(tmp_path / "photos" / f"{index}.png", make_photo(index))
        write_png(tmp_path / "photos" / f"{index}_mask.png", MASK)
    args = [*PARAMETRIC_ARGS, "--steps", 2, "--unpaired", tmp_path / "photos"]
    result = run_cli("train", write_retouchings(tmp_path / "pairs", 1), tmp_path / "run", *args)
    assert "2 unpaired photos" in result.stderr
    assert "after 2 steps" in result.stdout


def test_corrupt_image_is_skipped_and_reported_once(run_cli, tmp_path):
    directory = write_retouchings(tmp_path / "pairs", 3)
    (directory / "p1_after.png").write_text("truncated")
    result = run_cli("train", directory, tmp_path / "run", *PARAMETRIC_ARGS, "--steps", 4)
    assert result.exit_code == 0
    assert result.stderr.count("p1_after.png") == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (encode_random_panorama(0)[:900], "noise.exr"),
        (encode_random_panorama(0, scale=0), "black"),
        (None, "holds 0"),
    ],
    ids=["empty", "truncated", "black", "missing"],
)
def test_invalid_panoramas_fail_before_the_run_is_created(run_cli, tmp_path, content, message):
    (directory := tmp_path / "panoramas").mkdir()
    if content is not None:
        (directory / "noise.exr").write_bytes(content)
    result = run_cli("train", STORED_DATASET, tmp_path / "run", "--panoramas", directory)
    assert result.exit_code == 1
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "--model parametric"),
        (["--batch", 0], "--batch"),
        (["--unpaired", "photos"], "--unpaired does not apply to --model sidnet-small"),
        (["--model", "parametric", "--no-render-from-input"], "--render-from-input does not"),
        (["--model", "parametric", "--unpaired", "missing"], "missing is not a directory"),
        (
            ["--model", "parametric", "--init", get_shipped_weights_path("sidnet-small")],
            "holds a sidnet model",
        ),
    ],
)
def test_invalid_arguments_give_a_one_line_error(run_cli, tmp_path, args, message):
    result = run_cli("train", write_retouchings(tmp_path / "pairs", 1), tmp_path / "run", *args)
    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1
    assert message in result.stderr
