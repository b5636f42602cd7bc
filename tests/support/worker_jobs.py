"""Jobs that fail in various ways, for a worker process to run."""

import ctypes
import os
import time

from shadeforge_core.errors import DiskFullError, InvalidFileError

leaked_blocks = []


def run_action(action):
    """Return the worker's process id, unless `action` prevents that."""
    print(f"about to {action}", flush=True)
    if action == "crash":
        ctypes.string_at(0)
    if action == "hang":
        time.sleep(600)
    if action == "leak":
        leaked_blocks.append(b"x" * 200_000_000)
    if action == "reject":
        raise InvalidFileError("invalid input")
    if action == "fill_disk":
        raise DiskFullError("no space")
    return os.getpid()


def get_visible_gpus():
    return os.environ.get("CUDA_VISIBLE_DEVICES")
