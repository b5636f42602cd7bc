"""The gain that every model predicts, and how it changes display values.

A gain is a positive factor on display values plus `BLACK_LIFT`. It varies by position (a gain map)
and, for a model with curves, by input level (a tone table of shape (level, channel)). This module
needs no torch: `apply_gain` takes tensors in the models and arrays in the photo pipeline.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from shadeforge_core.imaging.color import FloatArray

if TYPE_CHECKING:
    from torch import Tensor

BLACK_LIFT = 0.02
"""Added to display values before a gain, so that the gain between two images is finite on black."""
NEUTRAL_SHADING = 0.5
"""The display value that represents a gain of 1 when a gain map is shown as shading."""
HIGHLIGHT_KNEE = 0.9
TONE_LEVEL_COUNT = 4097
"""The gain varies slowly with the level, so this table size is sufficient for 16-bit images."""


def apply_gain[Values: (FloatArray, "Tensor")](values: Values, gain: Values) -> Values:
    """Scale display `values` by `gain`. The result is not clipped."""
    result = (values + BLACK_LIFT) * gain
    result -= BLACK_LIFT
    return result


def compress_highlights(values: FloatArray, gain: FloatArray) -> FloatArray:
    """Map what `apply_gain` brightened beyond `HIGHLIGHT_KNEE` into 0..1, in place.

    Clipping would erase texture. The curve has slope 1 at the knee and maps scaled white to 1.
    """
    if (indices := np.flatnonzero((values > HIGHLIGHT_KNEE) & (gain > 1))).size:
        excess = values.take(indices) - HIGHLIGHT_KNEE
        max_excess = (1 + BLACK_LIFT) * gain.take(indices) - BLACK_LIFT - HIGHLIGHT_KNEE
        curvature = 1 / (1 - HIGHLIGHT_KNEE) - 1 / max_excess
        values.put(indices, HIGHLIGHT_KNEE + excess / (1 + excess * curvature))
    return values


def tabulate_curves(curves: Sequence[Sequence[float]], level_count: int) -> FloatArray:
    """Interpolate each channel's evenly spaced knots into a (level_count, channel) table."""
    levels = np.linspace(0, 1, level_count)
    columns = [np.interp(levels, np.linspace(0, 1, len(knots)), knots) for knots in curves]
    return np.stack(columns, 1, dtype=np.float32)


def convert_curves_to_log_tone(curves: Sequence[Sequence[float]]) -> FloatArray:
    """Return the tone table of log gains that has the same effect as `curves`."""
    lifted_outputs = tabulate_curves(curves, TONE_LEVEL_COUNT) + BLACK_LIFT
    return np.log(lifted_outputs / (_get_levels(TONE_LEVEL_COUNT) + BLACK_LIFT))


def convert_log_tone_to_curves(log_tone: FloatArray) -> FloatArray:
    """Return the output value of each level and channel of a tone table of log gains."""
    return apply_gain(_get_levels(len(log_tone)), np.exp(log_tone))


def sample_tables(
    tables: FloatArray, values: FloatArray, table_indices: NDArray | None = None
) -> FloatArray:
    """Return the entry of a (level, 3) table that is nearest to each of the RGB `values`.

    For a stack of tables, `table_indices` selects the table of each pixel.
    """
    level_count = tables.shape[-2]
    indices = (values.clip(0, 1) * (level_count - 1) + 0.5).astype(np.int32)
    indices *= 3
    for channel in (1, 2):
        indices[..., channel] += channel
    if table_indices is not None:
        indices += (table_indices * np.int32(3 * level_count))[..., None]
    return tables.take(indices)


def _get_levels(level_count: int) -> FloatArray:
    return np.linspace(0, 1, level_count, dtype=np.float32)[:, None]
