"""Building and traversing shader node trees."""

from collections.abc import Iterator
from typing import Any

import bpy

type Socket = bpy.types.NodeSocket


def add_node(
    tree: bpy.types.NodeTree,
    node_type: str,
    *inputs: Any,
    named_inputs: dict[str, Any] | None = None,
    **properties: str,
) -> Socket:
    """Add a `ShaderNode<node_type>` to `tree` and return its first output.

    Each of `inputs` and `named_inputs` is an output socket to link, or a constant.
    """
    node = tree.nodes.new(f"ShaderNode{node_type}")
    for name, value in properties.items():
        setattr(node, name, value)
    named_sockets = [(node.inputs[name], value) for name, value in (named_inputs or {}).items()]
    for socket, value in [*zip(node.inputs, inputs, strict=False), *named_sockets]:
        if isinstance(value, bpy.types.NodeSocket):
            tree.links.new(value, socket)
        else:
            socket.default_value = value
    return node.outputs[0]


def set_surface_shader(tree: bpy.types.NodeTree, shader: Socket) -> None:
    """Replace the material outputs of `tree` by one whose surface is `shader`."""
    for node in [node for node in tree.nodes if node.type == "OUTPUT_MATERIAL"]:
        tree.nodes.remove(node)
    tree.links.new(shader, tree.nodes.new("ShaderNodeOutputMaterial").inputs["Surface"])


def remove_links(socket: Socket) -> None:
    for link in socket.links:
        socket.id_data.links.remove(link)


def get_principled_node(material: bpy.types.Material) -> bpy.types.Node:
    return next(node for node in material.node_tree.nodes if node.type == "BSDF_PRINCIPLED")


def iterate_nodes(tree: bpy.types.NodeTree) -> Iterator[bpy.types.Node]:
    """Yield the nodes of `tree`, recursing into node groups."""
    for node in tree.nodes:
        yield node
        if getattr(node, "node_tree", None):
            yield from iterate_nodes(node.node_tree)


def list_upstream_nodes(*sockets: Socket) -> list[bpy.types.Node]:
    """Return the nodes on which the input `sockets` depend, in breadth-first order."""
    nodes = list(dict.fromkeys(link.from_node for socket in sockets for link in socket.links))
    for node in nodes:
        sources = (link.from_node for socket in node.inputs for link in socket.links)
        nodes.extend(source for source in dict.fromkeys(sources) if source not in nodes)
    return nodes


def list_upstream_images(*sockets: Socket) -> list[bpy.types.Image]:
    """Return the images on which the input `sockets` depend, including those in node groups."""
    nodes = list_upstream_nodes(*sockets)
    groups = [node.node_tree for node in nodes if getattr(node, "node_tree", None)]
    nodes += [node for group in groups for node in iterate_nodes(group)]
    return list(dict.fromkeys(node.image for node in nodes if getattr(node, "image", None)))
