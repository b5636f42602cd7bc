"""Data-parallel training under torchrun. A process started without it is rank 0 of 1."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor, nn

from datagen.rendering.devices import find_granting_variable
from harmonize.config import Device
from harmonize.devices import select_device
from shadeforge_core.errors import DeviceUnavailableError

# The other ranks wait in a collective while rank 0 validates and saves.
COLLECTIVE_TIMEOUT = timedelta(minutes=30)


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def reduce_mean(self, values: Tensor) -> Tensor:
        """Return the mean over all ranks. Overwrites `values`."""
        if self.world_size > 1:
            dist.all_reduce(values)
        return values / self.world_size

    def broadcast_object[T](self, value: T) -> T:
        """Return rank 0's `value` on every rank."""
        objects = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(objects)
        return objects[0]

    def wait_for_main_process(self) -> None:
        self.broadcast_object(None)

    def reduce_gradients(self, module: nn.Module) -> None:
        """Average the gradients of `module` over all ranks in one all-reduce.

        Unlike DistributedDataParallel, this leaves the backward pass free of collectives, so that
        a CUDA graph can capture it.
        """
        if self.world_size == 1:
            return
        gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
        means = self.reduce_mean(torch.cat([gradient.flatten() for gradient in gradients]))
        chunks = means.split([gradient.numel() for gradient in gradients])
        torch._foreach_copy_(gradients, list(map(Tensor.view_as, chunks, gradients)))


@contextmanager
def init_distributed(device_name: Device) -> Iterator[DistributedContext]:
    """Select this rank's device, and join the process group if torchrun started several ranks."""
    device = select_device(device_name, int(os.environ.get("LOCAL_RANK", 0)))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    elif device_name == "auto" and (name := find_granting_variable(os.environ)):
        raise DeviceUnavailableError(
            f"{name} gives this job a GPU, and torch finds none. Check the driver and that torch "
            "is a CUDA build, or use `device` cpu."
        )
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(device)
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)
    try:
        local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        yield DistributedContext(device, dist.get_rank(), dist.get_world_size(), local_world_size)
    finally:
        dist.destroy_process_group()
