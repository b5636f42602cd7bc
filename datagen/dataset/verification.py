"""Reading every stored file of a dataset completely, and quarantining the corrupt ones."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from datagen.dataset.errors import CorruptImportError, CorruptShardError
from datagen.dataset.imported import ImportedLists, get_view_path, read_view
from datagen.dataset.metadata import SHARD_SUFFIX, DatasetMetadata, DatasetPaths
from datagen.dataset.reader import Dataset
from datagen.dataset.shard import PLAN_MISMATCH_REASON, ShardReader, find_passes_error
from datagen.dataset.shard_spec import ShardSpec
from shadeforge_core.atomic_io import remove_stale_temp_files
from shadeforge_core.progress import track_progress
from shadeforge_core.workers.threads import map_threads


@dataclass(frozen=True)
class VerificationReport:
    checked_shard_count: int
    panorama_errors: dict[Path, str]
    """The reason, for each invalid file."""
    shard_errors: dict[Path, str]

    @property
    def errors(self) -> dict[Path, str]:
        return self.panorama_errors | self.shard_errors


def verify_dataset(metadata: DatasetMetadata) -> VerificationReport:
    """Report invalid panorama files and shards. A corrupt ground file or import list raises."""
    remove_stale_temp_files(metadata.directory)
    dataset = Dataset(metadata)
    for split in ("train", "test"):
        dataset.tuples(split)  # reads the ground, and an imported dataset's lists
    shard_indices = dataset.shards.tolist()
    return VerificationReport(
        checked_shard_count=len(shard_indices),
        panorama_errors=_find_panorama_errors(metadata),
        shard_errors=_find_shard_errors(metadata, shard_indices),
    )


def quarantine_file(paths: DatasetPaths, path: Path) -> bool:
    """Move a file to the quarantine directory, and return whether `path` is gone.

    Nothing is moved if a symlink puts the source or the destination outside the dataset.
    """
    name = path.name
    if path.suffix != SHARD_SUFFIX:  # other names repeat in the directory of each panorama
        name = "-".join(path.relative_to(paths.directory).parts[1:])
    destination = paths.quarantine_directory / name
    with suppress(OSError):
        parents = path.parent.resolve(), destination.parent.resolve()
        if all(parent.is_relative_to(paths.directory.resolve()) for parent in parents):
            destination.parent.mkdir(exist_ok=True)
            path.replace(destination)
    return not path.exists()


def _find_panorama_errors(metadata: DatasetMetadata) -> dict[Path, str]:
    indices = metadata.list_active_panorama_indices()
    view_yaws_deg = _list_imported_views(metadata)
    errors: dict[Path, str] = {}
    with track_progress("Verifying panoramas", len(indices)) as advance:
        for panorama_errors in map_threads(
            lambda index: _verify_panorama(metadata, index, view_yaws_deg[index]), indices
        ):
            errors |= panorama_errors
            advance(1)
    return errors


def _list_imported_views(metadata: DatasetMetadata) -> defaultdict[int, set[int]]:
    """Return the yaws of the views that an imported dataset's tuples show, by panorama index."""
    yaws_deg: defaultdict[int, set[int]] = defaultdict(set)
    if metadata.is_imported:
        lists = ImportedLists.load(metadata)
        test_views = metadata.get_lightings(lists.tests["target"])
        for panorama_index, yaw_deg in (*lists.views.tolist(), *test_views.tolist()):
            yaws_deg[panorama_index].add(yaw_deg)
    return yaws_deg


def _verify_panorama(
    metadata: DatasetMetadata, index: int, view_yaws_deg: set[int]
) -> dict[Path, str]:
    files = metadata.get_panorama_files(index)
    invalid_paths = files.find_invalid_paths()
    for yaw_deg in sorted(view_yaws_deg):
        try:
            read_view(metadata, index, yaw_deg)
        except CorruptImportError:
            invalid_paths.append(get_view_path(metadata, index, yaw_deg))
    errors = {path: "it is corrupt" if path.exists() else "it is missing" for path in invalid_paths}
    if not (errors or files.matches_camera(metadata.camera, metadata.get_panorama(index).width_px)):
        errors[files.backdrop_path] = "it was made for another frame size or field of view"
    return errors


def _find_shard_errors(metadata: DatasetMetadata, shard_indices: list[int]) -> dict[Path, str]:
    reasons = map_threads(
        lambda index: _find_shard_error(metadata.get_shard_spec(index)), shard_indices
    )
    errors = {}
    with track_progress("Verifying shards", len(shard_indices)) as advance:
        for shard_index, reason in zip(shard_indices, reasons, strict=True):
            if reason:
                errors[metadata.get_shard_path(shard_index)] = reason
            advance(1)
    return errors


def _find_shard_error(spec: ShardSpec) -> str | None:
    try:
        with ShardReader(spec.path) as reader:
            actual = reader.info.model, reader.info.model_yaw_deg, reader.info.lightings
            if actual != (spec.model.id, spec.model_yaw_deg, spec.lighting_keys):
                return PLAN_MISMATCH_REASON
            reader.read_geometry()
            for lighting_index in range(len(spec.lightings)):
                if reason := find_passes_error(reader.read_passes(lighting_index)):
                    return reason
    except CorruptShardError as error:
        return error.reason
    return None
