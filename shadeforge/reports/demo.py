"""The demo's report: one HTML file with embedded images."""

import heapq
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from datagen.dataset.preview import visualize_passes
from datagen.dataset.reader import Dataset, Render, Sample, open_dataset
from harmonize.evaluation.results import EvaluationResult
from harmonize.inference import Harmonizer
from harmonize.photos.files import read_photo
from harmonize.photos.illumination import read_illumination
from harmonize.photos.masks import decode_mask
from harmonize.photos.photo import Composite
from harmonize.photos.shadowing import ShadowPipeline
from harmonize.training.history import load_history
from shadeforge.metrics import compute_fpsnr
from shadeforge.reports.loss_curves import render_loss_curves
from shadeforge.reports.score_table import render_score_table
from shadeforge.reports.templating import render_template
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.imaging.color import PixelArray
from shadeforge_core.imaging.image_io import encode_data_url

SHIPPED_MODEL, TRAINED_MODEL = "Shipped model", "Model trained here"
SUMMARY_HEADERS = (
    "fPSNR, dB",
    "tuples",
    "composite",
    "gain from the background",
    "gain given the true light",
)
RENDER_COUNT, TUPLE_COUNT, CANDIDATE_COUNT = 3, 4, 48


class ScoredImage(NamedTuple):
    url: str
    fpsnr: float


class Example(NamedTuple):
    """The images of one example. Results are keyed by the name of the model."""

    composite: ScoredImage
    target_url: str
    with_panorama: dict[str, ScoredImage]
    without_panorama: dict[str, ScoredImage]


def write_demo_report(
    output_path: Path,
    dataset_directory: Path,
    run_directory: Path,
    example_directories: Sequence[Path],
    harmonizers: Mapping[str, Harmonizer],
    scores: Mapping[str, EvaluationResult],
) -> None:
    """Write the report. `harmonizers` and `scores` are keyed by the name of the model."""
    dataset, history = open_dataset(dataset_directory), load_history(run_directory)
    page = render_template(
        "demo.html",
        examples=[_build_example(directory, harmonizers) for directory in example_directories],
        summary_headers=SUMMARY_HEADERS,
        summary_rows=summarize_gains(scores),
        score_tables={name: render_score_table(result) for name, result in scores.items()},
        loss_curves=render_loss_curves(history),
        step_count=history.points[-1].step,
        render_count=dataset.metadata.count_renders(dataset.metadata.get_split_mask("train")),
        passes=[
            [(encode_data_url(image, ".png"), name) for image, name in cells]
            for cells in map(visualize_passes, _select_renders(dataset))
        ],
        tuples=[
            [
                (encode_data_url(sample.composite), "input"),
                (encode_data_url(sample.target), "target"),
            ]
            for sample in _select_samples(dataset)
        ],
    )
    write_bytes_atomic(output_path, page.encode())


def summarize_gains(scores: Mapping[str, EvaluationResult]) -> list[list[str]]:
    """Return a row of SUMMARY_HEADERS for each model."""
    return [
        [
            name,
            str(result.subsets["all"].example_count),
            f"{result.get_mean('composite', 'fpsnr'):.1f}",
            f"{result.get_mean('model', 'gain_db'):+.1f}",
            f"{result.get_mean('model_true_light', 'gain_db'):+.1f}",
        ]
        for name, result in scores.items()
    ]


def _build_example(directory: Path, harmonizers: Mapping[str, Harmonizer]) -> Example:
    """Harmonize an example as `apply --shadow` does, with and without `--panorama`."""
    photo, target, mask = (
        read_photo(directory / name) for name in ("composite.jpg", "target.jpg", "mask.png")
    )
    composite = Composite(photo, decode_mask(photo, mask))

    def score_image(pixels: PixelArray) -> ScoredImage:
        fpsnr = compute_fpsnr(pixels, target.pixels, composite.mask)
        return ScoredImage(encode_data_url(pixels), fpsnr)

    with_panorama, without_panorama = (
        {
            name: score_image(
                ShadowPipeline(harmonizer, panorama=panorama).harmonize(composite).photo.pixels
            )
            for name, harmonizer in harmonizers.items()
        }
        for panorama in (read_illumination(directory / "light.exr"), None)
    )
    return Example(
        score_image(photo.pixels), encode_data_url(target.pixels), with_panorama, without_panorama
    )


def _select_samples(dataset: Dataset) -> list[Sample]:
    """Return the TUPLE_COUNT of CANDIDATE_COUNT training tuples with the largest error."""
    samples = map(dataset.tuples("train", shadow="target").draw, range(CANDIDATE_COUNT))
    return heapq.nlargest(
        TUPLE_COUNT, samples, key=lambda sample: abs(sample.composite - sample.target).sum()
    )


def _select_renders(dataset: Dataset) -> list[Render]:
    """Return a render of each of the RENDER_COUNT poses with the most pixels."""
    renders = (next(dataset.read_shard_renders(shard)) for shard in dataset.shards.tolist())
    return heapq.nlargest(RENDER_COUNT, renders, key=lambda render: render.mask.size)
