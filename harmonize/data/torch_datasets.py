"""Tuples as torch datasets, for training loops outside this package."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from datagen.dataset.reader import Sample, Tuples
from datagen.dataset.sampler import EpochSampler
from datagen.dataset.tuple_slice import TupleSlice
from harmonize.preprocessing import to_tensor
from shadeforge_core.errors import InvalidArgumentError

IMAGE_FIELDS = frozenset(
    {"composite", "target", "mask", "background", "albedo", "shading", "source_shading"}
    | {"backdrop", "illumination", "shadow", "normals", "depth_m"}
)

Item = dict[str, Any]
"""The fields of a `Sample`. Arrays are float32 tensors, and images are (channel, height, width)."""


class TupleDataset(Dataset[Item]):
    """A map-style dataset of this rank's share of `tuples`. It needs no DistributedSampler.

    All ranks have the same length, so the last ones may repeat one of the first tuples.
    `rank` and `world_size` default to those of torch.distributed or torchrun.
    """

    def __init__(
        self, tuples: Tuples | TupleSlice, rank: int | None = None, world_size: int | None = None
    ) -> None:
        self.tuples = tuples
        self.rank, self.world_size = _resolve_rank(rank, world_size)
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # for persistent workers

    def set_epoch(self, epoch: int) -> None:
        """Select the sources and placements. Epoch 0 has those of `tuples[index]`."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return -(-len(self.tuples) // self.world_size)

    def __getitem__(self, index: int) -> Item:
        index = (range(len(self))[index] * self.world_size + self.rank) % len(self.tuples)
        return _load_item(self.tuples, index, int(self._epoch))


class TupleStream(IterableDataset[Item]):
    """An endless, shuffled stream of `tuples`, divided among all ranks and loader workers.

    Each epoch has a new order, new sources and new placements. `start` skips that many tuples,
    summed over ranks, so that a resumed run does not repeat the first ones.
    """

    def __init__(
        self,
        tuples: Tuples | TupleSlice,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        start: int = 0,
    ) -> None:
        if not len(tuples):
            raise InvalidArgumentError("`tuples` is empty, expected at least one tuple.")
        self.tuples, self.start = tuples, start
        self.rank, self.world_size = _resolve_rank(rank, world_size)

    def __iter__(self) -> Iterator[Item]:
        worker = get_worker_info()
        worker_index, worker_count = (worker.id, worker.num_workers) if worker else (0, 1)
        first_index = self.start + worker_index * self.world_size + self.rank
        sampler = EpochSampler(len(self.tuples), self.tuples.seed)
        for stream_index in itertools.count(first_index, worker_count * self.world_size):
            yield _load_item(self.tuples, *sampler.locate_item(stream_index))


def _load_item(tuples: Tuples | TupleSlice, index: int, epoch: int) -> Item:
    sample: Sample = tuples.compose_sample(tuples.get_spec(index, epoch))
    return {name: _convert_field(name, value) for name, value in sample._asdict().items()}


def _convert_field(name: str, value: Any) -> Any:
    if name in IMAGE_FIELDS:
        return to_tensor(value).contiguous()
    return value if isinstance(value, str) else torch.from_numpy(np.array(value, np.float32))


def _resolve_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if dist.is_initialized():
        default_rank, default_size = dist.get_rank(), dist.get_world_size()
    else:
        default_rank = int(os.environ.get("RANK", 0))
        default_size = int(os.environ.get("WORLD_SIZE", 1))
    if rank is None:
        rank = 0 if world_size == 1 else default_rank
    world_size = default_size if world_size is None else world_size
    if not 0 <= rank < world_size:
        raise InvalidArgumentError(
            f"`rank` is {rank}, expected 0 to `world_size` {world_size} - 1."
        )
    return rank, world_size
