"""The model-labelled panoramas, and scoring proposals against them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from annotate.polygons import Polygons
from datagen.geometry.ground import build_ground_shape, compute_ground_elevation_deg, is_on_ground
from shadeforge_core.config import FrozenModel

# Placements are spread evenly over azimuth, and over distances of 3 to 15 m from a 1.4 m camera.
AZIMUTHS_DEG = np.arange(-179.75, 180, 0.5)[None]
ELEVATIONS_DEG = compute_ground_elevation_deg(np.arange(3.125, 15, 0.25), 1.4)[:, None]
MIN_LABELED_ELEVATION_DEG = -40  # where the labels end


class Label(FrozenModel):
    held_out: bool
    polygons: Polygons


class Labels(FrozenModel):
    format: int = 1
    about: str
    panoramas: dict[str, Label]


def read_labels(*, held_out: bool) -> dict[str, Polygons]:
    labels = Labels.load(Path(__file__).with_suffix(".json")).panoramas
    return {name: label.polygons for name, label in labels.items() if label.held_out == held_out}


@dataclass(frozen=True)
class Score:
    precision: float
    """The fraction of all proposed placements that stand on labelled ground."""
    mean_precision: float
    """The mean precision of the panoramas that have a proposal."""
    recall: float
    """The fraction of the labelled ground that is proposed."""

    def __str__(self) -> str:
        return (
            f"on ground {self.precision:6.1%}  by panorama {self.mean_precision:6.1%}  "
            f"covered {self.recall:6.1%}"
        )


def score_proposals(proposals: Sequence[Polygons], labels: Sequence[Polygons]) -> Score:
    proposed, labeled = (
        np.array(
            [
                is_on_ground(build_ground_shape(polygons), AZIMUTHS_DEG, ELEVATIONS_DEG)
                for polygons in group
            ]
        )
        for group in (proposals, labels)
    )
    correct_counts, proposed_counts = (proposed & labeled).sum((1, 2)), proposed.sum((1, 2))
    precisions = correct_counts[proposed_counts > 0] / proposed_counts[proposed_counts > 0]
    return Score(
        correct_counts.sum() / proposed_counts.sum() if len(precisions) else np.nan,
        precisions.mean() if len(precisions) else np.nan,
        correct_counts.sum() / labeled.sum() if labeled.any() else np.nan,
    )
