"""Progress reporting. As with `logging`, the library reports and the application displays."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

Advance = Callable[[int], None]
"""Adds to the count of finished items."""
ProgressHandler = Callable[[str, int], AbstractContextManager[Advance]]
"""Displays one task, given its label and its total item count."""

_handlers: list[ProgressHandler] = []
job_listeners: list[Advance] = []
"""In a worker process, the callback that forwards `report_progress` to the parent."""


def track_progress(label: str, total: int) -> AbstractContextManager[Advance]:
    """Start a task of `total` items. Without a handler, nothing is displayed."""
    return _handlers[-1](label, total) if _handlers else nullcontext(lambda count: None)


@contextmanager
def use_progress_handler(handler: ProgressHandler) -> Iterator[None]:
    _handlers.append(handler)
    try:
        yield
    finally:
        _handlers.remove(handler)


def report_progress(count: int = 0) -> None:
    """In a worker, add `count` finished items to the current job and reset its timeout."""
    for listener in job_listeners:
        listener(count)
