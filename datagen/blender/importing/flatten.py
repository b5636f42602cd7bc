"""Joining everything that an imported scene renders into one triangulated object."""

import bpy
import numpy as np
from mathutils import Matrix

from datagen.blender.importing.coordinates import bake_coordinates
from datagen.blender.importing.mesh_repair import (
    align_winding_with_normals,
    remove_duplicate_faces,
    shade_smooth_by_angle,
)
from datagen.blender.materials import create_default_material
from datagen.blender.meshes import apply_modifiers, get_material_indices, get_vertices
from datagen.blender.nodes import iterate_nodes
from datagen.ingest.mesh_limits import check_import_size
from shadeforge_core.errors import InvalidFileError
from shadeforge_core.imaging.color import Float64Array

UV_LAYER_NAME = "UVMap"
MAX_PREPARED_TRIANGLES = 500_000
MAX_BACKDROP_FACES = 12


def extract_parts(warnings: list[str]) -> list[bpy.types.Object]:
    """Replace the scene by one that holds a static copy of each mesh of the model.

    The parts keep their transforms. Their meshes are not validated yet.
    """
    depsgraph = bpy.context.evaluated_depsgraph_get()
    source_scenes, source_objects = list(bpy.data.scenes), list(bpy.data.objects)
    source_meshes = list(bpy.data.meshes)
    parts = _exclude_backdrops(_realize_instances(depsgraph), warnings)
    require_faces(parts)
    _freeze_coordinate_objects(parts, depsgraph)
    # The file's own scene is never rendered: its compositor could write files.
    scene = bpy.data.scenes.new("model")
    for part in parts:
        scene.collection.objects.link(part)
    for source_scene in source_scenes:
        bpy.data.scenes.remove(source_scene)
    bpy.data.batch_remove(source_objects + source_meshes)
    return parts


def require_faces(parts: list[bpy.types.Object]) -> None:
    if not any(part.data.polygons for part in parts):
        raise InvalidFileError(
            "the file has no faces: it is a point cloud, an empty scene or truncated. "
            "Export it again as a mesh."
        )


def compute_bounds(parts: list[bpy.types.Object]) -> Float64Array:
    """Return the lower and upper corner (2, 3) of the box around `parts`, in world coordinates."""
    corners = []
    for part in parts:
        matrix = np.array(part.matrix_world)
        vertices = get_vertices(part.data) @ matrix[:3, :3].T + matrix[:3, 3]
        corners += [vertices.min(0, initial=np.inf), vertices.max(0, initial=-np.inf)]
    return np.array([np.min(corners[::2], axis=0), np.max(corners[1::2], axis=0)])


def join_parts(
    parts: list[bpy.types.Object], warnings: list[str], *, shade_smooth: bool
) -> bpy.types.Object:
    """Return the joined object. Set `shade_smooth` for formats that do not store smoothing."""
    bake_coordinates(parts)
    for part in parts:
        _normalize_layer_names(part.data)
        part.data.transform(part.matrix_world)
        if part.matrix_world.is_negative:
            part.data.flip_normals()
        part.parent = None
        part.matrix_world = Matrix()
    joined = parts[0]
    if len(parts) > 1:
        with bpy.context.temp_override(active_object=joined, selected_editable_objects=parts):
            bpy.ops.object.join()
        remove_duplicate_faces(joined.data, warnings)
    triangle_count = _count_triangles(joined.data)
    if triangle_count > MAX_PREPARED_TRIANGLES:
        # File formats split vertices along UV seams, where decimation would open cracks.
        weld = joined.modifiers.new("weld", "WELD")
        weld.merge_threshold = 1e-6 * np.ptp(get_vertices(joined.data), axis=0).max()
        joined.modifiers.new("decimate", "DECIMATE").ratio = MAX_PREPARED_TRIANGLES / triangle_count
        warnings.append(
            f"the model was decimated from {triangle_count:,} to {MAX_PREPARED_TRIANGLES:,} "
            "triangles."
        )
    if joined.modifiers or triangle_count != len(joined.data.polygons):
        joined.modifiers.new("triangulate", "TRIANGULATE").keep_custom_normals = True
        apply_modifiers(joined)
    mesh = joined.data
    align_winding_with_normals(mesh, warnings)
    if shade_smooth and not mesh.has_custom_normals:
        shade_smooth_by_angle(mesh)
    if UV_LAYER_NAME in mesh.uv_layers:
        mesh.uv_layers[UV_LAYER_NAME].active_render = True
    _remove_unused_materials(mesh)
    return joined


def _count_triangles(mesh: bpy.types.Mesh) -> int:
    return len(mesh.loops) - 2 * len(mesh.polygons)


def _realize_instances(depsgraph: bpy.types.Depsgraph) -> list[bpy.types.Object]:
    """Copy each visible, evaluated mesh instance into a new object that is in no scene."""
    armatures = [scene_object for scene_object in bpy.data.objects if scene_object.pose]
    bone_shapes = {bone.custom_shape for armature in armatures for bone in armature.pose.bones}
    instances, triangle_count = [], 0
    for instance in depsgraph.object_instances:  # An instance is valid only during its iteration.
        source = instance.object
        is_visible_mesh = instance.show_self and source.type == "MESH"
        if is_visible_mesh and source.original not in bone_shapes and source.data.polygons:
            triangle_count += _count_triangles(source.data)
            check_import_size(triangle_count)
            mesh = bpy.data.meshes.new_from_object(source)
            bone_name = _find_parent_bone(source.original)
            instances.append((mesh, instance.matrix_world.copy(), tuple(source.color), bone_name))
    parts, origin = [], bpy.data.objects.new("origin", None)
    for mesh, world_matrix, color, bone_name in instances:
        _fill_material_slots(mesh)
        part = bpy.data.objects.new("part", mesh)
        part.matrix_world, part.color = world_matrix, color
        # An object's own transform cannot hold shear, but its parent inverse matrix can.
        part.parent, part.matrix_basis = origin, Matrix()
        part.matrix_parent_inverse = world_matrix
        # Hats and eyes are often parented to a bone instead of being skinned.
        if bone_name and not part.vertex_groups:
            part.vertex_groups.new(name=bone_name).add(range(len(mesh.vertices)), 1, "REPLACE")
        parts.append(part)
    return parts


def _find_parent_bone(scene_object: bpy.types.Object | None) -> str:
    """Return the name of the nearest bone among the ancestors of `scene_object`, or ""."""
    while scene_object and scene_object.parent_type != "BONE":
        scene_object = scene_object.parent
    return scene_object.parent_bone if scene_object else ""


def _freeze_coordinate_objects(
    parts: list[bpy.types.Object], depsgraph: bpy.types.Depsgraph
) -> None:
    """Replace each object that a Texture Coordinate node refers to by a static empty."""
    materials = {material for part in parts for material in part.data.materials}
    nodes = {node for material in materials for node in iterate_nodes(material.node_tree)}
    for node in nodes:
        if node.type == "TEX_COORD" and node.object:
            matrix = node.object.evaluated_get(depsgraph).matrix_world.copy()
            node.object = bpy.data.objects.new("coordinates", None)
            node.object.matrix_world = matrix


def _get_default_color_name(mesh: bpy.types.Mesh) -> str:
    return mesh.color_attributes[0].name if mesh.color_attributes else ""


def _fill_material_slots(mesh: bpy.types.Mesh) -> None:
    if not mesh.materials:
        mesh.materials.append(None)
    for index, material in enumerate(mesh.materials):
        if material is None or material.node_tree is None:
            mesh.materials[index] = create_default_material(_get_default_color_name(mesh))


def _normalize_layer_names(mesh: bpy.types.Mesh) -> None:
    """Keep the default UV and color layers valid after a join."""
    # Joining matches layers by name, and the joined mesh has only one default layer of each type.
    default_uv = next((layer for layer in mesh.uv_layers if layer.active_render), None)
    for material in mesh.materials:
        for node in iterate_nodes(material.node_tree):
            if node.type == "VERTEX_COLOR" and not node.layer_name:
                node.layer_name = _get_default_color_name(mesh)
            if default_uv and getattr(node, "uv_map", None) == default_uv.name:
                node.uv_map = ""
    if default_uv and UV_LAYER_NAME not in mesh.uv_layers:
        default_uv.name = UV_LAYER_NAME


def _exclude_backdrops(
    parts: list[bpy.types.Object], warnings: list[str]
) -> list[bpy.types.Object]:
    """Exclude floors and walls: parts with few faces that are larger than all other parts."""
    candidates = [part for part in parts if len(part.data.polygons) <= MAX_BACKDROP_FACES]
    detailed_parts = [part for part in parts if len(part.data.polygons) > MAX_BACKDROP_FACES]
    if not candidates or not detailed_parts:
        return parts
    model_size = np.ptp(compute_bounds(detailed_parts), axis=0).max()
    small_parts = [
        part
        for part in candidates
        if np.median(np.ptp(compute_bounds([part]), axis=0)) < model_size
    ]
    if len(small_parts) < len(candidates):
        warnings.append("a floor, a wall or a box that is larger than the model was removed.")
    return detailed_parts + small_parts


def _remove_unused_materials(mesh: bpy.types.Mesh) -> None:
    """Keep the used material slots, each with its own local copy of the material."""
    used_indices, face_indices = np.unique(get_material_indices(mesh), return_inverse=True)
    materials = [mesh.materials[index] for index in used_indices]
    mesh.materials.clear()
    for material in materials:
        mesh.materials.append(material.copy())
    mesh.polygons.foreach_set("material_index", face_indices.astype(np.int32))
