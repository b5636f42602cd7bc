"""Finding a photo's background in a panorama of the same scene, which determines its exposure."""

import itertools
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from datagen.geometry.camera import Camera
from datagen.geometry.equirect import direction_to_angles
from shadeforge_core.imaging.color import (
    CLIPPING_THRESHOLD,
    DisplayRGB,
    FloatArray,
    LinearRGB,
    compute_luminance,
    to_linear,
)
from shadeforge_core.imaging.transforms import resize_image, sample_bilinear

GRID_SIDE = 16
"""Cells along the photo's longer side, to which the fields of view refer too."""
FIELDS_OF_VIEW_DEG = (35, 42, 50, 60, 70, 80, 90)
PITCHES_DEG = range(-24, 25, 3)
YAW_OFFSETS_DEG = (-3, 0, 3)
MIN_VALID_FRACTION = 0.85
MIN_CELL_COUNT = 30
MIN_RELATIVE_LUMINANCE = 1e-2
MIN_LOG_CONTRAST = 0.1
HIGHLIGHT_QUANTILE = 0.85
MIN_CORRELATION = 0.8


def measure_panorama_exposure(
    panorama: LinearRGB, image: DisplayRGB, is_occluded: NDArray[np.bool_], figure_x: float
) -> float | None:
    """Return the factor from `panorama` to the linear `image`, or None if no view of it matches.

    The panorama's center column is behind the figure, at `figure_x` of the image's width.
    """
    scale = GRID_SIDE / max(is_occluded.shape)
    height, width = (max(round(scale * side), 1) for side in is_occluded.shape)
    weight = (~is_occluded & (image.max(2) < CLIPPING_THRESHOLD)).astype(np.float32)
    cell_weight = resize_image(weight, width, height)
    cell_sums = resize_image(compute_luminance(to_linear(image)) * weight, width, height)
    is_valid = cell_weight > MIN_VALID_FRACTION
    if is_valid.sum() < MIN_CELL_COUNT:
        return None
    observed = _compute_log(cell_sums[is_valid] / cell_weight[is_valid])
    if observed.std() < MIN_LOG_CONTRAST:
        return None

    views = _compute_log(compute_luminance(_sample_views(panorama, is_valid, figure_x)))
    correlations = _standardize_cells(views) @ _standardize_cells(observed) / len(observed)
    if correlations.max() < MIN_CORRELATION:
        return None
    return float(np.exp(np.median(observed - views[correlations.argmax()])))


def _sample_views(panorama: LinearRGB, is_valid: NDArray[np.bool_], figure_x: float) -> FloatArray:
    """Return the (view, cell, 3) colors of the valid cells, for every candidate camera."""
    azimuths_deg, elevations_deg = _compute_cell_angles(*is_valid.shape)
    height, width = is_valid.shape
    figure_column = min(int(figure_x * width), width - 1)
    azimuths_deg = azimuths_deg - azimuths_deg[:, height // 2, figure_column, None, None]
    azimuths_deg = np.concatenate([azimuths_deg[:, is_valid] + yaw for yaw in YAW_OFFSETS_DEG])
    elevations_deg = np.tile(elevations_deg[:, is_valid], (len(YAW_OFFSETS_DEG), 1))
    columns, rows = (
        (angles_deg / 360 * panorama.shape[1] - 0.5).astype(np.float32)
        for angles_deg in (180 + azimuths_deg, 90 - elevations_deg)
    )
    return sample_bilinear(panorama, columns, rows)


@lru_cache(maxsize=4)
def _compute_cell_angles(height: int, width: int) -> tuple[NDArray[np.floating], ...]:
    """Return the (camera, row, column) azimuths and elevations of the cell centers."""
    rows, columns = np.indices((height, width)) + 0.5
    margins = (GRID_SIDE - np.array([width, height])) / 2
    points = np.dstack([columns + margins[0], rows + margins[1], np.ones_like(rows)])
    cameras = (
        Camera(GRID_SIDE, GRID_SIDE, fov_deg, pitch_deg=pitch_deg)
        for fov_deg, pitch_deg in itertools.product(FIELDS_OF_VIEW_DEG, PITCHES_DEG)
    )
    directions = np.stack([points @ np.linalg.inv(camera.projection).T for camera in cameras])
    return direction_to_angles(directions)


def _standardize_cells(log_luminance: FloatArray) -> FloatArray:
    """Return z-scores. Highlights are clipped, since a small panorama spreads each lamp widely."""
    clipped = np.minimum(
        log_luminance, np.quantile(log_luminance, HIGHLIGHT_QUANTILE, -1, keepdims=True)
    )
    return (clipped - clipped.mean(-1, keepdims=True)) / (clipped.std(-1, keepdims=True) + 1e-3)


def _compute_log(luminance: FloatArray) -> FloatArray:
    """Return the log of each row of cells, with an offset that hides the noise near black."""
    offset = MIN_RELATIVE_LUMINANCE * luminance.mean(-1, keepdims=True) + np.float32(1e-12)
    return np.log(luminance + offset)
