"""Creating Blender objects and meshes, and exchanging mesh data with NumPy."""

import bpy
import numpy as np
from numpy.typing import NDArray


def reset_scene() -> bpy.types.Scene:
    """Load an empty scene. Unlike a factory reset, this keeps the selected compute device."""
    bpy.ops.wm.read_homefile(use_empty=True)
    return bpy.context.scene


def add_object(data: bpy.types.ID | None, name: str) -> bpy.types.Object:
    """Create an object for `data` and link it to the current scene."""
    scene_object = bpy.data.objects.new(name, data)
    bpy.context.scene.collection.objects.link(scene_object)
    return scene_object


def apply_modifiers(mesh_object: bpy.types.Object) -> None:
    depsgraph = bpy.context.evaluated_depsgraph_get()
    mesh_object.data = bpy.data.meshes.new_from_object(
        mesh_object.evaluated_get(depsgraph), preserve_all_data_layers=True, depsgraph=depsgraph
    )
    mesh_object.modifiers.clear()


def create_mesh(vertices: NDArray[np.floating], faces: NDArray[np.integer]) -> bpy.types.Mesh:
    """Create a mesh from `vertices` (v, 3) and the vertex indices `faces` (f, corner count)."""
    mesh = bpy.data.meshes.new("mesh")
    mesh.vertices.add(len(vertices))
    mesh.loops.add(faces.size)
    mesh.polygons.add(len(faces))
    mesh.vertices.foreach_set("co", vertices.astype(np.float32).ravel())
    mesh.loops.foreach_set("vertex_index", faces.astype(np.int32).ravel())
    loop_starts = np.arange(0, faces.size, faces.shape[1], dtype=np.int32)
    mesh.polygons.foreach_set("loop_start", loop_starts)
    mesh.update(calc_edges=True)
    return mesh


def read_property(
    collection: bpy.types.bpy_prop_collection, name: str, width: int, dtype: type = np.float32
) -> NDArray:
    """Read the property `name` of every item in `collection`, as an array (n, `width`)."""
    values: NDArray = np.empty((len(collection), width), dtype)
    collection.foreach_get(name, values.ravel())
    return values


def get_vertices(mesh: bpy.types.Mesh) -> NDArray[np.float64]:
    return read_property(mesh.attributes["position"].data, "vector", 3).astype(np.float64)


def get_rotated_vertices(mesh_object: bpy.types.Object) -> NDArray[np.float64]:
    """Return the vertices of `mesh_object` with its `rotation_euler` applied."""
    return get_vertices(mesh_object.data) @ np.array(mesh_object.rotation_euler.to_matrix()).T


def set_vertices(mesh: bpy.types.Mesh, vertices: NDArray[np.floating]) -> None:
    """Move the vertices. Custom normals are stored in tangent space, so they stay valid."""
    mesh.attributes["position"].data.foreach_set("vector", vertices.astype(np.float32).ravel())
    mesh.update()


def compute_base_center(vertices: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the center of the bottom face of the bounding box of `vertices`."""
    lower, upper = vertices.min(0), vertices.max(0)
    return np.array([*(lower + upper)[:2] / 2, lower[2]])


def get_corner_vertices(mesh: bpy.types.Mesh) -> NDArray[np.int32]:
    """Return the vertex index of each face corner."""
    return read_property(mesh.attributes[".corner_vert"].data, "value", 1, np.int32)[:, 0]


def get_triangles(mesh: bpy.types.Mesh) -> NDArray[np.int32]:
    """Return the vertex indices (n, 3) of the triangulated `mesh`."""
    return get_corner_vertices(mesh).reshape(-1, 3)


def get_face_areas(mesh: bpy.types.Mesh) -> NDArray[np.float32]:
    return read_property(mesh.polygons, "area", 1)[:, 0]


def get_material_indices(mesh: bpy.types.Mesh) -> NDArray[np.int32]:
    """Return each face's material index, clamped to the existing slots."""
    indices = read_property(mesh.polygons, "material_index", 1, np.int32)[:, 0]
    return np.minimum(indices, max(0, len(mesh.materials) - 1))
