"""Reducing an imported material to a single Principled BSDF without emission."""

import functools
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, Literal

import bpy

from datagen.blender.importing.textures import read_pixels
from datagen.blender.materials import DEFAULT_COLOR, DEFAULT_ROUGHNESS
from datagen.blender.nodes import (
    Socket,
    add_node,
    get_principled_node,
    iterate_nodes,
    list_upstream_images,
    list_upstream_nodes,
    remove_links,
    set_surface_shader,
)
from shadeforge_core.errors import InvalidFileError
from shadeforge_core.imaging.color import DISPLAY_GAMMA

MIN_VISIBLE_ALPHA = 0.05
MAX_BLACK_ALBEDO = 0.02
MEAN_VIEW_DEPENDENT_FACTOR = 0.1  # replaces the output of a Fresnel or Layer Weight node
SPECULAR_NODE_TYPES = ("BSDF_GLOSSY", "BSDF_GLASS", "BSDF_REFRACTION", "BSDF_SHEEN")

type Value = Any
"""An output socket, a constant float, or a constant RGBA tuple."""


@dataclass(frozen=True)
class _Surface:
    """The inputs of the Principled BSDF that approximates a shader."""

    color: Value = None
    alpha: Value = 1.0
    normal: Socket | None = None
    principled: bpy.types.Node | None = None
    """The node that supplies the other inputs, such as roughness."""
    lobe: Literal["diffuse", "specular", "emission"] = "diffuse"


def simplify_material(
    material: bpy.types.Material, unusable_images: Container[bpy.types.Image]
) -> None:
    tree = material.node_tree
    output = tree.get_output_node("CYCLES")
    reducer = _ShaderReducer(tree, unusable_images)
    surface = reducer.reduce_shader(output.inputs["Surface"]) if output else _Surface()
    principled = surface.principled
    if principled is None:
        principled = tree.nodes.new("ShaderNodeBsdfPrincipled")
        principled.inputs["Roughness"].default_value = DEFAULT_ROUGHNESS
    _set_value(principled.inputs["Base Color"], surface.color or DEFAULT_COLOR)
    _set_value(principled.inputs["Alpha"], surface.alpha)
    if surface.normal:
        _set_value(principled.inputs["Normal"], surface.normal)
    remove_links(principled.inputs["Emission Color"])
    _set_value(principled.inputs["Emission Strength"], 0.0)

    for node in tree.nodes:  # A group that outputs the color may still have shaders as inputs.
        for socket in node.inputs:
            if socket.type == "SHADER":
                remove_links(socket)
    used_nodes = {principled, *list_upstream_nodes(*principled.inputs)}
    for node in [node for node in tree.nodes if node not in used_nodes]:
        tree.nodes.remove(node)
    set_surface_shader(tree, principled.outputs[0])
    material.animation_data_clear()
    for node in iterate_nodes(tree):
        node.id_data.animation_data_clear()
        if node.type == "TEX_COORD":  # A referenced object would be written to the prepared file.
            node.object = None


def ensure_materials_visible(materials: list[bpy.types.Material], warnings: list[str]) -> bool:
    """Reject `materials` if all are transparent. Return whether all were black, and are gray."""
    nodes = [get_principled_node(material) for material in materials]
    alphas = [node.inputs["Alpha"] for node in nodes]
    if not any(alpha.links or alpha.default_value > MIN_VISIBLE_ALPHA for alpha in alphas):
        raise InvalidFileError("every material is transparent. Export with opaque materials.")
    colors = [node.inputs["Base Color"] for node in nodes]
    if any(color.links or any(color.default_value[:3]) for color in colors):
        return False
    warnings.append("every material is pure black, which reflects no light, and was made gray.")
    for color in colors:
        color.default_value = DEFAULT_COLOR
    return True


class _ShaderReducer:
    """Adds nodes to `tree` that compute the color and alpha of its shaders.

    If `tree` is a node group, `parent` is the reducer of the tree that holds `group_node`.
    """

    def __init__(
        self,
        tree: bpy.types.NodeTree,
        unusable_images: Container[bpy.types.Image],
        parent: "_ShaderReducer | None" = None,
        group_node: Any = None,
    ) -> None:
        self._tree = tree
        self._add_node = functools.partial(add_node, tree)
        self._unusable_images = unusable_images
        self._parent = parent
        self._group_node = group_node

    def reduce_shader(self, shader_input: Socket) -> _Surface:
        """Reduce the shader that is linked to `shader_input`, recursing into mixes and groups."""
        if not shader_input.links or shader_input.links[0].is_muted:
            return _Surface()
        output = shader_input.links[0].from_socket
        node = output.node
        if output.type != "SHADER":  # Cycles emits a color that is linked directly.
            return _Surface(output, lobe="emission")
        if node.mute or node.type == "REROUTE":
            linked = [socket for socket in node.inputs if socket.type == "SHADER" and socket.links]
            return self.reduce_shader(linked[0]) if linked else _Surface()
        match node.type:
            case "BSDF_PRINCIPLED":
                return self._reduce_principled(node)
            case "BSDF_TRANSPARENT":
                return _Surface(alpha=0.0)
            case "MIX_SHADER":
                first, second = map(self.reduce_shader, node.inputs[1:])
                return self._mix_surfaces(first, second, _get_mix_factor(node.inputs[0]))
            case "ADD_SHADER":
                return self._add_surfaces(*map(self.reduce_shader, node.inputs))
            case "GROUP" if node.node_tree:
                return self._reduce_group(node, list(node.outputs).index(output))
            case "GROUP_INPUT" if self._parent:
                outer_input = self._group_node.inputs[list(node.outputs).index(output)]
                surface = self._parent.reduce_shader(outer_input)
                return _pass_through_interface(self._tree, "INPUT", surface, self._group_node, node)
        color = node.inputs.get("Color") or node.inputs.get("Base Color")
        normal = node.inputs.get("Normal")
        surface = _Surface(_get_value(color) if color else None)
        if node.type == "EMISSION":
            return replace(surface, lobe="emission")
        return replace(
            surface,
            normal=_get_value(normal) if normal and normal.links else None,
            lobe="specular" if node.type in SPECULAR_NODE_TYPES else "diffuse",
        )

    def _reduce_principled(self, node: bpy.types.Node) -> _Surface:
        """Use the emission as albedo where the base color is black, as in unlit scans."""
        base_input, emission_input = node.inputs["Base Color"], node.inputs["Emission Color"]
        color, emission = _get_value(base_input), _get_value(emission_input)
        emission_images = list_upstream_images(emission_input)
        if _get_value(node.inputs["Emission Strength"]) != 0 and not _is_black(emission):
            if _is_black(color):
                color = emission
            elif emission_images and not any(
                image in self._unusable_images for image in emission_images
            ):
                magnitude = self._add_node("VectorMath", color if base_input.links else color[:3])
                magnitude.node.operation = "LENGTH"
                weight = self._add_node(
                    "MapRange", magnitude.node.outputs["Value"], 0, MAX_BLACK_ALBEDO, 1, 0
                )
                color = self._add_node("MixRGB", weight, color, emission, blend_type="LIGHTEN")
        normal = node.inputs["Normal"]
        alpha = _get_value(node.inputs["Alpha"])
        return _Surface(color, alpha, _get_value(normal) if normal.links else None, node)

    def _mix_surfaces(self, first: _Surface, second: _Surface, factor: Value) -> _Surface:
        is_constant = isinstance(factor, float)
        if is_constant and not 0 < factor < 1:
            return second if factor >= 1 else first
        major, minor = (second, first) if is_constant and factor > 0.5 else (first, second)
        alpha = self._interpolate(first.alpha, second.alpha, factor)
        if major.color is None:
            return replace(minor, alpha=alpha)
        # A weak glossy coat is not albedo, like the specular lobe of the Principled BSDF.
        if minor.color is None or (is_constant and minor.lobe == "specular"):
            return replace(major, alpha=alpha)
        if alpha != 1.0:  # Each color contributes in proportion to its opacity.
            opacity = self._add_node("Math", factor, second.alpha, operation="MULTIPLY")
            factor = self._add_node("Math", opacity, alpha, operation="DIVIDE")
        color = self._add_node("MixRGB", factor, first.color, second.color)
        return replace(major, color=color, alpha=alpha)

    def _add_surfaces(self, first: _Surface, second: _Surface) -> _Surface:
        """Sum two diffuse colors. Emission and gloss count only beside a black diffuse color."""
        colored = [surface for surface in (first, second) if surface.color is not None]
        visible = [surface for surface in colored if not _is_black(surface.color)] or colored
        if len(visible) == 2 and first.lobe == second.lobe:
            color = self._add_node("MixRGB", 1.0, first.color, second.color, blend_type="ADD")
            return replace(first, color=color)
        priorities = ("diffuse", "emission", "specular")
        return min(visible, key=lambda surface: priorities.index(surface.lobe), default=first)

    def _interpolate(self, first: Value, second: Value, factor: Value) -> Value:
        if first == second:
            return first
        if (first, second) == (0.0, 1.0):
            return factor
        if all(isinstance(value, float) for value in (first, second, factor)):
            return first + (second - first) * factor
        return self._add_node("MapRange", factor, 0, 1, first, second)

    def _reduce_group(self, group_node: bpy.types.Node, output_index: int) -> _Surface:
        """Reduce a copy of the node group, because other materials may use the original."""
        tree = group_node.node_tree = group_node.node_tree.copy()
        for node in tree.nodes:
            if node.type == "GROUP_OUTPUT" and node.is_active_output:
                reducer = _ShaderReducer(tree, self._unusable_images, self, group_node)
                surface = reducer.reduce_shader(node.inputs[output_index])
                return _pass_through_interface(tree, "OUTPUT", surface, node, group_node)
        return _Surface()


def _pass_through_interface(
    group: bpy.types.NodeTree,
    direction: Literal["INPUT", "OUTPUT"],
    surface: _Surface,
    input_node: bpy.types.Node,
    output_node: bpy.types.Node,
) -> _Surface:
    """Add sockets to `group` that carry `surface` from `input_node` to `output_node`."""
    values = {}
    for field_name, socket_type in (("color", "NodeSocketColor"), ("alpha", "NodeSocketFloat")):
        value = getattr(surface, field_name)
        if isinstance(value, bpy.types.NodeSocket):
            name = f"reduced {field_name} {len(group.interface.items_tree)}"
            group.interface.new_socket(name, in_out=direction, socket_type=socket_type)
            _set_value(input_node.inputs[name], value)
            value = output_node.outputs[name]
        values[field_name] = value
    return _Surface(**values, lobe=surface.lobe)


def _get_mix_factor(factor_input: Socket) -> Value:
    """Return the factor for a camera ray. Albedo must not depend on the ray type or direction."""
    factor = _get_value(factor_input)
    if isinstance(factor, float):
        return factor
    if factor.node.type == "LIGHT_PATH":
        return float(factor.name == "Is Camera Ray")
    return MEAN_VIEW_DEPENDENT_FACTOR if factor.node.type in ("FRESNEL", "LAYER_WEIGHT") else factor


def _is_black(color: Value) -> bool:
    """Detect a black constant, a black image, and a product with either."""
    if not isinstance(color, bpy.types.NodeSocket):
        return bool((color if isinstance(color, float) else max(color[:3])) < MAX_BLACK_ALBEDO)
    node = color.node
    if node.type == "RGB":
        return _is_black(tuple(color.default_value))
    if node.type == "TEX_IMAGE" and node.image and node.image.source != "TILED":
        gamma = 1 if node.image.is_float else DISPLAY_GAMMA
        return _is_black(float(read_pixels(node.image)[..., :3].max(initial=0) ** gamma))
    operands = [_get_value(socket) for socket in node.inputs if socket.enabled]
    if getattr(node, "blend_type", None) == "MULTIPLY" and operands[0] == 1.0:
        return any(map(_is_black, operands[1:]))
    return getattr(node, "operation", None) == "MULTIPLY" and any(map(_is_black, operands))


def _get_value(input_socket: Socket) -> Value:
    if input_socket.links:
        return input_socket.links[0].from_socket
    value = input_socket.default_value
    return value if isinstance(value, float) else tuple(value)


def _set_value(input_socket: Socket, value: Value) -> None:
    if isinstance(value, bpy.types.NodeSocket):
        input_socket.id_data.links.new(value, input_socket)
    else:
        remove_links(input_socket)
        input_socket.default_value = value
