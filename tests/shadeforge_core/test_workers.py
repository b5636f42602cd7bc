import math
from contextlib import closing

import psutil
import pytest

from shadeforge_core.errors import DiskFullError, InvalidFileError
from shadeforge_core.workers import pool
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.pool import WorkerPool, WorkerPoolError, map_processes
from shadeforge_core.workers.threads import map_threads
from shadeforge_core.workers.worker import WorkerError

RUN_ACTION = "tests.support.worker_jobs:run_action"


def call_action(worker, action):
    worker.call(RUN_ACTION, "start")  # keeps the process's start-up out of the short timeout
    return worker.call(RUN_ACTION, action, timeout_s=0.5 if action == "hang" else 60)


def run_actions(actions):
    return [result for _, result in WorkerPool([WorkerConfig()]).map(call_action, actions)]


def fail_on_broken_device(worker, job):
    if worker.config.backend == "broken" or job == "broken model":
        raise WorkerError("failed")
    return worker.config.backend


@pytest.fixture
def no_retry_delay(monkeypatch):
    monkeypatch.setattr(pool, "RETRY_DELAY_S", 0.001)


def test_crash_is_reported_with_log_and_next_job_runs():
    error, pid = run_actions(["crash", "work"])
    assert "Segmentation fault" in str(error)
    assert "about to crash" in error.log
    assert isinstance(pid, int)


def test_hang_times_out():
    assert "no progress" in str(run_actions(["hang"])[0])


def test_failed_job_is_attempted_twice(no_retry_delay):
    attempts = []

    def fail_job(worker, job):
        attempts.append(job)
        raise WorkerError("failed")

    list(WorkerPool([WorkerConfig()]).map(fail_job, "ab"))
    assert attempts == list("aabb")


def test_user_error_is_returned_and_keeps_process():
    first_pid, error, second_pid = run_actions(["work", "reject", "work"])
    assert isinstance(error, InvalidFileError)
    assert first_pid == second_pid


def test_resource_error_stops_pool():
    with pytest.raises(DiskFullError):
        run_actions(["work", "fill_disk", "hang"])


def test_leaking_process_is_replaced(monkeypatch):
    monkeypatch.setattr(pool, "MAX_RESIDENT_BYTES", 150_000_000)
    pids = run_actions(["work", "leak", "work"])
    assert pids[0] == pids[1]
    assert pids[1] != pids[2]


def test_closing_generator_kills_busy_workers():
    results = WorkerPool([WorkerConfig()] * 2).map(
        lambda worker, action: worker.call(RUN_ACTION, action), ["work", "hang", "hang", "hang"]
    )
    with closing(results):
        _, pid = next(results)
    assert not psutil.pid_exists(pid)


def test_each_worker_starts_with_its_environment():
    def read_gpus(worker, _):
        actual = worker.call("tests.support.worker_jobs:get_visible_gpus")
        return worker.config.environment["CUDA_VISIBLE_DEVICES"], actual

    configs = [WorkerConfig(environment={"CUDA_VISIBLE_DEVICES": name}) for name in "012"]
    pairs = {pair for _, pair in WorkerPool(configs).map(read_gpus, range(6))}
    assert pairs == {("0", "0"), ("1", "1"), ("2", "2")}


def test_broken_worker_is_retired(no_retry_delay):
    configs = [WorkerConfig("broken"), WorkerConfig("cpu")]
    results = WorkerPool(configs).map(fail_on_broken_device, range(2000), get_group=int)
    failure_count = sum(isinstance(result, WorkerError) for _, result in results)
    assert 0 < failure_count <= pool.MAX_CONSECUTIVE_FAILURES


def test_pool_fails_when_every_worker_is_retired(no_retry_delay):
    with pytest.raises(WorkerPoolError, match="8 consecutive jobs"):
        list(WorkerPool([WorkerConfig("broken")]).map(fail_on_broken_device, range(20), int))


def test_one_broken_group_does_not_retire_worker(no_retry_delay):
    jobs = ["broken model"] * 20 + ["valid model"]
    results = list(WorkerPool([WorkerConfig()]).map(fail_on_broken_device, jobs, get_group=str))
    assert results[-1] == ("valid model", "cpu")


@pytest.mark.parametrize("worker_count", [1, 2])
def test_map_processes_keeps_job_order(worker_count):
    results = map_processes(math.factorial, [5, 3, 4], worker_count)
    assert list(results) == [(5, 120), (3, 6), (4, 24)]


def test_map_threads_keeps_item_order():
    assert list(map_threads(abs, range(0, -50, -1))) == list(range(50))
