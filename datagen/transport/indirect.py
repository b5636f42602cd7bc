"""Evaluation of the gathered transfer matrices under a batch of lightings."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import drjit as dr
import mitsuba as mi

from datagen.transport.backend import (
    GOLDEN_STEP,
    LaneGrid,
    gather_vector,
    hash_integers,
    make_opaque_index,
    to_unit_interval,
)
from datagen.transport.lights import COLUMN_GROUP_SIZE, LightingBatch
from datagen.transport.patches import POINTS_PER_PATCH, Patches, SparseMatrix
from datagen.transport.precompute import Transfer
from datagen.transport.tracer import Tracer


def apply_transfer(
    transfer: Transfer, lights: LightingBatch, patch_radiance: mi.Float | None, glossy: bool = False
) -> mi.Float:
    """Return one lobe's shading, without the peaks, as a (receiver, column) matrix."""
    sky = transfer.glossy_sky if glossy else transfer.diffuse_sky
    sky_shading = dr.matmul(sky, lights.tile_radiance, At=True).array
    scale = transfer.glossy_scale if glossy else transfer.diffuse_scale
    grid, packets = _create_packet_grid(len(scale), lights)
    sums = _gather_columns(sky_shading, packets)
    if transfer.bounce is not None:
        bounce = transfer.bounce.glossy if glossy else transfer.bounce.diffuse
        sums = _add_sparse_product(sums, bounce, patch_radiance, grid)
    return _store_columns(sums * dr.gather(mi.Float, scale, grid.items), packets)


def multiply_sparse(matrix: SparseMatrix, values: mi.Float, lights: LightingBatch) -> mi.Float:
    """Return `matrix` @ `values`, which has the columns of `lights`."""
    grid, packets = _create_packet_grid(len(matrix.row_starts), lights)
    zeros = dr.zeros(mi.ArrayXf, (COLUMN_GROUP_SIZE, len(packets)))
    return _store_columns(_add_sparse_product(zeros, matrix, values, grid), packets)


def compute_patch_radiance(
    transfers: Sequence[Transfer], tracer: Tracer, lights: LightingBatch
) -> mi.Float | None:
    """Return the radiance of the patches of `transfers[0]`, as a (patch, column) matrix."""
    radiance = None
    for parent, transfer in reversed(list(pairwise(transfers))):
        shading = apply_transfer(transfer, lights, radiance)
        radiance = _reflect_light(parent.patches, shading, tracer, lights)
    return radiance


def _create_packet_grid(row_count: int, lights: LightingBatch) -> tuple[LaneGrid, mi.UInt32]:
    """Return one lane per packet of COLUMN_GROUP_SIZE columns, and the packet's row-major index."""
    grid = LaneGrid(row_count, lights.column_count // COLUMN_GROUP_SIZE)
    return grid, grid.items * grid.group_count + grid.groups


def _store_columns(values: mi.ArrayXf, packets: mi.UInt32) -> mi.Float:
    matrix = dr.empty(mi.Float, COLUMN_GROUP_SIZE * len(packets))
    dr.scatter(matrix, values, packets)
    dr.eval(matrix)
    return matrix


def _gather_columns(matrix: mi.Float, packets: mi.UInt32) -> mi.ArrayXf:
    return dr.gather(mi.ArrayXf, matrix, packets, shape=(COLUMN_GROUP_SIZE, len(packets)))


@dr.syntax
def _add_sparse_product(
    sums: mi.ArrayXf, matrix: SparseMatrix, values: mi.Float, grid: LaneGrid
) -> mi.ArrayXf:
    entry = dr.gather(mi.UInt32, matrix.row_starts, grid.items)
    end = entry + dr.gather(mi.UInt32, matrix.row_lengths, grid.items)
    while dr.hint(entry < end, exclude=[matrix, values]):
        packets = dr.gather(mi.UInt32, matrix.columns, entry) * grid.group_count + grid.groups
        weight = dr.gather(mi.Float, matrix.weights, entry)
        sums = dr.fma(_gather_columns(values, packets), weight, sums)
        entry += 1
    return sums


@dr.syntax
def _reflect_light(
    patches: Patches, shading: mi.Float, tracer: Tracer, lights: LightingBatch
) -> mi.Float:
    """Add the peaks to the patches' `shading`, with one shadow ray per point, and apply albedo."""
    points = patches.points
    grid = LaneGrid(len(patches.is_floor) // POINTS_PER_PATCH, lights.count)
    first_column = grid.items * make_opaque_index(lights.column_count) + 3 * grid.groups
    ambient = mi.Vector3f(*[dr.gather(mi.Float, shading, first_column + c) for c in range(3)])
    first_peak, end_peak = lights.get_peak_range(grid.groups)
    first_point = grid.items * POINTS_PER_PATCH
    radiance, point = mi.Vector3f(0), mi.UInt32(first_point)
    while dr.hint(point < first_point + POINTS_PER_PATCH, exclude=[points]):
        origin, normal = gather_vector(points.origins, point), gather_vector(points.normals, point)
        incident, peak = mi.Vector3f(ambient), mi.UInt32(first_peak)
        while peak < end_peak:
            direction = lights.sample_direction(peak, point * GOLDEN_STEP)
            cosine, threshold = dr.dot(normal, direction), to_unit_interval(hash_integers(point))
            is_near = (cosine > 0) & tracer.intersects_bounds(origin, direction)
            is_lit = (cosine > 0) & ~tracer.is_occluded(
                origin, direction, threshold, is_near, coherent=False
            )
            incident += lights.get_intensity(peak) * (cosine & is_lit)
            peak += 1
        radiance += incident * gather_vector(points.albedo, point) / POINTS_PER_PATCH
        point += 1
    is_floor = dr.gather(mi.Bool, patches.is_floor, first_point)
    radiance *= dr.select(is_floor, gather_vector(lights.floor_albedo, grid.groups), 1)
    dr.eval(radiance)  # otherwise each scatter would trace the rays again
    result = dr.zeros(mi.Float, len(shading))
    for channel in range(3):
        dr.scatter(result, radiance[channel], first_column + channel)
    dr.eval(result)
    return result
