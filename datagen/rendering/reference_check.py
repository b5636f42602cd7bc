"""Measuring the error of stored renders against converged Cycles references."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from assets_manifest.library import Library
from datagen.blender_client.rendering import path_trace_first_lighting
from datagen.dataset.cost_model import estimate_cycles_seconds
from datagen.dataset.errors import NoRendersError
from datagen.dataset.metadata import DatasetMetadata, RenderInfo
from datagen.dataset.preview import visualize_shading
from datagen.dataset.render_error import RenderError, measure_render_error
from datagen.dataset.shard import Passes, ShardReader
from datagen.ingest.model_import import prepare_missing_models
from datagen.rendering.config import Device
from datagen.rendering.devices import create_worker_configs
from datagen.rendering.errors import ModelChangedError, RenderFailedError
from datagen.rendering.renderer import compute_timeout_s, open_library
from shadeforge_core.errors import UserError
from shadeforge_core.imaging.color import DisplayRGB, FloatArray, to_display
from shadeforge_core.imaging.contact_sheet import build_contact_sheet
from shadeforge_core.progress import track_progress
from shadeforge_core.workers.pool import WorkerPool
from shadeforge_core.workers.worker import Worker, WorkerError

DIFFERENCE_GAIN = 8


class RenderScore(NamedTuple):
    model_id: str
    panorama_id: str
    lighting_class: str
    error: RenderError


class ReferenceComparison(NamedTuple):
    scores: list[RenderScore]
    worst_score: RenderScore
    """The render with the lowest image PSNR."""
    worst_image: DisplayRGB
    """That render, its reference and their difference."""


def compare_with_cycles(
    metadata: DatasetMetadata,
    render_count: int,
    *,
    sample_count: int,
    seed: int = 0,
    device: Device = "auto",
    library_directory: Path | None = None,
) -> ReferenceComparison:
    """Path-trace `render_count` random renders again, with `sample_count` samples per pixel."""
    library = open_library(metadata, library_directory)
    rows = metadata.plan.get_rows(np.flatnonzero(metadata.find_rendered_mask()))
    if not len(rows):
        raise NoRendersError(f"{metadata.directory} has no renders yet.")
    rows = np.random.default_rng(seed).choice(rows, min(render_count, len(rows)), replace=False)
    renders = [metadata.get_render_info(row) for row in rows.tolist()]
    prepare_missing_models(library, list({render.model for render in renders}))
    pool = WorkerPool(create_worker_configs(device, len(renders)))
    results = pool.map(partial(_render_reference, metadata, library, sample_count), renders)
    scores: list[RenderScore] = []
    with track_progress("Path tracing", len(renders)) as advance, closing(results):
        for render, reference in results:
            if isinstance(reference, WorkerError):
                raise RenderFailedError(f"Cycles failed on {render.model.id}: {reference}.")
            if isinstance(reference, UserError):
                raise reference
            with ShardReader(metadata.get_shard_path(render.shard_index)) as reader:
                stored = reader.read_passes(render.lighting_index)
            if stored.mask.shape != reference.mask.shape:
                raise ModelChangedError(f"{render.model.id} has changed since it was rendered.")
            error = measure_render_error(stored, reference)
            score = RenderScore(
                render.model.id, render.panorama.id, render.panorama.lighting, error
            )
            if all(error.image_db < other.error.image_db for other in scores):
                worst_score, worst_passes = score, (stored, reference)
            scores.append(score)
            advance(1)
    return ReferenceComparison(scores, worst_score, _draw_difference(*worst_passes))


def _render_reference(
    metadata: DatasetMetadata,
    library: Library,
    sample_count: int,
    worker: Worker,
    render: RenderInfo,
) -> Passes:
    spec = metadata.get_shard_spec(render.shard_index)
    settings = spec.settings.replace(samples=sample_count, shadows=False)
    return path_trace_first_lighting(
        worker,
        replace(spec, settings=settings, lightings=spec.lightings[render.lighting_index :]),
        library.get_prepared_path(spec.model),
        compute_timeout_s(worker.config, estimate_cycles_seconds(settings)),
    )


def _draw_difference(stored: Passes, reference: Passes) -> DisplayRGB:
    visualizers: dict[str, Callable[[Passes], DisplayRGB]] = {
        "image": lambda passes: to_display(passes.image),
        "shading": visualize_shading,
    }
    cells: list[tuple[FloatArray, str]] = []
    for name, visualize in visualizers.items():
        actual, expected = visualize(stored), visualize(reference)
        difference = np.float32(0.5) + np.float32(DIFFERENCE_GAIN) * (actual - expected)
        cells += [(actual, f"stored {name}"), (expected, "Cycles")]
        cells.append((difference, f"difference x{DIFFERENCE_GAIN}"))
    return build_contact_sheet(cells, column_count=len(cells))
