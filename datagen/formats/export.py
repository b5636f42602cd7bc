"""Exporting a dataset: the steps that all formats share."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from assets_manifest.licenses import is_restricted
from datagen.dataset.identity import compute_tuple_set_digest
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.output_directory import check_directory_unused
from datagen.dataset.reader import Dataset, ShadowMode, Tuples, open_dataset
from datagen.dataset.sampler import TupleSplit
from datagen.dataset.statistics import DatasetStatistics, compute_statistics, open_nonempty_splits
from datagen.formats.data_card import get_license_notes, write_data_card
from datagen.formats.errors import NoTuplePairsError, RestrictedAssetsError
from datagen.formats.exporter import Exporter
from datagen.formats.iharmony4 import IHarmony4Exporter
from datagen.formats.illumharmony.exporter import IllumHarmonyExporter
from datagen.formats.license_terms import update_stored_terms
from datagen.formats.webdataset import WebDatasetExporter
from shadeforge_core.atomic_io import check_writable, remove_stale_temp_files
from shadeforge_core.config import FrozenModel
from shadeforge_core.errors import InvalidArgumentError, OutputPathError
from shadeforge_core.progress import track_progress
from shadeforge_core.text import format_names
from shadeforge_core.workers.pool import map_processes

logger = logging.getLogger(__name__)

EXPORTERS: dict[str, type[Exporter[Any]]] = {
    "illumharmony": IllumHarmonyExporter,
    "iharmony4": IHarmony4Exporter,
    "webdataset": WebDatasetExporter,
}
RECORD_FILE_NAME = "export.json"


class ExportRecord(FrozenModel):
    """The schema of export.json. It is written first, so that a resumed run has the same tuples."""

    format: int = 1
    layout: str
    """A key of EXPORTERS."""
    shadow: ShadowMode
    tuples: str
    """The result of `compute_tuple_set_digest`."""
    shards: tuple[Annotated[int, Field(ge=0, lt=2**32)], ...]
    """The indices of the shards that were finished when the export began."""


class ExportResult(NamedTuple):
    statistics: DatasetStatistics
    wrote_files: bool
    """False if an earlier run had already written every tuple."""


def export_dataset(
    directory: Path,
    output_directory: Path,
    format_name: str,
    *,
    shadow: bool = False,
    allow_restricted: bool = False,
    worker_count: int | None = None,
) -> ExportResult:
    """Export the dataset in `directory`, or resume an export. `shadow` darkens the targets."""
    exporter_type = EXPORTERS[format_name]
    shadow_mode: ShadowMode = "target" if shadow else exporter_type.shadow_modes[0]
    if shadow_mode not in exporter_type.shadow_modes:
        raise InvalidArgumentError(
            f"{format_name} cannot store shadows. Omit `shadow`, or choose another `format`."
        )
    dataset = open_dataset(directory)
    record, splits = _select_tuples(dataset, output_directory, format_name, shadow_mode)
    exporter = exporter_type(output_directory.absolute(), splits)
    statistics = compute_statistics(dataset.metadata, exporter.selection)
    if not statistics.tuple_count:
        raise NoTuplePairsError(f"{directory} has no pose with two tuples.")
    update_stored_terms(dataset.metadata)
    if not allow_restricted:
        _check_redistributable(statistics)

    notes = [*get_license_notes(statistics), *exporter.get_notes()]
    if shadow:
        notes.append("Targets have a ground shadow, so they differ from inputs outside the mask.")
    for note in notes:
        logger.warning(note)
    _warn_about_missing_renders(dataset.metadata, record)

    record.save(output_directory / RECORD_FILE_NAME)
    wrote_files = _run_jobs(exporter, worker_count)
    exporter.write_lists()
    write_data_card(exporter, statistics, notes)
    remove_stale_temp_files(output_directory)
    return ExportResult(statistics, wrote_files)


def _select_tuples(
    dataset: Dataset, output_directory: Path, format_name: str, shadow_mode: ShadowMode
) -> tuple[ExportRecord, dict[TupleSplit, Tuples]]:
    """Open the tuples that an earlier run began with, or else those of all finished shards."""
    previous = _load_previous_record(output_directory, format_name, shadow_mode)
    check_writable(output_directory / RECORD_FILE_NAME)
    mismatch_error = OutputPathError(
        f"{output_directory} holds an export of other tuples than {dataset.metadata.directory} "
        "now has. Choose a new directory."
    )
    shards = np.array(previous.shards, np.int64) if previous else dataset.shards
    if not np.isin(shards, dataset.shards).all():
        raise mismatch_error
    view_config = EXPORTERS[format_name].get_view_config(dataset.metadata)
    splits = open_nonempty_splits(dataset, shadow_mode, shards, view_config)
    record = ExportRecord(
        layout=format_name,
        shadow=shadow_mode,
        tuples=compute_tuple_set_digest(splits.values()),
        shards=tuple(shards.tolist()),
    )
    if previous and previous != record:
        raise mismatch_error
    return record, splits


def _load_previous_record(
    output_directory: Path, format_name: str, shadow_mode: ShadowMode
) -> ExportRecord | None:
    if not (path := output_directory / RECORD_FILE_NAME).exists():
        check_directory_unused(output_directory, "an export")
        return None
    record = ExportRecord.load(path)
    if (record.layout, record.shadow) != (format_name, shadow_mode):
        raise OutputPathError(
            f"{output_directory} was exported with another `format` or `shadow` ({record.layout}, "
            f"shadow mode {record.shadow}). Choose a new directory."
        )
    return record


def _check_redistributable(statistics: DatasetStatistics) -> None:
    if restricted_ids := [asset.id for asset in statistics.assets if is_restricted(asset)]:
        raise RestrictedAssetsError(
            f"not redistributable, by a mark or a license: {format_names(restricted_ids)}. "
            "Pass `allow_restricted` to export for your own use."
        )


def _warn_about_missing_renders(metadata: DatasetMetadata, record: ExportRecord) -> None:
    planned_count = metadata.count_renders(metadata.active_shard_mask)
    if missing_count := planned_count - metadata.count_renders(np.array(record.shards, np.int64)):
        logger.warning(
            f"{missing_count:,} planned renders were missing when this export began, and are "
            "omitted. To include them, finish the dataset and export it to a new directory."
        )


def _run_jobs[Job](exporter: Exporter[Job], worker_count: int | None) -> bool:
    """Return whether any job wrote a file."""
    item_counts = exporter.create_jobs()
    wrote_files = False
    with (
        track_progress("Exporting", sum(item_counts.values())) as advance,
        closing(map_processes(exporter.write_job, list(item_counts), worker_count)) as results,
    ):
        for job, job_wrote_files in results:
            wrote_files |= job_wrote_files
            advance(item_counts[job])
    return wrote_files
