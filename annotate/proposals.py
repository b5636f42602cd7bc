"""Automatic ground proposals."""

import logging
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import safetensors.numpy

from annotate.backbone import Backbone
from annotate.config import ProposalMethod
from annotate.errors import BackboneUnavailableError, BackboneUnavailableWarning, WriteConflictError
from annotate.features import (
    blur_wrapped,
    extract_color_features,
    is_pure_sky,
    normalize_panorama,
    resize_to_cells,
)
from annotate.polygons import Polygons, trace_panorama_mask
from annotate.previews import read_preview_source, write_missing_previews
from annotate.store import is_automatic, replace_polygons
from assets_manifest.library import Library
from assets_manifest.schema import Ground
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.errors import UserError
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.progress import track_progress
from shadeforge_core.workers.threads import submit_to_threads

logger = logging.getLogger(__name__)

HEAD_DIRECTORY = Path(__file__).with_name("heads")
LOGIT_THRESHOLDS = {"colour": 1.5, "model": 1.0}  # cross-validated by benchmarks/ground_fit.py
MAX_ELEVATION_DEG = -3
MIN_FAR_EDGE_DEG = -25  # 3 m from a camera at 1.4 m; a figure cannot stand closer
BYTES_PER_PROPOSAL = 500 << 20  # for a 16k panorama


@dataclass(frozen=True)
class ClassifierHead:
    """A perceptron with one hidden layer. The field names are the keys of its safetensors file."""

    hidden_weight: FloatArray
    hidden_bias: FloatArray
    output_weight: FloatArray
    output_bias: FloatArray

    def predict_logits(self, features: FloatArray) -> FloatArray:
        """Map (..., feature) to the (...) logits of ground."""
        hidden = np.maximum(features @ self.hidden_weight + self.hidden_bias, 0)
        return hidden @ self.output_weight + self.output_bias

    @classmethod
    def load(cls, method: str) -> Self:
        return cls(**safetensors.numpy.load_file(HEAD_DIRECTORY / f"{method}.safetensors"))

    def save(self, method: str) -> None:
        arrays = {key: np.ascontiguousarray(array) for key, array in asdict(self).items()}
        payload = safetensors.numpy.save(arrays, {"format": "1"})
        write_bytes_atomic(HEAD_DIRECTORY / f"{method}.safetensors", payload)


class GroundProposer:
    """A feature extractor and its head. `method` is the one in use: "model" or "colour"."""

    def __init__(self, method: ProposalMethod = "auto") -> None:
        self._backbone: Backbone | None = None
        if method != "colour":
            try:
                self._backbone = Backbone()
            except BackboneUnavailableError as error:
                if method == "model":
                    raise
                logger.warning(BackboneUnavailableWarning(f"{error} Using the colour method."))
        self.method = "model" if self._backbone else "colour"
        self._head = ClassifierHead.load(self.method)

    def disable_inner_threads(self) -> AbstractContextManager[None]:
        """Within this context, a proposal uses one core, so that several can run in threads."""
        if self._backbone is None:  # the colour method needs no torch
            return nullcontext()
        from shadeforge_core.torch_threads import limit_torch_threads

        return limit_torch_threads(1)

    def propose_polygons(self, panorama: LinearRGB) -> Polygons:
        normalized = normalize_panorama(panorama)
        if is_pure_sky(normalized):
            return ()
        extract = self._backbone.extract_features if self._backbone else extract_color_features
        logits = self._head.predict_logits(extract(normalized))
        return trace_logits(logits, LOGIT_THRESHOLDS[self.method])


def trace_logits(logits: FloatArray, threshold: float) -> Polygons:
    """Outline the cells above `threshold`, without the regions that are too small or too near."""
    mask = blur_wrapped(resize_to_cells(logits), 1.0, 0.5) > threshold
    mask[:-MAX_ELEVATION_DEG] = False
    tiled = np.tile(mask, 3).astype(np.uint8)
    opened = cv2.morphologyEx(tiled, cv2.MORPH_OPEN, np.ones((3, 5), np.uint8))
    mask = np.split(opened, 3, axis=1)[1] > 0
    return tuple(
        polygon
        for polygon in trace_panorama_mask(mask, top_deg=0, tolerance_deg=0.8, min_area_deg2=20)
        if max(elevation for _, elevation in polygon.outline) > MIN_FAR_EDGE_DEG
    )


@dataclass
class ProposalReport:
    """The outcome for each panorama id."""

    method: str | None = None
    """The method that ran, or None if no panorama needed a proposal."""
    with_ground: list[str] = field(default_factory=list)
    without_ground: list[str] = field(default_factory=list)
    errors: dict[str, UserError] = field(default_factory=dict)


def propose_missing_ground(
    library: Library, *, method: ProposalMethod = "auto", redo: bool = False
) -> ProposalReport:
    """Propose ground for the unannotated panoramas. With `redo`, also replace proposals."""
    # A damaged file is selected so that its error is reported. It is never overwritten.
    states = (None, "damaged", "proposed") if redo else (None, "damaged")
    panorama_ids = [key for key in library.panoramas if library.get_ground_state(key) in states]
    if not panorama_ids:
        return ProposalReport()
    library.get_writable_directory("ground")
    proposer = GroundProposer(method)
    report = ProposalReport(proposer.method)
    propose_ground = partial(_propose_ground, library, proposer)
    with (
        track_progress("Proposing", len(panorama_ids)) as advance,
        proposer.disable_inner_threads() if len(panorama_ids) > 1 else nullcontext(),
        submit_to_threads(propose_ground, panorama_ids, BYTES_PER_PROPOSAL) as futures,
    ):
        for panorama_id, future in zip(panorama_ids, futures, strict=True):
            try:
                polygons, ground = future.result()
                replace_polygons(library, panorama_id, polygons, "proposed", expected=ground)
                (report.with_ground if polygons else report.without_ground).append(panorama_id)
            except WriteConflictError:
                pass  # a concurrent manual edit takes precedence
            except UserError as error:
                report.errors[panorama_id] = error
            advance(1)
    return report


def _propose_ground(
    library: Library, proposer: GroundProposer, panorama_id: str
) -> tuple[Polygons, Ground | None]:
    """Return the proposed polygons, and the ground that they would replace."""
    ground = library.load_ground(panorama_id)
    if not is_automatic(ground):
        raise WriteConflictError(f"{panorama_id} was annotated by another writer.")
    panorama = library.panoramas[panorama_id]
    radiance = read_preview_source(library, panorama)
    write_missing_previews(library, panorama, radiance)  # saves the page from decoding it again
    return proposer.propose_polygons(radiance), ground
