"""Skinned mesh parts, lofted through superelliptic cross sections, for built-in figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import bpy
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import PchipInterpolator
from scipy.sparse import coo_array
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from datagen.blender.figures.garments import NO_GARMENT
from datagen.blender.figures.rig import JOINT_INDEX
from datagen.blender.meshes import (
    add_object,
    apply_modifiers,
    create_mesh,
    get_vertices,
    read_property,
)
from shadeforge_core.imaging.color import Float64Array

type JointChain = Sequence[tuple[str, float, float]]
"""Joints from bottom to top, each with the center z and half length of its blend-in range."""

# A blend-in range below every vertex, which gives the first joint of a chain a weight of 1.
CHAIN_START = (-9.0, 1.0)
MIRRORED_JOINT_INDICES = [
    JOINT_INDEX[name.replace("left", "right") if "left" in name else name.replace("right", "left")]
    for name in JOINT_INDEX
]
WEIGHT_SMOOTHING_ITERATIONS = 24


@dataclass(frozen=True)
class MeshPart:
    vertices: Float64Array
    quads: NDArray[np.integer]
    weights: Float64Array
    """(v, j): skinning weights."""
    colors: Float64Array
    """(v, 3): linear albedos."""
    garment_label: int = NO_GARMENT

    def with_colors(self, colors: ArrayLike, garment_label: int = NO_GARMENT) -> Self:
        colors = np.broadcast_to(colors, self.vertices.shape)
        return replace(self, colors=colors, garment_label=garment_label)

    def with_vertices(self, vertices: Float64Array) -> Self:
        return replace(self, vertices=vertices)

    def rotate_outward(self, pivot: Float64Array, angle_deg: float) -> Self:
        return self.with_vertices(rotate_outward(self.vertices, pivot, angle_deg))

    def make_mirrored_pair(self) -> list[Self]:
        """Return this part and its reflection in x = 0."""
        mirrored = replace(
            self,
            vertices=self.vertices * (-1, 1, 1),
            quads=self.quads[:, ::-1],
            weights=self.weights[:, MIRRORED_JOINT_INDICES],
        )
        return [self, mirrored]


def rotate_outward(points: Float64Array, pivot: Float64Array, angle_deg: float) -> Float64Array:
    """Rotate `points` about the Y axis through `pivot`, so that those below it move toward +X."""
    return Rotation.from_euler("y", -angle_deg, degrees=True).apply(points - pivot) + pivot


def smoothstep(values: ArrayLike, start: float, end: float) -> Float64Array:
    """Interpolate from 0 at `start` to 1 at `end`, which may be less than `start`."""
    fraction = np.clip((np.asarray(values) - start) / (end - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def lerp(start: ArrayLike, end: ArrayLike, fraction: Float64Array) -> Float64Array:
    """Interpolate colors or weights linearly, with one `fraction` per vertex."""
    return np.asarray(start) * (1 - fraction[:, None]) + np.asarray(end) * fraction[:, None]


def build_loft(
    sections: ArrayLike,
    joints: JointChain | str,
    *,
    min_z: float = -np.inf,
    max_z: float = np.inf,
    ring_spacing_m: float = 0.015,
    segment_count: int = 24,
    exponent: float = 2.0,
) -> MeshPart:
    """Build a capped vertical tube between `min_z` and `max_z`, skinned to `joints`.

    Each of `sections` is (z, x, y, half width, half depth) of a superellipse with `exponent`.
    """
    profile = np.array(sections, float)
    profile = profile[np.argsort(profile[:, 0])]
    min_z, max_z = max(profile[0, 0], min_z), min(profile[-1, 0], max_z)
    ring_z = np.linspace(min_z, max_z, max(4, round((max_z - min_z) / ring_spacing_m)))
    rings = np.column_stack([ring_z, PchipInterpolator(profile[:, 0], profile[:, 1:])(ring_z)])
    # Each cap has an inset ring and a degenerate center ring.
    rings = rings[[0, 0, *range(len(rings)), -1, -1]]
    rings[[0, -1], 3:] = 1e-5
    rings[[1, -2], 3:] *= 0.9

    z, x, y, half_width, half_depth = rings.T[..., None]
    angles = np.arange(segment_count) * 2 * np.pi / segment_count
    unit_ring = np.array([np.cos(angles), np.sin(angles)])
    unit_ring /= (np.abs(unit_ring) ** exponent).sum(0) ** (1 / exponent)
    grid = np.broadcast_arrays(x + half_width * unit_ring[0], y + half_depth * unit_ring[1], z)
    vertices = np.stack(grid, -1).reshape(-1, 3)
    indices = np.arange(len(vertices)).reshape(-1, segment_count)
    next_indices = np.roll(indices, -1, 1)
    quads = np.stack([indices[:-1], next_indices[:-1], next_indices[1:], indices[1:]], -1)

    weights = np.zeros((len(vertices), len(JOINT_INDEX)))
    chain = [(joints, *CHAIN_START)] if isinstance(joints, str) else joints
    for name, center_z, half_length in chain:
        fraction = smoothstep(vertices[:, 2], center_z - half_length, center_z + half_length)
        weights = lerp(weights, np.eye(len(JOINT_INDEX))[JOINT_INDEX[name]], fraction)
    return MeshPart(vertices, quads.reshape(-1, 4), weights, np.zeros_like(vertices))


def build_ellipsoid(
    center: ArrayLike, radii: ArrayLike, joint: str, segment_count: int = 12
) -> MeshPart:
    cylinder = build_loft(
        [(0, 0, 0, 1, 1), (1, 0, 0, 1, 1)],
        joint,
        ring_spacing_m=1.5 / segment_count,
        segment_count=segment_count,
    )
    x, y, z = cylinder.vertices.T
    ring_radius = np.sin(np.pi * z)
    sphere = np.column_stack([x * ring_radius, y * ring_radius, -np.cos(np.pi * z)])
    return cylinder.with_vertices(sphere * np.asarray(radii) + center)


def concatenate_parts(parts: Sequence[MeshPart]) -> MeshPart:
    offsets = np.cumsum([0, *(len(part.vertices) for part in parts)])
    return MeshPart(
        np.vstack([part.vertices for part in parts]),
        np.vstack([part.quads + offset for part, offset in zip(parts, offsets, strict=False)]),
        np.vstack([part.weights for part in parts]),
        np.vstack([part.colors for part in parts]),
    )


def remesh_parts(parts: Sequence[MeshPart], voxel_size_m: float) -> tuple[MeshPart, Float64Array]:
    """Return the smoothed voxel union of `parts`, and its vertex normals."""
    source = concatenate_parts(parts)
    mesh_object = add_object(create_mesh(source.vertices, source.quads), "part")
    mesh_object.modifiers.new("remesh", "REMESH").voxel_size = voxel_size_m
    mesh_object.modifiers.new("smooth", "SMOOTH").iterations = 4
    apply_modifiers(mesh_object)
    mesh = mesh_object.data
    bpy.data.objects.remove(mesh_object)

    vertices = get_vertices(mesh)
    quads = read_property(mesh.loops, "vertex_index", 1, np.int32).reshape(-1, 4)
    edges = quads.ravel(), np.roll(quads, 1, 1).ravel()
    adjacency = coo_array((np.ones(quads.size), edges)).tocsr()
    weights = source.weights[KDTree(source.vertices).query(vertices)[1]]
    for _ in range(WEIGHT_SMOOTHING_ITERATIONS):
        weights = adjacency @ weights
        weights /= weights.sum(1, keepdims=True)
    normals = read_property(mesh.vertex_normals, "vector", 3)
    return MeshPart(vertices, quads, weights, np.zeros_like(vertices)), normals
