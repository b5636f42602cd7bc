"""Scores as one compact table, with a row per method, in Markdown or LaTeX."""

import re
from typing import NamedTuple

from harmonize.evaluation.results import DIFFERENCE_METRIC, EvaluationResult
from shadeforge.reports.score_table import (
    format_caption,
    format_estimate,
    get_method_label,
    get_metric_header,
)

PAIRED_METRICS = ("gain_db", DIFFERENCE_METRIC)
LATEX_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "\n": " ", "\r": " "}
)
MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*_\[\]<>|&~$]")


class PaperTable(NamedTuple):
    rows: list[list[str]]
    """The header, then one row per method."""
    caption: str


def build_paper_table(result: EvaluationResult) -> PaperTable:
    """Give each subset's PSNR, then every metric over all examples. Paired ones have intervals."""
    psnr = "fpsnr" if "fpsnr" in result.metric_names else "psnr"
    subsets = [subset for subset in result.subsets if subset != "all"]
    columns = [(subset, psnr) for subset in subsets] + [("all", m) for m in result.metric_names]
    headers = [subset.replace("_", "/") for subset in subsets]
    rows = [["Method", *headers, *(get_metric_header(m, result) for m in result.metric_names)]]
    for method in result.method_names:
        rows.append([get_method_label(method)])
        for subset, metric in columns:
            estimate = result.subsets[subset].estimates[method][metric]
            if metric not in PAIRED_METRICS:
                estimate = estimate._replace(interval=None)
            rows[-1].append(format_estimate(metric, estimate).replace("+-", "± "))
    summary = (
        f"{get_metric_header(psnr, result)} in dB by subset, then each metric over all "
        f"{result.subsets['all'].example_count:,} examples."
    )
    return PaperTable(rows, f"{summary} {format_caption(result)}")


def format_markdown(result: EvaluationResult) -> str:
    def escape_text(text: str) -> str:
        return MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", " ".join(text.splitlines()))

    rows, caption = build_paper_table(result)
    lines = [f"| {' | '.join(map(escape_text, row))} |" for row in rows]
    lines.insert(1, "|---|" + "--:|" * (len(rows[0]) - 1))
    return "\n".join([*lines, "", escape_text(caption), ""])


def format_latex(result: EvaluationResult) -> str:
    rows, caption = build_paper_table(result)
    header, *body = (
        " & ".join(cell.translate(LATEX_REPLACEMENTS) for cell in row) + r" \\" for row in rows
    )
    return "\n".join(
        [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{caption.translate(LATEX_REPLACEMENTS)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{table*}", ""),
        ]
    )
