"""Decoding vertex colors, and showing them where a placeholder material hides them."""

import bpy
import numpy as np
from numpy.typing import NDArray

from datagen.blender.meshes import read_property
from datagen.blender.nodes import add_node, iterate_nodes

MAX_NEUTRAL_CHROMA = 0.02


def normalize_colors(values: NDArray[np.floating]) -> NDArray[np.float32]:
    """Map colors (n, 3) whose range is 0..1, 0..255 or 0..65535 to 0..1, and clamp outliers."""
    values = np.nan_to_num(values)
    brightness = values.max(1, initial=0)
    typical = np.quantile(brightness[brightness > 0], 0.9) if brightness.any() else 0
    full_scale = next((scale for scale in (1, 255) if typical < 1.5 * scale), 65_535)
    return np.asarray((values / full_scale).clip(0, 1), np.float32)


def link_unused_vertex_colors(mesh: bpy.types.Mesh, warnings: list[str], *, is_color: bool) -> None:
    """Use the vertex colors of `mesh` in its untextured white or gray materials.

    Unless `is_color`, the format lets materials decide, and the attribute may be a mask. Then
    this only warns.
    """
    if not mesh.color_attributes or any(map(_has_color_source, mesh.materials)):
        return
    attribute = mesh.color_attributes[0]
    colors = read_property(attribute.data, "color", 4)[:, :3]
    if np.ptp(colors) <= MAX_NEUTRAL_CHROMA:
        return
    for index, material in enumerate(mesh.materials):
        nodes = [node for node in material.node_tree.nodes if node.type == "BSDF_PRINCIPLED"]
        if len(nodes) != 1:
            continue
        is_neutral = np.ptp(nodes[0].inputs["Base Color"].default_value[:3]) <= MAX_NEUTRAL_CHROMA
        if is_color and is_neutral:
            mesh.materials[index] = material.copy()  # Other meshes may have no vertex colors.
            tree = mesh.materials[index].node_tree
            color = add_node(tree, "VertexColor", layer_name=attribute.name)
            tree.links.new(color, tree.nodes[nodes[0].name].inputs["Base Color"])
        elif is_neutral or (is_color and len(mesh.materials) == 1):
            warning = "the vertex colors are ignored, because the materials do not use them."
            if warning not in warnings:
                warnings.append(warning)


def _has_color_source(material: bpy.types.Material) -> bool:
    return any(
        node.type in ("VERTEX_COLOR", "ATTRIBUTE")
        or (node.type == "BSDF_PRINCIPLED" and node.inputs["Base Color"].is_linked)
        for node in iterate_nodes(material.node_tree)
    )
