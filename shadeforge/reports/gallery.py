"""The gallery of an evaluation: one HTML page with embedded images."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datagen.dataset.reader import Dataset, Render
from datagen.geometry.equirect import rotate_panorama
from harmonize.evaluation.evaluator import Evaluator
from harmonize.evaluation.harmonics import HARMONIC_NAMES, compute_harmonic_bases, estimate_normals
from harmonize.evaluation.results import EvaluationResult, ScoredExample
from harmonize.evaluation.sources import EvaluationExample, ImagePairSource, TupleSource
from harmonize.inference import Harmonizer, InferenceInput
from harmonize.photos.config import HarmonizeOptions
from harmonize.photos.photo import Composite
from harmonize.photos.pipeline import PhotoPipeline
from shadeforge.reports.score_table import get_method_label, render_score_table
from shadeforge.reports.templating import render_template
from shadeforge_core.imaging.color import FloatArray, PixelArray, compute_luminance, to_display
from shadeforge_core.imaging.image_io import encode_data_url
from shadeforge_core.imaging.transforms import downscale_image, get_bounding_box, resize_image
from shadeforge_core.progress import track_progress

MAX_EXAMPLES_PER_SECTION = 4
MAX_IMAGE_SIDE_PX = 800
MAX_BASIS_COUNT = 32
MAX_STEREO_LIGHTING_COUNT = 64
ROTATION_STEP_DEG = 45
REFERENCE_NOTE = (
    "A reference shows the same subject, photographed in that scene. It is not aligned with the "
    "composite, so nothing is scored."
)


class GalleryImage(NamedTuple):
    url: str
    caption: str


class GalleryRow(NamedTuple):
    note: str
    images: list[GalleryImage]


def render_gallery(evaluator: Evaluator, result: EvaluationResult, harmonizer: Harmonizer) -> str:
    """Show the scores, and the worst, typical and best examples.

    For a model that accepts a panorama, a dataset's gallery also shows how it represents light.
    """
    source, method = evaluator.source, "outputs" if "outputs" in evaluator.methods else "model"
    selection = _select_examples(result, method, source.protocol.ranking_metric)
    sections = _build_sections(evaluator, selection)
    if isinstance(source, TupleSource) and harmonizer.accepts_panorama:
        indices = (info.source_index for examples in selection.values() for info, _ in examples)
        example = max(map(source.load_example, indices), key=_compute_peak_light_fraction)
        pipeline = PhotoPipeline(harmonizer, HarmonizeOptions(restraint=result.protocol.restraint))
        sections["A turning light"] = [_build_rotation_row(pipeline, example)]
        model_id = example.info.labels["figure"]
        sections["Shading bases"] = _build_basis_rows(harmonizer, source.dataset, model_id)
    return _render_page(evaluator, result, sections)


def render_comparison_gallery(evaluator: Evaluator, result: EvaluationResult, method: str) -> str:
    """Show all methods side by side, on the worst, typical and best examples of `method`."""
    selection = _select_examples(result, method, evaluator.source.protocol.ranking_metric)
    selection = {f"{title} of {method}": examples for title, examples in selection.items()}
    return _render_page(evaluator, result, _build_sections(evaluator, selection))


def _build_sections(
    evaluator: Evaluator, selection: dict[str, list[ScoredExample]]
) -> dict[str, list[GalleryRow]]:
    return {
        title: [_build_scored_row(evaluator, example) for example in examples]
        for title, examples in selection.items()
    }


def _render_page(
    evaluator: Evaluator, result: EvaluationResult, sections: dict[str, list[GalleryRow]]
) -> str:
    return render_template(
        "gallery.html",
        score_table=render_score_table(result),
        sections=sections,
        shows_full_frames=not isinstance(evaluator.source, TupleSource),
    )


def render_reference_gallery(evaluator: Evaluator) -> str:
    """Show each composite beside its captured reference (Wang et al. 2023, Section 6.5)."""
    source, rows = evaluator.source, [GalleryRow(REFERENCE_NOTE, [])]
    assert isinstance(source, ImagePairSource)
    captions = list(map(get_method_label, evaluator.methods))
    with track_progress("Harmonizing", len(source)) as advance:
        for example in source:
            pair = source.pairs[example.info.source_index]
            assert pair.reference_path is not None
            images = [
                *_embed_method_images(evaluator, example, captions, np.s_[:, :]),
                _embed_image(pair.load_photo(pair.reference_path).pixels, "captured reference"),
                _embed_image(example.mask, "mask"),
            ]
            rows.append(GalleryRow(pair.name, images))
            advance(1)
    sections = {"Composites with a captured reference": rows}
    return render_template(
        "gallery.html", score_table="", sections=sections, shows_full_frames=True
    )


def _select_examples(
    result: EvaluationResult, method: str, metric: str
) -> dict[str, list[ScoredExample]]:
    """Take the examples with the least, the median and the most gain over the composite."""
    ranked = sorted(
        result.examples,
        key=lambda example: example.scores[method][metric] - example.scores["composite"][metric],
    )
    count = min(MAX_EXAMPLES_PER_SECTION, max(len(ranked) // 3, 1))
    middle_start = (len(ranked) - count) // 2
    return {
        "Worst cases": ranked[:count],
        "Typical cases": ranked[middle_start : middle_start + count],
        "Best cases": ranked[: -count - 1 : -1],
    }


def _build_scored_row(evaluator: Evaluator, scored_example: ScoredExample) -> GalleryRow:
    """Show photos whole, and tuples cropped to the figure."""
    source, info = evaluator.source, scored_example.info
    example, metric = source.load_example(info.source_index), source.protocol.ranking_metric
    captions = [
        f"{get_method_label(method)}, {scores[metric]:.1f}\N{NO-BREAK SPACE}dB"
        for method, scores in scored_example.scores.items()
    ]
    is_tuple = isinstance(source, TupleSource)
    box = _get_figure_box(example.mask) if is_tuple else np.s_[:, :]
    images = _embed_method_images(evaluator, example, captions, box)
    images.append(_embed_image(example.target[box], "target"))
    if is_tuple:
        note = f"{info.name} in {info.labels['panorama']} ({info.subset})"
        return GalleryRow(note, [_embed_image(example.composite, "frame"), *images])
    return GalleryRow(info.name, [*images, _embed_image(example.mask, "mask")])


def _embed_method_images(
    evaluator: Evaluator,
    example: EvaluationExample,
    captions: Sequence[str],
    box: tuple[slice, slice],
) -> list[GalleryImage]:
    _, images = next(evaluator.generate_images([example]))
    return [
        _embed_image(image[box], caption) for image, caption in zip(images, captions, strict=True)
    ]


def _embed_image(image: PixelArray, caption: str) -> GalleryImage:
    scale = MAX_IMAGE_SIDE_PX / max(image.shape)
    return GalleryImage(encode_data_url(downscale_image(image, scale)), caption)


def _get_figure_box(mask: PixelArray) -> tuple[slice, slice]:
    figure_size_px = max(mask[get_bounding_box(mask)].shape)
    return get_bounding_box(mask, figure_size_px // 8)


def _compute_peak_light_fraction(example: EvaluationExample) -> float:
    """Return the fraction of the illumination that comes from its brightest pixel."""
    assert example.illumination is not None
    luminance = compute_luminance(example.illumination)
    return float(luminance.max() / (luminance.sum() + 1e-12))


def _build_rotation_row(pipeline: PhotoPipeline, example: EvaluationExample) -> GalleryRow:
    assert example.illumination is not None
    images, box = [], _get_figure_box(example.mask)
    for yaw_deg in range(0, 360, ROTATION_STEP_DEG):
        panorama = rotate_panorama(example.illumination, yaw_deg)
        composite = Composite.from_arrays(example.composite, example.mask, illumination=panorama)
        images.append(_embed_image(pipeline.harmonize(composite).photo.pixels[box], f"{yaw_deg}°"))
    panorama_id = example.info.labels["panorama"]
    return GalleryRow(
        f"The model receives {panorama_id}, rotated. The background is fixed.", images
    )


def _build_basis_rows(harmonizer: Harmonizer, dataset: Dataset, model_id: str) -> list[GalleryRow]:
    """Compare the learned shading bases of one pose with its spherical harmonics."""
    renders, metadata = _read_pose_renders(dataset, model_id), dataset.metadata
    panoramas = []
    for render in renders:
        files = metadata.get_panorama_files(metadata.find_panorama_index(render.panorama))
        panoramas.append(rotate_panorama(files.read_illumination(), render.light_yaw_deg))
    normals = estimate_normals([render.shading for render in renders], panoramas)
    mask = renders[0].mask
    prediction = harmonizer.predict(InferenceInput(to_display(renders[0].image), mask))
    assert prediction.bases is not None
    harmonics = compute_harmonic_bases(normals) * mask[..., None]
    harmonics = prediction.transform.to_crop(harmonics[prediction.transform.box])
    learned_bases = np.moveaxis(prediction.bases, -1, 0)[:MAX_BASIS_COUNT]
    return [
        GalleryRow(
            "Spherical harmonics of the surface normals, which photometric stereo estimated from "
            f"{len(renders)} renders of this pose.",
            [
                _embed_image(harmonics[..., index], name)
                for index, name in enumerate(HARMONIC_NAMES)
            ],
        ),
        GalleryRow(
            "The model's bases, from one image. Each is scaled to its own range.",
            [
                _embed_image(_normalize_basis(basis, prediction.mask), f"k = {index}")
                for index, basis in enumerate(learned_bases)
            ],
        ),
    ]


def _read_pose_renders(dataset: Dataset, model_id: str) -> list[Render]:
    """Read the model's first shard that has renders. A shard of retired panoramas has none."""
    shards = dataset.shards[dataset.metadata.get_model_mask(model_id)[dataset.shards]]
    renders_by_shard = (
        list(itertools.islice(dataset.read_shard_renders(shard), MAX_STEREO_LIGHTING_COUNT))
        for shard in shards.tolist()
    )
    return next(filter(None, renders_by_shard))


def _normalize_basis(basis: FloatArray, mask: FloatArray) -> FloatArray:
    """Resize `basis` to `mask`, and map its 99th percentile inside the figure to 1."""
    basis = resize_image(basis, mask.shape[1], mask.shape[0])
    figure_values = basis[mask > 0.5] if (mask > 0.5).any() else basis
    low, high = min(float(figure_values.min()), 0), float(np.percentile(figure_values, 99))
    return (basis - low) / max(high - low, 1e-12) * mask
