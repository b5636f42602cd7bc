"""The pixels as receivers of the smooth sky and of indirect light."""

from __future__ import annotations

import drjit as dr
import mitsuba as mi
import numpy as np

from datagen.transport.backend import (
    BLOCK_SIZE,
    GOLDEN_STEP,
    divide_or_zero,
    gather_vector,
    make_opaque_index,
    round_up,
    to_unit_interval,
    upload_floats,
    upload_indices,
    upload_table,
)
from datagen.transport.gbuffer import GBuffer
from datagen.transport.patches import SparseMatrix
from datagen.transport.pixel_filter import FILTER_WEIGHTS, NEIGHBORS, SAMPLES_PER_PIXEL, SUBPIXELS
from datagen.transport.precompute import (
    BOUNCE_RESOLUTIONS,
    RECEIVER_BATCH_SIZE,
    ReceiverBatch,
    Transfer,
    VisibilityAccumulator,
    split_rows,
)
from datagen.transport.tracer import Tracer

TAPS_PER_PIXEL = 12
CENTER_WEIGHT = 2.0  # in the denoiser, relative to a neighbor on a smooth surface
MIN_RECEIVER_COVERAGE = 0.02  # a fainter pixel, at the silhouette, shares a neighbor's receiver
FOOTPRINT_SIZE = len(NEIGHBORS) * SAMPLES_PER_PIXEL
GRAY_WEIGHTS = (0.25, 0.5, 0.25)
# Where a blue sleeve meets skin, red and blue come from surfaces under different light. Pixels
# whose channels' filter weights differ by more than this get one receiver per channel.
MIN_COLOR_EDGE, MAX_SPLIT_FRACTION = 0.06, 0.08
# One ray per tile suffices for an open view. Each further round goes to this fraction of the
# receivers, those that the figure occludes most.
EXTRA_ROUND_FRACTIONS = (0.15,)


class PixelReceivers:
    """Each receiver averages the samples in a pixel's filter, weighted by their base color."""

    def __init__(self, gbuffer: GBuffer) -> None:
        self._gbuffer = gbuffer
        weights = [
            FILTER_WEIGHTS[y + 1, row] * FILTER_WEIGHTS[x + 1, column]
            for y, x in NEIGHBORS
            for row, column in SUBPIXELS
        ]
        self._filter_weights = upload_floats(np.array(weights))
        donors = self._find_donors().numpy()
        is_receiver = donors == np.arange(gbuffer.pixel_count)
        edges = self._measure_color_edges().numpy() * is_receiver
        is_split = edges > max(MIN_COLOR_EDGE, float(np.quantile(edges, 1 - MAX_SPLIT_FRACTION)))
        counts = np.where(is_split, 3, 1) * is_receiver
        rows = (np.cumsum(counts) - counts)[:, None] + is_split[:, None] * np.arange(3)
        self.count = round_up(int(counts.sum()))
        self.channel_rows = upload_indices(rows[donors])
        """(pixel, 3): the receiver that shades each channel."""
        pixels = np.full(self.count, gbuffer.pixel_count - 1)
        pixels[rows[is_receiver]] = np.flatnonzero(is_receiver)[:, None]
        channel_weights = np.full((self.count, 3), GRAY_WEIGHTS)
        channel_weights[rows[is_split]] = np.eye(3)
        self._pixels, self._channel_weights = upload_indices(pixels), upload_table(channel_weights)

    def build_denoiser(self) -> SparseMatrix:
        """Return a (receiver, receiver) matrix that averages neighbors across smooth surfaces.

        Opposite neighbors have equal weights, so a linear gradient of shading is preserved.
        """
        gbuffer, rows = self._gbuffer, dr.arange(mi.UInt32, self.count)
        pixels = dr.gather(mi.UInt32, self._pixels, rows)
        channel = rows - dr.gather(mi.UInt32, self.channel_rows, 3 * pixels)
        weights = [dr.gather(mi.Float, smoothness, pixels) for smoothness in gbuffer.smoothness]
        weights = [*weights, CENTER_WEIGHT, *reversed(weights)]
        columns = [
            dr.gather(mi.UInt32, self.channel_rows, 3 * neighbors + dr.minimum(channel, 2))
            for neighbors in gbuffer.get_neighbors(pixels)
        ]
        matrix = SparseMatrix(
            row_starts=rows * len(NEIGHBORS),
            row_lengths=dr.opaque(mi.UInt32, len(NEIGHBORS), self.count),
            columns=dr.ravel(mi.ArrayXu(columns)),
            weights=dr.ravel(mi.ArrayXf([weight / sum(weights) for weight in weights])),
        )
        dr.eval(matrix)
        return matrix

    def gather(self, tracer: Tracer, seed: int) -> Transfer:
        glossy_buffer = self._gbuffer if self._gbuffer.is_glossy else None
        accumulator = VisibilityAccumulator(
            tracer, self.count, seed, BOUNCE_RESOLUTIONS[0], glossy_buffer
        )
        occlusion = [
            accumulator.trace_round(self._sample_taps(rows, 0)).numpy()
            for rows in split_rows(self.count)
        ]
        ranking = np.argsort(-np.concatenate(occlusion), stable=True)
        for round_index, fraction in enumerate(EXTRA_ROUND_FRACTIONS, start=1):
            rows = np.sort(ranking[: max(BLOCK_SIZE, int(fraction * self.count))])
            for batch in np.array_split(rows, 1 + len(rows) // RECEIVER_BATCH_SIZE):
                taps = self._sample_taps(upload_indices(batch), round_index)
                accumulator.trace_round(taps, round_index)
        return accumulator.finish()

    def _find_donors(self) -> mi.UInt32:
        """Return each pixel, or for a faint one its best-covered neighbor that is not faint."""
        coverage, pixels = self._gbuffer.coverage, dr.arange(mi.UInt32, self._gbuffer.pixel_count)
        donors, max_coverage = pixels, mi.Float(MIN_RECEIVER_COVERAGE)
        for neighbors in self._gbuffer.get_neighbors(pixels):
            neighbor_coverage = dr.gather(mi.Float, coverage, neighbors)
            donors = dr.select(neighbor_coverage > max_coverage, neighbors, donors)
            max_coverage = dr.maximum(max_coverage, neighbor_coverage)
        return dr.select(coverage < MIN_RECEIVER_COVERAGE, donors, pixels)

    def _weigh_sample(self, pixels: mi.UInt32, index: mi.UInt32) -> tuple[mi.UInt32, mi.Vector3f]:
        """Return sample `index` of each pixel's footprint, and its filter weight x base color."""
        neighbors = self._gbuffer.get_neighbor(pixels, index // SAMPLES_PER_PIXEL)
        samples = neighbors * SAMPLES_PER_PIXEL + index % SAMPLES_PER_PIXEL
        weight = dr.gather(mi.Float, self._filter_weights, index)
        return samples, weight * gather_vector(self._gbuffer.base_colors, samples)

    @dr.syntax
    def _measure_color_edges(self) -> mi.Float:
        """Return the largest total variation distance of a channel's weights from gray's."""
        pixels = dr.arange(mi.UInt32, self._gbuffer.pixel_count)
        totals, gray = (
            gather_vector(self._gbuffer.mean_base_color, pixels),
            mi.Vector3f(GRAY_WEIGHTS),
        )
        scales, gray = divide_or_zero(1, totals), divide_or_zero(gray, dr.dot(gray, totals))
        distances, index = mi.Vector3f(0), dr.zeros(mi.UInt32, len(pixels))
        while index < FOOTPRINT_SIZE:
            _, weights = self._weigh_sample(pixels, index)
            distances += dr.abs(weights * scales - dr.dot(weights, gray))
            index += 1
        return dr.max(distances) / 2

    @dr.syntax
    def _sample_taps(self, rows: mi.UInt32, round_index: int) -> ReceiverBatch:
        """Draw TAPS_PER_PIXEL stratified samples from the footprint of each receiver in `rows`."""
        points, lanes = self._gbuffer.points, dr.arange(mi.UInt32, len(rows))
        pixels = dr.gather(mi.UInt32, self._pixels, rows)
        channel_weights = gather_vector(self._channel_weights, rows)
        total = dr.dot(channel_weights, gather_vector(self._gbuffer.mean_base_color, pixels))
        channel_weights = divide_or_zero(channel_weights, total)
        dither = self._gbuffer.get_dither(pixels) + make_opaque_index(round_index) * GOLDEN_STEP
        offset = dr.lerp(0.001, 0.999, to_unit_interval(dither))

        empty_sample = self._gbuffer.pixel_count * SAMPLES_PER_PIXEL - 1
        taps = dr.opaque(mi.UInt32, empty_sample, TAPS_PER_PIXEL * len(rows))
        mean_normal, cumulative = mi.Vector3f(0), mi.Float(0)
        index, tap = dr.zeros(mi.UInt32, len(rows)), mi.UInt32(0)
        while dr.hint(index < FOOTPRINT_SIZE, exclude=[taps, points]):
            samples, weights = self._weigh_sample(pixels, index)
            weight = dr.dot(weights, channel_weights)
            mean_normal += weight * gather_vector(points.normals, samples)
            cumulative += weight * TAPS_PER_PIXEL
            while dr.hint(mi.Float(tap) + offset < cumulative, exclude=[taps]):
                dr.scatter(taps, samples, lanes * TAPS_PER_PIXEL + tap)
                tap += 1
            index += 1
        dr.eval(taps, mean_normal, rows)
        columns = [
            dr.gather(mi.UInt32, taps, lanes * TAPS_PER_PIXEL + column)
            for column in range(TAPS_PER_PIXEL)
        ]
        return ReceiverBatch(rows, points, columns, mean_normal)
