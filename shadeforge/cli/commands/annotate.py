"""shadeforge annotate"""

import shlex
from pathlib import Path
from typing import Annotated

import tyro

from annotate.config import ProposalMethod
from annotate.errors import NoPanoramasError
from assets_manifest.library import Library
from shadeforge.cli.output import exit_on_errors, format_error
from shadeforge_core.config import Port
from shadeforge_core.errors import InvalidArgumentError, UserError
from shadeforge_core.text import format_count, format_names

DEFAULT_PORT = 8765


def run_annotate(
    library: Path,
    /,
    auto: bool = False,
    method: ProposalMethod = "auto",
    redo: bool = False,
    imports: Annotated[tuple[Path, ...], tyro.conf.arg(name="import")] = (),
    labels: tuple[str, ...] = ("ground",),
    overwrite: bool = False,
    port: Port | None = None,
    browser: bool = True,
) -> None:
    """Mark the ground in a library's panoramas, in a page in the browser.

    Args:
        library: A directory created by `assets add`.
        auto: Propose ground for the panoramas without an annotation, and exit.
        method: How to propose. "model" downloads DINOv2-small (88 MB) once; "colour" needs no
            download and is less accurate; "auto" uses the model if it is available.
        redo: With --auto, also replace proposals that were neither accepted nor edited.
        imports: Read PNG masks and LabelMe files that are named after their panoramas, or
            directories of them, and exit.
        labels: The LabelMe labels that mean ground.
        overwrite: With --import, also replace ground that was accepted or edited.
        port: The page's port on 127.0.0.1. By default 8765, or a free port if that is in use.
        browser: Open the page in the browser.
    """
    if redo and not auto:
        raise InvalidArgumentError("--redo requires --auto.")
    if overwrite and not imports:
        raise InvalidArgumentError("--overwrite requires --import. For proposals: --auto --redo.")
    asset_library = Library(library)
    if not asset_library.panoramas:
        raise NoPanoramasError(f"{library} has no panoramas.")
    if imports:
        _import_files(asset_library, imports, labels, overwrite)
    if auto:
        _propose_ground(asset_library, method, redo)
    if not (imports or auto):
        from annotate.server import create_annotation_app
        from shadeforge.cli.serving import serve_page
        from shadeforge_core.web.server import create_listener

        with create_listener(port, DEFAULT_PORT) as listener:
            serve_page(create_annotation_app(asset_library, method), listener, open_browser=browser)


def _propose_ground(library: Library, method: ProposalMethod, redo: bool) -> None:
    from annotate.proposals import propose_missing_ground

    report = propose_missing_ground(library, method=method, redo=redo)
    if report.method is None:
        hint = "" if redo else " --redo replaces unreviewed proposals."
        return print(f"Every panorama is marked already.{hint}")
    panorama_count = format_count(len(report.with_ground), "panorama")
    print(f"Proposed ground in {panorama_count}, with the {report.method} method.")
    if report.without_ground:
        print(f"Found none in {len(report.without_ground)}: {format_names(report.without_ground)}")
    print(f"Review with: shadeforge annotate {shlex.quote(str(library.directory))}")
    exit_on_errors(
        [UserError(f"{name}: {format_error(error)}") for name, error in report.errors.items()]
    )


def _import_files(
    library: Library, paths: tuple[Path, ...], labels: tuple[str, ...], overwrite: bool
) -> None:
    from annotate.importers.batch import import_ground

    report = import_ground(library, paths, labels=labels, overwrite=overwrite)
    suffix = f"; {len(report.unchanged_ids):,} had it already" if report.unchanged_ids else ""
    print(f"Imported the ground of {format_count(len(report.imported_ids), 'panorama')}{suffix}.")
    exit_on_errors(report.errors)
