"""Checking a library for problems that would invalidate a dataset made from it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from assets_manifest.groups import infer_subject
from assets_manifest.hashing import HashCache
from assets_manifest.library import MANIFEST_NAME, Library
from assets_manifest.licenses import has_unknown_license
from assets_manifest.schema import AnyAsset, Model, Panorama
from assets_manifest.splits import find_split_leaks
from datagen.geometry.ground import check_ground_complexity
from datagen.ingest.duplicates import find_near_duplicates, load_signature
from datagen.ingest.errors import EmptySplitWarning, UnknownLicenseWarning, prefix_errors
from shadeforge_core.errors import ConfigError, UserError
from shadeforge_core.progress import track_progress
from shadeforge_core.text import format_names

type Signatures = dict[AnyAsset, np.ndarray]


@dataclass
class ValidationReport:
    errors: list[UserError] = field(default_factory=list)
    warnings: list[UserWarning] = field(default_factory=list)
    valid_assets: list[AnyAsset] = field(default_factory=list)
    """The assets whose files are readable and match their hashes."""


def validate_library(library: Library, *, reread: bool = False) -> ValidationReport:
    """Check files, duplicates, splits and licenses. `reread` bypasses the hash cache."""
    report = ValidationReport()
    signatures = _check_files(library, report, reread=reread)
    _check_exact_duplicates(library, report)
    _check_similar_models(signatures[Model], report)
    _check_similar_panoramas(signatures[Panorama], report)
    _check_splits(library, report)
    _check_licenses(library, report)
    return report


def _check_files(
    library: Library, report: ValidationReport, *, reread: bool
) -> dict[type, Signatures]:
    """Verify source and ground files. Return the signatures of the valid assets, by type."""
    signatures: dict[type, Signatures] = {Model: {}, Panorama: {}}
    with (
        HashCache(library, reread=reread) as hash_cache,
        track_progress("Checking", len(library.assets)) as advance,
    ):
        for asset in library.assets:
            try:
                with prefix_errors(asset.id):
                    hash_cache.verify_asset(asset)
                    signatures[type(asset)][asset] = load_signature(library, asset)
                    report.valid_assets.append(asset)
                    if isinstance(asset, Panorama) and (ground := library.load_ground(asset.id)):
                        check_ground_complexity(ground.polygons)
            except UserError as error:
                report.errors.append(error)
            advance(1)
    return signatures


def _check_exact_duplicates(library: Library, report: ValidationReport) -> None:
    ids_by_hash = defaultdict(list)
    for asset in library.assets:
        ids_by_hash[asset.sha256].append(asset.id)
    report.errors += [
        ConfigError(f"{format_names(ids)} are duplicates of one file. Keep one in {MANIFEST_NAME}.")
        for ids in ids_by_hash.values()
        if len(ids) > 1
    ]


def _check_similar_models(signatures: Signatures, report: ValidationReport) -> None:
    report.warnings += [
        UserWarning(
            f"{first.id} and {second.id} have the same colors and are in different splits. "
            "If they are one person, assign them to one group and split."
        )
        for first, second in find_near_duplicates(signatures)
        if first.split != second.split and first.group_key != second.group_key
    ]


def _check_similar_panoramas(signatures: Signatures, report: ValidationReport) -> None:
    """Skip identical files and leaks within a group, which other checks report."""
    for first, second in find_near_duplicates(signatures):
        if first.sha256 == second.sha256:
            continue
        finding = f"{first.id} and {second.id} show the same view"
        if first.split == second.split:
            report.warnings.append(
                UserWarning(f"{finding}, which doubles its weight. Remove one if unintended.")
            )
        elif first.group_key != second.group_key:
            report.errors.append(
                ConfigError(f"{finding} and are in different splits. Assign them to one split.")
            )


def _check_splits(library: Library, report: ValidationReport) -> None:
    for noun, assets in (("model", library.models), ("panorama", library.panoramas)):
        report.errors += map(ConfigError, find_split_leaks(assets.values()))
        report.warnings += _find_subject_leaks(assets.values())
        for split in sorted({"train", "test"} - {asset.split for asset in assets.values()}):
            report.warnings.append(EmptySplitWarning(f"no {noun} is in {split}."))


def _find_subject_leaks(assets: Iterable[AnyAsset]) -> Iterator[UserWarning]:
    """Find files that are named after one person or location, in two groups and both splits."""
    assets_by_subject: dict[str, dict[str, AnyAsset]] = defaultdict(dict)
    for asset in assets:
        assets_by_subject[infer_subject(asset)].setdefault(asset.split, asset)
    for subject, by_split in assets_by_subject.items():
        if len({asset.group_key for asset in by_split.values()}) > 1:
            yield UserWarning(
                f"{by_split['train'].id} is in train and {by_split['test'].id} is in test, and "
                f"both are named after {subject}. If they show one subject, use one split."
            )


def _check_licenses(library: Library, report: ValidationReport) -> None:
    if ids := [asset.id for asset in library.assets if has_unknown_license(asset)]:
        report.warnings.append(UnknownLicenseWarning(f"unknown license: {format_names(ids)}."))
