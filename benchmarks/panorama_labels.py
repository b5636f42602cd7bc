"""Accuracy of automatic groups and lighting classes on labelled panoramas.

    python -m benchmarks.panorama_labels PANORAMAS.tsv [--fit]

The TSV file has the columns `file` (relative to itself), `split`, `site` and `lighting`.
"""

import csv
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import tyro
from scipy.optimize import minimize
from scipy.special import log_softmax

from assets_manifest.groups import split_words
from assets_manifest.library import Library
from assets_manifest.schema import LIGHTING_CLASSES, Panorama
from datagen.ingest.add import add_assets
from datagen.ingest.lighting_classifier import (
    ANALYSIS_WIDTH_PX,
    MODEL_PATH,
    FeatureWeights,
    LightingModel,
    classify_lighting,
    compute_features,
)
from shadeforge_core.imaging.hdr_io import read_panorama

L2_PENALTY = 10.0  # by cross-validation over the sites of the train split
type Row = dict[str, str]


def fit_model(
    examples: Sequence[dict[str, float]], labels: Sequence[str], penalty: float = L2_PENALTY
) -> LightingModel:
    values = np.array([list(example.values()) for example in examples])
    lows, highs = np.quantile(values, [0.01, 0.99], axis=0)
    values = values.clip(lows, highs)
    means, scales = values.mean(0), values.std(0)
    inputs = np.column_stack([(values - means) / scales, np.ones(len(values))])
    targets = np.array(labels)[:, None] == LIGHTING_CLASSES

    def compute_loss(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat_weights.reshape(-1, len(LIGHTING_CLASSES))
        log_probabilities = log_softmax(inputs @ weights, axis=1)
        loss = penalty / 2 * (weights**2).sum() - log_probabilities[targets].sum()
        gradient = penalty * weights + inputs.T @ (np.exp(log_probabilities) - targets)
        return loss, gradient.ravel()

    initial = np.zeros(inputs.shape[1] * len(LIGHTING_CLASSES))
    solution = minimize(compute_loss, initial, jac=True, method="L-BFGS-B").x
    solution = solution.reshape(-1, len(LIGHTING_CLASSES))
    weights = solution[:-1] / scales[:, None]
    return LightingModel(
        classes=LIGHTING_CLASSES,
        biases=(solution[-1] - means @ weights).round(3).tolist(),
        features={
            name: FeatureWeights(
                bounds=(round(low, 3), round(high, 3)), weights=row.round(3).tolist()
            )
            for name, low, high, row in zip(examples[0], lows, highs, weights, strict=True)
        },
    )


def print_grouping(rows: Sequence[Row], assets: Sequence[Panorama]) -> None:
    pair_counts: Counter[tuple[bool, bool]] = Counter()
    for (first_row, first), (second_row, second) in combinations(zip(rows, assets, strict=True), 2):
        if first_row["site"] == second_row["site"]:
            is_named_alike = split_words(first.id)[0] == split_words(second.id)[0]
            pair_counts[is_named_alike, first.group == second.group] += 1
    sizes = Counter(asset.group for asset in assets)
    print(f"{len(assets)} panoramas of {len({row['site'] for row in rows})} sites")
    print(f"{len(sizes)} groups; the largest: {sizes.most_common(3)}")
    print(f"Panoramas in test: {sum(asset.split == 'test' for asset in assets)}")
    for is_named_alike, label in ((True, "the same"), (False, "another")):
        joined_count = pair_counts[is_named_alike, True]
        total_count = joined_count + pair_counts[is_named_alike, False]
        print(f"Joined pairs of one site with {label} first word: {joined_count} of {total_count}")


def print_accuracy(rows: Sequence[Row], predictions: Sequence[str], title: str) -> None:
    subsets = [
        ("split", "train"),
        ("split", "test"),
        *(("lighting", name) for name in LIGHTING_CLASSES),
    ]
    is_correct = np.array([row["lighting"] for row in rows]) == predictions
    print(f"\n{title}: {is_correct.sum()} of {len(rows)}")
    for column, value in subsets:
        subset = is_correct[[row[column] == value for row in rows]]
        print(f"  {value}: {subset.sum()} of {len(subset)}")


def main(labels: Path, /, fit: bool = False) -> None:
    """Add the panoramas to a temporary library, and compare its records with the labels.

    Args:
        labels: The TSV file.
        fit: First replace the lighting model by one fitted to the train split.
    """
    with labels.open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    paths = [labels.parent / row["file"] for row in rows]
    if fit:
        training = [
            (row, path) for row, path in zip(rows, paths, strict=True) if row["split"] == "train"
        ]
        examples = [
            compute_features(read_panorama(path, ANALYSIS_WIDTH_PX)) for _, path in training
        ]
        fit_model(examples, [row["lighting"] for row, _ in training]).save(MODEL_PATH)
    with tempfile.TemporaryDirectory() as directory:
        library = Library(Path(directory), create=True)
        add_assets(library, paths)
        assets_by_file = {asset.file: asset for asset in library.panoramas.values()}
        assets = [assets_by_file[library.to_manifest_path(path)] for path in paths]
    print_grouping(rows, assets)
    print_accuracy(rows, [asset.lighting for asset in assets], "Correct lighting classes")
    pixel_classes = [classify_lighting(read_panorama(path, ANALYSIS_WIDTH_PX)) for path in paths]
    print_accuracy(rows, pixel_classes, "Without file names")


if __name__ == "__main__":
    tyro.cli(main)
