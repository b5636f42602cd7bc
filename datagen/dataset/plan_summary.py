"""The tuples that a plan yields, and what limits their number or their quality."""

from collections.abc import Iterator
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.imported import ImportedTupleIndex
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.reader import Tuples
from datagen.dataset.sampler import TupleIndex, TupleSplit, find_ground_distance_bins
from shadeforge_core.text import format_names

MAX_ENLARGEMENT = 2.0
MIN_FIGURE_HEIGHT_FRACTION = 0.05
"""Of the frame's height."""


def find_target_rows(
    metadata: DatasetMetadata, shard_mask: NDArray[np.bool_]
) -> dict[TupleSplit, NDArray[np.int64]]:
    """Return the plan row of each tuple's target, once the shards of `shard_mask` are rendered."""
    index_type = ImportedTupleIndex if metadata.is_imported else TupleIndex
    shards = np.flatnonzero(shard_mask)
    return {
        split: index_type(metadata, split, shards).target_rows for split in get_args(TupleSplit)
    }


def count_tuples(metadata: DatasetMetadata, shard_mask: NDArray[np.bool_]) -> dict[str, int]:
    """Return each split's number of tuples, once the shards of `shard_mask` are rendered."""
    return {split: len(rows) for split, rows in find_target_rows(metadata, shard_mask).items()}


def count_missing_tuples(tuples: Tuples) -> int:
    """Return how many more tuples the split has once all of its planned shards are used."""
    metadata, planned_shards = tuples.metadata, np.flatnonzero(tuples.metadata.active_shard_mask)
    if len(planned_shards) == len(tuples.shards):
        return 0
    index = type(tuples.tuple_index)(metadata, tuples.split, planned_shards, tuples.view_config)
    return len(index) - len(tuples)


def get_figure_size_warnings(metadata: DatasetMetadata) -> Iterator[str]:
    """Name the models that are tiny in every pose. A framing would move the camera to them."""
    if metadata.plan.is_framed:
        return
    shards = metadata.plan.shards[metadata.active_shard_mask]
    heights_m = np.array([entry.asset.height_m for entry in metadata.models])[shards["model"]]
    heights_px = metadata.camera.focal_px * heights_m / shards["distance_m"]
    min_height_px = MIN_FIGURE_HEIGHT_FRACTION * metadata.camera.height_px
    indices = np.setdiff1d(shards["model"], shards["model"][heights_px >= min_height_px])
    if model_ids := [metadata.models[index].asset.id for index in indices.tolist()]:
        yield (
            f"These models are under {min_height_px:.0f} px tall in their renders: "
            f"{format_names(model_ids)}. A new dataset with `framing` or `height_m` enlarges them."
        )


def get_backdrop_warnings(metadata: DatasetMetadata) -> Iterator[str]:
    """Name the panoramas that have ground but no tuple, and those that tuples enlarge."""
    plan, panorama_count = metadata.plan, len(metadata.panoramas)
    rows = np.concatenate(list(find_target_rows(metadata, metadata.active_shard_mask).values()))
    panoramas = plan.lightings["panorama"][rows]
    is_backdrop = np.bincount(panoramas, minlength=panorama_count) > 0

    def format_panoramas(mask: NDArray[np.bool_]) -> str:
        indices = np.flatnonzero(mask).tolist()
        return format_names([metadata.get_panorama(index).id for index in indices])

    is_unused = np.array([not entry.retired for entry in metadata.panoramas]) & ~is_backdrop
    is_unused &= find_ground_distance_bins(metadata, is_unused).any(axis=1)
    if is_unused.any():
        yield (
            f"No tuple has these panoramas as its backdrop: {format_panoramas(is_unused)}. No "
            "planned figure stands on their ground. Extend it, or raise `poses` or `lightings`."
        )

    fovs_deg = np.full(panorama_count, metadata.settings.fov_x_deg)
    if plan.is_framed:
        fovs_deg[:] = 180
        np.minimum.at(fovs_deg, panoramas, plan.shards["fov_x_deg"][plan.get_shard_indices(rows)])
    required_widths_px = np.pi * metadata.settings.frame_px[0] / np.tan(np.radians(fovs_deg) / 2)
    enlargements = required_widths_px / [entry.asset.width_px for entry in metadata.panoramas]
    if (is_enlarged := is_backdrop & (enlargements > MAX_ENLARGEMENT)).any():
        min_width_px = np.ceil(required_widths_px[is_enlarged].max() / MAX_ENLARGEMENT)
        yield (
            f"Backdrops enlarge {is_enlarged.sum()} of {is_backdrop.sum()} panoramas more than "
            f"{MAX_ENLARGEMENT:g} times, up to {enlargements[is_enlarged].max():.1f} times "
            f"({format_panoramas(is_enlarged)}), so they are blurrier than the figure. Use "
            f"panoramas at least {min_width_px:,.0f} px wide, or a smaller `size`."
        )
