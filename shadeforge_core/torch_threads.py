"""torch's intra-op thread count. Separate from `resources`, because it imports torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def limit_torch_threads(max_count: int) -> Iterator[None]:
    """Apply `max_count`, at least 1, to this thread and to those that start in this context."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(max(min(max_count, previous_count), 1))
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
