"""Clustering of ray endpoints into patches, each of which reflects light as one unit.

A patch is the surface in one voxel that faces one of six directions, or the floor in one voxel.
Voxels grow with a ray's length, so that all patches subtend about the same angle.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import drjit as dr
import mitsuba as mi

from datagen.transport.backend import (
    GOLDEN_STEP,
    hash_integers,
    make_opaque_float,
    make_opaque_index,
    pack_table,
    round_up,
    upload_indices,
)
from datagen.transport.gbuffer import SurfacePoints
from datagen.transport.tracer import Intersection, Tracer

POINTS_PER_PATCH = 2
FLOOR_VOXEL_SCALE = 0.5  # the floor has few patches, but reflects much of the light
# A patch key has 3 bits for the orientation, 4 for the voxel size and 8 for each coordinate.
VOXEL_BITS, LEVEL_BITS = 8, 4
ORIENTATION_SHIFT = 3 * VOXEL_BITS + LEVEL_BITS
FLOOR_ORIENTATION = 6
NO_PATCH = 0xFFFFFFFF
MAX_HASH_CAPACITY = 1 << 23  # twice the number of keys that a solid cube would have
BACK_FACE_FLAG = 1 << 31


class PatchResolution(NamedTuple):
    """How finely one bounce is resolved."""

    min_voxel_fraction: float
    """The smallest voxel size, relative to the figure's size. At least 0.012, for the hash set."""
    angular_size: float
    """A voxel's size divided by the length of the rays that end in it."""
    tile_stride: int
    """A patch traces one of every `tile_stride` tiles."""


@dataclass
class Patches:
    """POINTS_PER_PATCH points on each patch. The list is padded with empty patches."""

    points: SurfacePoints
    is_floor: mi.Bool
    """The floor's points are white, because its albedo depends on the lighting."""


@dataclass
class SparseMatrix:
    """A matrix in CSR format. Columns may repeat within a row."""

    row_starts: mi.UInt32
    row_lengths: mi.UInt32
    columns: mi.UInt32
    weights: mi.Float


class BounceMatrices(NamedTuple):
    """The (receiver, patch) matrix of each lobe."""

    diffuse: SparseMatrix
    glossy: SparseMatrix


class PatchCollector:
    """Collects the entries of a bounce matrix, whose columns are only known at the end."""

    def __init__(self, tracer: Tracer, resolution: PatchResolution, receiver_count: int) -> None:
        self._tracer = tracer
        self._min_voxel_m = make_opaque_float(resolution.min_voxel_fraction * tracer.size_m)
        self._angular_size = make_opaque_float(resolution.angular_size)
        self.row_lengths = dr.zeros(mi.UInt32, receiver_count)
        self._endpoints: list[mi.UInt32] = []
        self._entries: list[mi.UInt32] = []

    def encode_endpoint(
        self, origin: mi.Vector3f, direction: mi.Vector3f, hit: Intersection
    ) -> mi.Vector4u:
        """Return the patch key and the surface location of a ray's end on the figure or floor."""
        floor_distance_m = dr.maximum(origin.z, 0) / -dr.minimum(direction.z, -1e-3)
        distance_m = dr.select(hit.is_hit, hit.distance_m, floor_distance_m)
        position = origin + distance_m * direction
        normal = self._tracer.get_normal(hit.triangle, hit.is_hit)
        is_back_face = dr.dot(normal, direction) > 0
        magnitude = dr.abs(normal)
        is_x = magnitude.x > dr.maximum(magnitude.y, magnitude.z)
        is_y = magnitude.y > magnitude.z
        component = dr.select(is_x, normal.x, dr.select(is_y, normal.y, normal.z))
        orientation = dr.select(is_x, mi.UInt32(0), dr.select(is_y, mi.UInt32(2), 4))
        orientation += dr.select((component > 0) ^ is_back_face, mi.UInt32(1), 0)

        relative_size = distance_m * self._angular_size / self._min_voxel_m
        relative_size *= dr.select(hit.is_hit, 1.0, FLOOR_VOXEL_SCALE)
        level = dr.minimum(dr.ceil(dr.log2(dr.maximum(relative_size, 1))), 2**LEVEL_BITS - 1)
        voxel = mi.Vector3i(dr.round(position * (dr.exp2(-level) / self._min_voxel_m)))
        key = dr.select(hit.is_hit, orientation, FLOOR_ORIENTATION) << LEVEL_BITS
        key |= mi.UInt32(mi.Int32(level))
        for coordinate in (voxel.z, voxel.x, voxel.y):
            key = (key << VOXEL_BITS) | (mi.UInt32(coordinate) & (2**VOXEL_BITS - 1))
        triangle = dr.select(is_back_face, hit.triangle | BACK_FACE_FLAG, hit.triangle)
        location = dr.select(hit.is_hit, hit.barycentrics, mi.Point2f(position.x, position.y))
        return mi.Vector4u(key, triangle, *(dr.reinterpret_array(mi.UInt32, x) for x in location))

    def add_entries(self, endpoints: mi.UInt32, entries: mi.UInt32, entry_count: int) -> None:
        """Keep the first `entry_count` rows of two tables, which may be in any order.

        A row of `entries` holds the receiver, the position in its row, and the two weights.
        """
        if entry_count:
            words = dr.arange(mi.UInt32, 4 * entry_count)
            self._endpoints.append(dr.gather(mi.UInt32, endpoints, words))
            self._entries.append(dr.gather(mi.UInt32, entries, words))
            dr.eval(self._endpoints[-1], self._entries[-1])

    def finish(self) -> tuple[BounceMatrices, Patches] | None:
        """Return the matrix and its columns' patches, or None if every ray reached the sky."""
        entry_count = sum(len(table) for table in self._entries) // 4
        if not entry_count:
            return None
        row_starts = dr.prefix_sum(self.row_lengths)
        endpoints = dr.empty(mi.UInt32, 4 * entry_count)
        weights = [dr.empty(mi.Float, entry_count) for _ in range(2)]
        while self._entries:
            rows = dr.arange(mi.UInt32, len(self._entries[-1]) // 4)
            entry = dr.gather(mi.Vector4u, self._entries.pop(), rows)
            destination = dr.gather(mi.UInt32, row_starts, entry.x) + entry.y
            dr.scatter(endpoints, dr.gather(mi.Vector4u, self._endpoints.pop(), rows), destination)
            for target, bits in zip(weights, (entry.z, entry.w), strict=True):
                dr.scatter(target, dr.reinterpret_array(mi.Float, bits), destination)
            dr.eval(endpoints, weights)
        keys = dr.gather(mi.UInt32, endpoints, 4 * dr.arange(mi.UInt32, entry_count))
        columns, patch_count = _rank_keys(keys)
        matrices = (SparseMatrix(row_starts, self.row_lengths, columns, x) for x in weights)
        return BounceMatrices(*matrices), self._build_patches(
            endpoints, columns, round_up(patch_count)
        )

    def _build_patches(self, endpoints: mi.UInt32, columns: mi.UInt32, patch_count: int) -> Patches:
        """Choose each patch's points at random among its endpoints."""
        # The endpoint with the highest priority wins, whatever the order of the atomic operations.
        # Multiplying by an odd number is invertible, so the priority identifies the endpoint.
        one_based = dr.arange(mi.UInt32, len(columns)) + 1
        slots = columns * POINTS_PER_PATCH + hash_integers(one_based) % POINTS_PER_PATCH
        priorities = dr.zeros(mi.UInt32, patch_count * POINTS_PER_PATCH)
        dr.scatter_reduce(
            dr.ReduceOp.Max, priorities, one_based * GOLDEN_STEP, slots, mode=dr.ReduceMode.Direct
        )
        fallbacks = dr.block_reduce(dr.ReduceOp.Max, priorities, POINTS_PER_PATCH)
        patches = dr.arange(mi.UInt32, len(priorities)) // POINTS_PER_PATCH
        priorities = dr.select(priorities > 0, priorities, dr.gather(mi.UInt32, fallbacks, patches))
        is_valid = priorities > 0
        chosen = priorities * pow(GOLDEN_STEP, -1, 2**32) - 1
        key, triangle, *location_bits = dr.gather(mi.Vector4u, endpoints, chosen, is_valid)

        location = mi.Point2f(*(dr.reinterpret_array(mi.Float, x) for x in location_bits))
        is_floor = key >> ORIENTATION_SHIFT == FLOOR_ORIENTATION
        is_figure, is_back_face = is_valid & ~is_floor, triangle >= BACK_FACE_FLAG
        triangle &= BACK_FACE_FLAG - 1
        tracer = self._tracer
        normal = tracer.get_normal(triangle, is_figure) * dr.select(is_back_face, -1.0, 1.0)
        normal = dr.select(is_floor, mi.Vector3f(0, 0, 1), normal)
        position = tracer.get_position(triangle, location, is_figure)
        position = dr.select(is_floor, mi.Vector3f(location.x, location.y, 0), position)
        albedo = dr.select(is_floor, 1, tracer.get_albedo(triangle, location, is_figure))
        normals = pack_table(normal)
        origins = pack_table(position + tracer.ray_offset_m * normal)
        result = Patches(SurfacePoints(origins, normals, normals, pack_table(albedo)), is_floor)
        dr.eval(result)
        return result


@dr.syntax
def _rank_keys(keys: mi.UInt32) -> tuple[mi.UInt32, int]:
    """Return each key's index among the sorted distinct keys, and their count."""
    # A hash set with linear probing leaves few keys to sort.
    capacity = min(1 << (2 * len(keys)).bit_length(), MAX_HASH_CAPACITY)
    table, slot_mask = dr.full(mi.UInt32, NO_PATCH, capacity), make_opaque_index(capacity - 1)
    dr.make_opaque(table)
    slots, is_probing = hash_integers(keys) & slot_mask, dr.full(mi.Bool, True, len(keys))
    while dr.hint(is_probing, exclude=[table]):
        previous, _ = dr.scatter_cas(table, mi.UInt32(NO_PATCH), keys, slots)
        is_probing = (previous != NO_PATCH) & (previous != keys)
        slots = dr.select(is_probing, (slots + 1) & slot_mask, slots)
    dr.eval(slots, table)
    used_slots = dr.compress(table != NO_PATCH)
    order = upload_indices(dr.gather(mi.UInt32, table, used_slots).numpy().argsort())
    dr.scatter(table, dr.arange(mi.UInt32, len(order)), dr.gather(mi.UInt32, used_slots, order))
    ranks = dr.gather(mi.UInt32, table, slots)
    dr.eval(ranks)
    return ranks, len(order)
