"""Adding model and panorama files to a library."""

import logging
from collections.abc import Container, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from assets_manifest.groups import make_unique_id
from assets_manifest.hashing import HashCache
from assets_manifest.library import PREPARED_DIRECTORY, Library
from assets_manifest.schema import AnyAsset, Model, Panorama
from assets_manifest.splits import assign_splits, find_split_leaks
from datagen.ingest.discovery import discover_sources, is_panorama
from datagen.ingest.duplicates import find_new_duplicates
from datagen.ingest.errors import SplitDirectoryWarning, prefix_errors
from datagen.ingest.grouping import assign_groups
from datagen.ingest.inspection import AssetInspection, inspect_model, inspect_panorama
from datagen.ingest.mesh_limits import check_triangle_count, read_declared_triangle_count
from datagen.ingest.model_import import is_prepared
from shadeforge_core.errors import InvalidFileError, UserError
from shadeforge_core.progress import track_progress
from shadeforge_core.text import format_names
from shadeforge_core.workers.pool import map_workers
from shadeforge_core.workers.worker import Worker

logger = logging.getLogger(__name__)

# The fields to refresh when a file changes or moves. The others may hold a user's edits.
CONTENT_FIELDS = ("sha256", "sidecars", "width_px", "exposure_ev")
PATH_FIELDS = ("file", "sidecars")


@dataclass
class AddReport:
    added: list[AnyAsset] = field(default_factory=list)
    """New records, and those whose content, path or settings changed."""
    unchanged: list[AnyAsset] = field(default_factory=list)
    errors: dict[Path, UserError] = field(default_factory=dict)
    """The rejected paths. Each message names its path."""


def add_assets(
    library: Library,
    paths: Sequence[Path],
    *,
    sites: Mapping[str, str] | None = None,
    **overrides: Any,
) -> AddReport:
    """Record the files in `paths`, searching directories recursively. No file is copied.

    `overrides` are fields of Model or Panorama. Unless None, they replace the inferred values of
    new records, and the stored values of existing ones whose file is itself in `paths`. `sites` is
    passed to `assign_groups`. If interrupted, the files inspected so far are still recorded.
    """
    if unknown_names := overrides.keys() - {*Model.model_fields, *Panorama.model_fields}:
        raise TypeError(f"unknown asset fields: {', '.join(sorted(unknown_names))}")
    overrides = {name: value for name, value in overrides.items() if value is not None}
    source_paths, errors = discover_sources(paths)
    report = AddReport(errors=errors)
    library.get_writable_directory(PREPARED_DIRECTORY)
    with library.lock_for_adding(), HashCache(library) as hash_cache:
        transaction = _AddTransaction(library, hash_cache, paths, overrides, report)
        try:
            # Models go first, to identify the .exr files that are textures and not panoramas.
            model_paths = [path for path in source_paths if not is_panorama(path)]
            transaction.add_files("Adding models", model_paths)
            transaction.add_files("Adding panoramas", list(filter(is_panorama, source_paths)))
        finally:
            transaction.commit(sites or {})
    return report


class _AddTransaction:
    """Matches inspected files to existing records, and writes the manifest once in `commit`."""

    def __init__(
        self,
        library: Library,
        hash_cache: HashCache,
        named_paths: Sequence[Path],
        overrides: dict[str, Any],
        report: AddReport,
    ) -> None:
        self._library = library
        self._hash_cache = hash_cache
        self._named_files = {
            library.to_manifest_path(path) for path in named_paths if path.is_file()
        }
        self._overrides = overrides
        self._report = report
        self._assets_by_file = {self._normalize_file(asset): asset for asset in library.assets}
        self._assets_by_hash = {asset.sha256: asset for asset in library.assets}
        self._used_ids = {asset.id for asset in library.assets}
        self._sidecar_paths: set[Path] = set()
        self._new_assets: list[AnyAsset] = []
        self._replaced_assets: list[AnyAsset] = []
        self._ids_without_overrides: list[str] = []

    def add_files(self, label: str, paths: Sequence[Path]) -> None:
        if not paths:
            return
        with (
            track_progress(label, len(paths)) as advance,
            closing(map_workers(self._inspect_file, paths)) as results,
        ):
            for path, result in results:
                if isinstance(result, UserError):
                    self._report.errors[path] = result
                elif result is not None:
                    self._stage_inspection(path, result)
                advance(1)

    def commit(self, sites: Mapping[str, str]) -> None:
        """Assign groups and splits to the new assets, and save all changed records."""
        current_assets = {
            (type(asset), asset.id): asset for asset in (*self._library.assets, *self._report.added)
        }
        for asset_type in (Model, Panorama):
            self._report.added += self._assign_groups_and_splits(
                [asset for asset in current_assets.values() if type(asset) is asset_type],
                [asset for asset in self._new_assets if type(asset) is asset_type],
                sites if asset_type is Panorama else {},
            )
        self._log_new_asset_warnings()
        if self._ids_without_overrides:
            logger.warning(
                "A directory's options apply only to new files, so these keep their records: %s. "
                "Name a file itself to change its record.",
                format_names(self._ids_without_overrides),
            )
        # Before the manifest, so that an interruption leaves no new pixels with reviewed ground.
        # A new record finds ground if it reuses the id of a deleted one.
        for asset in (*self._replaced_assets, *self._new_assets):
            if isinstance(asset, Panorama):
                self._library.revoke_ground_review(asset.id)
        self._library.save_assets(self._report.added)

    def _log_new_asset_warnings(self) -> None:
        """Log once what would otherwise be repeated for many files."""
        new_files = {asset.file for asset in self._new_assets}
        assets = [asset for asset in self._report.added if asset.file in new_files]
        if rotated_ids := [
            asset.id for asset in assets if isinstance(asset, Model) and any(asset.rotation_deg)
        ]:
            logger.warning(
                "These objects seemed to lie on their side, in a format without an up axis, and "
                "were rotated: %s. If that is wrong, correct rotation_deg and height_m in %s.",
                format_names(rotated_ids),
                self._library.manifest_path,
            )
        if "split" not in self._overrides and (
            mismatched_ids := [asset.id for asset in assets if _is_in_other_split_directory(asset)]
        ):
            logger.warning(
                SplitDirectoryWarning(
                    "Without `split`, a directory's name does not set the split. These files of a "
                    f"train or test directory are in the other one: {format_names(mismatched_ids)}."
                )
            )

    def _inspect_file(self, worker: Worker, path: Path) -> AssetInspection | None:
        """Return None for a model's texture. Runs in the pool's threads."""
        if is_panorama(path) and path.resolve() in self._sidecar_paths:
            return None
        try:
            with prefix_errors(path):  # before hashing, which would read an oversized file
                check_triangle_count(read_declared_triangle_count(path))
            if asset := self._find_up_to_date_asset(path):
                return AssetInspection(asset)
            if is_panorama(path):
                return inspect_panorama(self._library, self._hash_cache, path)
            return inspect_model(self._library, self._hash_cache, worker, path)
        except PermissionError as error:
            if Path(error.filename).is_relative_to(self._library.directory / PREPARED_DIRECTORY):
                raise
            raise InvalidFileError(
                f"{path}: permission to read {error.filename} is denied. Make it readable."
            ) from None

    def _find_up_to_date_asset(self, path: Path) -> AnyAsset | None:
        """Return an existing record, with `file` set to `path`, if it needs no new inspection."""
        file = self._library.to_manifest_path(path)
        asset = self._assets_by_file.get(file) or self._assets_by_hash.get(
            self._hash_cache.hash_file(path)
        )
        if asset is None or (isinstance(asset, Model) and not is_prepared(self._library, asset)):
            return None
        asset = asset.replace(file=file)
        return asset if self._hash_cache.is_asset_intact(asset) else None

    def _stage_inspection(self, path: Path, inspection: AssetInspection) -> None:
        """Stage the file as a known path, an exact copy, a moved file, or a new asset."""
        inspected = inspection.asset
        if previous := self._assets_by_file.get(inspected.file):
            if inspected.sha256 != previous.sha256:
                logger.warning(
                    "%s has changed and was analyzed again. %s keeps its split and other settings.",
                    path,
                    previous.id,
                )
                self._log_warnings(path, inspection.warnings)
                self._replaced_assets.append(previous)
            self._stage_asset(path, _copy_fields(inspected, previous, CONTENT_FIELDS), previous)
        elif previous := self._assets_by_hash.get(inspected.sha256):
            if self._hash_cache.is_asset_intact(previous):
                logger.warning("%s is a copy of %s, and was skipped.", path, previous.id)
                self._report.unchanged.append(previous)
            else:
                self._stage_asset(path, _copy_fields(inspected, previous, PATH_FIELDS), previous)
        else:
            self._log_warnings(path, inspection.warnings)
            if inspection.height_warning and "height_m" not in self._overrides:
                self._log_warnings(path, [inspection.height_warning])
            asset_id = make_unique_id(inspected.id, inspected.sha256, self._used_ids)
            self._stage_asset(path, inspected.replace(id=asset_id), None)

    def _stage_asset(self, path: Path, asset: AnyAsset, previous: AnyAsset | None) -> None:
        fields = {name: self._overrides.get(name, value) for name, value in asset}
        overridden = asset.parse(fields, path)
        if previous is None:
            asset = overridden
            self._new_assets.append(asset)
        else:
            if self._normalize_file(asset) in self._named_files:
                _log_changes(asset, overridden)
                asset = overridden
            elif overridden != asset:
                self._ids_without_overrides.append(asset.id)
            (self._report.unchanged if asset == previous else self._report.added).append(asset)
            # Prevent a second file from matching the same record.
            self._assets_by_file.pop(self._normalize_file(previous), None)
            self._assets_by_hash.pop(previous.sha256, None)
        self._assets_by_hash[asset.sha256] = asset
        self._used_ids.add(asset.id)
        if isinstance(asset, Model):
            self._sidecar_paths.update((path.parent / name).resolve() for name in asset.sidecars)

    def _assign_groups_and_splits(
        self, existing_assets: list[AnyAsset], new_assets: list[AnyAsset], sites: Mapping[str, str]
    ) -> list[AnyAsset]:
        """Return the final records of `new_assets`. Both lists hold assets of one type."""
        if new_assets and "group" not in self._overrides:
            new_assets = assign_groups(
                existing_assets,
                new_assets,
                find_new_duplicates(self._library, existing_assets, new_assets),
                split=self._overrides.get("split"),
                sites=sites,
            )
        if "split" not in self._overrides:
            stratum_by_group: dict[str, str] = {
                asset.group: asset.lighting if isinstance(asset, Panorama) else ""
                for asset in sorted(new_assets, key=lambda asset: asset.id)
            }
            splits = assign_splits(existing_assets, stratum_by_group)
            new_assets = [asset.replace(split=splits[asset.group]) for asset in new_assets]
        for leak in find_split_leaks([*existing_assets, *new_assets]):
            logger.warning("%s has a leak: %s", self._library.manifest_path, leak)
        return new_assets

    def _normalize_file(self, asset: AnyAsset) -> str:
        return self._library.to_manifest_path(self._library.get_source_path(asset))

    @staticmethod
    def _log_warnings(path: Path, warnings: Sequence[str]) -> None:
        for warning in warnings:
            logger.warning("%s: %s", path, warning)


def _is_in_other_split_directory(asset: AnyAsset) -> bool:
    """Check the file's directory, and that directory's parent for a model with sidecar files."""
    directory_names = {name.lower() for name in Path(asset.file).parts[-3:-1]}
    return directory_names & {"train", "test"} == {"train", "test"} - {asset.split}


def _log_changes(previous: AnyAsset, updated: AnyAsset) -> None:
    changes = [
        f"{name} from {getattr(previous, name)!r} to {value!r}"
        for name, value in updated
        if value != getattr(previous, name)
    ]
    if changes:
        logger.warning("%s: changed %s.", updated.id, ", ".join(changes))


def _copy_fields(source: AnyAsset, destination: AnyAsset, names: Container[str]) -> AnyAsset:
    return destination.replace(**{name: value for name, value in source if name in names})
