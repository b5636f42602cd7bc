"""Job arrays on the Slurm that .ci/start-slurm runs on loopback, never on the user's cluster."""

import getpass
import os
import re
import shlex
import subprocess

import psutil
import pytest

from tests.support.polling import wait_until
from tests.support.shard_files import read_shard_files


@pytest.fixture
def run_slurm(monkeypatch):
    if not (config_path := os.environ.get("TEST_SLURM_CONF")):
        pytest.skip("needs the Slurm of .ci/start-slurm, named in TEST_SLURM_CONF")
    monkeypatch.setenv("SLURM_CONF", config_path)

    def run_command(*args):
        return subprocess.run(args, capture_output=True, text=True, check=True).stdout

    yield run_command
    run_command("scancel", "--user", getpass.getuser())


def find_render_process(directory, part):
    """Return the render command of a task, once it has started a worker."""
    for process in psutil.process_iter(["cmdline"]):
        if {str(directory), part} <= set(process.info["cmdline"] or ()) and process.children():
            return process


def test_array_completes_although_tasks_are_killed(
    run_cli, run_slurm, planned_dataset, reference_dataset
):
    options = ("--parts", 3, "--partition", "main", "--time", "30")
    stdout = run_cli("submit", planned_dataset, *options).stdout
    job_id = re.search(r"job (\d+): 3 tasks", stdout)[1]

    wait_until(lambda: find_render_process(planned_dataset, "1/3")).kill()  # as the OOM killer does
    wait_until(lambda: find_render_process(planned_dataset, "2/3"))
    run_slurm("scancel", "--batch", "--signal=USR1", f"{job_id}_2")  # as the time limit does
    wait_until(lambda: find_render_process(planned_dataset, "3/3"))
    run_slurm("scancel", f"{job_id}_3")
    wait_until(lambda: not run_slurm("squeue", "--noheader"))
    assert "Restarts=1" in run_slurm("scontrol", "show", "job", f"{job_id}_2")

    assert "1 task of 3" in run_cli("submit", planned_dataset, "--parts", 3).stdout
    wait_until(lambda: not run_slurm("squeue", "--noheader"))
    assert read_shard_files(planned_dataset) == read_shard_files(reference_dataset)
    assert "Nothing is left" in run_cli("submit", planned_dataset).stdout
    assert not list(planned_dataset.parent.rglob("injected"))


def test_queued_tasks_are_found_despite_squeue_filters(
    run_cli, run_slurm, planned_dataset, monkeypatch
):
    run_cli("submit", planned_dataset, "--parts", 3, "--sbatch", "hold")
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    assert "already queued" in run_cli("submit", planned_dataset, "--parts", 3).stdout


def test_part_count_must_match_queued_array(run_cli, run_slurm, planned_dataset):
    run_cli("submit", planned_dataset, "--parts", 3, "--sbatch", "hold")
    assert "--parts 3" in run_cli("submit", planned_dataset, "--parts", 4).stderr


def test_part_count_above_max_array_size_is_rejected(run_cli, run_slurm, planned_dataset):
    assert "at most 1,000" in run_cli("submit", planned_dataset, "--parts", 1001).stderr


def test_amd_container_gets_rocm_flag(run_cli, planned_dataset, tmp_path):
    (image_path := tmp_path / "render.sif").touch()
    options = ("--gpus", 1, "--device", "hip", "--image", image_path)
    assert "exec --rocm" in run_cli("submit", planned_dataset, "--dry-run", *options).stdout


def test_slurm_error_is_reported(run_cli, run_slurm, planned_dataset):
    (line,) = run_cli("submit", planned_dataset, "--partition", "nowhere").stderr.splitlines()
    assert "nowhere" in line


def test_dry_run_shows_gpus_and_container(run_cli, planned_dataset, tmp_path):
    (image_path := tmp_path / "my image.sif").touch()
    options = ("--gpus", "a100:2", "--account", "lab; rm", "--sbatch", "qos=low")
    result = run_cli("submit", planned_dataset, "--dry-run", "--image", image_path, *options)
    command, script = result.stdout.split("\n", 1)
    assert set(shlex.split(command)) >= {
        "--gres=gpu:a100:2",
        "--cpus-per-task=16",
        "--account=lab; rm",
        "--array=1-15",
        "--qos=low",
    }
    render_args = shlex.split(next(line for line in script.splitlines() if "apptainer" in line))
    assert set(render_args) >= {"--nv", str(image_path), str(planned_dataset), "gpu"}
    assert not (planned_dataset / "logs").exists()
