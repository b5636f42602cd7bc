"""The Blender jobs that list GPUs and render shards."""

from pathlib import Path

from datagen.blender_client import call_blender
from datagen.dataset.shard import Passes
from datagen.dataset.shard_spec import ShardSpec
from shadeforge_core.progress import Advance
from shadeforge_core.workers.config import Gpu
from shadeforge_core.workers.worker import Worker


def list_gpus(worker: Worker, backend: str) -> list[Gpu]:
    return call_blender(worker, "devices:list_gpus", backend)


def render_shard(
    worker: Worker, spec: ShardSpec, prepared_path: Path, timeout_s: float, on_progress: Advance
) -> None:
    """Write `spec.path`. `on_progress` counts lightings, each of which resets the timeout."""
    args = spec, prepared_path, worker.config
    call_blender(
        worker, "render_jobs:render_shard", *args, timeout_s=timeout_s, on_progress=on_progress
    )


def path_trace_first_lighting(
    worker: Worker, spec: ShardSpec, prepared_path: Path, timeout_s: float
) -> Passes:
    args = spec, prepared_path, worker.config
    return call_blender(worker, "render_jobs:path_trace_first_lighting", *args, timeout_s=timeout_s)
