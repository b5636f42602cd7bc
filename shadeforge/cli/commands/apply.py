"""`shadeforge apply`."""

from pathlib import Path

from harmonize.config import Device
from harmonize.photos.config import HarmonizeOptions, OutputFormat, Placement
from shadeforge.cli.output import exit_on_errors
from shadeforge_core.errors import InvalidArgumentError, escape_control_characters
from shadeforge_core.text import format_count


def run_apply(
    composite: Path,
    mask: Path,
    out: Path,
    /,
    model: str | None = None,
    weights: Path | None = None,
    position: tuple[int, int] | None = None,
    scale: float = 1.0,
    panorama: Path | None = None,
    shadow: bool = False,
    shadow_weights: Path | None = None,
    layers: bool = False,
    format: OutputFormat | None = None,
    overwrite: bool = False,
    keep_metadata: bool = False,
    device: Device = "auto",
    options: HarmonizeOptions = HarmonizeOptions(),  # noqa: B008
) -> None:
    """Relight the figure in a photo of any size to match its background.

    Args:
        composite: A photo, or a directory of photos. With --position, a cut-out with alpha.
        mask: White on the figure, or a directory of masks named like the photos, with or
            without "_mask". With --position, the background.
        out: A .png, .jpg, .tif or .webp file, or a directory.
        model: The shipped model to use, by default sidnet-photo. parametric changes only curves
            and coarse shading, and accepts neither --panorama nor --turn-deg.
        weights: Instead of a shipped model: a weights file, a run directory, or the directory of
            the SIDNet authors' checkpoints. For your own network, add
            --model package.module:factory.
        position: Paste a cut-out onto a background, with its top left corner at this x and y.
        scale: With --position, the cut-out's scale factor.
        panorama: Take the light from this .hdr or .exr file, whose center is behind the figure.
            By default the light is estimated from the background.
        shadow: Also draw the figure's shadow on the ground, from the same light. If the light's
            direction is uncertain, only a soft contact shadow is drawn.
        shadow_weights: The run directory of `train --shadow`, instead of the shipped network.
        layers: Also write the shading, gain, curves and SIDNet's albedo, next to each result.
        format: The format of results in an output directory, by default png.
        overwrite: Replace any existing file. By default only earlier results are replaced.
        keep_metadata: Also copy the EXIF location and serial numbers to the result.
        device: The device that runs the model.
    """
    if position is None and scale != 1:
        raise InvalidArgumentError("--scale applies only to a cut-out. Add --position X Y.")
    if shadow_weights and not shadow:
        raise InvalidArgumentError("--shadow-weights applies only with --shadow.")
    placement = position and Placement.parse({"position": position, "scale": scale}, "apply")

    from harmonize.photos.batch import create_jobs, run_jobs, write_result
    from harmonize.photos.illumination import read_illumination
    from harmonize.photos.overwriting import check_outputs_replaceable

    jobs, pairing_errors = create_jobs(
        composite, mask, out, placement=placement, output_format=format
    )
    if not overwrite:
        output_paths = [job.output_path for job in jobs]
        check_outputs_replaceable(output_paths, [composite, mask, panorama], with_layers=layers)
    illumination = read_illumination(panorama) if panorama else None
    single_input = None if composite.is_dir() or mask.is_dir() else jobs[0].load_composite()

    # Imported after the inputs are validated, because torch takes seconds to load.
    from harmonize.inference import Harmonizer
    from harmonize.photos.shadowing import create_pipeline
    from harmonize.weights import load_selected_model

    harmonizer = Harmonizer(load_selected_model(weights, model), device)
    pipeline = create_pipeline(
        harmonizer, options, illumination, shadow=shadow, shadow_weights=shadow_weights
    )
    write_options = {"with_layers": layers, "keep_metadata": keep_metadata}
    if single_input:
        write_result(pipeline, single_input, jobs[0].output_path, **write_options)
        print(escape_control_characters(f"Wrote {jobs[0].output_path}."))
        return
    job_errors = run_jobs(pipeline, jobs, **write_options)
    photo_count = format_count(len(jobs) - len(job_errors), "photo")
    print(escape_control_characters(f"Wrote {photo_count} to {out}."))
    exit_on_errors(pairing_errors + job_errors)
