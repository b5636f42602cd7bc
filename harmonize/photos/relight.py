"""Applying a prediction to a photo's full-resolution pixels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from harmonize.gain import apply_gain, compress_highlights, sample_tables, tabulate_curves
from harmonize.photos.config import Curves
from harmonize.photos.photo import Mask, Photo, convert_to_gray
from harmonize.photos.prediction import PhotoPrediction, WorkingCopy
from harmonize.photos.strips import find_edge_pixels, iterate_strips, upsample_strip
from harmonize.preprocessing import MIN_ALPHA, Box, estimate_edge_background, subtract_background
from shadeforge_core.imaging.color import (
    DisplayRGB,
    FloatArray,
    LinearRGB,
    dequantize,
    to_display,
    to_linear,
)

MAX_THREAD_COUNT = 4
MAX_EDGE_FRACTION = 0.4
"""Above this fraction of a strip, gathering the edge pixels costs more than unmixing all pixels."""
CURVE_LEVEL_COUNT = 65536

PixelSelection = tuple[NDArray[np.intp], NDArray[np.intp]] | Box


def relight_photo(prediction: PhotoPrediction, strength: float, curves: Curves | None) -> Photo:
    """Apply the predicted gain to the power of `strength`, and then `curves`.

    Pixels where the mask is 0 keep their values. At a soft edge only the foreground's part of the
    light changes, which avoids a halo.
    """
    composite = prediction.working_copy.composite
    relighter = _StripRelighter(prediction, strength, curves)
    with ThreadPoolExecutor(min(cv2.getNumThreads(), MAX_THREAD_COUNT)) as executor:
        list(executor.map(relighter.relight_strip, iterate_strips(composite.mask)))
    pixels = relighter.output
    if composite.photo.is_gray and curves:
        pixels = convert_to_gray(pixels)
    return replace(composite.photo, pixels=pixels)


def _get_sampled_box(mask: Mask, layer: FloatArray) -> Box:
    """Return the part of a working-size `layer` that upsampling reads for the nonzero `mask`."""
    left, top, width, height = cv2.boundingRect(mask)
    scale_y, scale_x = np.divide(layer.shape[:2], mask.shape)
    rows = slice(max(int(top * scale_y) - 1, 0), int((top + height) * scale_y) + 2)
    columns = slice(max(int(left * scale_x) - 1, 0), int((left + width) * scale_x) + 2)
    return rows, columns


class EdgeBackground:
    """The background behind soft edges: the composite's own if it is known, or else an estimate."""

    def __init__(self, working_copy: WorkingCopy) -> None:
        self._composite, self._color_space = working_copy.composite, working_copy.color_space
        if self._composite.background is None:
            box, estimate = estimate_edge_background(working_copy.image, working_copy.mask)
            self._estimate = np.zeros(working_copy.image.shape, np.float32)
            self._estimate[box] = estimate

    def sample_colors(self, strip: Box, selection: PixelSelection) -> FloatArray:
        """Return the linear colors behind the selected pixels of `strip`."""
        if (background := self._composite.background) is not None:
            return to_linear(self._color_space.decode(background[strip][selection]))
        return upsample_strip(self._estimate, self._composite.mask.shape, strip)[selection]


class _StripRelighter:
    """Writes relit strips to `output`. Disjoint strips can be processed concurrently."""

    def __init__(self, prediction: PhotoPrediction, strength: float, curves: Curves | None) -> None:
        working_copy = prediction.working_copy
        self.composite, self.color_space = working_copy.composite, working_copy.color_space
        self.frame_shape = self.composite.mask.shape
        self.background = EdgeBackground(working_copy)
        self.output = self.composite.photo.pixels.copy()
        self.gain_map = prediction.assemble_log_gain()
        sampled_box = _get_sampled_box(self.composite.mask, self.gain_map)
        self.gain_map[sampled_box] = np.exp(np.float32(strength) * self.gain_map[sampled_box])
        self.tone_tables = self.figure_indices = None
        if (log_tones := prediction.stack_log_tones()) is not None:
            self.tone_tables = np.exp(np.float32(strength) * log_tones)
            self.figure_indices = prediction.compute_figure_indices()
        self.curve_table = None if curves is None else tabulate_curves(curves, CURVE_LEVEL_COUNT)

    def relight_strip(self, strip: Box) -> None:
        mask = self.composite.mask[strip]
        image = self.color_space.decode(self.composite.photo.pixels[strip])
        gain = upsample_strip(self.gain_map, self.frame_shape, strip)
        figure_indices = None
        if self.figure_indices is not None:
            figure_indices = upsample_strip(
                self.figure_indices, self.frame_shape, strip, cv2.INTER_NEAREST
            )

        def relight_mixed_pixels(selection: PixelSelection) -> FloatArray:
            """Separate the foreground from the background, and relight only the foreground."""
            linear = to_linear(DisplayRGB(image[selection]))
            alpha = np.stack([dequantize(mask[selection])] * 3, axis=-1)
            foreground = subtract_background(
                linear, alpha, self.background.sample_colors(strip, selection)
            )
            relit = self._relight_colors(
                to_display(LinearRGB(foreground / alpha.clip(MIN_ALPHA))),
                gain[selection],
                None if figure_indices is None else figure_indices[selection],
            )
            difference = to_linear(DisplayRGB(relit)) * alpha - foreground
            return to_display(LinearRGB(linear + difference))

        edge = find_edge_pixels(mask)
        if edge[0].size > MAX_EDGE_FRACTION * mask.size:
            result = relight_mixed_pixels(np.s_[:, :])
        else:
            result = self._relight_colors(image, gain, figure_indices)
            if edge[0].size:
                result[edge] = relight_mixed_pixels(edge)
        cv2.copyTo(self.color_space.encode(result, self.output.dtype), mask, self.output[strip])

    def _relight_colors(
        self, colors: FloatArray, gain: FloatArray, figure_indices: Mask | None
    ) -> FloatArray:
        if self.tone_tables is not None:
            gain = gain * sample_tables(self.tone_tables, colors, figure_indices)
        relit = compress_highlights(apply_gain(colors, gain), gain)
        return relit if self.curve_table is None else sample_tables(self.curve_table, relit)
