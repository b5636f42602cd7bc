"""Scores of a model on test tuples, through `shadeforge.harmonize` with default options.

python -m benchmarks.rendered_tuples DATASET [--weights WEIGHTS] [--figures _black_ _white_]

Unlike the row `model_true_light` of `evaluate`, the panorama is given without its exposure.
"""

import re
from functools import partial
from pathlib import Path

import numpy as np
import tyro

import shadeforge
from benchmarks.real_photos import Method, compute_psnr
from datagen.dataset.tuple_difference import apply_color_oracle
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.results import Estimate, ScoredExample, summarize_scores
from harmonize.evaluation.sources import EvaluationExample, TupleSource
from harmonize.weights import load_selected_model
from shadeforge_core.imaging.color import DISPLAY_GAMMA


def score_example(method: Method, example: EvaluationExample) -> ScoredExample:
    composite, mask, target = example.composite, example.mask, example.target
    images = {
        "background": method(composite, mask),
        "panorama": method(composite, mask, panorama=example.illumination * 37),
        "oracle": apply_color_oracle(composite, mask, target),
    }
    psnrs_db = {name: compute_psnr(image, target, mask) for name, image in images.items()}
    composite_db = compute_psnr(composite, target, mask)
    scores = {f"{name} dB": psnr_db - composite_db for name, psnr_db in psnrs_db.items()}
    scores["panorama - oracle dB"] = psnrs_db["panorama"] - psnrs_db["oracle"]
    result_mean, target_mean = (
        np.average(image.mean(2), weights=mask) for image in (images["background"], target)
    )
    scores["background stops"] = DISPLAY_GAMMA * np.log2(result_mean / target_mean)
    return ScoredExample(example.info, {"model": scores | {"composite fPSNR": composite_db}})


def format_estimate(estimate: Estimate) -> str:
    margin = estimate.interval[1] - estimate.mean if estimate.interval else np.nan
    return f"{estimate.mean:.2f} ± {margin:.2f}"


def main(dataset: Path, /, weights: Path | None = None, figures: tuple[str, ...] = ()) -> None:
    """Print the gains over the composite, with 95% intervals over locations.

    Args:
        dataset: A rendered dataset.
        weights: By default, the shipped model.
        figures: Also score the models whose ids match each of these regular expressions.
    """
    method = partial(shadeforge.harmonize, weights=weights)
    source = TupleSource(dataset, EvaluationConfig())
    source.exclude_training_assets({"model": load_selected_model(weights, None).training_assets})
    examples = [score_example(method, example) for example in source]
    subsets = {"all": examples}
    for example in examples:
        names = [name for name in figures if re.search(name, example.info.labels["figure"])]
        for name in (example.info.subset, *names):
            subsets.setdefault(name, []).append(example)
    for name, subset in sorted(subsets.items()):
        estimates = summarize_scores(subset).estimates["model"]
        cells = (f"{metric} {format_estimate(value)}" for metric, value in estimates.items())
        print(f"{name} ({len(subset)} tuples): {', '.join(cells)}")


if __name__ == "__main__":
    tyro.cli(main)
