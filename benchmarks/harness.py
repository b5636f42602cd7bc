"""Running the real commands in subprocesses, and measuring their time and memory."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

SAMPLE_INTERVAL_S = 0.5


class Measurement(NamedTuple):
    wall_s: float
    cpu_s: float
    """Of the command and all of its workers."""
    peak_mb: float
    """Of its largest process."""
    worker_mb: list[float]
    """The resident size of its largest worker, sampled every SAMPLE_INTERVAL_S."""


def measure_command(
    *args: object, cpus: set[int] | None = None, checkout: Path | None = None
) -> Measurement:
    return measure_python("-m", "shadeforge", *args, cpus=cpus, checkout=checkout)


def measure_python(
    *args: object,
    cpus: set[int] | None = None,
    stop_condition: Callable[[], bool] | None = None,
    checkout: Path | None = None,
) -> Measurement:
    """Run Python until it exits or `stop_condition` holds, with the packages of `checkout` if set.

    A child's peak memory starts at its parent's, so call this from a small process.
    """
    start_time, worker_mb, was_stopped = time.monotonic(), [], False
    process = subprocess.Popen(
        [sys.executable, *(["-P"] if checkout else []), *map(str, args)],
        stdout=subprocess.DEVNULL,
        env=os.environ | ({"PYTHONPATH": str(checkout.resolve())} if checkout else {}),
        preexec_fn=(lambda: os.sched_setaffinity(0, cpus)) if cpus else None,
    )
    while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
        if time.monotonic() - start_time > len(worker_mb) * SAMPLE_INTERVAL_S:
            with suppress(psutil.Error):
                workers = psutil.Process(process.pid).children()
                resident_bytes = (worker.memory_info().rss for worker in workers)
                worker_mb.append(max(resident_bytes, default=0) / 1e6)
            if stop_condition and not was_stopped and (was_stopped := stop_condition()):
                os.kill(process.pid, signal.SIGTERM)
        time.sleep(0.02)
    _, status, usage = wait_result
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode and not was_stopped:
        raise SystemExit(f"{' '.join(map(str, args))} failed")
    cpu_s = usage.ru_utime + usage.ru_stime
    return Measurement(time.monotonic() - start_time, cpu_s, usage.ru_maxrss / 1024, worker_mb)
