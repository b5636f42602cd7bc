"""Random distributions and noise for procedural scenes.

A scene is a function of its seed, so adding, removing or reordering a draw changes every scene.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from shadeforge_core.imaging.color import Float64Array, FloatArray

MAX_ALBEDO = 0.88
NOISE_TILE_PX = 256


class SceneRandom(np.random.Generator):
    """A NumPy generator with the additional distributions that scenes use."""

    def sample_log_uniform(
        self, low: float, high: float, shape: int | tuple[int, ...] | None = None
    ) -> Any:
        return np.exp(self.uniform(np.log(low), np.log(high), shape))

    def sample_bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def sample_key[Key: str](self, weights: dict[Key, float]) -> Key:
        """Sample a key of `weights` with a probability proportional to its value."""
        values = np.array(list(weights.values()), float)
        return list(weights)[self.choice(len(values), p=values / values.sum())]

    def sample_albedo(
        self, median: ArrayLike, lightness_std: float = 0.35, hue_std: float = 0.13
    ) -> Float64Array:
        """Sample a log-normal albedo whose hue varies mostly along the red-blue axis."""
        hue_shift = self.normal() * np.array([1, 0, -1]) + 0.4 * self.normal(size=3)
        gain = np.exp(lightness_std * self.normal() + hue_std * hue_shift)
        return np.minimum(np.asarray(median) * gain, MAX_ALBEDO)


class FractalNoise:
    """Periodic 2D noise of variance 1, whose amplitude spectrum is frequency ** -`exponent`."""

    def __init__(self, rng: SceneRandom, exponent: float) -> None:
        frequency = np.hypot(np.fft.fftfreq(NOISE_TILE_PX)[:, None], np.fft.rfftfreq(NOISE_TILE_PX))
        frequency[0, 0] = np.inf
        white_spectrum = np.fft.rfft2(rng.standard_normal((NOISE_TILE_PX, NOISE_TILE_PX)))
        tile = np.fft.irfft2(white_spectrum / frequency**exponent)
        self._tile = (tile / tile.std()).astype(np.float32)

    def __call__(self, x: Float64Array, y: Float64Array) -> FloatArray:
        """Interpolate the noise at the tile coordinates `x` and `y`."""
        columns, rows = (np.atleast_2d(axis % NOISE_TILE_PX).astype(np.float32) for axis in (x, y))
        values = cv2.remap(self._tile, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        return np.asarray(values, np.float32).reshape(x.shape)
