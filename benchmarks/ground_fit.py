"""Fit the heads in annotate/heads, and cross-validate them. The held-out labels play no part.

python -m benchmarks.ground_fit PANORAMAS [--save]
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import tyro

from annotate.backbone import Backbone
from annotate.features import (
    PX_PER_DEG,
    ROW_COUNT,
    WORKING_WIDTH_PX,
    blur_wrapped,
    compute_cell_angles,
    crop_elevations,
    extract_color_features,
    normalize_panorama,
)
from annotate.polygons import Polygons
from annotate.proposals import LOGIT_THRESHOLDS, ClassifierHead, trace_logits
from benchmarks.ground_labels import (
    ELEVATIONS_DEG,
    MIN_LABELED_ELEVATION_DEG,
    read_labels,
    score_proposals,
)
from datagen.geometry.ground import build_ground_shape, is_on_ground
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.hdr_io import read_panorama
from shadeforge_core.imaging.transforms import resize_image

# Augmentations as (mirror, yaw_deg, saturation, gain). The first is the identity.
VARIANTS = ((1, 0, 1.0, 1.0), (-1, 62, 1.3, 0.7), (1, 203, 0.4, 1.6))
FOLD_COUNT, STEP_COUNT, BATCH_SIZE, HIDDEN_SIZE = 5, 600, 512, 32
DECAY_AND_DROPOUT = {"colour": (3e-3, 0.0), "model": (1e-2, 0.3)}


@dataclass(frozen=True)
class Example:
    name: str
    is_original: bool
    features: FloatArray
    ground: FloatArray


def generate_examples(directory: Path, labels: dict[str, Polygons]) -> Iterator[Example]:
    """Examples whose features are still pixels."""
    for panorama_index, (name, polygons) in enumerate(labels.items()):
        normalized = normalize_panorama(read_panorama(directory / name, WORKING_WIDTH_PX))
        azimuth, elevation = compute_cell_angles()
        ground = is_on_ground(
            build_ground_shape(polygons),
            azimuth,
            np.maximum(elevation, MIN_LABELED_ELEVATION_DEG + 0.5),
        )
        for index, (mirror, yaw_deg, saturation, gain) in enumerate(VARIANTS):
            image = np.roll(normalized[:, ::mirror], yaw_deg * PX_PER_DEG, axis=1)
            gray = image.mean(-1, keepdims=True) + 1e-6
            rotated_ground = np.roll(ground[:, ::mirror], yaw_deg, axis=1).astype(np.float32)
            yield Example(
                name, index == 0, gain * gray * (image / gray) ** saturation, rotated_ground
            )
        if panorama_index % 4 == 0:
            yield Example(
                name, False, make_pure_sky(normalized), np.zeros(ground.shape, np.float32)
            )


def make_pure_sky(normalized: LinearRGB) -> LinearRGB:
    """The sky down to the horizon, and its blurred reflection below."""
    sky = resize_image(crop_elevations(normalized, 90, 15), WORKING_WIDTH_PX, WORKING_WIDTH_PX // 4)
    return normalize_panorama(LinearRGB(np.vstack([sky, blur_wrapped(sky[::-1], 6, 6)])))


def fit_head(examples: list[Example], decay: float, dropout: float) -> ClassifierHead:
    rows, columns, width = examples[0].features.shape
    features = np.concatenate([example.features.reshape(-1, width) for example in examples])
    targets = np.concatenate(
        [resize_image(example.ground, columns, rows).ravel() for example in examples]
    )
    # Rows are drawn more often where figures stand more often.
    row_frequencies = np.histogram(-ELEVATIONS_DEG, rows, (0, ROW_COUNT))[0] / len(ELEVATIONS_DEG)
    sampling_weights = np.tile(np.sqrt(row_frequencies + 0.2 / rows).repeat(columns), len(examples))
    batches = np.random.default_rng(0).choice(
        len(sampling_weights), (STEP_COUNT, BATCH_SIZE), p=sampling_weights / sampling_weights.sum()
    )
    mean, std = features.mean(0), features.std(0) + 1e-6

    torch.manual_seed(0)
    hidden_layer, output_layer = (
        torch.nn.Linear(width, HIDDEN_SIZE),
        torch.nn.Linear(HIDDEN_SIZE, 1),
    )
    network = torch.nn.Sequential(
        torch.nn.Dropout(dropout), hidden_layer, torch.nn.ReLU(), output_layer
    )
    optimizer = torch.optim.Adam(network.parameters(), 3e-3, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEP_COUNT)
    for indices in batches:
        logits = network(torch.from_numpy((features[indices] - mean) / std))[:, 0]
        batch_targets = torch.from_numpy(targets[indices])
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, batch_targets).backward()
        optimizer.step()
        schedule.step()
    weight, bias, output_weight, output_bias = (p.detach().numpy() for p in network.parameters())
    weight = (weight / std).T
    return ClassifierHead(weight, bias - mean @ weight, output_weight[0], output_bias)


def cross_validate(method: str, examples: list[Example], labels: dict[str, Polygons]) -> None:
    def get_location(name: str) -> str:
        return "venice" if "venice" in name else name.split("_")[0]

    locations, logits = sorted(set(map(get_location, labels))), {}
    for fold in range(FOLD_COUNT):
        validation_names = {
            name for name in labels if get_location(name) in locations[fold::FOLD_COUNT]
        }
        head = fit_head(
            [example for example in examples if example.name not in validation_names],
            *DECAY_AND_DROPOUT[method],
        )
        logits |= {
            e.name: head.predict_logits(e.features)
            for e in examples
            if e.name in validation_names and e.is_original
        }
    for threshold in (0.0, 0.5, 1.0, 1.5, 2.0, 2.5):
        result = score_proposals(
            [trace_logits(logits[name], threshold) for name in labels], list(labels.values())
        )
        used = "  (in use)" if threshold == LOGIT_THRESHOLDS[method] else ""
        print(f"{method:<7} threshold {threshold}  {result}{used}", flush=True)


def main(panoramas: Path, /, save: bool = False) -> None:
    """Fit on the labelled panoramas in a directory; --save replaces the heads."""
    labels = read_labels(held_out=False)
    for method, extract_features in (
        ("colour", extract_color_features),
        ("model", Backbone().extract_features),
    ):
        examples = [
            Example(
                example.name,
                example.is_original,
                extract_features(LinearRGB(example.features)),
                example.ground,
            )
            for example in generate_examples(panoramas, labels)
        ]
        cross_validate(method, examples, labels)
        if save:
            fit_head(examples, *DECAY_AND_DROPOUT[method]).save(method)


if __name__ == "__main__":
    tyro.cli(main)
