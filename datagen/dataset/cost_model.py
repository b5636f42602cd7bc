"""Estimates of render time and disk use, and the decisions based on them.

The constants are for a standing person in a 640x480 frame, on one core of the machine in
docs/performance.md. They select the engine, which enters shard digests: changing them changes
which shards a new plan has.
"""

import re

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.config import DatasetSettings
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.plan import ENGINES
from shadeforge_core.errors import InvalidArgumentError

REFERENCE_PIXEL_COUNT = 640 * 480
MAX_TRANSPORT_PIXEL_COUNT = 1280 * 960

FRAMING_AREAS = {None: 1.0, "full": 0.7, "half": 2.5, "portrait": 4.0, "mixed": 2.4}

SCENE_LOAD_S = 1.0
CYCLES_LIGHTING_S, CYCLES_SAMPLE_S = 0.15, 0.085
CAPTURE_S, RELIGHT_S = 3.5, 0.03
GLOSS_FACTOR = 1.6
TRANSPORT_BYTES = 1 << 30
CYCLES_SHADOW_FACTOR, TRANSPORT_SHADOW_FACTOR = 1.8, 1.4
PASS_BYTES, SHADOW_BYTES, MEMBER_OVERHEAD_BYTES = 130_000, 60_000, 1000


def _compute_relative_area(settings: DatasetSettings) -> float:
    """Return the mean area that a figure covers, relative to that of the constants."""
    width, height = settings.frame_px
    return width * height / REFERENCE_PIXEL_COUNT * FRAMING_AREAS[settings.framing]


def estimate_cycles_seconds(settings: DatasetSettings) -> float:
    """Return the time that Cycles takes for one lighting."""
    sampling_s = CYCLES_SAMPLE_S * settings.samples * _compute_relative_area(settings)
    return (CYCLES_LIGHTING_S + sampling_s) * (CYCLES_SHADOW_FACTOR if settings.shadows else 1)


def estimate_transport_seconds(settings: DatasetSettings) -> tuple[float, float]:
    """Return the time that the transport engine takes to capture a pose, and for one lighting."""
    shadow_factor = TRANSPORT_SHADOW_FACTOR if settings.shadows else 1
    gloss_factor = GLOSS_FACTOR if settings.materials == "keep" else 1
    scale = (0.1 + 0.9 * _compute_relative_area(settings)) * shadow_factor * gloss_factor
    return CAPTURE_S * scale, RELIGHT_S * scale


def estimate_transport_bytes(settings: DatasetSettings) -> int:
    """Return the peak size of a transport worker's arrays, on the CPU or the GPU."""
    return int(TRANSPORT_BYTES * (0.5 + 0.5 * _compute_relative_area(settings)))


def get_transport_unsupported_reason(settings: DatasetSettings) -> str | None:
    """Return what `settings` request that only Cycles can render, or None."""
    width, height = settings.frame_px
    if width * height > MAX_TRANSPORT_PIXEL_COUNT:
        return "frames of more than 1280x960 within a worker's memory"
    return None


def select_engines(
    settings: DatasetSettings, lighting_counts: NDArray[np.integer]
) -> NDArray[np.uint8]:
    """Return an index into ENGINES for each pose, given the number of lightings to render."""
    if settings.engine == "cycles" or get_transport_unsupported_reason(settings):
        uses_transport = np.zeros(len(lighting_counts), bool)
    elif settings.engine == "transport":
        uses_transport = np.ones(len(lighting_counts), bool)
    else:
        capture_s, relight_s = estimate_transport_seconds(settings)
        break_even_count = int(capture_s / (estimate_cycles_seconds(settings) - relight_s))
        uses_transport = lighting_counts > break_even_count
    engine_indices = np.where(uses_transport, ENGINES.index("transport"), ENGINES.index("cycles"))
    return engine_indices.astype(np.uint8)


def estimate_core_seconds(metadata: DatasetMetadata) -> NDArray[np.float64]:
    """Return each shard's render time on one CPU core."""
    lighting_counts = metadata.plan.shards["count"]
    capture_s, relight_s = estimate_transport_seconds(metadata.settings)
    cycles_s = lighting_counts * estimate_cycles_seconds(metadata.settings)
    transport_s = capture_s + lighting_counts * relight_s
    return SCENE_LOAD_S + np.where(metadata.get_engine_mask("cycles"), cycles_s, transport_s)


def estimate_disk_bytes(metadata: DatasetMetadata) -> NDArray[np.float64]:
    """Return each shard's file size."""
    settings = metadata.settings
    area = _compute_relative_area(settings)
    pass_count = 2 if settings.materials == "keep" else 1
    pass_bytes = PASS_BYTES * area + MEMBER_OVERHEAD_BYTES
    lighting_bytes = pass_count * pass_bytes + settings.shadows * SHADOW_BYTES * area
    return metadata.plan.shards["count"] * lighting_bytes + pass_bytes


def partition_shards(metadata: DatasetMetadata, part_count: int) -> NDArray[np.int64]:
    """Return each shard's zero-based part. The parts' costs differ by about one shard's.

    The result depends on the plan alone, not on which shards are rendered.
    """
    costs = estimate_core_seconds(metadata) * metadata.active_shard_mask
    # Ordering by pose spreads each model over all parts, since real costs vary by model.
    order = np.argsort(metadata.plan.shards["pose"], kind="stable")
    midpoints = np.empty_like(costs)
    midpoints[order] = np.cumsum(costs[order]) - costs[order] / 2
    parts = midpoints * part_count / max(costs.sum(), 1.0)
    return np.minimum(parts, part_count - 1).astype(np.int64)


def get_part_mask(metadata: DatasetMetadata, part: str) -> NDArray[np.bool_]:
    """Return the shards of part "I/N". Schedulers count from 0 or 1, so 0/N equals N/N."""
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", part.strip())
    if not match or not 0 <= int(match[1]) <= int(match[2]) > 0:
        raise InvalidArgumentError(f"`part` is {part}, expected I/N with I from 1 to N, like 3/8.")
    part_number, part_count = int(match[1]), int(match[2])
    return partition_shards(metadata, part_count) == (part_number - 1) % part_count
