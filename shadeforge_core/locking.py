"""Inter-process locks on directories."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

logger = logging.getLogger(__name__)

LOCK_WARNING_DELAY_S = 2


@contextmanager
def lock_directory(directory: Path, lock_name: str = ".lock") -> Iterator[None]:
    """Hold a lock file in `directory`, which is created. Logs a warning if the wait is long."""
    lock = FileLock(directory / lock_name)
    try:
        lock.acquire(LOCK_WARNING_DELAY_S)
    except Timeout:
        logger.warning("Waiting for another process that has locked %s.", directory)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
