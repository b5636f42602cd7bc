"""The output of scores that `evaluate` and `compare` share."""

from pathlib import Path
from typing import TYPE_CHECKING

from shadeforge.cli.output import print_json, print_table
from shadeforge.cli.text_files import write_text
from shadeforge_core.errors import escape_control_characters

if TYPE_CHECKING:
    from harmonize.evaluation.results import EvaluationResult


def output_scores(result: "EvaluationResult", *, as_json: bool, csv_path: Path | None) -> None:
    """Print the table, and write each image's scores to `csv_path`."""
    if as_json:
        print_json(result.to_dict())
    else:
        _print_score_table(result)
    if csv_path:
        write_text(csv_path, result.to_csv())


def _print_score_table(result: "EvaluationResult") -> None:
    from shadeforge.reports.score_table import build_score_table

    table = build_score_table(result)
    rows: list[list[str]] = []
    for title, method_rows in table.sections.items():
        rows.append([escape_control_characters(title), *table.headers])
        rows += [[f"  {label}", *cells] for label, *cells in method_rows]
        rows.append([""] * len(rows[0]))
    print_table(rows[0], rows[1:])  # one table, so that the columns of all sections align
    print(table.caption)
