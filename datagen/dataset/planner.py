"""Creating a dataset's plan, or updating it to match the library."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from assets_manifest.hashing import HashCache
from assets_manifest.library import Library
from assets_manifest.splits import find_split_leaks
from datagen.dataset.config import DatasetSettings
from datagen.dataset.cost_model import get_transport_unsupported_reason
from datagen.dataset.digests import compute_hash64
from datagen.dataset.errors import EmptyPlanError, FrozenTestTuplesError, SplitLeakError
from datagen.dataset.ground_selection import select_ground
from datagen.dataset.manifest import DatasetManifest, ModelEntry, PanoramaEntry
from datagen.dataset.material_check import find_cycles_models
from datagen.dataset.metadata import (
    MOTIONS_DIRECTORY_NAME,
    PANORAMAS_DIRECTORY_NAME,
    DatasetMetadata,
    DatasetPaths,
)
from datagen.dataset.motion_planner import resolve_motion, write_missing_motions
from datagen.dataset.output_directory import check_directory_unused, get_relative_path
from datagen.dataset.panorama_files import WRITE_MEMORY_BYTES
from datagen.dataset.plan import Plan
from datagen.dataset.plan_builder import count_lightings_per_pose, extend_plan
from datagen.dataset.plan_summary import get_backdrop_warnings, get_figure_size_warnings
from datagen.dataset.sampler import TupleIndex
from datagen.ingest.model_import import prepare_missing_models
from datagen.ingest.panorama_analysis import estimate_exposure_ev
from shadeforge_core.atomic_io import check_writable
from shadeforge_core.errors import InvalidArgumentError, LimitExceededError
from shadeforge_core.locking import lock_directory
from shadeforge_core.progress import track_progress
from shadeforge_core.text import format_names
from shadeforge_core.workers.threads import map_threads

logger = logging.getLogger(__name__)

MAX_RENDER_COUNT = 50_000_000
GROUPS_PER_VALIDATION_GROUP = 10
MIN_EXPOSURE_ERROR_EV = 6


class PlanResult(NamedTuple):
    metadata: DatasetMetadata
    previous_shard_count: int
    """Shards from this index on are new."""


def plan_dataset(
    library: Library,
    directory: Path,
    overrides: Mapping[str, Any],
    *,
    new_test_tuples: bool = False,
) -> PlanResult:
    """Create or extend the dataset in `directory`, with `overrides` applied to its settings.

    Once test tuples are rendered, they are frozen unless `new_test_tuples`: their shards and ground
    stay, and a change to one of their assets is refused.
    """
    _load_and_validate(library, directory, overrides)  # an invalid request creates no directory
    with lock_directory(directory):
        return _update_dataset(library, directory, overrides, new_test_tuples=new_test_tuples)


def resolve_settings(directory: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that `plan_dataset` would use, in a form that a config file can hold."""
    resolved = resolve_motion(overrides)
    settings = _apply_overrides(_load_or_create_metadata(directory, resolved), resolved)
    motion = {"motion": str(overrides["motion"])} if overrides.get("motion") else {}
    return settings.model_dump(mode="json") | motion  # its path, since a digest names no file


def _load_and_validate(
    library: Library, directory: Path, overrides: Mapping[str, Any]
) -> tuple[DatasetMetadata, DatasetSettings]:
    """Return the dataset's current state, and the settings to plan with."""
    overrides = resolve_motion(overrides)
    previous = _load_or_create_metadata(directory, overrides)
    previous.check_not_imported()
    check_writable(DatasetPaths(directory).manifest_path)
    settings = _apply_overrides(previous, overrides)
    for assets in (library.models.values(), library.panoramas.values()):
        if leaks := list(find_split_leaks(assets)):
            raise SplitLeakError(f"{library.manifest_path}: {leaks[0]}")
    _check_render_count(library, settings)
    return previous, settings


def _update_dataset(
    library: Library, directory: Path, overrides: Mapping[str, Any], *, new_test_tuples: bool
) -> PlanResult:
    previous, settings = _load_and_validate(library, directory, overrides)
    manifest = _update_manifest(previous, library, settings)
    plan = extend_plan(previous.plan, manifest, find_cycles_models(library, settings))
    is_test_frozen = not new_test_tuples and _has_test_tuples(previous)
    if is_test_frozen:
        _check_test_assets_unchanged(previous, manifest)
    manifest = manifest.replace(
        test_shards=previous.test_shard_count if is_test_frozen else len(plan.shards)
    )
    ground_selection = select_ground(
        library, settings, previous.ground_annotations if is_test_frozen else None
    )
    metadata = DatasetMetadata(directory.absolute(), manifest, plan)

    prepare_missing_models(library, list(library.models.values()))
    write_missing_motions(library, metadata, overrides.get("motion"))
    _copy_missing_panoramas(library, metadata)
    manifest.save(metadata.paths.manifest_path)
    ground_selection.annotations.save(metadata.paths.ground_path)
    plan.save(metadata.paths.plan_path)

    for warning in (
        *_get_plan_warnings(metadata),
        *ground_selection.get_warnings(metadata),
        *get_figure_size_warnings(metadata),
        *get_backdrop_warnings(metadata),
    ):
        logger.warning(warning)
    return PlanResult(metadata, previous.shard_count)


def _load_or_create_metadata(directory: Path, overrides: Mapping[str, Any]) -> DatasetMetadata:
    if DatasetPaths(directory).manifest_path.exists():
        return DatasetMetadata.load(directory, allow_missing_plan=True)
    # An interrupted first run leaves only panoramas.
    check_directory_unused(
        directory, "a dataset", [MOTIONS_DIRECTORY_NAME, PANORAMAS_DIRECTORY_NAME]
    )
    settings = DatasetSettings.parse(dict(overrides), "settings")
    return DatasetMetadata(directory, DatasetManifest(settings=settings, library=""), Plan())


def _apply_overrides(previous: DatasetMetadata, overrides: Mapping[str, Any]) -> DatasetSettings:
    """Allow only changes that add renders or filter ground. Others would mix incompatible data."""
    settings = DatasetSettings.parse({**dict(previous.settings), **overrides}, "settings")
    for name, old_value in previous.settings:
        new_value = getattr(settings, name)
        if name in ("poses", "lightings"):
            is_allowed = (new_value or math.inf) >= (old_value or math.inf)
        else:
            is_allowed = new_value == old_value or name == "reviewed_only"
        if not is_allowed:
            raise InvalidArgumentError(
                f"{previous.directory} was planned with `{name}` {old_value}, and cannot change "
                f"to {new_value}. Plan into a new directory."
            )
    return settings


def _check_render_count(library: Library, settings: DatasetSettings) -> None:
    render_count = 0
    for split in ("train", "test"):
        model_count = sum(model.split == split for model in library.models.values())
        panorama_count = sum(panorama.split == split for panorama in library.panoramas.values())
        lighting_count = count_lightings_per_pose(settings, panorama_count)
        render_count += model_count * settings.poses * lighting_count
    if not render_count:
        raise EmptyPlanError(f"{library.directory} has no model and panorama in the same split.")
    if render_count > MAX_RENDER_COUNT:
        raise LimitExceededError(
            f"the plan would have {render_count:,} renders, and the limit is "
            f"{MAX_RENDER_COUNT:,}. Lower `poses` or `lightings`."
        )


def _update_manifest(
    previous: DatasetMetadata, library: Library, settings: DatasetSettings
) -> DatasetManifest:
    models = [
        ModelEntry(asset=model.replace(height_m=settings.height_m or model.height_m))
        for model in library.models.values()
    ]
    panoramas = [PanoramaEntry(asset=panorama) for panorama in library.panoramas.values()]
    return DatasetManifest(
        settings=settings,
        library=get_relative_path(library.directory, previous.directory),
        models=merge_entries(previous.models, models),
        panoramas=merge_entries(previous.panoramas, panoramas),
    )


def merge_entries[Entry: (ModelEntry, PanoramaEntry)](
    previous_entries: Sequence[Entry], library_entries: Iterable[Entry]
) -> tuple[Entry, ...]:
    """Update a manifest's entries from the library, and assign the validation groups.

    Previous entries keep their indices, and are retired if the library no longer has their key.
    New entries follow in the order of their ids.
    """
    new_entries: dict[str, Entry] = {
        entry.key: entry for entry in sorted(library_entries, key=lambda entry: entry.asset.id)
    }
    entries: list[Entry] = [
        entry.replace(retired=True)
        if (current := new_entries.pop(entry.key, None)) is None
        else entry.replace(asset=current.asset, retired=False)
        for entry in previous_entries
    ]
    groups = _select_validation_groups(entries, list(new_entries.values()))
    entries += [
        entry.replace(validation=entry.asset.group_key in groups) for entry in new_entries.values()
    ]
    return tuple(entries)


def _select_validation_groups(
    previous_entries: Sequence[ModelEntry | PanoramaEntry],
    new_entries: Sequence[ModelEntry | PanoramaEntry],
) -> set[str]:
    """Hold out one in GROUPS_PER_VALIDATION_GROUP training groups.

    Only new groups are eligible, since an earlier run may have trained on the others.
    """
    assets = [entry.asset for entry in (*previous_entries, *new_entries)]
    training_groups = {asset.group_key for asset in assets if asset.split == "train"}
    previous_groups = {entry.asset.group_key for entry in previous_entries}
    groups = {entry.asset.group_key for entry in previous_entries if entry.validation}
    missing_count = max(0, len(training_groups) // GROUPS_PER_VALIDATION_GROUP - len(groups))
    eligible = sorted(training_groups - previous_groups, key=lambda name: int(compute_hash64(name)))
    return groups.union(eligible[:missing_count]) & training_groups


def _has_test_tuples(metadata: DatasetMetadata) -> bool:
    rendered_shards = np.flatnonzero(metadata.find_rendered_mask())
    return len(TupleIndex(metadata, "test", rendered_shards).target_rows) > 0


def _check_test_assets_unchanged(previous: DatasetMetadata, manifest: DatasetManifest) -> None:
    """Raise if `manifest` retires or restores an asset of the shards that test tuples use."""
    frozen_shards = previous.plan.shards[: previous.test_shard_count]
    frozen_lightings = previous.plan.lightings[: frozen_shards["count"].sum()]
    pairs: list[tuple[ModelEntry | PanoramaEntry, ModelEntry | PanoramaEntry]] = [
        (previous.models[index], manifest.models[index])
        for index in np.unique(frozen_shards["model"])
    ]
    pairs += [
        (previous.panoramas[index], manifest.panoramas[index])
        for index in np.unique(frozen_lightings["panorama"])
    ]
    changed_ids = {
        old.asset.id
        for old, new in pairs
        if old.asset.split == "test" and old.retired != new.retired
    }
    if changed_ids:
        raise FrozenTestTuplesError(
            f"these test assets were changed or removed: {format_names(sorted(changed_ids))}. "
            f"That would change the test tuples of {previous.directory}. Restore them, or pass "
            "`new_test_tuples`; earlier scores are then not comparable."
        )


def _copy_missing_panoramas(library: Library, metadata: DatasetMetadata) -> None:
    def copy_panorama(index: int) -> None:
        panorama, files = metadata.get_panorama(index), metadata.get_panorama_files(index)
        hash_cache.verify_asset(panorama)
        files.write(library.get_source_path(panorama), panorama.exposure_ev, metadata.camera)
        correction_ev = estimate_exposure_ev(files.read_illumination())
        if abs(correction_ev) >= MIN_EXPOSURE_ERROR_EV:
            logger.warning(
                f"{panorama.id} is nearly {'black' if correction_ev > 0 else 'white'} with its "
                f"exposure_ev of {panorama.exposure_ev:g}. Set it to "
                f"{panorama.exposure_ev + correction_ev:.1f} in {library.manifest_path}."
            )

    def needs_copy(index: int) -> bool:
        # An interrupted first run may have left files that were made for other settings.
        files, width_px = metadata.get_panorama_files(index), metadata.get_panorama(index).width_px
        return not (files.is_complete() and files.matches_camera(metadata.camera, width_px))

    missing_indices = list(filter(needs_copy, metadata.list_active_panorama_indices()))
    with (
        HashCache(library) as hash_cache,
        track_progress("Copying panoramas", len(missing_indices)) as advance,
    ):
        for _ in map_threads(copy_panorama, missing_indices, WRITE_MEMORY_BYTES):
            advance(1)


def _get_plan_warnings(metadata: DatasetMetadata) -> Iterator[str]:
    settings = metadata.settings
    if settings.engine != "cycles" and (reason := get_transport_unsupported_reason(settings)):
        yield f"Cycles renders everything, since the transport engine does not support {reason}."
    model_splits = [entry.asset.split for entry in metadata.models if not entry.retired]
    panorama_splits = [entry.asset.split for entry in metadata.panoramas if not entry.retired]
    for split in ("train", "test"):
        lighting_count = count_lightings_per_pose(settings, panorama_splits.count(split))
        if split not in model_splits or split not in panorama_splits:
            yield f"The {split} split is empty: it needs both a model and a panorama."
        elif lighting_count < (settings.lightings or 0):
            yield (
                f"The {split} panoramas give {lighting_count} lightings per pose, not "
                f"{settings.lightings}. More panoramas or a smaller `turn_step_deg` give more."
            )
    entries: list[ModelEntry | PanoramaEntry] = [*metadata.models, *metadata.panoramas]
    if retired_ids := [entry.asset.id for entry in entries if entry.retired]:
        yield f"Changed or removed, so their old renders are unused: {format_names(retired_ids)}."
    if metadata.get_split_mask("test")[metadata.test_shard_count :].any():
        yield "The test tuples stay as they were. `new_test_tuples` includes the new renders."
