"""Rendering procedural scenes into a directory of panoramas."""

from collections.abc import Sequence
from pathlib import Path

from datagen.blender_client.procedural import render_procedural_panorama
from datagen.procedural.errors import SceneRenderError
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.imaging.exr_io import encode_exr
from shadeforge_core.workers.pool import collect_worker_results
from shadeforge_core.workers.worker import Worker, WorkerError


def get_panorama_path(directory: Path, seed: int, index: int) -> Path:
    return directory / f"place_{seed}_{index:05d}.exr"


def list_missing_panoramas(directory: Path, seed: int, count: int) -> list[int]:
    """Return the indices below `count` that have no file in `directory`."""
    return [
        index for index in range(count) if not get_panorama_path(directory, seed, index).exists()
    ]


def render_panoramas(directory: Path, seed: int, indices: Sequence[int]) -> None:
    """Render the scenes `indices` of `seed`, each into its own file."""

    def write_panorama(worker: Worker, index: int) -> None:
        path = get_panorama_path(directory, seed, index)
        try:
            panorama = render_procedural_panorama(worker, seed, index)
        except WorkerError as error:
            raise SceneRenderError(
                f"{path} could not be rendered ({error}). Completed panoramas are kept: "
                "retry, or use another `seed`."
            ) from None
        write_bytes_atomic(path, encode_exr(panorama))

    collect_worker_results("Rendering panoramas", write_panorama, indices)
