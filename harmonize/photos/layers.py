"""Writing a prediction's albedo, shading, gain and curves to files. Importing needs no torch."""

from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from harmonize.gain import (
    NEUTRAL_SHADING,
    TONE_LEVEL_COUNT,
    convert_log_tone_to_curves,
    sample_tables,
)
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.imaging.color import DISPLAY_GAMMA, FloatArray
from shadeforge_core.imaging.exr_io import encode_exr
from shadeforge_core.imaging.image_io import write_image

if TYPE_CHECKING:
    from harmonize.photos.prediction import PhotoPrediction

LUT_SIZE = 33
CURVE_FIT_STD = 0.1
CURVE_FIT_SAMPLE_COUNT = 20_000


class LayerPaths(NamedTuple):
    albedo: Path
    shading: Path
    gain: Path
    curves: Path


def get_layer_paths(output_path: Path) -> LayerPaths:
    suffixes = (".albedo.png", ".shading.png", ".gain.exr", ".curves.cube")
    return LayerPaths(*(output_path.with_name(output_path.stem + suffix) for suffix in suffixes))


def write_layers(paths: LayerPaths, prediction: "PhotoPrediction", strength: float) -> None:
    """Write the layers that the model has. Images span the frame, at the working copy's size."""
    image, mask = prediction.working_copy.image, prediction.working_copy.mask
    alpha = mask[..., None]
    log_gain = np.float32(strength) * prediction.assemble_log_gain()
    log_tones = prediction.stack_log_tones()
    largest_figure = prediction.figures[0].prediction

    if largest_figure.albedo is not None:
        write_image(paths.albedo, prediction.assemble_layer(attrgetter("albedo")) * alpha)
    is_parametric = log_tones is not None and largest_figure.albedo is None
    if largest_figure.shading is not None and not is_parametric:
        write_image(paths.shading, prediction.assemble_layer(attrgetter("shading")) * alpha)
    else:  # the gain map as applied, so that it complements the written curves
        write_image(paths.shading, NEUTRAL_SHADING * np.exp(log_gain) * alpha)

    if log_tones is not None:
        log_tones = np.float32(strength) * log_tones
        log_gain += sample_tables(log_tones, image, prediction.compute_figure_indices())
    if log_tones is None or not is_parametric:
        curves = _fit_curves(image, mask, log_gain)
    else:
        stride = (TONE_LEVEL_COUNT - 1) // (LUT_SIZE - 1)
        curves = convert_log_tone_to_curves(log_tones[0])[::stride]
    linear_gain = np.exp(np.float32(DISPLAY_GAMMA) * log_gain * (alpha > 0))
    write_bytes_atomic(paths.gain, encode_exr(linear_gain))
    write_bytes_atomic(paths.curves, _encode_cube_lut(curves))


def _fit_curves(image: FloatArray, mask: FloatArray, log_gain: FloatArray) -> FloatArray:
    """Return nondecreasing curves that follow the kernel-weighted mean gain at each level."""
    interior = mask >= mask.max() / 2
    stride = max(int(interior.sum()) // CURVE_FIT_SAMPLE_COUNT, 1)
    colors, log_gains = image[interior][::stride], log_gain[interior][::stride]
    levels = np.linspace(0, 1, LUT_SIZE)[:, None, None]
    weights = np.exp(-(((colors - levels) / CURVE_FIT_STD) ** 2) / 2)
    log_tone = ((weights * log_gains).sum(1) / weights.sum(1)).astype(np.float32)
    return np.maximum.accumulate(convert_log_tone_to_curves(log_tone).clip(0, 1))


def _encode_cube_lut(curves: FloatArray) -> bytes:
    rows = [" ".join(f"{value:.5f}" for value in row) for row in curves]
    return "\n".join([f"LUT_1D_SIZE {len(curves)}", *rows, ""]).encode()
