"""Running many jobs on a few worker processes."""

import itertools
import pickle
import queue
import tempfile
import threading
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from shadeforge_core.errors import ResourceError, UserError
from shadeforge_core.progress import track_progress
from shadeforge_core.resources import (
    get_available_memory_bytes,
    get_cpu_count,
    retain_freed_memory,
)
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.worker import Worker, WorkerError

MAX_ATTEMPTS = 2
# A worker with this many consecutive failures probably has a broken GPU, and would drain the queue.
MAX_CONSECUTIVE_FAILURES = 8
MAX_RESIDENT_BYTES = 5 << 29
MAX_JOBS_PER_PROCESS = 500  # bounds the leaks that RSS does not show, such as GPU memory
# A signal that stops the command may reach a worker first, which is no reason to retry.
RETRY_DELAY_S = 0.2
SHUTDOWN_TIMEOUT_S = 3.0

MAX_INGEST_WORKERS = 6
MIN_JOBS_PER_INGEST_WORKER = 4  # fewer do not amortize the import of bpy
TASK_WORKER_MEMORY_BYTES = 400 << 20


class WorkerPoolError(ResourceError):
    """Jobs fail because of their workers, not because of their inputs."""


class _PooledWorker(Worker):
    def __init__(self, config: WorkerConfig) -> None:
        super().__init__(config)
        self.job_count = 0
        self.failed_groups: list[Hashable] = []
        """One entry for each failure since the last success that counts against this worker."""
        self.busy_lock = threading.Lock()


class WorkerPool:
    """One worker for each config, each fed by a joblib thread. A pool runs one `map`."""

    def __init__(self, configs: Sequence[WorkerConfig]) -> None:
        self._workers = [_PooledWorker(config) for config in configs]
        self._idle_workers: queue.LifoQueue[_PooledWorker] = queue.LifoQueue()
        for worker in reversed(self._workers):
            self._idle_workers.put(worker)
        self._stopping = threading.Event()
        self._succeeded_groups: set[Hashable] = set()
        self._fatal_error: Exception | None = None

    def map[Job, Result](
        self,
        function: Callable[[Worker, Job], Result],
        jobs: Iterable[Job],
        get_group: Callable[[Job], Hashable] = id,
    ) -> Generator[tuple[Job, Result | UserError | WorkerError]]:
        """Yield each job with its result or error, in order. Close the generator to stop early.

        A WorkerError is retried once. A ResourceError or an unexpected exception stops all workers
        and is raised. Jobs of one group share an input that may be broken, so that a group that
        has never succeeded counts against a worker only once.
        """
        from joblib import Parallel, delayed

        pending_jobs = itertools.takewhile(lambda _: not self._stopping.is_set(), jobs)
        parallel = Parallel(len(self._workers), "threading", return_as="generator", batch_size=1)
        outcomes = parallel(
            delayed(self._run_job)(function, job, get_group(job)) for job in pending_jobs
        )
        try:
            for outcome in outcomes:
                if outcome is None:
                    break
                yield outcome
            if self._fatal_error:
                raise self._fatal_error
        finally:
            self._terminate_workers()
            for _ in outcomes:  # joblib warns about a generator that is not exhausted
                pass
            for worker in self._workers:
                if worker.busy_lock.acquire(timeout=SHUTDOWN_TIMEOUT_S):
                    worker.stop()
                    worker.busy_lock.release()

    def _run_job[Job, Result](
        self, function: Callable[[Worker, Job], Result], job: Job, group: Hashable
    ) -> tuple[Job, Result | UserError | WorkerError] | None:
        """Return None if the pool stopped before the job finished."""
        worker = self._acquire_worker()
        if worker is None:
            return None
        try:
            with worker.busy_lock:
                result = self._call_with_retry(function, worker, job)
                if self._stopping.is_set() and isinstance(result, Exception):
                    return None
                self._release_worker(worker, result, group)
            return job, result
        except Exception as error:
            self._fatal_error = self._fatal_error or error
            self._terminate_workers()
            return None

    def _acquire_worker(self) -> _PooledWorker | None:
        while not self._stopping.is_set():
            with suppress(queue.Empty):
                return self._idle_workers.get(timeout=RETRY_DELAY_S)
        return None

    def _call_with_retry[Job, Result](
        self, function: Callable[[Worker, Job], Result], worker: Worker, job: Job
    ) -> Result | UserError | WorkerError:
        attempt_count = 0
        while True:
            attempt_count += 1
            try:
                return function(worker, job)
            except ResourceError:
                raise
            except UserError as error:
                return error
            except WorkerError as error:
                if self._stopping.wait(RETRY_DELAY_S) or attempt_count == MAX_ATTEMPTS:
                    return error

    def _release_worker(self, worker: _PooledWorker, result: object, group: Hashable) -> None:
        """Return `worker` to the idle queue, unless it has failed too many consecutive jobs."""
        if not isinstance(result, Exception):
            self._succeeded_groups.add(group)
            worker.failed_groups.clear()
        elif isinstance(result, WorkerError) and (
            group in self._succeeded_groups or group not in worker.failed_groups
        ):
            worker.failed_groups.append(group)
        worker.job_count += 1
        if (
            worker.job_count % MAX_JOBS_PER_PROCESS == 0
            or worker.get_resident_bytes() > MAX_RESIDENT_BYTES
        ):
            worker.stop()
        if len(worker.failed_groups) < MAX_CONSECUTIVE_FAILURES:
            self._idle_workers.put(worker)
        elif all(len(other.failed_groups) >= MAX_CONSECUTIVE_FAILURES for other in self._workers):
            raise WorkerPoolError(
                f"every worker failed {MAX_CONSECUTIVE_FAILURES} consecutive jobs. "
                f"The last error was: {result}."
            )

    def _terminate_workers(self) -> None:
        self._stopping.set()
        for worker in self._workers:
            worker.terminate()


def map_workers[Job, Result](
    function: Callable[[Worker, Job], Result], jobs: Sequence[Job]
) -> Generator[tuple[Job, Result | UserError]]:
    """Run `WorkerPool.map` on a CPU pool that is sized for short Blender jobs."""
    worker_count = min(get_cpu_count(), MAX_INGEST_WORKERS, len(jobs) // MIN_JOBS_PER_INGEST_WORKER)
    with closing(
        WorkerPool([WorkerConfig()] * max(worker_count, 1)).map(function, jobs)
    ) as results:
        for job, result in results:
            yield job, UserError(f"{job}: {result}") if isinstance(result, WorkerError) else result


def collect_worker_results[Job, Result](
    label: str, function: Callable[[Worker, Job], Result], jobs: Sequence[Job]
) -> list[Result]:
    """Run `map_workers` with progress under `label`, and raise the first error."""
    if not jobs:
        return []
    results = []
    with (
        track_progress(label, len(jobs)) as advance,
        closing(map_workers(function, jobs)) as outcomes,
    ):
        for _, result in outcomes:
            if isinstance(result, UserError):
                raise result
            results.append(result)
            advance(1)
    return results


def map_processes[Job, Result](
    task: Callable[[Job], Result], jobs: Sequence[Job], worker_count: int | None = None
) -> Generator[tuple[Job, Result]]:
    """Yield each job with `task(job)`, in order. `task` is pickled once for all jobs."""
    worker_count = worker_count or min(
        get_cpu_count(), get_available_memory_bytes() // TASK_WORKER_MEMORY_BYTES
    )
    worker_count = min(worker_count, len(jobs))
    if worker_count <= 1:
        retain_freed_memory()
        yield from ((job, task(job)) for job in jobs)
        return
    with tempfile.NamedTemporaryFile(prefix="shadeforge-") as task_file:
        pickle.dump(task, task_file)
        task_file.flush()

        def call_task(worker: Worker, job: Job) -> Result:
            return worker.call(f"{__name__}:_run_task", task_file.name, job)

        with closing(WorkerPool([WorkerConfig()] * worker_count).map(call_task, jobs)) as results:
            for job, result in results:
                if isinstance(result, WorkerError):
                    raise WorkerPoolError(f"a worker failed twice: {result}. Try `workers` 1.")
                if isinstance(result, UserError):
                    raise result
                yield job, result


def _run_task(task_path: str, job: Any) -> Any:
    return _load_task(task_path)(job)


@lru_cache(maxsize=1)
def _load_task(task_path: str) -> Callable[[Any], Any]:
    retain_freed_memory()
    return pickle.loads(Path(task_path).read_bytes())
