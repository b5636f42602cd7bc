"""shadeforge assets fetch"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from assets_manifest.config import POLYHAVEN_API_URL, PanoramaFormat, PanoramaQuery, Resolution
from assets_manifest.schema import Split
from shadeforge.cli.output import exit_on_errors, print_table
from shadeforge_core.text import format_count, format_size

if TYPE_CHECKING:
    from datagen.ingest.fetch import FetchPlan

DEFAULT_QUERY = PanoramaQuery()


def run_assets_fetch(
    source: Literal["polyhaven"],
    library: Path,
    /,
    query: PanoramaQuery = DEFAULT_QUERY,
    resolution: Resolution = "4k",
    format: PanoramaFormat = "hdr",
    split: Split | None = None,
    dry_run: bool = False,
    server: str = POLYHAVEN_API_URL,
) -> None:
    """Download CC0 panoramas from Poly Haven (polyhaven.com) into a library.

    Run it again to resume, or with a higher limit to download more.

    Args:
        source: The site to download from.
        library: The library directory, which is created if it does not exist.
        resolution: Panorama width. A 640-pixel background needs 4k for full sharpness.
        format: The file format.
        split: Assign all panoramas to this split. By default, splits are assigned by location.
        dry_run: List the files without downloading them.
        server: The URL of Poly Haven's API, or of a mirror.
    """
    from assets_manifest.polyhaven import CREDIT, LICENSE
    from datagen.ingest.fetch import fetch_panoramas, plan_fetch

    print(f"Panoramas from {CREDIT}, under {LICENSE}.")
    plan = plan_fetch(library, query, resolution, format, server)
    _print_summary(plan, query)
    errors = list(plan.errors)
    if plan.downloads and dry_run:
        rows = [
            (download.name, download.lighting or "", format_size(download.remote_file.size))
            for download in plan.downloads
        ]
        print_table(("panorama", "lighting", "size"), rows, left_aligned_count=2)
    elif plan.downloads:
        report = fetch_panoramas(plan, split)
        errors += report.errors
        print(
            f"Fetched {format_count(report.fetched_count, 'panorama')}. "
            f"Next: shadeforge annotate {shlex.quote(str(library))} --auto"
        )
    exit_on_errors(errors)


def _print_summary(plan: "FetchPlan", query: PanoramaQuery) -> None:
    limit_hint = " Increase --limit for more." if plan.selected_count < plan.match_count else ""
    print(f"Selected {plan.selected_count:,} of {plan.match_count:,} that match.{limit_hint}")
    if plan.existing_count:
        names_hint = "" if query.names else " Use --names to fetch one in another resolution."
        print(f"Already in the library: {plan.existing_count:,}.{names_hint}")
    size = f", {format_size(plan.required_bytes)}" if plan.required_bytes else ""
    print(f"To fetch: {format_count(len(plan.downloads), 'panorama')}{size}.")
