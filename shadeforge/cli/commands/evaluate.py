"""`shadeforge evaluate`."""

from pathlib import Path

from harmonize.evaluation.config import EvaluationConfig
from shadeforge.cli.scores import output_scores
from shadeforge.cli.text_files import HTML_EXTENSIONS, check_output_file, write_text
from shadeforge_core.atomic_io import check_writable
from shadeforge_core.errors import InvalidArgumentError, OutputPathError


def run_evaluate(
    dataset: Path,
    /,
    model: str | None = None,
    weights: Path | None = None,
    json: bool = False,
    csv: Path | None = None,
    html: Path | None = None,
    write_inputs: Path | None = None,
    config: EvaluationConfig = EvaluationConfig(),  # noqa: B008
) -> None:
    """Score a harmonizer by lighting class or subset, beside the composite and baselines.

    Args:
        dataset: A rendered dataset, iHarmony4, RealHM, or a directory of NAME_before, NAME_after
            and NAME_mask images. A directory of NAME_composite, NAME_mask and NAME_reference
            images gets only a gallery.
        model: The shipped model to score. By default sidnet-photo.
        weights: Instead of a shipped model: a weights file, a run directory, or a directory of the
            SIDNet authors' checkpoints. For your own network, add --model package.module:factory.
        json: Print the table as JSON.
        csv: Write each image's scores to this .csv file.
        html: Write a gallery to this .html file.
        write_inputs: Score nothing; write the composites and masks to this new directory, as
            input for another method.
    """
    for directory in filter(None, (dataset, config.outputs)):
        if not directory.is_dir():
            raise InvalidArgumentError(f"{directory} is not a directory.")
    check_output_file("--csv", csv, (".csv",))
    check_output_file("--html", html, HTML_EXTENSIONS)
    if write_inputs:
        if json or csv or html or config.outputs:
            raise InvalidArgumentError(
                "--write-inputs scores nothing. Request the scores in another command."
            )
        _write_inputs(dataset, write_inputs, config, weights, model)
        return

    from harmonize.evaluation.evaluator import create_evaluator
    from harmonize.inference import Harmonizer
    from harmonize.weights import load_selected_model
    from shadeforge.reports.gallery import render_gallery, render_reference_gallery
    from shadeforge_core.resources import retain_freed_memory

    retain_freed_memory()
    harmonizer = Harmonizer(load_selected_model(weights, model), config.device, config.precision)
    evaluator = create_evaluator(dataset, harmonizer, config)
    if not evaluator.source.has_targets and html and not json and not csv:
        write_text(html, render_reference_gallery(evaluator))
        print(f"Wrote {html}.")
        return
    result = evaluator.score_methods()
    output_scores(result, as_json=json, csv_path=csv)
    if html:
        write_text(html, render_gallery(evaluator, result, harmonizer))


def _write_inputs(
    dataset: Path,
    output_directory: Path,
    config: EvaluationConfig,
    weights: Path | None,
    model: str | None,
) -> None:
    if output_directory.exists() and any(output_directory.iterdir()):
        raise OutputPathError(f"--write-inputs: {output_directory} is not empty.")
    check_writable(output_directory / "masks")

    from harmonize.evaluation.methods import write_method_inputs
    from harmonize.evaluation.sources import open_source
    from harmonize.weights import load_selected_model

    source = open_source(dataset, config)
    if config.limit:  # the subset that is scored depends on the tuples that are left out
        assets = load_selected_model(weights, model).training_assets
        source.exclude_training_assets({"model": assets})
    write_method_inputs(source, output_directory)
    print(f"Wrote {output_directory}. Score the method's results with --outputs DIRECTORY.")
