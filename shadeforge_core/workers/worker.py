"""A child process that runs functions for its parent, which therefore never imports bpy."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any, Self

import psutil

from shadeforge_core.progress import Advance
from shadeforge_core.workers.config import WorkerConfig

# Workers share the cores, and single-threaded reductions give the same sums on every machine.
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
DEFAULT_TIMEOUT_S = 600.0
LOG_TAIL_BYTES = 16_000

ReplyQueue = queue.SimpleQueue[tuple[str, Any]]


class WorkerError(Exception):
    """A job raised an unexpected exception, or its process died or timed out."""

    def __init__(self, reason: str, log: str = "") -> None:
        super().__init__(reason)
        self.log = log


class Worker:
    """The process starts on the first call, and again after a WorkerError or `stop`."""

    def __init__(self, config: WorkerConfig | None = None) -> None:
        self.config = config or WorkerConfig()
        self._process: subprocess.Popen[bytes] | None = None
        self._start_lock = threading.Lock()
        self._is_terminated = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(
        self,
        function_name: str,
        *args: Any,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        on_progress: Advance | None = None,
    ) -> Any:
        """Run "module:function" in the child, and re-raise its UserError or OSError here.

        The job fails after `timeout_s` without a result or a call of `report_progress`.
        """
        process = self._process or self._start_process()
        assert process.stdin is not None
        self._log.truncate(0)
        with suppress(BrokenPipeError):  # _read_replies reports the exit
            # Pickled twice, so that the child imports the job's modules on its main thread.
            process.stdin.write(pickle.dumps(pickle.dumps((function_name, args))))
            process.stdin.flush()
        kind, value = self._wait_for_reply(timeout_s, on_progress)
        if kind == "result":
            return value
        if kind == "error":
            raise value
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        log = self._log.read().decode(errors="replace")
        self.stop()
        raise WorkerError(value, log)

    def get_resident_bytes(self) -> int:
        try:
            return int(psutil.Process(self._process.pid).memory_info().rss) if self._process else 0
        except psutil.Error:
            return 0

    def terminate(self) -> None:
        """Kill the process from any thread. The running call and all later ones fail."""
        with self._start_lock:
            self._is_terminated = True
            if process := self._process:
                process.kill()

    def stop(self) -> None:
        """Kill the process and remove its temporary files. No call may be running."""
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            assert process.stdin is not None
            with suppress(BrokenPipeError):
                process.stdin.close()
            self._log.close()
            self._temp_directory.cleanup()

    def _start_process(self) -> subprocess.Popen[bytes]:
        with self._start_lock:
            if self._is_terminated:
                raise WorkerError("the worker was terminated")
            self._temp_directory = tempfile.TemporaryDirectory(prefix="shadeforge-")
            self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
            self._replies = ReplyQueue()
            temp_path = self._temp_directory.name
            environment = os.environ | SINGLE_THREAD_ENVIRONMENT | dict(self.config.environment)
            process = self._process = subprocess.Popen(
                # -P keeps the working directory, which may shadow our packages, out of sys.path.
                [sys.executable, "-P", "-m", "shadeforge_core.workers.child", temp_path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=environment | {"TMPDIR": temp_path},
            )
        threading.Thread(target=_read_replies, args=(process, self._replies), daemon=True).start()
        return process

    def _wait_for_reply(self, timeout_s: float, on_progress: Advance | None) -> tuple[str, Any]:
        while True:
            try:
                kind, value = self._replies.get(timeout=timeout_s)
            except queue.Empty:
                return "failure", f"the worker made no progress for {timeout_s:g} s"
            if kind != "progress":
                return kind, value
            if on_progress:
                on_progress(value)


def _read_replies(process: subprocess.Popen[bytes], replies: ReplyQueue) -> None:
    assert process.stdout is not None
    with process.stdout, suppress(EOFError, pickle.UnpicklingError):
        while True:
            replies.put(pickle.load(process.stdout))
    code = process.wait()
    cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
    replies.put(("failure", f"the worker died with {cause}"))
