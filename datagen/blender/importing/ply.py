"""Importing PLY files, whose colors and texture coordinates have many naming conventions."""

import re
from pathlib import Path

import bpy
import numpy as np
from numpy.typing import NDArray
from plyfile import PlyData, PlyElement, PlyParseError

from datagen.blender.importing.vertex_colors import normalize_colors
from datagen.blender.materials import create_default_material
from datagen.blender.meshes import add_object
from datagen.blender.nodes import add_node, get_principled_node
from datagen.ingest.mesh_limits import read_ply_header

COLOR_NAMES = (
    ("red", "green", "blue"),
    ("diffuse_red", "diffuse_green", "diffuse_blue"),
    ("r", "g", "b"),
)
UV_NAMES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t"))
INDEX_NAMES = ("vertex_indices", "vertex_index")
# Blender's importer reads only the first convention of each list, for vertices, and 8-bit colors.
DROPPED_VERTEX_NAMES = {names[0] for names in (*COLOR_NAMES[1:], *UV_NAMES[1:])} | {
    "material_index"
}
DROPPED_FACE_NAMES = {names[0] for names in COLOR_NAMES} | {
    "material_index",
    "texcoord",
    "texnumber",
}


def import_ply(path: Path) -> None:
    """Raises RuntimeError for a malformed file, like Blender's operators."""
    header = read_ply_header(path)
    if _needs_plyfile(header):
        try:
            add_object(_create_mesh(_read_ply_data(path)), "scan")
        except (PlyParseError, ValueError, LookupError) as error:
            raise RuntimeError(str(error)) from None
    elif "FINISHED" not in bpy.ops.wm.ply_import(filepath=str(path)):
        raise RuntimeError("it is not a complete .ply file")
    # Scanners and MeshLab name the textures in comments, in the order of `texnumber`.
    texture_names = re.findall(r"(?im)^comment TextureFile (.*\S)", header)
    for mesh in bpy.data.meshes:
        if mesh.uv_layers:
            for name in texture_names:
                mesh.materials.append(_create_textured_material(name))


def _needs_plyfile(header: str) -> bool:
    """Return whether Blender's importer, which is much faster, would drop a property."""
    property_types = {
        section.split()[0]: {
            name: data_type
            for data_type, name in re.findall(r"(?m)^property .*?(\w+) (\w+)\s*$", section)
        }
        for section in re.split(r"(?m)^element (?=\w)", header)[1:]
    }
    vertex_types, face_types = property_types.get("vertex", {}), property_types.get("face", {})
    return bool(face_types) and bool(
        vertex_types.get("red", "uchar") not in ("uchar", "uint8")
        or DROPPED_VERTEX_NAMES & vertex_types.keys()
        or DROPPED_FACE_NAMES & face_types.keys()
    )


def _read_ply_data(path: Path) -> PlyData:
    """Try memory mapping first, which requires that every face is a triangle."""
    list_lengths = dict.fromkeys(INDEX_NAMES, 3) | {"texcoord": 6}
    try:
        return PlyData.read(path, known_list_len={"face": list_lengths})
    except PlyParseError:
        return PlyData.read(path)


def _create_mesh(ply_data: PlyData) -> bpy.types.Mesh:
    vertices, faces = ply_data["vertex"], ply_data["face"]
    mesh = bpy.data.meshes.new("scan")
    if not faces.count:
        return mesh
    index_lists = faces[INDEX_NAMES[0] if INDEX_NAMES[0] in faces else INDEX_NAMES[1]]
    corner_counts, corner_vertices = _flatten_lists(index_lists)
    corner_vertices = corner_vertices.astype(np.int32)
    if corner_counts.min() < 3 or not np.isin(corner_vertices, np.arange(vertices.count)).all():
        raise ValueError("a face has invalid vertex indices")
    positions = np.column_stack([vertices[name] for name in "xyz"]).astype(np.float32)
    mesh.vertices.add(vertices.count)
    mesh.loops.add(len(corner_vertices))
    mesh.polygons.add(faces.count)
    mesh.vertices.foreach_set("co", positions.ravel())
    mesh.loops.foreach_set("vertex_index", corner_vertices)
    loop_starts = np.cumsum(corner_counts) - corner_counts
    mesh.polygons.foreach_set("loop_start", loop_starts.astype(np.int32))
    mesh.update(calc_edges=True)

    _add_colors(mesh, ply_data, corner_counts)
    _add_texture_coordinates(mesh, ply_data, corner_counts, corner_vertices)
    if (normals := _read_columns(vertices, (("nx", "ny", "nz"),))) is not None:
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        if (lengths > 0).all():
            attribute = mesh.attributes.new("custom_normal", "FLOAT_VECTOR", "POINT")
            attribute.data.foreach_set("vector", (normals / lengths).ravel())
    return mesh


def _add_colors(mesh: bpy.types.Mesh, ply_data: PlyData, corner_counts: NDArray[np.intp]) -> None:
    """Prefer vertex colors, unless they are constant and the faces have colors too."""
    colors, domain = _read_colors(ply_data, "vertex"), "POINT"
    face_colors = _read_colors(ply_data, "face")
    if face_colors is not None and (colors is None or not np.ptp(colors, axis=0).any()):
        colors, domain = face_colors.repeat(corner_counts, axis=0), "CORNER"
    if colors is not None:
        attribute = mesh.color_attributes.new("Col", "FLOAT_COLOR", domain)
        rgba = np.pad(colors, ((0, 0), (0, 1)), constant_values=1)
        attribute.data.foreach_set("color_srgb", rgba.ravel())


def _read_colors(ply_data: PlyData, element_name: str) -> NDArray[np.float32] | None:
    """Return the sRGB colors of an element, or those of the materials that it refers to."""
    element = ply_data[element_name]
    colors = _read_columns(element, COLOR_NAMES)
    if colors is None and "material" in ply_data and "material_index" in element:
        material_colors = _read_columns(ply_data["material"], COLOR_NAMES)
        colors = None if material_colors is None else material_colors[element["material_index"]]
    return None if colors is None else normalize_colors(colors)


def _add_texture_coordinates(
    mesh: bpy.types.Mesh,
    ply_data: PlyData,
    corner_counts: NDArray[np.intp],
    corner_vertices: NDArray[np.int32],
) -> None:
    faces = ply_data["face"]
    if "texcoord" in faces:
        value_counts, values = _flatten_lists(faces["texcoord"])
        uv = np.zeros((len(corner_vertices), 2), np.float32)  # Untextured faces have empty lists.
        uv[(value_counts > 0).repeat(corner_counts)] = values.reshape(-1, 2)
    elif (vertex_uv := _read_columns(ply_data["vertex"], UV_NAMES)) is not None:
        uv = vertex_uv[corner_vertices]
    else:
        return
    mesh.uv_layers.new().uv.foreach_set("vector", uv.ravel())
    if "texnumber" in faces:
        mesh.polygons.foreach_set("material_index", faces["texnumber"].astype(np.int32).clip(0))


def _read_columns(
    element: PlyElement, conventions: tuple[tuple[str, ...], ...]
) -> NDArray[np.float32] | None:
    """Return the properties of the first of `conventions` that `element` has."""
    for names in conventions:
        if all(name in element for name in names):
            return np.column_stack([element[name] for name in names]).astype(np.float32)
    return None


def _flatten_lists(lists: NDArray) -> tuple[NDArray[np.intp], NDArray]:
    """Return the length of each list of a list property, and all their values."""
    if lists.ndim == 2:
        return np.full(len(lists), lists.shape[1]), np.ravel(lists)
    return np.array([len(values) for values in lists]), np.concatenate(lists)


def _create_textured_material(texture_name: str) -> bpy.types.Material:
    material = create_default_material(None)
    color = add_node(material.node_tree, "TexImage")
    image = color.node.image = bpy.data.images.new("scan", 1, 1)
    image.source, image.filepath = "FILE", texture_name
    material.node_tree.links.new(color, get_principled_node(material).inputs["Base Color"])
    return material
