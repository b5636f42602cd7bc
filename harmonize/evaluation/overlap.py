"""The test assets that a scored model was trained on."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.reader import Tuples
from harmonize.training_assets import TrainingAssets
from shadeforge_core.text import format_names

logger = logging.getLogger(__name__)


class Overlap(NamedTuple):
    """The field names are keys in score files."""

    figures: list[str]
    panoramas: list[str]
    tuples: int
    """The number of tuples that show one of these figures or panoramas."""
    left_out: bool
    """False with `keep_overlap`, or if no other tuple would remain."""
    unchecked: list[str]
    """The methods whose weights do not record all of their training assets."""


def select_unseen_tuples(
    tuples: Tuples, assets_by_method: Mapping[str, TrainingAssets], keep_overlap: bool
) -> tuple[NDArray[np.intp], Overlap]:
    """Return the indices of the tuples to score for all methods, and log any overlap."""
    metadata, rows = tuples.metadata, tuples.tuple_index.target_rows
    target_indices = (
        metadata.plan.shards["model"][metadata.plan.get_shard_indices(rows)],
        metadata.get_lightings(rows)["panorama"],
    )
    is_seen, seen_ids = np.zeros(len(rows), bool), []
    overlapping_methods: set[str] = set()
    for entries, indices in zip((metadata.models, metadata.panoramas), target_indices, strict=True):
        matches = [
            (index, name)
            for index in np.unique(indices).tolist()
            for name, known in assets_by_method.items()
            if known.matches_asset(entries[index].asset)
        ]
        seen_indices = list({index for index, _ in matches})
        overlapping_methods.update(name for _, name in matches)
        is_seen |= np.isin(indices, seen_indices)
        seen_ids.append(sorted(entries[index].asset.id for index in seen_indices))
    unchecked = [name for name, assets in assets_by_method.items() if not assets.is_complete]
    is_left_out = not (keep_overlap or is_seen.all())
    overlap = Overlap(seen_ids[0], seen_ids[1], int(is_seen.sum()), is_left_out, unchecked)
    for sentence in describe_overlap(overlap):
        logger.warning("%s", sentence)
    if overlap.tuples and is_left_out:
        logger.warning(
            "%d of %d tuples remain, given the training data of %s. `keep_overlap` scores all.",
            len(rows) - overlap.tuples,
            len(rows),
            format_names([name for name in assets_by_method if name in overlapping_methods]),
        )
    return np.flatnonzero(~(is_seen & is_left_out)), overlap


def describe_overlap(overlap: Overlap) -> list[str]:
    sentences = []
    if overlap.tuples:
        consequence = "left out" if overlap.left_out else "included, so this is not a valid test"
        sentences.append(
            "The training data overlaps the test split in "
            f"{format_names(overlap.figures + overlap.panoramas)}. "
            f"Their {overlap.tuples} tuples are {consequence}."
        )
    if overlap.unchecked:
        sentences.append(
            f"The weights of {format_names(overlap.unchecked)} do not record all of their training "
            "assets, so an overlap with the test split may go unnoticed."
        )
    return sentences
