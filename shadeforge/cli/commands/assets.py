"""shadeforge assets add, figures, places, list and check"""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from assets_manifest.licenses import is_restricted
from assets_manifest.schema import MAX_HEIGHT_M, AnyAsset, LightingClass, Model, Panorama, Split
from datagen.ingest.config import MAX_TRAINING_PANORAMAS
from shadeforge.cli.output import exit_on_errors, format_error, print_json, print_table
from shadeforge_core.errors import (
    InvalidArgumentError,
    MissingFileError,
    OutputPathError,
    UserError,
    escape_control_characters,
)
from shadeforge_core.text import format_count

if TYPE_CHECKING:
    from assets_manifest.library import Library

MAX_FIGURE_COUNT = 10_000
AssetSeed = Annotated[int, Field(ge=0, lt=2**32)]


def run_assets_add(
    library: Path,
    paths: list[Path],
    /,
    split: Split | None = None,
    licence: str | None = None,
    credit: str | None = None,
    redistributable: bool | None = None,
    height_m: float | None = None,
    lighting: LightingClass | None = None,
    group: str | None = None,
) -> None:
    """Add models and HDR panoramas to a library, without copying the files.

    Options apply to new files. They change an existing record only if its file is named itself.

    Args:
        library: The library directory, which is created if it does not exist.
        paths: Files, and directories to search.
        split: By default, about a fifth of the people and locations are assigned to test.
        licence: A license name, such as CC0-1.0. It is recorded in every dataset. By default,
            the license that a glTF file states, or else unknown.
        credit: The attribution that the license requires.
        redistributable: Whether renders of the files may be distributed; if not, `export` fails.
            By default, it is inferred from the license.
        height_m: The real height of the models in meters. By default, it is estimated per file.
        lighting: The lighting class of the panoramas. By default, it is estimated per file.
        group: The one person or location that the files show. A group stays in one split.
            By default, it is inferred from each file's name and content.
    """
    from assets_manifest.library import Library
    from datagen.ingest.add import add_assets

    if not paths:
        raise InvalidArgumentError("PATHS is missing: the files or directories to add to LIBRARY.")
    if height_m is not None and not 0 < height_m <= MAX_HEIGHT_M:
        raise InvalidArgumentError(
            f"--height-m is {height_m:g}, expected meters: above 0 and at most {MAX_HEIGHT_M}."
        )
    if not any(path.exists() for path in paths):
        raise MissingFileError(f"{paths[0]} does not exist.")
    asset_library = Library(library, create=True)
    report = add_assets(
        asset_library,
        paths,
        split=split,
        licence=licence,
        credit=credit,
        redistributable=redistributable,
        height_m=height_m,
        lighting=lighting,
        group=group,
    )
    action = f"Created the library {library} with" if asset_library.is_new else "Added or updated"
    unchanged = f"; {len(report.unchanged):,} unchanged" if report.unchanged else ""
    print(escape_control_characters(f"{action} {_format_counts(report.added)}{unchanged}."))
    exit_on_errors(list(report.errors.values()))


def run_assets_figures(
    library: Path,
    /,
    count: Annotated[int, Field(ge=0, le=MAX_FIGURE_COUNT)] = 12,
    seed: AssetSeed = 0,
    split: Split | None = None,
    panoramas: bool = True,
) -> None:
    """Add built-in human figures, and the eight panoramas that come with Blender.

    Args:
        library: The library directory, which is created if it does not exist.
        count: Total number of figures. Increasing it later keeps the existing ones.
        seed: Random seed for body shapes and clothes.
        split: The split of new figures. By default, about a fifth of all people are in test.
        panoramas: Whether to add the panoramas.
    """
    from assets_manifest.library import Library
    from datagen.ingest.builtin import add_builtin_panoramas, add_figures

    asset_library = Library(library, create=True)
    assets: list[AnyAsset] = [*add_figures(asset_library, count, seed, split)]
    if panoramas:
        assets += add_builtin_panoramas(asset_library)
    print(
        escape_control_characters(f"{library} has these built-in assets: {_format_counts(assets)}.")
    )


def run_assets_places(
    directory: Path,
    /,
    count: Annotated[int, Field(ge=1, le=MAX_TRAINING_PANORAMAS)] = 600,
    seed: AssetSeed = 0,
) -> None:
    """Render procedural landscapes, towns and rooms as small HDR panoramas, for training.

    Args:
        directory: The output directory, for `train --panoramas`. Existing files are kept.
        count: Total number of panoramas. Increasing it later keeps the existing ones.
        seed: Random seed for terrain, buildings and weather.
    """
    from datagen.procedural.panoramas import (
        get_panorama_path,
        list_missing_panoramas,
        render_panoramas,
    )
    from shadeforge_core.atomic_io import check_writable

    if directory.is_file():
        raise OutputPathError(f"{directory} is a file, expected a directory.")
    if missing_indices := list_missing_panoramas(directory, seed, count):
        check_writable(get_panorama_path(directory, seed, missing_indices[0]))
        render_panoramas(directory, seed, missing_indices)
    counts = f"{format_count(count, 'panorama')}, {len(missing_indices):,} of them new"
    print(escape_control_characters(f"{directory} has {counts}."))


def run_assets_list(library: Path, /, json: bool = False) -> None:
    """List a library's models and panoramas.

    Args:
        library: A directory created by `assets add`.
        json: Print every field, as {"models": [...], "panoramas": [...]}.
    """
    from assets_manifest.library import Library

    asset_library = Library(library)
    models = asset_library.models.values()
    panorama_states = [
        (panorama, asset_library.get_ground_state(panorama.id))
        for panorama in asset_library.panoramas.values()
    ]
    if json:
        print_json(
            {
                "models": [model.model_dump() for model in models],
                "panoramas": [
                    panorama.model_dump() | {"ground": state} for panorama, state in panorama_states
                ],
            }
        )
        return
    _print_section(
        ("model", "split", "height", "pose", "licence"), list(map(_format_model_row, models))
    )
    _print_section(
        ("panorama", "split", "lighting", "width", "ground", "licence"),
        [_format_panorama_row(panorama, state) for panorama, state in panorama_states],
    )
    print(f"{_format_counts(asset_library.assets)}.")


def run_assets_check(library: Path, /, sheet: Path | None = None, reread: bool = False) -> None:
    """Check for missing or changed files, duplicates, leaks between splits and unknown licenses.

    The exit code is 1 if there are errors, and 0 if there are only warnings.

    Args:
        library: A directory created by `assets add`.
        sheet: Also write a contact sheet to this .png or .jpg file. Each sheet holds 200 assets,
            and further sheets get numbered file names.
        reread: Hash every file again, even if its size and timestamps are unchanged.
    """
    from assets_manifest.library import Library
    from datagen.ingest.validation import validate_library
    from shadeforge_core.imaging.image_io import check_image_path

    if sheet:
        check_image_path(sheet)
    asset_library = Library(library)
    report = validate_library(asset_library, reread=reread)
    for warning in report.warnings:
        print(escape_control_characters(f"warning: {format_error(warning)}"))
    print(
        f"Checked {_format_counts(asset_library.assets)}: "
        f"{format_count(len(report.errors), 'error')}, "
        f"{format_count(len(report.warnings), 'warning')}."
    )
    if sheet:
        try:
            _write_contact_sheets(asset_library, report.valid_assets, sheet)
        except UserError as error:
            report.errors.append(error)
    exit_on_errors(report.errors)


def _write_contact_sheets(library: "Library", assets: Sequence[AnyAsset], first_path: Path) -> None:
    from datagen.ingest.contact_sheets import render_contact_sheets
    from shadeforge_core.imaging.image_io import write_image

    if not assets:
        raise InvalidArgumentError(f"{first_path} was not written: no asset is valid.")
    for index, image in enumerate(render_contact_sheets(library, assets)):
        path = first_path.with_stem(f"{first_path.stem}-{index + 1}") if index else first_path
        write_image(path, image)
        print(f"Wrote {path}.")


def _print_section(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print_table(headers, rows, left_aligned_count=len(headers))
        print()


def _format_model_row(model: Model) -> tuple[str, ...]:
    pose = "seeded" if model.posable else "fixed"
    return model.id, model.split, f"{model.height_m:.2f} m", pose, _format_license(model)


def _format_panorama_row(panorama: Panorama, ground_state: str | None) -> tuple[str, ...]:
    return (
        panorama.id,
        panorama.split,
        panorama.lighting,
        f"{panorama.width_px} px",
        ground_state or "unmarked",
        _format_license(panorama),
    )


def _format_license(asset: AnyAsset) -> str:
    suffix = " (not redistributable)" if is_restricted(asset) else ""
    return asset.licence + suffix


def _format_counts(assets: Iterable[AnyAsset]) -> str:
    """Return, for example, "3 models (2 train, 1 test) and 0 panoramas"."""
    counts = Counter((type(asset), asset.split) for asset in assets)
    parts = []
    for asset_type, noun in ((Model, "model"), (Panorama, "panorama")):
        train_count, test_count = counts[asset_type, "train"], counts[asset_type, "test"]
        total_count = train_count + test_count
        splits = f" ({train_count:,} train, {test_count:,} test)" if total_count else ""
        parts.append(format_count(total_count, noun) + splits)
    return " and ".join(parts)
