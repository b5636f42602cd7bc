"""`shadeforge compare`."""

from pathlib import Path
from typing import Any

from pydantic import create_model

from harmonize.evaluation.config import SINGLE_MODEL_OPTIONS, EvaluationConfig
from shadeforge.cli.scores import output_scores
from shadeforge.cli.text_files import HTML_EXTENSIONS, check_output_file, write_text
from shadeforge_core.config import FrozenModel
from shadeforge_core.errors import InvalidArgumentError

_FLAG_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in EvaluationConfig.model_fields.items()
    if name not in SINGLE_MODEL_OPTIONS
}
ComparisonFlags: Any = create_model("ComparisonFlags", __base__=FrozenModel, **_FLAG_FIELDS)
DEFAULT_FLAGS = ComparisonFlags()


def run_compare(
    dataset: Path,
    methods: list[str],
    /,
    model: tuple[str, ...] = (),
    json: bool = False,
    csv: Path | None = None,
    markdown: Path | None = None,
    latex: Path | None = None,
    html: Path | None = None,
    flags: ComparisonFlags = DEFAULT_FLAGS,
) -> None:
    """Score several methods on the same examples, with paired differences from the first.

    Args:
        dataset: A rendered dataset, iHarmony4, RealHM, or a directory of image pairs.
        methods: Runs, weights files, shipped models by name, or directories of outputs.
            NAME=PATH names a row.
        model: The package.module:factory of each of your own networks among the methods.
        json: Print the table as JSON.
        csv: Write each image's scores to this .csv file.
        markdown: Write the table to this .md file.
        latex: Write the table to this .tex file. It needs the booktabs package.
        html: Write a side-by-side gallery to this .html file.
    """
    if not dataset.is_dir():
        raise InvalidArgumentError(f"{dataset} is not a directory.")
    if not methods:
        raise InvalidArgumentError(
            "METHODS is missing: expected at least one method after DATASET."
        )
    check_output_file("--csv", csv, (".csv",))
    check_output_file("--markdown", markdown, (".md",))
    check_output_file("--latex", latex, (".tex",))
    check_output_file("--html", html, HTML_EXTENSIONS)

    from harmonize.evaluation.comparison import create_comparison, load_candidate, name_locations
    from shadeforge.reports.gallery import render_comparison_gallery
    from shadeforge.reports.paper_table import format_latex, format_markdown
    from shadeforge_core.resources import retain_freed_memory

    retain_freed_memory()
    locations = name_locations(methods)
    candidates = {name: load_candidate(location, model) for name, location in locations.items()}
    evaluator = create_comparison(dataset, candidates, EvaluationConfig(**dict(flags)))
    result = evaluator.score_methods()
    output_scores(result, as_json=json, csv_path=csv)
    if markdown:
        write_text(markdown, format_markdown(result))
    if latex:
        write_text(latex, format_latex(result))
    if html:
        write_text(html, render_comparison_gallery(evaluator, result, next(iter(candidates))))
