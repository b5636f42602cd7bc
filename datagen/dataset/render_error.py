"""The error of a render against a reference render."""

from typing import NamedTuple

import numpy as np

from datagen.dataset.shard import Passes
from shadeforge_core.imaging.color import FloatArray, LinearRGB, compute_luminance, to_display

MIN_MSE = 1e-12  # caps the PSNR at 120 dB


class RenderError(NamedTuple):
    image_db: float
    shading_db: float
    image_brightness: float
    """The relative error of the mean linear luminance: 0.01 is 1% too bright."""
    shading_brightness: float


def measure_render_error(render: Passes, reference: Passes) -> RenderError:
    """Compare the passes, with each pixel weighted by the reference's mask."""
    shading_weights = reference.mask * (render.mask > 0)  # shading is undefined outside the mask
    return RenderError(
        image_db=compute_psnr_db(render.image, reference.image, reference.mask),
        shading_db=compute_psnr_db(render.shading, reference.shading, shading_weights),
        image_brightness=_compute_luminance_error(render.image, reference.image, reference.mask),
        shading_brightness=_compute_luminance_error(
            render.shading, reference.shading, shading_weights
        ),
    )


def compute_psnr_db(
    image: LinearRGB, reference: LinearRGB, weights: FloatArray | None = None
) -> float:
    """Return the PSNR of the display-encoded images."""
    squared_errors = np.square(to_display(image) - to_display(reference)).mean(axis=2)
    return float(-10 * np.log10(max(np.average(squared_errors, weights=weights), MIN_MSE)))


def _compute_luminance_error(image: LinearRGB, reference: LinearRGB, weights: FloatArray) -> float:
    actual = np.average(compute_luminance(image), weights=weights)
    expected = np.average(compute_luminance(reference), weights=weights)
    return float(actual / expected - 1)
