"""Storing the coordinates that materials read as attributes, so that patterns stay on the mesh.

Joining, normalizing and posing move the vertices, which would shift every pattern that is
computed from a position.
"""

from collections.abc import Iterator

import bpy
import numpy as np

from datagen.blender.meshes import get_vertices
from datagen.blender.nodes import Socket, add_node, iterate_nodes
from shadeforge_core.imaging.color import Float64Array

# With an unlinked Vector input, these nodes read the Generated coordinates.
PROCEDURAL_TEXTURE_TYPES = tuple(
    f"TEX_{name}"
    for name in ("BRICK", "CHECKER", "GABOR", "GRADIENT", "MAGIC", "NOISE", "VORONOI", "WAVE")
)
BAKED_OUTPUTS = {
    "TEX_COORD": ("Object", "Generated"),
    "NEW_GEOMETRY": ("Position",),
    "OBJECT_INFO": ("Location", "Color"),
}

type _Source = tuple[str, bpy.types.Object | None]
"""The name of an output in BAKED_OUTPUTS, and the object whose space it uses, if not its own."""


def bake_coordinates(parts: list[bpy.types.Object]) -> None:
    """Replace the BAKED_OUTPUTS in the materials of `parts` by vertex attributes."""
    attribute_names: dict[_Source, str] = {}
    source_by_input: dict[Socket, _Source] = {}
    for part in parts:
        part_inputs = dict(_find_coordinate_inputs(part.data))
        source_by_input |= part_inputs
        for source in dict.fromkeys(part_inputs.values()):
            name = attribute_names.setdefault(source, f"source coordinates {len(attribute_names)}")
            values = np.broadcast_to(_compute_values(part, source), (len(part.data.vertices), 3))
            attribute = part.data.attributes.new(name, "FLOAT_VECTOR", "POINT")
            attribute.data.foreach_set("vector", values.astype(np.float32).ravel())
    for socket, source in source_by_input.items():
        tree = socket.id_data
        tree.links.new(add_node(tree, "Attribute", attribute_name=attribute_names[source]), socket)


def _find_coordinate_inputs(mesh: bpy.types.Mesh) -> Iterator[tuple[Socket, _Source]]:
    for material in mesh.materials:
        for node in iterate_nodes(material.node_tree):
            if node.type in PROCEDURAL_TEXTURE_TYPES and not node.inputs["Vector"].is_linked:
                yield node.inputs["Vector"], ("Generated", None)
            for name in BAKED_OUTPUTS.get(node.type, ()):
                for link in node.outputs[name].links:
                    yield link.to_socket, (name, node.object if name == "Object" else None)


def _compute_values(part: bpy.types.Object, source: _Source) -> Float64Array:
    output_name, reference_object = source
    mesh, matrix = part.data, np.array(part.matrix_world)
    match output_name:
        case "Color":
            return np.array(part.color[:3])
        case "Location":
            return matrix[:3, 3]
        case "Generated":
            center, half_extent = np.array(mesh.texspace_location), np.array(mesh.texspace_size)
            return np.asarray((get_vertices(mesh) - center) / (2 * half_extent) + 0.5)
        case "Object" if reference_object is None:
            return get_vertices(mesh)
        case "Object" if reference_object is not None:
            matrix = np.array(reference_object.matrix_world.inverted_safe()) @ matrix
    return np.asarray(get_vertices(mesh) @ matrix[:3, :3].T + matrix[:3, 3])
