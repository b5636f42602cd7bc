"""shadeforge verify"""

from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from datagen.rendering.config import Device
from shadeforge.cli.output import print_table
from shadeforge_core.config import Seed
from shadeforge_core.errors import CorruptFileError, InvalidArgumentError, escape_control_characters
from shadeforge_core.text import format_count

if TYPE_CHECKING:
    from datagen.dataset.metadata import DatasetMetadata
    from datagen.rendering.reference_check import RenderScore


def run_verify(
    dataset: Path,
    /,
    against_cycles: Annotated[int, Field(ge=0, le=100_000)] = 0,
    samples: Annotated[int, Field(ge=1, le=65536)] = 2048,
    seed: Seed = 0,
    device: Device = "auto",
    library: Path | None = None,
    picture: Path | None = None,
) -> None:
    """Check every shard and panorama. Corrupt shards are quarantined, and `render` replaces them.

    Args:
        dataset: A directory created by `plan`.
        against_cycles: Instead, path-trace this many random renders again and report the error.
        samples: Samples per pixel of those references.
        seed: Selects those renders.
        device: The device that path-traces them.
        library: The library's directory, if it or the dataset has moved.
        picture: Output image of the worst render. By default DATASET/worst.png.
    """
    from datagen.dataset.metadata import DatasetMetadata

    if not against_cycles and (picture or library):
        raise InvalidArgumentError("--picture and --library need --against-cycles.")
    metadata = DatasetMetadata.load(dataset)
    if not against_cycles:
        return _verify_files(metadata)

    from datagen.rendering.reference_check import compare_with_cycles
    from shadeforge_core.imaging.image_io import check_image_path, write_image

    check_image_path(image_path := picture or dataset / "worst.png")
    comparison = compare_with_cycles(
        metadata,
        against_cycles,
        sample_count=samples,
        seed=seed,
        device=device,
        library_directory=library,
    )
    print(f"Against Cycles at {samples} samples; PSNR in dB over the mask, after gamma 2.2.")
    _print_scores(comparison.scores)
    write_image(image_path, comparison.worst_image)
    worst = comparison.worst_score
    print(f"The worst, {worst.model_id} in {worst.panorama_id}, is in {image_path}.")


def _verify_files(metadata: "DatasetMetadata") -> None:
    from datagen.dataset.verification import quarantine_file, verify_dataset

    report = verify_dataset(metadata)
    checked = format_count(report.checked_shard_count, "shard")
    if not report.errors:
        return print(
            f"Checked {checked} of {metadata.active_shard_mask.sum():,} planned: no errors."
        )
    for path, reason in report.errors.items():
        print(escape_control_characters(f"{path.relative_to(metadata.directory)}: {reason}"))
    unmoved_count = sum(not quarantine_file(metadata.paths, path) for path in report.errors)
    failures = {}  # by the command that replaces the files
    if report.panorama_errors:
        failures["plan"] = format_count(len(report.panorama_errors), "panorama file")
    if report.shard_errors:
        failures["render"] = f"{len(report.shard_errors)} of {checked}"
    action = (
        f"{unmoved_count} could not be moved. Delete those, then run"
        if unmoved_count
        else f"Corrupt files were moved to {metadata.paths.quarantine_directory}. Run"
    )
    commands = "import" if metadata.is_imported else "` and `shadeforge ".join(failures)
    raise CorruptFileError(
        f"{' and '.join(failures.values())} failed. {action} `shadeforge {commands}`."
    )


def _print_scores(scores: "list[RenderScore]") -> None:
    rows = []
    for name in ("all", *sorted({score.lighting_class for score in scores})):
        errors = [score.error for score in scores if name in ("all", score.lighting_class)]
        psnrs_db = [error.image_db for error in errors], [error.shading_db for error in errors]
        summaries = [f"{reduce(values):.1f}" for values in psnrs_db for reduce in (mean, min)]
        brightness = mean(error.image_brightness for error in errors)
        rows.append([name, str(len(errors)), *summaries, f"{brightness:+.2%}"])
    print_table(["", "renders", "image", "lowest", "shading", "lowest", "brightness"], rows)
