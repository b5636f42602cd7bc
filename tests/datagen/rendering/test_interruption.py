"""Render commands that are killed, signaled or run out of disk space."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from tests.support.polling import wait_until
from tests.support.shard_files import list_shard_paths, read_shard_files

KILL_COUNT = 12


@pytest.fixture
def start_render():
    processes = []

    def start_process(directory, worker_count=1):
        options = ["--device", "cpu", "--workers", str(worker_count)]
        args = [sys.executable, "-m", "shadeforge", "render", directory, *options]
        # Tests that a script runs in the background inherit an ignored SIGINT.
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(subprocess.Popen(args, start_new_session=True, stderr=subprocess.PIPE))
        signal.signal(signal.SIGINT, previous_handler)
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def small_disk_dataset(planned_dataset):
    mount_point = planned_dataset / "shards"
    mount_point.mkdir()
    args = ["mount", "-t", "tmpfs", "-o", "size=80k", "tmpfs", mount_point]
    if not shutil.which("mount") or subprocess.run(args, capture_output=True).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    yield planned_dataset
    subprocess.run(["umount", mount_point], check=True)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_random_kills_of_concurrent_commands_leave_identical_shards(
    run_cli, planned_dataset, reference_dataset, start_render
):
    rng = random.Random(0)
    commands = [start_render(planned_dataset) for _ in range(2)]
    kill_count, shard_counts = 0, set()

    def find_writing_worker(index):
        if len(paths := list_shard_paths(planned_dataset)) > 10:  # keeps work left to interrupt
            for path in rng.sample(paths, 4):
                path.unlink()
        if commands[index].poll() is not None:
            commands[index] = start_render(planned_dataset)
        for worker in psutil.Process(commands[index].pid).children():
            if any(planned_dataset.glob(f"shards/*/*/.*.{worker.pid}.*.partial")):
                return worker

    while kill_count < KILL_COUNT:
        index = kill_count % 2
        worker = wait_until(partial(find_writing_worker, index))
        time.sleep(rng.uniform(0, 0.8))
        # A negative pid is the process group: the command and its worker.
        pid = rng.choice([worker.pid, commands[index].pid, -commands[index].pid])
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
            kill_count += 1
        if pid != worker.pid:
            commands[index].wait()
            commands[index] = start_render(planned_dataset)
        shard_counts.add(len(list_shard_paths(planned_dataset)))
    for command in commands:
        command.wait()
    assert len(shard_counts) > 1
    assert run_cli("render", planned_dataset, "--device", "cpu").exit_code == 0
    assert read_shard_files(planned_dataset) == read_shard_files(reference_dataset)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_stops_all_workers(run_cli, builtin_library, tmp_path, start_render, signal_number):
    directory = tmp_path / "slow"
    run_cli("plan", builtin_library.directory, directory, "--engine", "cycles", "--samples", 65536)
    command = start_render(directory, worker_count=2)
    wait_until(lambda: len(list(directory.glob("shards/*/*/.*.partial"))) == 2)
    workers = psutil.Process(command.pid).children(recursive=True)
    command.send_signal(signal_number)
    _, stderr = command.communicate(timeout=30)
    wait_until(lambda: not any(map(is_running, workers)), timeout_s=30)
    assert command.returncode in (128 + signal_number, -signal.SIGKILL)
    assert b"Traceback" not in stderr
    assert not list_shard_paths(directory)
    assert not (directory / "failures").exists()


def test_full_disk_gives_clear_error_and_no_corrupt_shard(
    run_cli, small_disk_dataset, reference_dataset
):
    result = run_cli("render", small_disk_dataset, "--device", "cpu", "--quiet")
    (line,) = result.stderr.splitlines()
    assert "is full" in line
    shard_files = read_shard_files(small_disk_dataset)
    assert shard_files
    assert shard_files.items() < read_shard_files(reference_dataset).items()
