"""The measured speed of each device that the user has rendered on, for `plan`'s estimates.

The records are in the user's cache directory, which a cluster's nodes share with its login node.
"""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field, PositiveFloat

from datagen.dataset.config import Engine
from datagen.dataset.cost_model import estimate_core_seconds
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.plan import ENGINES
from shadeforge_core.config import FrozenModel
from shadeforge_core.errors import UserError
from shadeforge_core.text import format_count
from shadeforge_core.workers.config import WorkerConfig

MIN_MEASURED_S = 45.0  # a shorter run mostly measures start-up and kernel compilation
MAX_NODE_COUNT = 4


class ThroughputRecords(FrozenModel):
    speeds: dict[str, dict[Engine, PositiveFloat]] = Field(default_factory=dict)
    """Estimated core seconds per second of wall time, by node description, oldest first."""


def describe_node(configs: Sequence[WorkerConfig]) -> str:
    """Name the hardware that `configs` use, as in "2 x NVIDIA H100 with 32 CPU cores"."""
    cores = format_count(sum(config.thread_count for config in configs), "CPU core")
    gpu_counts = Counter(gpu.name for gpu in {config.gpu for config in configs} if gpu)
    gpus = ", ".join(f"{count} x {name}" for name, count in sorted(gpu_counts.items()))
    return f"{gpus} with {cores}" if gpus else cores


def record_throughput(
    configs: Sequence[WorkerConfig], engine: Engine, core_seconds: float, elapsed_s: float
) -> None:
    """Remember that `configs` took `elapsed_s` for shards with an estimate of `core_seconds`."""
    if elapsed_s < MIN_MEASURED_S or not core_seconds:
        return
    speeds, node = dict(_load_records().speeds), describe_node(configs)
    speeds[node] = speeds.pop(node, {}) | {engine: core_seconds / elapsed_s}
    with suppress(OSError, UserError):  # the home directory may be read-only
        ThroughputRecords(speeds=dict(list(speeds.items())[-MAX_NODE_COUNT:])).save(_get_path())


def estimate_wall_seconds(metadata: DatasetMetadata) -> dict[str, float]:
    """Return the time for the missing shards on each node that has run all of their engines."""
    costs = estimate_core_seconds(metadata) * metadata.find_missing_mask()
    totals = {engine: costs[metadata.get_engine_mask(engine)].sum() for engine in ENGINES}
    totals = {engine: total for engine, total in totals.items() if total}
    return {
        node: float(sum(total / speeds[engine] for engine, total in totals.items()))
        for node, speeds in _load_records().speeds.items()
        if totals and totals.keys() <= speeds.keys()
    }


def _get_path() -> Path:
    directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return directory / "shadeforge" / "throughput.json"


def _load_records() -> ThroughputRecords:
    with suppress(OSError, UserError):
        return ThroughputRecords.load(_get_path())
    return ThroughputRecords()
