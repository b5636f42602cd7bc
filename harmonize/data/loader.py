"""The stream of batches. Batch n depends only on the seed and n, however the work is divided."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from harmonize.data.batch import Batch, RawBatch
from harmonize.data.dataset import TrainingDataset
from shadeforge_core.errors import UserError

type WorkerResult = Batch | RawBatch[Batch] | UserError | OSError


@dataclass
class _StepDataset(Dataset[WorkerResult]):
    """Maps a step to one rank's slice of its batch."""

    dataset: TrainingDataset
    batch_size: int
    rank: int
    world_size: int
    device: torch.device

    def __getitem__(self, step: int) -> WorkerResult:
        local_batch_size = self.batch_size // self.world_size
        start = step * self.batch_size + self.rank * local_batch_size
        try:
            raw_batch = self.dataset.read_batch(range(start, start + local_batch_size))
        except (UserError, OSError) as error:
            return error  # DataLoader would wrap a raised error in a traceback
        # A forked worker cannot use the GPU, so the main process composes there.
        return raw_batch.compose(self.device) if self.device.type == "cpu" else raw_batch

    def finish_batch(self, result: WorkerResult) -> Batch:
        if isinstance(result, Exception):
            raise result
        return result if isinstance(result, Batch) else result.compose(self.device)


@contextmanager
def open_data_loader(
    dataset: TrainingDataset,
    *,
    batch_size: int,
    first_step: int,
    device: torch.device,
    worker_count: int,
    rank: int = 0,
    world_size: int = 1,
) -> Iterator[Iterator[Batch]]:
    """Yield an endless iterator of this rank's batches on `device`, from `first_step` on.

    `batch_size` counts the examples of all ranks.
    """
    step_dataset = _StepDataset(dataset, batch_size, rank, world_size, device)
    loader = DataLoader(
        step_dataset,
        batch_size=None,
        sampler=range(first_step, sys.maxsize),
        collate_fn=_keep_result,
        num_workers=worker_count,
        # The default since Python 3.14 would pickle the dataset and import torch again.
        multiprocessing_context="fork" if worker_count else None,
        pin_memory=device.type == "cuda",
        worker_init_fn=_ignore_termination_signals,
        generator=torch.Generator(),  # leaves the global generator's state unchanged
    )
    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)  # OpenCV's thread pool does not survive a fork
    results = iter(loader)
    try:
        yield map(step_dataset.finish_batch, results)
    finally:
        # The workers ignore SIGTERM, and DataLoader has no public way to stop them.
        if worker_count:
            results._shutdown_workers()  # type: ignore[attr-defined]
        cv2.setNumThreads(opencv_thread_count)


def _keep_result[Result](result: Result) -> Result:
    """Replace DataLoader's default conversion, which would turn the specs' arrays into tensors."""
    return result


def _ignore_termination_signals(_worker_id: int) -> None:
    """Slurm and Ctrl-C signal every process, and a dead worker would abort the last checkpoint."""
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, signal.SIG_IGN)
