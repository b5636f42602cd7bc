"""The error of predicted ground shadows on a dataset with shadows, through the photo pipeline.

    python -m benchmarks.shadow_network DATASET [--split test] [--shadow-weights RUN]

The error is the sum of squared display differences from the shadowed target, over the pixels that
the figure does not cover. The ellipse's size and opacity are fitted on the training split.
"""

import itertools
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import tyro

from datagen.dataset.reader import Sample, open_dataset
from harmonize.inference import Harmonizer
from harmonize.photos.photo import Composite
from harmonize.photos.shadowing import ShadowPipeline
from harmonize.shadows.network import load_shadow_network
from shadeforge_core.imaging.color import to_display, to_linear
from shadeforge_core.imaging.transforms import get_bounding_box

FIT_TUPLE_COUNT = 60
ELLIPSE_SHAPES = list(itertools.product((0.12, 0.2, 0.35), (0.03, 0.06), (0.15, 0.3, 0.5)))
"""Half-width and half-height over the figure's height, and opacity."""


def draw_ellipse(sample: Sample, shape: tuple[float, float, float]) -> np.ndarray:
    rows, _ = get_bounding_box(sample.mask > 0.5)
    height_px = rows.stop - rows.start
    foot_columns = np.nonzero(sample.mask[rows.stop - height_px // 8 - 1 : rows.stop] > 0.5)[1]
    center = float(foot_columns.mean()), rows.stop - 0.03 * height_px
    size = 2 * shape[0] * height_px, 2 * shape[1] * height_px
    ellipse = cv2.ellipse(np.zeros_like(sample.mask), (center, size, 0), shape[2], -1)
    shadow = cv2.GaussianBlur(ellipse, (0, 0), size[0] / 5, sigmaY=size[1] / 5)
    return to_display(to_linear(sample.composite) * (1 - shadow[..., None]))


def compute_ground_error(sample: Sample, image: np.ndarray) -> float:
    return float(((image - sample.target)[sample.mask == 0] ** 2).sum())


def score_shadows(
    dataset: Path,
    /,
    split: Literal["train", "val", "test"] = "test",
    shadow_weights: Path | None = None,
    limit: int = 400,
) -> None:
    """Print by how much each method reduces the error of drawing no shadow."""
    opened = open_dataset(dataset)
    fit_tuples, tuples = (opened.tuples(name, shadow="target") for name in ("train", split))
    fit_errors = [
        [compute_ground_error(sample, draw_ellipse(sample, shape)) for shape in ELLIPSE_SHAPES]
        for sample in map(fit_tuples.draw, range(FIT_TUPLE_COUNT))
    ]
    ellipse_shape = ELLIPSE_SHAPES[np.sum(fit_errors, 0).argmin()]
    pipeline = ShadowPipeline(
        Harmonizer.load(device="cpu"),
        shadow_network=load_shadow_network(shadow_weights),
    )
    rows = []
    for sample in map(tuples.draw, range(min(limit, len(tuples)))):
        composite = Composite.from_arrays(sample.composite, sample.mask)
        results = pipeline.harmonize_batch(
            [composite._replace(illumination=sample.illumination), composite]
        )
        images = [sample.composite, draw_ellipse(sample, ellipse_shape)]
        images += [result.photo.pixels for result in results]
        rows.append([compute_ground_error(sample, image) for image in images])
    errors = np.array(rows)
    errors = errors[errors[:, 0] > 0]
    print(f"{len(errors)} {split} tuples; ellipse {ellipse_shape}")
    for index, name in enumerate(("ellipse", "given the panorama", "background alone"), 1):
        total = 1 - errors[:, index].sum() / errors[:, 0].sum()
        per_tuple = 1 - np.median(errors[:, index] / errors[:, 0])
        print(f"{name:20} total {total:.1%}, median tuple {per_tuple:.1%}")


if __name__ == "__main__":
    tyro.cli(score_shadows)
