"""Check and time everything that uses a GPU. It needs no network and no assets."""

import pkgutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import tyro

from benchmarks.gpu.node import Node
from datagen.rendering.config import Device

# Imported on use, because a node may have only bpy or only torch.
# Cycles comes last: on a GPU without prebuilt kernels, its first render takes minutes.
STEPS = {
    "transport-pixels": "rendering:check_transport_pixels",
    "transport-speed": "rendering:time_transport",
    "training-loader": "networks:check_training",
    "training-speed": "networks:time_training",
    "inference-speed": "networks:time_inference",
    "cycles-pixels": "rendering:check_cycles_pixels",
    "cycles-speed": "rendering:time_cycles",
}


def main(
    steps: tuple[str, ...] = tuple(STEPS),
    device: Device = "gpu",
    library: Path | None = None,
    size: str = "640x480",
    dataset: Path | None = None,
) -> None:
    """Run each step, even after another has failed. The exit status is 1 unless all pass.

    Args:
        steps: The steps to run.
        device: As for `render`. cpu only tests this script.
        library: The assets to render. By default, built-in figures and panoramas.
        size: The frame size.
        dataset: The rendered dataset to train on. By default, a small one is rendered.
    """
    if unknown_names := set(steps) - STEPS.keys():
        sys.exit(f"Unknown steps: {', '.join(unknown_names)}. Choose from {', '.join(STEPS)}.")
    failed_names = []
    with tempfile.TemporaryDirectory() as directory:
        node = Node(Path(directory), device, size, library, dataset)
        for name in steps:
            print(f"\n## {name}", flush=True)
            start_time = time.monotonic()
            try:
                has_passed = pkgutil.resolve_name(f"benchmarks.gpu.{STEPS[name]}")(node)
            except (Exception, SystemExit):
                traceback.print_exc()
                has_passed = False
            failed_names += [] if has_passed else [name]
            status = "passed" if has_passed else "FAILED"
            print(f"{name} {status} in {time.monotonic() - start_time:.0f} s", flush=True)
    sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    tyro.cli(main)
