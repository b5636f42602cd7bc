"""Typed stubs for the functions of `datagen.blender`, which run only in worker processes."""

import importlib
import pkgutil
from typing import Any

from shadeforge_core.errors import BlenderUnavailableError
from shadeforge_core.progress import Advance
from shadeforge_core.workers.worker import DEFAULT_TIMEOUT_S, Worker


def call_blender(
    worker: Worker,
    function_name: str,
    *args: Any,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    on_progress: Advance | None = None,
) -> Any:
    """Run "module:function" of `datagen.blender` in `worker`."""
    return worker.call(
        f"{__name__}:_run_job", function_name, args, timeout_s=timeout_s, on_progress=on_progress
    )


def _run_job(function_name: str, args: tuple[Any, ...]) -> Any:
    try:
        importlib.import_module("bpy")
    except ModuleNotFoundError:
        raise BlenderUnavailableError(
            "Blender is not installed: its bpy package is built only for Python 3.13."
        ) from None
    except ImportError as error:
        raise BlenderUnavailableError(
            f"Blender cannot start, because a system library is missing ({error})."
        ) from None
    return pkgutil.resolve_name(f"datagen.blender.{function_name}")(*args)
