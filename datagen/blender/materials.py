"""The default material, and the shaders with which a figure's materials are rendered."""

import functools
from typing import Any, Literal

import bpy

from datagen.blender.nodes import Socket, add_node, get_principled_node, set_surface_shader

DEFAULT_COLOR = (0.5, 0.5, 0.5, 1.0)
DEFAULT_ROUGHNESS = 0.8
# Shading is image / albedo, so albedo must be positive. Real black cloth is above this value.
MIN_ALBEDO = 0.004

type AlphaMode = Literal["blended", "dithered", "opaque"]
"""A dithered alpha is 0 or 1 at random, with the blended alpha's mean."""


def create_default_material(color_attribute_name: str | None) -> bpy.types.Material:
    """Create a rough material that is gray, or colored by the given color attribute."""
    material = bpy.data.materials.new("default")
    tree, inputs = material.node_tree, get_principled_node(material).inputs
    inputs["Base Color"].default_value = DEFAULT_COLOR
    inputs["Roughness"].default_value = DEFAULT_ROUGHNESS
    if color_attribute_name:
        color = add_node(tree, "VertexColor", layer_name=color_attribute_name)
        tree.links.new(color, inputs["Base Color"])
    return material


class FigureMaterial:
    """Switches a material between shaders that share its Principled BSDF's inputs.

    The constructor clamps the base color to [MIN_ALBEDO, 1] and keeps the Principled BSDF active.
    """

    def __init__(self, material: bpy.types.Material) -> None:
        material.cycles.use_bump_map_correction = False  # The correction is not Lambertian.
        material.cycles.emission_sampling = "NONE"
        self._tree = tree = material.node_tree
        self.add_node = functools.partial(add_node, tree)
        self._inputs = get_principled_node(material).inputs
        color = self.get_input("Base Color")
        color = add_node(tree, "VectorMath", color, (MIN_ALBEDO,) * 3, operation="MAXIMUM")
        self.albedo = add_node(tree, "VectorMath", color, (1.0, 1.0, 1.0), operation="MINIMUM")
        tree.links.new(self.albedo, self._inputs["Base Color"])

    @property
    def has_transparency(self) -> bool:
        """Whether alpha is linked to a node or is a constant below 1."""
        alpha = self.get_input("Alpha")
        return not isinstance(alpha, float) or alpha < 1

    def get_input(self, name: str) -> Any:
        """Return the output that is linked to a Principled input, or else its constant value."""
        socket = self._inputs[name]
        if socket.is_linked:
            return socket.links[0].from_socket
        value = socket.default_value
        return value if isinstance(value, float) else tuple(value)[:3]

    def get_normal(self) -> Socket:
        """Return the output that holds the shading normal."""
        if self._inputs["Normal"].is_linked:
            return self.get_input("Normal")
        return self.add_node("NewGeometry").node.outputs["Normal"]

    def use_diffuse_shader(self) -> None:
        """Render as Lambertian."""
        shader = self.add_node("BsdfDiffuse", self.albedo)
        if self._inputs["Normal"].is_linked:
            self._tree.links.new(self.get_normal(), shader.node.inputs["Normal"])
        self._set_shader(shader, "blended")

    def use_emission_shader(self, color: Socket, alpha_mode: AlphaMode) -> None:
        """Emit `color`, so that it can be rendered or baked without lights."""
        self._set_shader(self.add_node("Emission", color), alpha_mode)

    def set_bake_target(self, image: bpy.types.Image) -> None:
        self._tree.nodes.active = target_node = self.add_node("TexImage").node
        target_node.image, target_node.select = image, True

    def _set_shader(self, shader: Socket, alpha_mode: AlphaMode) -> None:
        if self.has_transparency and alpha_mode != "opaque":
            alpha = self.get_input("Alpha")
            if alpha_mode == "dithered":
                noise = self.add_node("TexWhiteNoise", self.add_node("NewGeometry"))
                alpha = self.add_node("Math", alpha, noise, operation="GREATER_THAN")
            shader = self.add_node("MixShader", alpha, self.add_node("BsdfTransparent"), shader)
        set_surface_shader(self._tree, shader)
