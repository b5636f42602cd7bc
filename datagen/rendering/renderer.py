"""Rendering a dataset's missing shards."""

import errno
import logging
import secrets
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from assets_manifest.library import MANIFEST_NAME, Library
from datagen.blender_client.rendering import render_shard
from datagen.dataset.config import Engine
from datagen.dataset.cost_model import (
    estimate_core_seconds,
    estimate_disk_bytes,
    estimate_transport_bytes,
    get_part_mask,
)
from datagen.dataset.digests import splitmix64
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.plan import ENGINES
from datagen.ingest.model_import import prepare_missing_models
from datagen.rendering.config import Device
from datagen.rendering.devices import create_worker_configs, find_transport_gpus
from datagen.rendering.errors import LibraryNotFoundError, RenderFailedError
from datagen.rendering.throughput import record_throughput
from shadeforge_core.atomic_io import remove_stale_temp_files, write_bytes_atomic
from shadeforge_core.errors import DiskFullError, InvalidFileError, UserError
from shadeforge_core.progress import Advance, track_progress
from shadeforge_core.text import format_count, format_size
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.pool import WorkerPool
from shadeforge_core.workers.worker import Worker, WorkerError

MIN_TEMP_BYTES = 64 << 20
# The first render on a GPU may compile Cycles' kernels, which takes many minutes.
CPU_TIMEOUT_S, GPU_TIMEOUT_S = 600.0, 1800.0
TIMEOUT_FACTOR = 30  # by which a heavy model on a busy node may exceed its estimated time
MAX_LOGGED_FAILURES = 10
NO_GPU_REASONS = {"cycles": "Cycles finds no GPU", "transport": "transport finds no NVIDIA GPU"}

logger = logging.getLogger(__name__)


def render_dataset(
    directory: Path,
    device: Device = "auto",
    *,
    worker_count: int | None = None,
    part: str = "1/1",
    library_directory: Path | None = None,
    timeout_s: float | None = None,
) -> int:
    """Render the missing shards of `part` ("I/N"), and return their render count."""
    metadata = DatasetMetadata.load(directory)
    metadata.check_not_imported()
    shards = np.flatnonzero(get_part_mask(metadata, part) & metadata.find_missing_mask())
    if not len(shards):
        if device != "auto":
            find_transport_gpus(device)  # a missing device is an error even when there is no work
        remove_stale_temp_files(metadata.directory)
        return 0
    metadata.check_writable()
    renderer = ShardRenderer(metadata, open_library(metadata, library_directory), timeout_s)
    _warn_if_disk_is_small(metadata, shards)
    # Each engine has its own pool. Both are sized first, so that a missing device fails at once.
    jobs = []
    for engine in ENGINES:
        if len(selected := shards[metadata.get_engine_mask(engine)[shards]]):
            transport_bytes = estimate_transport_bytes(metadata.settings)
            configs = create_worker_configs(
                device,
                len(selected),
                transport_bytes=transport_bytes if engine == "transport" else None,
                worker_count=worker_count,
            )
            jobs.append((engine, selected, configs))
    failures: dict[int, str] = {}
    for engine, selected, configs in reversed(jobs):
        _log_workload(metadata, selected, configs, engine, device)
        start_time, start_core_seconds = monotonic(), renderer.rendered_core_seconds
        failures |= renderer.render(selected, configs)
        core_seconds = renderer.rendered_core_seconds - start_core_seconds
        record_throughput(configs, engine, core_seconds, monotonic() - start_time)
    if failures:
        raise RenderFailedError(
            f"{len(failures)} of {format_count(len(shards), 'shard')} could not be rendered. Read "
            f"the logs in {metadata.get_failure_path(0).parent}, then render again."
        )
    return metadata.count_renders(shards)


def open_library(metadata: DatasetMetadata, directory: Path | None = None) -> Library:
    """Open the library that holds the dataset's models, by default at its recorded path."""
    metadata.check_not_imported()
    directory = directory or metadata.library_directory
    if not (directory / MANIFEST_NAME).is_file():
        raise LibraryNotFoundError(f"the dataset's library is not in {directory}.")
    return Library(directory.absolute())


def compute_timeout_s(config: WorkerConfig, estimated_lighting_s: float) -> float:
    minimum_s = GPU_TIMEOUT_S if config.gpu else CPU_TIMEOUT_S
    return max(minimum_s, TIMEOUT_FACTOR * estimated_lighting_s)


class ShardRenderer:
    def __init__(
        self, metadata: DatasetMetadata, library: Library, timeout_s: float | None = None
    ) -> None:
        self._metadata, self._library, self._timeout_s = metadata, library, timeout_s
        self._core_seconds = estimate_core_seconds(metadata)
        self._lighting_s = self._core_seconds / metadata.plan.shards["count"]
        self._rendered_shards: list[int] = []
        self._disk_bytes = estimate_disk_bytes(metadata)

    @property
    def rendered_core_seconds(self) -> float:
        """The estimate for the shards that this renderer, and no concurrent one, has finished."""
        return float(self._core_seconds[self._rendered_shards].sum())

    def render(
        self, shards: NDArray[np.integer], configs: Sequence[WorkerConfig]
    ) -> dict[int, str]:
        """Render `shards` with one worker for each config. Return the error of each failed one."""
        metadata, failures = self._metadata, {}
        prepare_missing_models(self._library, metadata.get_models(shards))
        remove_stale_temp_files(metadata.directory)
        self._check_free_space(int(shards[0]))
        with track_progress("Rendering", metadata.count_renders(shards)) as advance:
            results = WorkerPool(configs).map(
                partial(self._render_shard, advance),
                self._shuffle_shards(shards),
                get_group=lambda shard: metadata.get_model(shard).id,
            )
            try:
                with closing(results):
                    for shard, error in results:
                        if error is not None:
                            failures[shard] = str(error)
                            self._record_failure(shard, error, len(failures))
            finally:
                remove_stale_temp_files(metadata.directory)
        return failures

    def _shuffle_shards(self, shards: NDArray[np.integer]) -> list[int]:
        """Return `shards` in a new random order, with the transport shards of a pose adjacent.

        Concurrent commands then seldom pick the same shard, a partly rendered dataset is an
        unbiased sample, and a worker can reuse the capture of a pose.
        """
        table = self._metadata.plan.shards[shards]
        is_transport = self._metadata.get_engine_mask("transport")[shards]
        pose_hashes = splitmix64(splitmix64(secrets.randbits(63), table["model"]), table["pose"])
        sort_keys = splitmix64(pose_hashes, np.where(is_transport, 0, shards))
        return shards[np.argsort(sort_keys, kind="stable")].tolist()

    def _render_shard(self, advance: Advance, worker: Worker, shard: int) -> None:
        spec, reported_count = self._metadata.get_shard_spec(shard), 0

        def report_lightings(count: int) -> None:
            nonlocal reported_count
            reported_count += count
            advance(count)

        timeout_s = self._timeout_s or compute_timeout_s(worker.config, self._lighting_s[shard])
        try:
            if not spec.path.exists():
                prepared_path = self._library.get_prepared_path(spec.model)
                render_shard(worker, spec, prepared_path, timeout_s, report_lightings)
                self._rendered_shards.append(shard)
        except (WorkerError, UserError, FileNotFoundError) as error:
            if not spec.path.exists():  # otherwise a concurrent command has finished it
                report_lightings(-reported_count)
                self._check_free_space(shard)
                if isinstance(error, FileNotFoundError):
                    raise InvalidFileError(f"{error.filename} is missing.") from None
                raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise _create_disk_full_error(self._metadata.directory) from None
            raise
        report_lightings(len(spec.lightings) - reported_count)
        self._metadata.get_failure_path(shard).unlink(missing_ok=True)

    def _record_failure(self, shard: int, error: Exception, failure_count: int) -> None:
        metadata = self._metadata
        log_path = metadata.get_failure_path(shard)
        shard_path = metadata.get_shard_path(shard).relative_to(metadata.directory)
        worker_log = error.log if isinstance(error, WorkerError) else ""
        report = f"{shard_path}: {error}\n\n{worker_log}"
        write_bytes_atomic(log_path, report.encode(errors="replace"))
        if failure_count <= MAX_LOGGED_FAILURES:
            logger.warning("%s: %s (log: %s)", metadata.get_model(shard).id, error, log_path)

    def _check_free_space(self, shard: int) -> None:
        for directory, required_bytes in (
            (self._metadata.directory, self._disk_bytes[shard]),
            (Path(tempfile.gettempdir()), MIN_TEMP_BYTES),
        ):
            if shutil.disk_usage(directory).free < required_bytes:
                raise _create_disk_full_error(directory)


def _create_disk_full_error(directory: Path) -> DiskFullError:
    return DiskFullError(
        f"the disk or quota that holds {directory} is full. Finished shards are intact: "
        "free some space and render again."
    )


def _log_workload(
    metadata: DatasetMetadata,
    shards: NDArray[np.integer],
    configs: Sequence[WorkerConfig],
    engine: Engine,
    device: Device,
) -> None:
    worker_counts = Counter(config.device_name for config in configs)
    logger.info(
        "Rendering %s in %s: %s%s.",
        format_count(metadata.count_renders(shards), "render"),
        format_count(len(shards), "shard"),
        ", ".join(f"{format_count(n, 'worker')} on {name}" for name, n in worker_counts.items()),
        "" if device == "cpu" or configs[0].gpu else f" ({NO_GPU_REASONS[engine]})",
    )


def _warn_if_disk_is_small(metadata: DatasetMetadata, shards: NDArray[np.integer]) -> None:
    required_bytes = estimate_disk_bytes(metadata)[shards].sum()
    if required_bytes > (free_bytes := shutil.disk_usage(metadata.directory).free):
        logger.warning(
            "The missing shards need about %s, and only %s is free.",
            format_size(required_bytes),
            format_size(free_bytes),
        )
