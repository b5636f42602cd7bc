"""Per-example scores, their means and confidence intervals, and their JSON and CSV forms."""

import csv
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harmonize.evaluation.overlap import Overlap
from harmonize.evaluation.protocols import Scores
from harmonize.evaluation.sources import ExampleInfo

BOOTSTRAP_SAMPLE_COUNT = 2000
DIFFERENCE_METRIC = "difference_db"
"""A method's PSNR minus that of the reference method, on the same example."""
MIN_GROUP_COUNT = 3
"""With fewer groups, the bootstrap has too few distinct samples for an interval."""


class ProtocolInfo(NamedTuple):
    """The conditions of an evaluation. Only scores with equal conditions are comparable."""

    name: str
    rule: str
    split: str | None
    layout: str | None
    """None for a rendered dataset."""
    lpips: str | None
    restraint: bool
    digest: str | None = None
    """Identifies the rendered tuples of the split."""
    missing_tuples: int = 0
    overlap: Overlap | None = None
    reference: str | None = None
    """The method that DIFFERENCE_METRIC is relative to."""


class ScoredExample(NamedTuple):
    info: ExampleInfo
    scores: dict[str, Scores]
    """By method."""


class Estimate(NamedTuple):
    mean: float
    interval: tuple[float, float] | None
    """The 95% confidence interval, or None with fewer than MIN_GROUP_COUNT groups."""


class SubsetSummary(NamedTuple):
    example_count: int
    panorama_count: int
    """0 for a directory of images."""
    estimates: dict[str, dict[str, Estimate]]
    """By method, then metric."""


class EvaluationResult:
    def __init__(
        self,
        protocol: ProtocolInfo,
        examples: Sequence[ScoredExample],
        subset_order: Sequence[str] = (),
    ) -> None:
        self.protocol, self.examples = protocol, examples
        self.method_names = list(examples[0].scores)
        self.metric_names = list(examples[0].scores["composite"])
        members: dict[str, list[ScoredExample]] = {name: [] for name in ("all", *subset_order)}
        for example in examples:
            for name in {"all", example.info.subset}:
                members.setdefault(name, []).append(example)
        self.subsets = {name: summarize_scores(group) for name, group in members.items() if group}
        """The subset "all", then each lighting class or subset that has examples."""

    def get_mean(self, method: str, metric: str, subset: str = "all") -> float:
        return self.subsets[subset].estimates[method][metric].mean

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form: method, subset, then metric. `<metric>_ci` is its interval."""
        table: dict[str, Any] = {method: {} for method in self.method_names}
        for subset, summary in self.subsets.items():
            for method, estimates in summary.estimates.items():
                cell: dict[str, Any] = (
                    {"pictures": summary.example_count}
                    if self.protocol.layout
                    else {"tuples": summary.example_count, "panoramas": summary.panorama_count}
                )
                for metric, (mean, interval) in estimates.items():
                    cell |= {metric: mean, f"{metric}_ci": list(interval) if interval else None}
                table[method][subset] = cell
        overlap = self.protocol.overlap
        protocol = self.protocol._asdict() | {"overlap": overlap._asdict() if overlap else None}
        return table | {"protocol": protocol}

    def to_csv(self) -> str:
        """Return one row per example and method."""
        metric_columns = [
            f"lpips_{self.protocol.lpips}" if name == "lpips" else name
            for name in self.metric_names
        ]
        buffer = io.StringIO()
        writer = csv.writer(buffer)
        label_columns = self.examples[0].info.labels
        digest = {"digest": self.protocol.digest} if self.protocol.digest else {}
        writer.writerow(["name", *label_columns, "protocol", "method", *metric_columns, *digest])
        for info, scores_by_method in self.examples:
            labels = [_escape_csv_formula(text) for text in (info.name, *info.labels.values())]
            for method, scores in scores_by_method.items():
                values = (f"{scores[name]:.6f}" for name in self.metric_names)
                writer.writerow(
                    [
                        *labels,
                        self.protocol.name,
                        _escape_csv_formula(method),
                        *values,
                        *digest.values(),
                    ]
                )
        return buffer.getvalue()


def summarize_scores(examples: Sequence[ScoredExample]) -> SubsetSummary:
    """Estimate the mean of each method's metrics.

    Scores within a group are correlated, so the bootstrap resamples whole groups. All methods
    share the same samples.
    """
    groups, group_indices = np.unique([info.group for info, _ in examples], return_inverse=True)
    probabilities = np.full(len(groups), 1 / len(groups))
    rng = np.random.default_rng(0)
    group_weights = rng.multinomial(len(groups), probabilities, BOOTSTRAP_SAMPLE_COUNT)
    group_weights = group_weights.astype(np.float64)
    estimates = {
        method: {
            metric: _estimate_mean(
                np.array([example.scores[method][metric] for example in examples]),
                group_indices,
                group_weights,
            )
            for metric in scores
        }
        for method, scores in examples[0].scores.items()
    }
    panoramas = {info.labels["panorama"] for info, _ in examples if "panorama" in info.labels}
    return SubsetSummary(len(examples), len(panoramas), estimates)


def _estimate_mean(values: NDArray, group_indices: NDArray, group_weights: NDArray) -> Estimate:
    """Use Student's t with the bootstrap's standard error, because percentile intervals are too
    narrow for a dozen groups. `group_weights` has a row of group counts per bootstrap sample."""
    from scipy.special import stdtrit

    mean, group_count = float(values.mean()), group_weights.shape[1]
    if group_count < MIN_GROUP_COUNT:
        return Estimate(mean, None)
    sums = group_weights @ np.bincount(group_indices, values)
    sample_means = sums / (group_weights @ np.bincount(group_indices))
    standard_error = sample_means.std() * (group_count / (group_count - 1)) ** 0.5
    half_width = float(stdtrit(group_count - 1, 0.975) * standard_error)
    return Estimate(mean, (mean - half_width, mean + half_width))


def _escape_csv_formula(text: str) -> str:
    """Prevent a spreadsheet from evaluating a file name that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
