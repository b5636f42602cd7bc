"""Repairing geometry that rasterizers display correctly and a path tracer renders dark."""

import math

import bmesh
import bpy
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from datagen.blender.importing.textures import has_transparency
from datagen.blender.meshes import (
    get_corner_vertices,
    get_face_areas,
    get_material_indices,
    get_vertices,
    read_property,
)

# Most meshes have a few faulty faces, which are not worth changing the mesh for.
MIN_REPAIRED_AREA_FRACTION = 0.01
MIN_MEAN_NORMAL_COSINE = 0.65  # Random normals give 0.5.
SHARP_EDGE_ANGLE_DEG = 50
NORMAL_ATTRIBUTE = "original normal"
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def validate_mesh(mesh: bpy.types.Mesh) -> None:
    """Remove invalid faces and loose vertices, and store custom normals in tangent space."""
    mesh.validate(clean_customdata=False)
    if len(np.unique(get_corner_vertices(mesh))) < len(mesh.vertices):
        edit_mesh = bmesh.new()
        edit_mesh.from_mesh(mesh)
        loose_vertices = [vertex for vertex in edit_mesh.verts if not vertex.link_faces]
        bmesh.ops.delete(edit_mesh, geom=loose_vertices)
        edit_mesh.to_mesh(mesh)
        edit_mesh.free()
    attribute = mesh.attributes.get("custom_normal")
    if attribute and attribute.data_type == "FLOAT_VECTOR":  # These would not rotate with a pose.
        normals = read_property(mesh.corner_normals, "vector", 3)
        mesh.attributes.remove(attribute)
        mesh.normals_split_custom_set(normals)


def shade_smooth_by_angle(mesh: bpy.types.Mesh) -> None:
    mesh.shade_smooth()
    mesh.set_sharp_from_angle(angle=math.radians(SHARP_EDGE_ANGLE_DEG))


def align_winding_with_normals(mesh: bpy.types.Mesh, warnings: list[str]) -> None:
    """Reverse the triangles whose custom normals point behind them, where no light arrives."""
    if not mesh.has_custom_normals:
        return
    normals = read_property(mesh.corner_normals, "vector", 3).reshape(-1, 3, 3)
    cosines = np.einsum("fkc,fc->fk", normals, _get_geometric_normals(mesh))
    areas = get_face_areas(mesh)
    if abs(cosines).mean(1) @ areas < MIN_MEAN_NORMAL_COSINE * areas.sum():
        mesh.attributes.remove(mesh.attributes["custom_normal"])
        shade_smooth_by_angle(mesh)
        warnings.append("the stored normals do not match the surface, and were recomputed.")
        return
    is_reversed = cosines.max(1) < 0
    if areas[is_reversed].sum() > MIN_REPAIRED_AREA_FRACTION * areas.sum():
        mesh.attributes.remove(mesh.attributes["custom_normal"])
        for index in np.flatnonzero(is_reversed).tolist():
            mesh.polygons[index].flip()
        normals[is_reversed] = normals[is_reversed][:, (0, 2, 1)]
        mesh.update()
        mesh.normals_split_custom_set(normals.reshape(-1, 3))


def remove_duplicate_faces(mesh: bpy.types.Mesh, warnings: list[str]) -> None:
    """Of faces with the same corner positions, keep the one that faces outward.

    Exporters duplicate faces to make a surface two-sided, and the copies shadow each other.
    A translucent face duplicates only one of its own material: over any other, it is a decal.
    """
    material_indices = get_material_indices(mesh)
    loop_starts = read_property(mesh.polygons, "loop_start", 1, np.int32)[:, 0]
    corner_hashes = _hash_positions(get_vertices(mesh))[get_corner_vertices(mesh)]
    face_hashes = np.add.reduceat(corner_hashes, loop_starts)
    is_translucent = np.array([has_transparency(material) for material in mesh.materials])
    face_hashes += (is_translucent[material_indices] * (material_indices + 1)).astype(np.uint64)
    _, inverse, counts = np.unique(face_hashes, return_inverse=True, return_counts=True)
    faces = np.flatnonzero(counts[inverse] > 1)
    areas = get_face_areas(mesh)
    if not areas[faces].sum() > MIN_REPAIRED_AREA_FRACTION * areas.sum():
        return

    side_indices = _label_sides(corner_hashes, loop_starts, face_hashes, faces)
    faces = faces[np.lexsort((-_measure_convexity(mesh, faces, side_indices), face_hashes[faces]))]
    is_copy = face_hashes[faces[1:]] == face_hashes[faces[:-1]]
    warning = "two-sided faces have a different material on each side. The outer one was kept."
    if np.diff(material_indices[faces])[is_copy].any() and warning not in warnings:
        warnings.append(warning)
    _delete_faces(mesh, faces[1:][is_copy])


def _get_geometric_normals(mesh: bpy.types.Mesh) -> NDArray[np.float32]:
    """Return normals that follow the winding. `mesh.polygon_normals` follows custom normals."""
    return read_property(mesh.polygons, "normal", 3)


def _hash_positions(vertices: NDArray[np.float64]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(vertices), np.uint64)
    for coordinates in (vertices + 0.0).view(np.uint64).T:  # The addition turns -0.0 into 0.0.
        for _ in range(2):
            hashes = (hashes ^ coordinates) * HASH_MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
    return hashes


def _label_sides(
    corner_hashes: NDArray[np.uint64],
    loop_starts: NDArray[np.int32],
    face_hashes: NDArray[np.uint64],
    faces: NDArray[np.intp],
) -> NDArray[np.int32]:
    """Label each of `faces` with its connected component of consistent winding."""
    loop_ends = np.append(loop_starts[1:], len(corner_hashes))
    corner_faces = np.repeat(np.arange(len(loop_starts)), loop_ends - loop_starts)
    next_corners = np.arange(1, len(corner_hashes) + 1)
    next_corners[loop_ends - 1] = loop_starts
    corners = np.flatnonzero(np.isin(corner_faces, faces))
    starts, ends = corner_hashes[corners], corner_hashes[next_corners[corners]]
    half_edges, opposite_edges = starts * HASH_MULTIPLIER + ends, ends * HASH_MULTIPLIER + starts
    order = np.argsort(half_edges)
    # The opposite half-edge occurs twice: in the face's own copy, and in its neighbor.
    matches = order[
        (np.searchsorted(half_edges[order], opposite_edges) + np.array([[0], [1]])) % len(order)
    ]
    edge_faces = corner_faces[corners]
    own_faces, other_faces = np.broadcast_arrays(edge_faces, edge_faces[matches])
    is_neighbor = half_edges[matches] == opposite_edges
    is_neighbor &= face_hashes[own_faces] != face_hashes[other_faces]
    adjacency = coo_array(
        (np.ones(is_neighbor.sum(), bool), (own_faces[is_neighbor], other_faces[is_neighbor])),
        shape=(len(loop_starts),) * 2,
    )
    return np.asarray(connected_components(adjacency, directed=False)[1][faces])


def _measure_convexity(
    mesh: bpy.types.Mesh, faces: NDArray[np.intp], side_indices: NDArray[np.int32]
) -> NDArray[np.float64]:
    """Return for each of `faces` the signed volume of its side, which is positive outside."""
    centers = read_property(mesh.polygons, "center", 3)[faces]
    normals = _get_geometric_normals(mesh)[faces]
    center_sums = np.column_stack([np.bincount(side_indices, axis) for axis in centers.T])
    offsets = centers - center_sums[side_indices] / np.bincount(side_indices)[side_indices, None]
    volumes = get_face_areas(mesh)[faces] * (offsets * normals).sum(1) / 3
    return np.bincount(side_indices, volumes)[side_indices].astype(np.float64)


def _delete_faces(mesh: bpy.types.Mesh, face_indices: NDArray[np.intp]) -> None:
    """Delete faces, and keep the custom normals, whose encoding depends on the neighbors."""
    if has_custom_normals := mesh.has_custom_normals:
        normals = read_property(mesh.corner_normals, "vector", 3)
        mesh.attributes.remove(mesh.attributes["custom_normal"])
        attribute = mesh.attributes.new(NORMAL_ATTRIBUTE, "FLOAT_VECTOR", "CORNER")
        attribute.data.foreach_set("vector", normals.ravel())
    edit_mesh = bmesh.new()
    edit_mesh.from_mesh(mesh)
    edit_mesh.faces.ensure_lookup_table()
    faces = [edit_mesh.faces[index] for index in face_indices.tolist()]
    bmesh.ops.delete(edit_mesh, geom=faces, context="FACES")
    edit_mesh.to_mesh(mesh)
    edit_mesh.free()
    if has_custom_normals:
        normals = read_property(mesh.attributes[NORMAL_ATTRIBUTE].data, "vector", 3)
        mesh.attributes.remove(mesh.attributes[NORMAL_ATTRIBUTE])
        mesh.normals_split_custom_set(normals)
