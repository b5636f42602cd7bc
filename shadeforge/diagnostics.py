"""Checks that this machine can render and train."""

import ctypes
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

import numpy as np

from assets_manifest.library import Library
from datagen.dataset.config import Engine
from datagen.dataset.planner import plan_dataset
from datagen.ingest.builtin import add_builtin_panoramas, add_figures
from datagen.rendering.config import Device
from datagen.rendering.devices import find_gpus, find_transport_gpus
from datagen.rendering.renderer import ShardRenderer
from datagen.transport.errors import SystemLibraryError
from shadeforge_core.errors import ResourceError, UserError
from shadeforge_core.resources import get_available_memory_bytes, get_cpu_count
from shadeforge_core.text import format_count, format_duration, format_size
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.worker import Worker, WorkerError

# The shared libraries that bpy links against, and their Debian and Ubuntu packages.
SYSTEM_LIBRARIES = {
    "libXrender.so.1": "libxrender1",
    "libXfixes.so.3": "libxfixes3",
    "libXi.so.6": "libxi6",
    "libxkbcommon.so.0": "libxkbcommon0",
    "libSM.so.6": "libsm6",
    "libGL.so.1": "libgl1",
}
LLVM_INSTRUCTIONS = (
    "Run: sudo apt-get install libllvm19 libatomic1. Without root or those packages, run: "
    "micromamba create -p ~/llvm -c conda-forge libllvm19, and export "
    "DRJIT_LIBLLVM_PATH=~/llvm/lib/libLLVM-19.so LD_PRELOAD=~/llvm/lib/libatomic.so.1"
)
ABSENT_PACKAGE_MESSAGES = {
    "bpy": "Blender's bpy is built only for Python 3.13. To add models or render, install with "
    "`uv tool install --python 3.13 .` in a checkout.",
    "torch": "training and harmonizing need torch",
}
RENDER_CHECKS = ("blender", "libraries", "llvm", "devices", "render")
"""Each needs the previous ones to pass."""
TEST_RENDER_SETTINGS = {"size": "96x72", "samples": 8, "poses": 1, "lightings": 2}


class CheckResult(NamedTuple):
    name: str
    status: Literal["ok", "absent", "FAILED", "-"]
    details: str


def run_checks(device: Device = "auto") -> Iterator[CheckResult]:
    checks: dict[str, Callable[[], str]] = {
        "machine": _describe_machine,
        "blender": lambda: f"bpy {version('bpy')}",
        "libraries": _check_system_libraries,
        "llvm": _check_llvm,
        "devices": partial(_describe_devices, device),
        "render": partial(_check_rendering, device),
        "torch": _check_torch,
        "slurm": lambda: shutil.which("sbatch") or "no sbatch here; only job arrays need it",
    }
    can_render = True
    for name, check in checks.items():
        if name in RENDER_CHECKS and not can_render:
            yield CheckResult(name, "-", "not tried")
            continue
        try:
            result = CheckResult(name, "ok", check())
        except PackageNotFoundError as error:  # a node may be set up only to train, or to render
            result = CheckResult(name, "absent", ABSENT_PACKAGE_MESSAGES[error.name])
        except (UserError, OSError) as error:
            result = CheckResult(name, "FAILED", str(error))
        can_render &= name not in RENDER_CHECKS or result.status == "ok"
        yield result


def _describe_machine() -> str:
    temp_directory = tempfile.gettempdir()
    return (
        f"{format_count(get_cpu_count(), 'core')}, {format_size(get_available_memory_bytes())} of "
        f"memory and {format_size(shutil.disk_usage(temp_directory).free)} in {temp_directory} free"
    )


def _check_system_libraries() -> str:
    missing_packages = []
    for library_name, package in SYSTEM_LIBRARIES.items() if sys.platform == "linux" else ():
        try:
            ctypes.CDLL(library_name)
        except OSError:
            missing_packages.append(package)
    if missing_packages:
        raise ResourceError(
            f"system libraries are missing. Run: sudo apt-get install {' '.join(missing_packages)}"
        )
    return "Blender's system libraries are installed"


def _check_llvm() -> str:
    """Start the transport engine's CPU backend in a worker."""
    try:
        with Worker() as worker:
            worker.call("datagen.transport.backend:activate_backend")
    except (SystemLibraryError, WorkerError) as error:
        raise ResourceError(f"{str(error).rstrip('.')}. {LLVM_INSTRUCTIONS}") from None
    return f"Mitsuba {version('mitsuba')} finds libLLVM"


def _describe_devices(device: Device) -> str:
    return "; ".join(
        f"{engine} on {', '.join(config.device_name for config in configs)}"
        for engine, configs in _find_configs(device).items()
    )


def _find_configs(device: Device) -> dict[Engine, list[WorkerConfig]]:
    """Return one config for each device that each engine would use."""
    return {
        "cycles": find_gpus(device) or [WorkerConfig()],
        "transport": find_transport_gpus(device) or [WorkerConfig()],
    }


def _check_rendering(device: Device) -> str:
    """Render one shard with each engine on each GPU."""
    start_time = monotonic()
    with tempfile.TemporaryDirectory() as temp_directory:
        library = Library(Path(temp_directory) / "library", create=True)
        add_figures(library, 1)
        add_builtin_panoramas(library)
        for engine, configs in _find_configs(device).items():
            settings = TEST_RENDER_SETTINGS | {"engine": engine}
            metadata = plan_dataset(library, Path(temp_directory) / engine, settings).metadata
            for config in configs:
                if failures := ShardRenderer(metadata, library).render(np.array([0]), [config]):
                    raise ResourceError(
                        f"{engine} on {config.device_name}: {failures[0]}. "
                        "Update the driver, or choose another `device`."
                    )
                metadata.get_shard_path(0).unlink()
    return f"both engines rendered a figure, in {format_duration(monotonic() - start_time)}"


def _check_torch() -> str:
    """Run a forward and a backward pass on each GPU, or on the CPU."""
    torch_version = version("torch")
    try:
        import torch

        names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        for device in [f"cuda:{index}" for index in range(len(names))] or ["cpu"]:
            convolution = torch.nn.Conv2d(3, 8, 3, device=device)
            convolution(torch.ones(3, 8, 8, device=device)).sum().backward()
    except (ImportError, OSError, RuntimeError) as error:
        raise ResourceError(f"{error}. Install a torch build that matches the driver.") from None
    return f"torch {torch_version} trains on {', '.join(names) or 'the CPU'}"
