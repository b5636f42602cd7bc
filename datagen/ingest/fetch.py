"""Downloading Poly Haven panoramas into a library: `plan_fetch`, then `fetch_panoramas`."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from assets_manifest import polyhaven
from assets_manifest.config import POLYHAVEN_API_URL, PanoramaFormat, PanoramaQuery, Resolution
from assets_manifest.download import Downloader, RemoteFile
from assets_manifest.errors import DownloadError, RetriesExhaustedError
from assets_manifest.groups import slugify, strip_resolution
from assets_manifest.hashing import HashCache
from assets_manifest.library import MANIFEST_NAME, Library
from assets_manifest.schema import LightingClass, Split
from datagen.ingest.add import add_assets
from datagen.ingest.errors import prefix_errors
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.errors import DiskFullError, InvalidArgumentError, UserError
from shadeforge_core.progress import track_progress
from shadeforge_core.text import format_size

DOWNLOAD_DIRECTORY = "downloads/polyhaven"
MAX_CONSECUTIVE_FAILURES = 3


@dataclass(frozen=True)
class PlannedDownload:
    name: str
    lighting: LightingClass | None
    remote_file: RemoteFile
    path: Path


@dataclass
class FetchPlan:
    library_directory: Path
    match_count: int
    selected_count: int
    """The matches within the query's limit."""
    existing_count: int
    """The selected panoramas that the library already has."""
    downloads: list[PlannedDownload] = field(default_factory=list)
    errors: list[UserError] = field(default_factory=list)
    """One for each selected panorama whose file lookup failed."""
    sites: dict[str, str] = field(default_factory=dict)
    """The site of each panorama whose coordinates Poly Haven publishes."""

    @property
    def required_bytes(self) -> int:
        return sum(
            download.remote_file.size for download in self.downloads if not download.path.exists()
        )


@dataclass
class FetchReport:
    fetched_count: int
    errors: list[UserError]


def plan_fetch(
    library_directory: Path,
    query: PanoramaQuery,
    resolution: Resolution = "4k",
    file_format: PanoramaFormat = "hdr",
    api_url: str = POLYHAVEN_API_URL,
) -> FetchPlan:
    """List the files that match `query` and that the library lacks, without downloading them."""
    client = polyhaven.PolyHavenClient(Downloader(), api_url)
    matches = client.search_panoramas(query)
    if not matches:
        raise InvalidArgumentError(
            "no panorama matches the filters. Widen `environment`, `time_of_day` or `weather`."
        )
    names = list(matches) if query.names or not query.limit else list(matches)[: query.limit]
    directory = library_directory / DOWNLOAD_DIRECTORY
    paths = {name: directory / f"{name}_{resolution}.{file_format}" for name in names}
    if (library_directory / MANIFEST_NAME).exists():
        paths = _exclude_existing(Library(library_directory), paths, any_resolution=not query.names)

    plan = FetchPlan(library_directory, len(matches), len(names), len(names) - len(paths))
    if paths:
        plan.sites = client.fetch_sites()
    with track_progress("Looking up", len(paths)) as advance:
        for name, path in paths.items():
            try:
                with prefix_errors(name):
                    remote_file = client.get_remote_file(name, resolution, file_format)
            except RetriesExhaustedError:
                raise
            except UserError as error:
                plan.errors.append(error)
            else:
                plan.downloads.append(
                    PlannedDownload(name, matches[name].lighting, remote_file, path)
                )
            advance(1)
    return plan


def fetch_panoramas(plan: FetchPlan, split: Split | None = None) -> FetchReport:
    """Download the files of `plan`, and add those that succeed to the library."""
    library = Library(plan.library_directory, create=True)
    free_bytes = shutil.disk_usage(library.directory).free
    if plan.required_bytes > free_bytes:
        raise DiskFullError(
            f"{library.directory} has {format_size(free_bytes)} free, and the downloads need "
            f"{format_size(plan.required_bytes)}. Lower `limit` or `resolution`."
        )
    write_bytes_atomic(library.get_writable_directory(DOWNLOAD_DIRECTORY) / ".gitignore", b"*\n")
    completed, download_errors = _download_files(plan.downloads)
    add_errors = _add_downloads(library, completed, split, plan.sites)
    return FetchReport(len(completed) - len(add_errors), download_errors + add_errors)


def _exclude_existing(
    library: Library, paths: dict[str, Path], *, any_resolution: bool
) -> dict[str, Path]:
    """Drop the panoramas that `library` has, but keep downloads that are missing or corrupt."""
    existing_names = {strip_resolution(name) for name in library.panoramas if any_resolution}
    panoramas_by_file = {panorama.file: panorama for panorama in library.panoramas.values()}
    with HashCache(library) as hash_cache:

        def is_in_library(name: str, path: Path) -> bool:
            if panorama := panoramas_by_file.get(library.to_manifest_path(path)):
                return hash_cache.is_asset_intact(panorama)
            return slugify(name) in existing_names

        return {name: path for name, path in paths.items() if not is_in_library(name, path)}


def _download_files(
    downloads: Sequence[PlannedDownload],
) -> tuple[list[PlannedDownload], list[UserError]]:
    """Return the completed downloads, and an error for each of the others."""
    downloader = Downloader()
    completed = []
    errors: list[UserError] = []
    consecutive_failures = 0
    with track_progress("Downloading", len(downloads)) as advance:
        for download in downloads:
            try:
                with prefix_errors(download.name):
                    if consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
                        raise RetriesExhaustedError("skipped, because the server keeps failing.")
                    downloader.download_file(download.remote_file, download.path)
            except DownloadError as error:
                errors.append(error)
                consecutive_failures += isinstance(error, RetriesExhaustedError)
            else:
                completed.append(download)
                consecutive_failures = 0
            advance(1)
    return completed, errors


def _add_downloads(
    library: Library,
    downloads: Sequence[PlannedDownload],
    split: Split | None,
    sites: dict[str, str],
) -> list[UserError]:
    """Add the files. A restored file gets no overrides, because its record may hold user edits."""
    recorded_files = {panorama.file for panorama in library.panoramas.values()}
    restored_paths = []
    new_paths_by_lighting = defaultdict(list)
    for download in downloads:
        if library.to_manifest_path(download.path) in recorded_files:
            restored_paths.append(download.path)
        else:
            new_paths_by_lighting[download.lighting].append(download.path)
    errors = add_assets(library, restored_paths).errors
    for lighting, paths in new_paths_by_lighting.items():
        errors |= add_assets(
            library,
            paths,
            sites=sites,
            split=split,
            licence=polyhaven.LICENSE,
            credit=polyhaven.CREDIT,
            lighting=lighting,
        ).errors
    return list(errors.values())
