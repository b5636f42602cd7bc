"""Turning a lack of memory into an error, before the kernel kills the process."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from shadeforge_core.errors import ResourceError

ALLOCATION_FAILURES = ("can't allocate memory", "Unable to allocate", "Insufficient memory")
"""The messages of torch, numpy and OpenCV. A loader process reports them under other types."""
ACTIVATION_MEMORY_FRACTION = 0.8
"""The rest is for the gradients and temporary tensors of the backward pass."""


@contextmanager
def limit_activation_memory(available_bytes: float) -> Iterator[None]:
    """Raise MemoryError once the tensors that autograd saves do not fit in `available_bytes`."""
    storage_sizes: dict[int, int] = {}

    def count_tensor(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        storage_sizes[storage.data_ptr()] = storage.nbytes()
        if sum(storage_sizes.values()) > ACTIVATION_MEMORY_FRACTION * available_bytes:
            raise MemoryError
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count_tensor, lambda tensor: tensor):
        yield


@contextmanager
def translate_memory_errors(device: torch.device, batch_size: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_memory_error = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (is_memory_error or any(text in str(error) for text in ALLOCATION_FAILURES)):
            raise
        raise ResourceError(
            f"{device} ran out of memory with `batch` {batch_size}. Start a run with a smaller "
            "`batch` or `crop_px`, or divide the batch over more devices."
        ) from None
