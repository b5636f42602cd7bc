"""Importing a directory in the IllumHarmony format as a dataset."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.config import PRESETS, DatasetSettings
from datagen.dataset.imported import ImportedLists
from datagen.dataset.manifest import DatasetManifest, ImportOrigin
from datagen.dataset.metadata import PANORAMAS_DIRECTORY_NAME, DatasetMetadata, DatasetPaths
from datagen.dataset.output_directory import check_directory_unused, get_relative_path
from datagen.dataset.plan import LIGHTING_DTYPE
from datagen.formats.illumharmony.catalog import Catalog, ImportTerms, compute_lists_digest
from datagen.formats.illumharmony.import_jobs import (
    PanoramaImportJob,
    ShardImportJob,
    import_panorama,
    import_shard,
    read_source_image,
)
from datagen.formats.illumharmony.source_digests import SOURCE_DIGESTS_PATH, rename_changed_shards
from datagen.formats.illumharmony.split_reader import SplitReader, open_splits
from shadeforge_core.atomic_io import check_writable, remove_stale_temp_files
from shadeforge_core.errors import InvalidFileError, MissingFileError, OutputPathError, UserError
from shadeforge_core.locking import lock_directory
from shadeforge_core.progress import track_progress
from shadeforge_core.resources import get_cpu_count
from shadeforge_core.workers.pool import map_processes

logger = logging.getLogger(__name__)

MAX_PANORAMA_WORKERS = 4  # each needs up to panorama_files.WRITE_MEMORY_BYTES


def import_illumharmony(
    source_directory: Path,
    output_directory: Path,
    *,
    licence: str | None = None,
    credit: str | None = None,
    worker_count: int | None = None,
) -> list[UserError]:
    """Import, or resume an import. Returns an error for each image that prevented its shard.

    `licence` and `credit` apply to the assets whose terms the source does not state. If one is
    None, an asset keeps the value from an earlier import.
    """
    all_readers = open_splits(source_directory)
    if not (readers := [reader for reader in all_readers if reader.renders]):
        raise InvalidFileError(f"the lists in {source_directory} are empty. Download them again.")
    manifest = DatasetManifest(
        settings=_infer_settings(readers),
        library=get_relative_path(source_directory, output_directory),
        imported=ImportOrigin(layout="illumharmony", lists=compute_lists_digest(readers)),
    )
    paths = DatasetPaths(output_directory)
    terms = ImportTerms(licence, credit, _load_previous_manifest(paths, manifest))
    check_writable(paths.manifest_path)

    catalog = Catalog(readers, terms)
    for reader in all_readers:
        for warning in _get_source_warnings(reader, manifest.settings.frame_px):
            logger.warning(warning)
    with lock_directory(output_directory):
        _load_previous_manifest(paths, manifest)  # another process may have written one since
        return _write_dataset(paths, manifest, catalog, worker_count)


def _write_dataset(
    paths: DatasetPaths, manifest: DatasetManifest, catalog: Catalog, worker_count: int | None
) -> list[UserError]:
    output_directory = paths.directory.absolute()
    plan = catalog.build_plan()
    manifest = manifest.replace(
        models=catalog.models, panoramas=catalog.panoramas, test_shards=len(plan.shards)
    )
    plan, source_digests = rename_changed_shards(
        DatasetMetadata(output_directory, manifest, plan), catalog.shard_jobs, worker_count
    )
    metadata = DatasetMetadata(output_directory, manifest, plan)

    ground_views = _import_panoramas(metadata, catalog.panorama_jobs, worker_count)
    manifest.save(paths.manifest_path)
    ImportedLists(catalog.build_test_table(), ground_views).save(output_directory)
    source_digests.save(output_directory / SOURCE_DIGESTS_PATH)
    plan.save(paths.plan_path)
    errors = _import_shards(metadata, catalog.shard_jobs, worker_count)
    remove_stale_temp_files(output_directory)
    return errors


def _infer_settings(readers: Sequence[SplitReader]) -> DatasetSettings:
    """Return the paper's settings, with the frame size of the first background that exists."""
    paths = [
        reader.directory / view.background_path
        for reader in readers
        for view in dict.fromkeys(render.view for render in reader.targets)
    ]
    if not (path := next(filter(Path.exists, paths), None)):
        raise MissingFileError(
            f"{paths[0]} is missing, like every other background. Unpack the whole download."
        )
    height, width, _ = read_source_image(path).shape
    return DatasetSettings.parse(PRESETS["paper"] | {"size": f"{width}x{height}"}, path)


def _load_previous_manifest(
    paths: DatasetPaths, manifest: DatasetManifest
) -> DatasetManifest | None:
    """Return the manifest of an earlier import of this source. Raise if other data is there."""
    if not paths.manifest_path.exists():
        check_directory_unused(paths.directory, "a dataset", [PANORAMAS_DIRECTORY_NAME])
        return None
    previous = DatasetManifest.load(paths.manifest_path)
    # The source's lists may have been corrected, or it may have moved, but not both.
    is_same_source = previous.imported == manifest.imported or previous.library == manifest.library
    if not previous.imported or not is_same_source:
        raise OutputPathError(f"{paths.directory} holds another dataset. Choose a new directory.")
    return previous


def _get_source_warnings(reader: SplitReader, frame_px: tuple[int, int]) -> Iterator[str]:
    """Yield the signs of an incomplete download that do not prevent the import."""
    if not reader.renders:
        yield f"{reader.list_path} is empty."
    if reader.split == "train":
        views = {render.view for render in reader.targets}
        incomplete_count = sum(
            not (reader.directory / view.background_path).exists()
            or not (reader.directory / view.ground_path).exists()
            for view in views
        )
        if incomplete_count:
            yield (
                f"No background or no placement mask for {incomplete_count:,} of {len(views):,} "
                "training views: their renders serve as inputs only."
            )
    width, height = frame_px
    out_of_frame = [
        listed
        for listed in reader.test_tuples
        if listed.foot_column > width or listed.foot_row > height
    ]
    if out_of_frame:
        yield (
            f"In {len(out_of_frame):,} of the test lines, the foot is outside the {width}x{height} "
            f"frame (first: {out_of_frame[0]})."
        )


def _import_panoramas(
    metadata: DatasetMetadata, jobs: Sequence[PanoramaImportJob], worker_count: int | None
) -> NDArray[np.void]:
    """Return the lightings whose view has ground."""
    worker_count = min(worker_count or get_cpu_count(), MAX_PANORAMA_WORKERS)
    ground_views: list[tuple[int, int]] = []
    with (
        track_progress("Copying panoramas", len(jobs)) as advance,
        closing(map_processes(partial(import_panorama, metadata), jobs, worker_count)) as results,
    ):
        for job, yaws_deg in results:
            ground_views += [(job.panorama_index, yaw_deg) for yaw_deg in yaws_deg]
            advance(1)
    return np.array(sorted(ground_views), LIGHTING_DTYPE)


def _import_shards(
    metadata: DatasetMetadata, jobs: Sequence[ShardImportJob], worker_count: int | None
) -> list[UserError]:
    """Write the missing shards, and return the distinct errors."""
    missing_mask = metadata.find_missing_mask()
    jobs = [job for job in jobs if missing_mask[job.shard_index]]
    errors: dict[str, UserError] = {}
    with (
        track_progress("Importing", sum(len(job.renders) for job in jobs)) as advance,
        closing(map_processes(partial(import_shard, metadata), jobs, worker_count)) as results,
    ):
        for job, job_errors in results:
            errors |= {str(error): error for error in job_errors}
            advance(len(job.renders))
    return list(errors.values())
