"""An evaluation's scores as formatted cells, for the terminal and for HTML."""

from typing import NamedTuple

from markupsafe import Markup

from harmonize.evaluation.overlap import describe_overlap
from harmonize.evaluation.results import MIN_GROUP_COUNT, Estimate, EvaluationResult, SubsetSummary
from harmonize.evaluation.sources import describe_missing_tuples
from shadeforge.reports.templating import render_template
from shadeforge_core.text import format_count

METHOD_LABELS = {
    "composite": "untouched composite",
    "reinhard": "Reinhard transfer",
    "oracle": "color oracle",
    "model": "model",
    "model_true_light": "model, true panorama",
    "model_shuffled": "model, wrong background",
    "model_on_target": "model, given the target",
}
METRIC_FORMATS = {
    "fmae": ("fMAE", 4),
    "fpsnr": ("fPSNR", 2),
    "fssim": ("fSSIM", 4),
    "lpips": ("LPIPS-{backbone}", 4),
    "gain_db": ("gain, dB", 2),
    "difference_db": ("vs {reference}, dB", 2),
    "mse": ("MSE", 2),
    "fmse": ("fMSE", 2),
    "psnr": ("PSNR", 2),
    "ssim": ("SSIM", 4),
}
"""The column header and the number of decimals."""


class ScoreTable(NamedTuple):
    headers: list[str]
    sections: dict[str, list[list[str]]]
    """By subset title: one row per method, of its label and a cell per header."""
    caption: str


def get_method_label(method: str) -> str:
    return METHOD_LABELS.get(method, method)


def get_metric_header(metric: str, result: EvaluationResult) -> str:
    protocol = result.protocol
    return METRIC_FORMATS[metric][0].format(backbone=protocol.lpips, reference=protocol.reference)


def build_score_table(result: EvaluationResult) -> ScoreTable:
    headers = [get_metric_header(metric, result) for metric in result.metric_names]
    sections = {
        _format_subset_title(subset, summary): [
            [get_method_label(method), *map(format_estimate, estimates, estimates.values())]
            for method, estimates in summary.estimates.items()
        ]
        for subset, summary in result.subsets.items()
    }
    return ScoreTable(headers, sections, format_caption(result))


def render_score_table(result: EvaluationResult) -> Markup:
    return render_template("score_table.html", table=build_score_table(result))


def _format_subset_title(subset: str, summary: SubsetSummary) -> str:
    if not summary.panorama_count:
        return f"{subset} ({summary.example_count})"
    panoramas = format_count(summary.panorama_count, "panorama")
    return f"{subset.replace('_', '/')} ({summary.example_count} in {panoramas})"


def format_estimate(metric: str, estimate: Estimate) -> str:
    decimal_count = METRIC_FORMATS[metric][1]
    text = f"{estimate.mean:.{decimal_count}f}"
    if estimate.interval:
        text += f" +-{estimate.interval[1] - estimate.mean:.{decimal_count}f}"
    return text


def format_caption(result: EvaluationResult) -> str:
    protocol = result.protocol
    data = f"the {protocol.split} split" if protocol.split else "a directory"
    data += f" of {protocol.layout}" if protocol.layout else ""
    group_noun = "photos" if protocol.layout else "locations"
    data += f" (digest {protocol.digest[:12]})" if protocol.digest else ""
    sentences = [
        f"Protocol {protocol.name}, on {data}: {protocol.rule}.",
        f"Weights run {'with' if protocol.restraint else 'without'} restraint.",
        f"Intervals are 95%, resample whole {group_noun}, and need {MIN_GROUP_COUNT} of them.",
    ]
    if protocol.missing_tuples:
        sentences.append(describe_missing_tuples(protocol.missing_tuples))
    return " ".join(sentences + (describe_overlap(protocol.overlap) if protocol.overlap else []))
