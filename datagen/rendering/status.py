"""A dataset's rendering progress, derived from its files alone."""

import time
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assets_manifest.schema import LIGHTING_CLASSES
from datagen.dataset.cost_model import estimate_core_seconds
from datagen.dataset.metadata import SHARD_SUFFIX, DatasetMetadata
from datagen.dataset.plan_summary import count_tuples

RATE_WINDOW_S = 3600


def compute_status(metadata: DatasetMetadata) -> dict[str, Any]:
    """Return the object that `status --json` prints. Counts are of renders, except in "tuples"."""
    plan, rendered_mask = metadata.plan, metadata.find_rendered_mask()
    logged_names = {path.stem for path in metadata.get_failure_path(0).parent.glob("*.log")}
    failed_mask = metadata.active_shard_mask & ~rendered_mask & metadata.get_name_mask(logged_names)
    masks = {
        "planned": metadata.active_shard_mask,
        "rendered": rendered_mask,
        "failed": failed_mask,
    }
    counts_by_panorama = {
        state: np.bincount(
            plan.lightings["panorama"][np.repeat(mask, plan.shards["count"])],
            minlength=len(metadata.panoramas),
        )
        for state, mask in masks.items()
    }
    panoramas = [entry.asset for entry in metadata.panoramas]

    def count_renders(selected: list[bool]) -> dict[str, int]:
        return {state: int(counts[selected].sum()) for state, counts in counts_by_panorama.items()}

    class_counts = {
        name: count_renders([panorama.lighting == name for panorama in panoramas])
        for name in LIGHTING_CLASSES
    }
    failed_shards = np.flatnonzero(failed_mask).tolist()
    return {
        **count_renders([True] * len(panoramas)),
        **_measure_rate(metadata, rendered_mask),
        "splits": {
            name: count_renders([panorama.split == name for panorama in panoramas])
            for name in ("train", "test")
        },
        "classes": {name: counts for name, counts in class_counts.items() if counts["planned"]},
        "tuples": {
            state: count_tuples(metadata, masks[state]) for state in ("rendered", "planned")
        },
        "failure_logs": [str(metadata.get_failure_path(shard)) for shard in failed_shards],
    }


def _measure_rate(
    metadata: DatasetMetadata, rendered_mask: NDArray[np.bool_]
) -> dict[str, float | None]:
    """Both values are None unless two shards were finished within RATE_WINDOW_S."""
    window_start, finish_times = time.time() - RATE_WINDOW_S, {}
    for _, entry in metadata.scan_shard_files():
        with suppress(FileNotFoundError):
            if (modified_time := entry.stat().st_mtime) > window_start:
                finish_times[entry.name.removesuffix(SHARD_SUFFIX)] = modified_time
    recent_mask = metadata.get_name_mask(finish_times) & rendered_mask
    recent_count = int(recent_mask.sum())
    if recent_count < 2 or not (span_s := np.ptp(list(finish_times.values()))):
        return {"renders_per_s": None, "time_left_s": None}
    span_s *= recent_count / (recent_count - 1)  # includes the duration of the first shard
    costs = estimate_core_seconds(metadata)
    remaining_cost = costs[metadata.active_shard_mask & ~rendered_mask].sum()
    return {
        "renders_per_s": float(metadata.count_renders(recent_mask) / span_s),
        "time_left_s": float(remaining_cost / costs[recent_mask].sum() * span_s),
    }
