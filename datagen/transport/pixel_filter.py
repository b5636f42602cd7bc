"""Cycles' pixel filter, applied to the G-buffer's samples.

The filter spans 3x3 pixels. Each pixel splats its own samples toward its neighbors, and then sums
its neighbors' splats, so that a sample is shaded once instead of nine times.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np
from numpy.typing import NDArray

from datagen.transport.backend import gather_row
from datagen.transport.scene import FILTER_WIDTH_PX, SUPERSAMPLING

SAMPLES_PER_PIXEL = SUPERSAMPLING**2
SUBPIXELS = [
    ((i >> 2 & 2) | (i >> 1 & 1), (i >> 1 & 2) | (i & 1)) for i in range(SAMPLES_PER_PIXEL)
]
"""Row and column of a pixel's samples, in Morton order: aligned index ranges are compact."""
SUBPIXEL_CENTERS = (np.arange(SUPERSAMPLING) + 0.5) / SUPERSAMPLING
NEIGHBORS = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1)]


def evaluate_filter(offsets_px: NDArray[np.floating]) -> NDArray[np.floating]:
    """Evaluate the Blackman-Harris window of radius FILTER_WIDTH_PX along one axis."""
    coefficients = (0.35875, 0.48829, 0.14128, 0.01168)
    angles = np.pi * offsets_px[..., None] / FILTER_WIDTH_PX * np.arange(len(coefficients))
    return np.cos(angles) @ coefficients


FILTER_WEIGHTS = evaluate_filter(np.add.outer([-1, 0, 1], SUBPIXEL_CENTERS - 0.5))
"""(neighbor offset + 1, subpixel), along one axis."""
FILTER_WEIGHTS /= FILTER_WEIGHTS.sum()


def sample_filter_offsets(sample_count: int, lattice_step: int) -> NDArray[np.floating]:
    """Warp a rank-1 lattice into (sample, 2) offsets that are distributed like the filter."""
    offsets_px = np.linspace(-FILTER_WIDTH_PX, FILTER_WIDTH_PX, 1025)
    weights = evaluate_filter(offsets_px)
    cumulative = (np.cumsum(weights) - weights / 2) / weights.sum()
    lattice = np.outer(np.arange(sample_count), (1, lattice_step)) % sample_count
    return np.interp((lattice + 0.5) / sample_count, cumulative, offsets_px)


def list_samples(pixels: mi.UInt32) -> list[mi.UInt32]:
    """Return the index of each sample of `pixels`, in the order of SUBPIXELS."""
    return [pixels * SAMPLES_PER_PIXEL + subpixel for subpixel in range(SAMPLES_PER_PIXEL)]


def splat_samples(values: Sequence[Any]) -> list[Any]:
    """Return what a pixel's sample `values` contribute to the pixel at each of NEIGHBORS."""
    weights = FILTER_WEIGHTS[::-1].tolist()
    splats: list[Any] = [0.0] * len(NEIGHBORS)
    for row in range(SUPERSAMPLING):
        row_sums: list[Any] = [0.0] * 3
        for column in range(SUPERSAMPLING):
            value = values[SUBPIXELS.index((row, column))]
            row_sums = [dr.fma(value, weights[x][column], row_sums[x]) for x in range(3)]
        splats = [
            dr.fma(row_sums[x + 1], weights[y + 1][row], splat)
            for splat, (y, x) in zip(splats, NEIGHBORS, strict=True)
        ]
    return splats


def store_splats(tables: Sequence[mi.Float], splats: Sequence[Any], rows: mi.UInt32) -> None:
    """Write vectors of 3 or 4 components into one table for each of NEIGHBORS."""
    for table, splat in zip(tables, splats, strict=True):
        dr.scatter(table, mi.Vector4f(*splat, *[0] * (4 - len(splat))), rows)


def sum_splats(tables: Sequence[mi.Float], neighbor_rows: Sequence[mi.UInt32]) -> mi.Vector4f:
    """Add up what the pixel at each of NEIGHBORS contributes."""
    return sum(map(gather_row, reversed(tables), neighbor_rows))
