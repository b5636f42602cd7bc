"""Tuple counts by split and lighting class, and the assets that appear in the tuples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from assets_manifest.library import MANIFEST_NAME, Library
from assets_manifest.schema import LIGHTING_CLASSES, Asset, Model, Panorama
from datagen.dataset.metadata import DatasetMetadata, ViewConfig
from datagen.dataset.reader import Dataset, ShadowMode, Tuples
from datagen.dataset.sampler import TupleSplit

SPLITS: tuple[TupleSplit, ...] = get_args(TupleSplit)
LIGHTING_CLASS_TITLES = {
    "sunny": "Sunny",
    "sunrise_sunset": "Sunrise/Sunset",
    "cloudy": "Cloudy",
    "night": "Night",
    "indoor": "Indoor",
    "all": "All",
}


class RenderSelection(NamedTuple):
    """The renders of a set of tuples, as plan rows."""

    target_rows: dict[TupleSplit, NDArray[np.int64]]
    """The target of each tuple, by split."""
    used_rows: NDArray[np.int64]
    """Every render that can appear as a target or as an input."""


@dataclass(frozen=True)
class DatasetStatistics:
    tuple_counts: dict[str, dict[str, int]]
    """By nonempty split, then by the target's lighting class and "all" (SIDNet, Table I)."""
    models: list[Model]
    panoramas: list[Panorama]

    @property
    def assets(self) -> list[Model | Panorama]:
        return [*self.models, *self.panoramas]

    @property
    def tuple_count(self) -> int:
        return sum(counts["all"] for counts in self.tuple_counts.values())

    def format_table(self) -> list[list[str]]:
        """Return a header row, and a row of counts for each split."""
        class_names = next(iter(self.tuple_counts.values()))
        rows = [
            [split.capitalize(), *(f"{count:,}" for count in counts.values())]
            for split, counts in self.tuple_counts.items()
        ]
        return [["Tuples", *(LIGHTING_CLASS_TITLES[name] for name in class_names)], *rows]


class LibraryTerms:
    """The license terms that a dataset's library has now, which may be newer than its plan."""

    def __init__(self, metadata: DatasetMetadata) -> None:
        directory = metadata.library_directory
        has_library = not metadata.is_imported and (directory / MANIFEST_NAME).is_file()
        assets = Library(directory).assets if has_library else []
        self._assets_by_hash: dict[str, Asset] = {asset.sha256: asset for asset in assets}

    def apply_to[AssetT: Asset](self, asset: AssetT) -> AssetT:
        """Return `asset` with the library's terms, or unchanged if the library lacks it."""
        current = self._assets_by_hash.get(asset.sha256, asset)
        return asset.replace(
            licence=current.licence, credit=current.credit, redistributable=current.redistributable
        )


def open_nonempty_splits(
    dataset: Dataset,
    shadow: ShadowMode,
    shards: ArrayLike | None = None,
    view_config: ViewConfig | None = None,
) -> dict[TupleSplit, Tuples]:
    """Return the splits that have tuples. Raises a UserError if none has."""
    splits = {
        split: dataset.tuples(split, shards=shards, shadow=shadow, view_config=view_config)
        for split in SPLITS
    }
    if not any(splits.values()):
        splits["train"].check_not_empty()
    return {split: tuples for split, tuples in splits.items() if tuples}


def select_renders(splits: Mapping[TupleSplit, Tuples]) -> RenderSelection:
    return RenderSelection(
        target_rows={split: tuples.tuple_index.target_rows for split, tuples in splits.items()},
        used_rows=np.concatenate([tuples.tuple_index.rows for tuples in splits.values()]),
    )


def compute_statistics(metadata: DatasetMetadata, selection: RenderSelection) -> DatasetStatistics:
    """Count the tuples, and list their assets with the library's current license terms."""
    terms = LibraryTerms(metadata)
    models = metadata.get_models(metadata.plan.get_shard_indices(selection.used_rows))
    panorama_indices = np.unique(metadata.get_lightings(selection.used_rows)["panorama"])
    panoramas = map(metadata.get_panorama, panorama_indices)
    return DatasetStatistics(
        tuple_counts=_count_tuples(metadata, selection),
        models=_sort_assets(map(terms.apply_to, models)),
        panoramas=_sort_assets(map(terms.apply_to, panoramas)),
    )


def _count_tuples(
    metadata: DatasetMetadata, selection: RenderSelection
) -> dict[str, dict[str, int]]:
    class_indices = np.array(
        [LIGHTING_CLASSES.index(entry.asset.lighting) for entry in metadata.panoramas], int
    )
    histograms = {
        split: np.bincount(
            class_indices[metadata.get_lightings(rows)["panorama"]], minlength=len(LIGHTING_CLASSES)
        )
        for split, rows in selection.target_rows.items()
        if len(rows)
    }
    present_classes = np.flatnonzero(sum(histograms.values())).tolist()
    return {
        split: {LIGHTING_CLASSES[index]: int(histogram[index]) for index in present_classes}
        | {"all": int(histogram.sum())}
        for split, histogram in histograms.items()
    }


def _sort_assets[AssetT: Asset](assets: Iterable[AssetT]) -> list[AssetT]:
    return sorted(assets, key=lambda asset: (asset.split == "test", asset.id))
