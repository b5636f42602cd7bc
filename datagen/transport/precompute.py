"""The gather: how much of each sky tile and of each patch every receiver sees, once per pose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

from datagen.transport import bsdf
from datagen.transport.backend import (
    GOLDEN_STEP,
    R2_STEPS,
    average_channels,
    divide_or_zero,
    gather_row,
    gather_vector,
    get_xyz,
    hash_integers,
    make_opaque_index,
    to_unit_interval,
    upload_table,
)
from datagen.transport.gbuffer import GBuffer, SurfacePoints
from datagen.transport.patches import (
    NO_PATCH,
    POINTS_PER_PATCH,
    BounceMatrices,
    PatchCollector,
    Patches,
    PatchResolution,
)
from datagen.transport.tiles import MEAN_DIRECTIONS, SKY_TILE_COUNT, SOLID_ANGLES, TILES
from datagen.transport.tracer import Tracer
from shadeforge_core.progress import report_progress

RECEIVER_BATCH_SIZE = 16384
# Above this cosine a whole tile is in front of the surface, so the cosine is linear across it.
LINEAR_COSINE = 0.2
# Each bounce carries a fraction of the previous one's light, through one more blur.
BOUNCE_RESOLUTIONS = (
    PatchResolution(0.012, 0.3, 5),
    PatchResolution(0.04, 0.6, 7),
    PatchResolution(0.08, 1.0, 7),
    PatchResolution(0.12, 1.4, 7),
)


@dataclass
class ReceiverBatch:
    """Receivers, each of whose irradiance is the mean over equally weighted points."""

    rows: mi.UInt32
    """The receivers' rows in the transfer matrices."""
    points: SurfacePoints
    taps: list[mi.UInt32]
    """Rows of `points`."""
    mean_normal: mi.Vector3f | None = None
    """The exact mean shading normal, if `taps` is a sample of the receiver's points."""


@dataclass
class Transfer:
    """Shading = (sky.T @ tile radiance + bounce @ patch radiance) * scale, for each lobe."""

    diffuse_sky: mi.TensorXf
    """(sky tile, receiver)."""
    diffuse_scale: mi.Float
    glossy_sky: mi.TensorXf | None
    glossy_scale: mi.Float
    """Normalizes the lobe's albedo to 1."""
    bounce: BounceMatrices | None
    patches: Patches | None
    """The columns of `bounce`."""


class VisibilityAccumulator:
    """Accumulates rounds of one ray per receiver and tile into a `Transfer`."""

    def __init__(
        self,
        tracer: Tracer,
        receiver_count: int,
        seed: int,
        resolution: PatchResolution | None,
        glossy_buffer: GBuffer | None = None,
    ) -> None:
        """`resolution` is that of the patches that rays end on; None discards those rays.

        With `glossy_buffer`, the taps are its samples, and their glossy lobe is gathered too.
        """
        self._tracer, self._receiver_count, self._gbuffer = tracer, receiver_count, glossy_buffer
        self._seed = make_opaque_index(seed % 2**32)
        self._has_bounce = resolution is not None
        self._collector = PatchCollector(
            tracer, resolution or BOUNCE_RESOLUTIONS[-1], receiver_count
        )
        self._tiles = upload_table(TILES)
        self._tile_means = upload_table(np.column_stack([MEAN_DIRECTIONS, SOLID_ANGLES / np.pi]))
        self._diffuse_sky = dr.zeros(mi.Float, SKY_TILE_COUNT * receiver_count)
        self._glossy_sky = dr.zeros(mi.Float, len(self._diffuse_sky) if glossy_buffer else 1)
        self._round_counts = dr.zeros(mi.Float, receiver_count)
        self._glossy_sums = dr.zeros(mi.Float, receiver_count)
        dr.make_opaque(self._diffuse_sky, self._glossy_sky, self._round_counts, self._glossy_sums)
        dr.make_opaque(self._collector.row_lengths)

    @dr.syntax
    def trace_round(self, batch: ReceiverBatch, round_index: int = 0, stride: int = 1) -> mi.Float:
        """Trace one of every `stride` tiles, and return the fraction that the figure occludes."""
        tracer, collector, rows = self._tracer, self._collector, batch.rows
        taps = _TapCache(batch, self._gbuffer)
        capacity = len(rows) * math.ceil(len(TILES) / stride)
        endpoints, entries = dr.empty(mi.UInt32, 4 * capacity), dr.empty(mi.UInt32, 4 * capacity)
        entry_count = make_opaque_index(0)
        sky_stride, tile_step = make_opaque_index(self._receiver_count), make_opaque_index(stride)
        tile_count = make_opaque_index(len(TILES) if self._has_bounce else SKY_TILE_COUNT)
        sequence_index = rows * 13 + make_opaque_index(round_index)

        tile = rows % tile_step
        row_length = dr.gather(mi.UInt32, collector.row_lengths, rows)
        occlusion, glossy_sum = mi.Float(0), mi.Float(0)
        run_key, run_slot, run_weights = mi.UInt32(NO_PATCH), mi.UInt32(0), mi.Vector2f(0)
        while dr.hint(tile < tile_count, exclude=[endpoints, entries, entry_count, batch]):
            rotation = hash_integers(self._seed + tile)
            direction = self._sample_direction(tile, sequence_index, rotation)
            choice = to_unit_interval(hash_integers(rotation) + sequence_index * GOLDEN_STEP)
            tile_mean = gather_row(self._tile_means, tile)
            origin, cosine = taps.sample_origin(direction, get_xyz(tile_mean), choice)
            glossy, unoccluded_glossy = taps.evaluate_gloss(direction)
            glossy_sum += unoccluded_glossy * tile_mean.w
            weights, is_active = mi.Vector2f(cosine, glossy) * tile_mean.w, cosine > 0

            threshold = to_unit_interval(
                hash_integers(rotation + rows) + sequence_index * GOLDEN_STEP
            )
            is_near = is_active & tracer.intersects_bounds(origin, direction)
            hit = tracer.intersect(origin, direction, threshold, is_near)
            occlusion += dr.select(hit.is_hit, weights.x, 0)
            is_sky = is_active & ~hit.is_hit & (tile < SKY_TILE_COUNT)
            self._add_sky_weights(weights, tile * sky_stride + rows, is_sky)

            # Consecutive rays that end on the same patch share one entry of the bounce matrix.
            is_bounce = is_active & ~is_sky
            if dr.hint(is_bounce, exclude=[endpoints, entries, entry_count]):
                endpoint = collector.encode_endpoint(origin, direction, hit)
                is_new = endpoint.x != run_key
                run_slot = dr.select(
                    is_new, dr.scatter_inc(entry_count, mi.UInt32(0), is_new), run_slot
                )
                run_key, run_weights = endpoint.x, weights + dr.select(is_new, 0, run_weights)
                row_length += dr.select(is_new, mi.UInt32(1), 0)
                weight_bits = dr.reinterpret_array(mi.Vector2u, run_weights)
                entry = mi.Vector4u(rows, row_length - 1, weight_bits.x, weight_bits.y)
                dr.scatter(entries, entry, run_slot)
                dr.scatter(endpoints, endpoint, run_slot, is_new)
            tile += tile_step

        row_lengths = dr.copy(collector.row_lengths)
        dr.scatter(row_lengths, row_length, rows)
        _add_unique(self._round_counts, dr.rcp(mi.Float(tile_step)), rows)
        _add_unique(self._glossy_sums, glossy_sum, rows)
        dr.eval(occlusion, row_lengths, entry_count)
        collector.row_lengths = row_lengths
        collector.add_entries(endpoints, entries, entry_count[0] if self._has_bounce else 0)
        report_progress()
        return occlusion

    def finish(self) -> Transfer:
        shape = SKY_TILE_COUNT, self._receiver_count
        bounce, patches = self._collector.finish() or (None, None)
        transfer = Transfer(
            mi.TensorXf(self._diffuse_sky, shape),
            dr.rcp(self._round_counts),
            mi.TensorXf(self._glossy_sky, shape) if self._gbuffer else None,
            divide_or_zero(1, self._glossy_sums),
            bounce,
            patches,
        )
        dr.eval(transfer.diffuse_scale, transfer.glossy_scale, bounce and bounce.diffuse)
        return transfer

    def _add_sky_weights(self, weights: mi.Vector2f, index: mi.UInt32, active: mi.Bool) -> None:
        _add_unique(self._diffuse_sky, weights.x, index, active)
        if self._gbuffer:
            _add_unique(self._glossy_sky, weights.y, index, active)

    def _sample_direction(
        self, tile: mi.UInt32, sequence_index: mi.UInt32, rotation: mi.UInt32
    ) -> mi.Vector3f:
        """Return a point of the R2 sequence in `tile`, with a Cranley-Patterson `rotation`."""
        min_z, z_extent, min_azimuth, azimuth_extent = gather_row(self._tiles, tile)
        z = min_z + z_extent * to_unit_interval(sequence_index * R2_STEPS[0] + rotation)
        v = to_unit_interval(sequence_index * R2_STEPS[1] + (rotation << 16))
        sine, cosine = dr.sincos(min_azimuth + azimuth_extent * v)
        radius = dr.safe_sqrt(1 - dr.square(z))
        return mi.Vector3f(sine * radius, cosine * radius, z)


class _TapCache:
    """The attributes of a batch's taps, loaded once outside the loop over tiles."""

    def __init__(self, batch: ReceiverBatch, gbuffer: GBuffer | None) -> None:
        self._taps, self._origins = batch.taps, batch.points.origins
        self._normals = [gather_vector(batch.points.normals, tap) for tap in batch.taps]
        self._face_normals = [gather_vector(batch.points.face_normals, tap) for tap in batch.taps]
        self._sampled_mean: mi.Vector3f = sum(self._normals) / len(batch.taps)
        self._exact_mean: mi.Vector3f = (
            self._sampled_mean if batch.mean_normal is None else batch.mean_normal
        )
        self._lobes = []
        if gbuffer:
            self._lobes = [gbuffer.gather_lobe(tap) for tap in batch.taps]
            self._view = gbuffer.get_view_direction(gather_vector(self._origins, batch.taps[0]))
            self._ior = sum(lobe.ior for lobe in self._lobes) / len(self._lobes)
            self._reflectances = [
                (average_channels(lobe.normal_reflectance), lobe.grazing_reflectance)
                for lobe in self._lobes
            ]

    def sample_origin(
        self, direction: mi.Vector3f, mean_direction: mi.Vector3f, choice: mi.Float
    ) -> tuple[mi.Vector3f, mi.Float]:
        """Return the origin of a tap, chosen in proportion to its cosine, and the mean cosine."""
        cumulative = [mi.Float(0)]
        for normal, face_normal in zip(self._normals, self._face_normals, strict=True):
            cosine = dr.maximum(dr.dot(normal, direction), 0)
            cumulative.append(cumulative[-1] + (cosine & (dr.dot(face_normal, direction) > 0)))
        chosen, threshold = self._taps[0], choice * cumulative[-1]
        for tap, start in zip(self._taps[1:], cumulative[1:], strict=False):
            chosen = dr.select(start <= threshold, tap, chosen)

        # Where the cosine is linear, a control variate removes the noise of direction and taps.
        # No tile crosses the horizon, so on level surfaces it always is.
        mean_cosine = cumulative[-1] / len(self._taps)
        exact = dr.dot(self._exact_mean, mean_direction)
        is_linear = ((exact > LINEAR_COSINE) | (self._exact_mean.z == 1)) & (mean_cosine > 0)
        correction = exact - dr.dot(self._sampled_mean, direction)
        return gather_vector(self._origins, chosen), mean_cosine + (correction & is_linear)

    def evaluate_gloss(self, direction: mi.Vector3f) -> tuple[mi.Float, mi.Float]:
        """Return the gray lobe toward `direction`, with and without the geometric horizon."""
        clipped, unclipped = mi.Float(0), mi.Float(0)
        if self._lobes:
            half = dr.normalize(self._view + direction)
            fresnel = bsdf.compute_fresnel_weight(dr.dot(half, direction), self._ior)
            for index, lobe in enumerate(self._lobes):
                cosines = (dr.dot(self._normals[index], x) for x in (self._view, direction, half))
                value = bsdf.evaluate_ggx(lobe.alpha_squared, *cosines)
                value *= dr.lerp(*self._reflectances[index], fresnel)
                clipped += value & (dr.dot(self._face_normals[index], direction) > 0)
                unclipped += value
        return clipped, unclipped


def split_rows(row_count: int) -> list[mi.UInt32]:
    """Return `range(row_count)` in batches of RECEIVER_BATCH_SIZE."""
    return [
        dr.arange(mi.UInt32, min(RECEIVER_BATCH_SIZE, row_count - start)) + make_opaque_index(start)
        for start in range(0, row_count, RECEIVER_BATCH_SIZE)
    ]


def gather_bounces(
    tracer: Tracer, first: Transfer, resolutions: Sequence[PatchResolution], seed: int
) -> list[Transfer]:
    """Return `first`, then the transfer of its patches, of their patches, and so on.

    `resolutions` has one element per bounce, starting with that of the patches of `first`.
    """
    transfers = [first]
    for resolution, next_resolution in zip(resolutions, [*resolutions[1:], None], strict=True):
        if (patches := transfers[-1].patches) is None:
            break
        patch_count = len(patches.is_floor) // POINTS_PER_PATCH
        level_seed = seed + len(TILES) * len(transfers)
        accumulator = VisibilityAccumulator(tracer, patch_count, level_seed, next_resolution)
        for rows in split_rows(patch_count):
            taps = [rows * POINTS_PER_PATCH + index for index in range(POINTS_PER_PATCH)]
            batch = ReceiverBatch(rows, patches.points, taps)
            accumulator.trace_round(batch, stride=resolution.tile_stride)
        transfers.append(accumulator.finish())
    return transfers


def _add_unique(
    target: mi.Float, values: mi.Float, indices: mi.UInt32, active: mi.Bool | bool = True
) -> None:
    """Add without atomic operations: no two lanes have the same index."""
    dr.scatter_add(target, values, indices, active, mode=dr.ReduceMode.NoConflicts)
