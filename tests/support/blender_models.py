"""Worker jobs that save test models whose appearance is known analytically."""

import bpy
import numpy as np

from datagen.blender.meshes import reset_scene
from datagen.blender.nodes import add_node, get_principled_node


def save_model(name, path):
    reset_scene()
    {
        "white": _add_sphere,
        "checker": _add_checkered_sphere,
        "veiled": _add_sphere_under_slats,
        "dimpled": _add_normal_mapped_sphere,
        "glossy": _add_glossy_spheres,
        "mirror": lambda: _set_inputs(_add_sphere(), {"Metallic": 1, "Roughness": 0.05}),
        "glass": lambda: _set_inputs(_add_sphere(), {"Transmission Weight": 1}),
        "velvet": lambda: _set_inputs(_add_sphere(), {"Sheen Weight": 1}),
    }[name]()
    bpy.ops.wm.save_as_mainfile(filepath=str(path))


def _add_sphere(radius=0.9, segment_count=96):
    """Add a white sphere that rests on the origin, and return its material."""
    bpy.ops.mesh.primitive_uv_sphere_add(
        segments=segment_count,
        ring_count=segment_count // 2,
        radius=radius,
        location=(0, 0, radius),
    )
    bpy.ops.object.shade_smooth()
    return _assign_white_material()


def _add_checkered_sphere():
    material = _add_sphere()
    pixels = np.indices((8, 16)).sum(axis=0)[..., None] % 2 * np.array([0.8, 0.5, 0.3])
    _link_input(material, "Base Color", _add_texture(material, pixels))


def _add_sphere_under_slats():
    """The slats have alpha 0, 1 and 0.5."""
    _add_sphere(0.7)
    bpy.ops.mesh.primitive_plane_add(size=1.8, location=(0, -0.3, 1.6), rotation=(0.5, 0, 0))
    material = _assign_white_material()
    alpha = np.tile([0.0, 1.0, 0.5], (1, 2))[..., None].repeat(3, axis=2)
    _link_input(material, "Alpha", _add_texture(material, alpha))


def _add_normal_mapped_sphere():
    """The sphere also has vertex colors."""
    material = _add_sphere()
    tree, mesh = material.node_tree, bpy.context.object.data
    attribute = mesh.color_attributes.new("gradient", "FLOAT_COLOR", "POINT")
    for vertex, entry in zip(mesh.vertices, attribute.data, strict=True):
        entry.color = (0.5 + vertex.co.x / 2, 0.5, 0.5 - vertex.co.z / 2, 1)
    _link_input(material, "Base Color", add_node(tree, "VertexColor", layer_name="gradient"))
    tilt = 0.5 * np.sin(np.linspace(0, 24 * np.pi, 512))[None]
    texture = _add_texture(material, np.dstack([np.sin(tilt), 0 * tilt, np.cos(tilt)]) / 2 + 0.5)
    _link_input(material, "Normal", add_node(tree, "NormalMap", named_inputs={"Color": texture}))


def _add_glossy_spheres():
    """Dark plastic with a roughness texture, under gold and a translucent sheet."""
    plastic = _add_sphere(0.6, 32)
    _set_inputs(plastic, {"Base Color": (0.02, 0.05, 0.2, 1), "Specular IOR Level": 0.8})
    roughness = np.tile([0.3, 0.6], (1, 4))[..., None].repeat(3, axis=2)
    _link_input(plastic, "Roughness", _add_texture(plastic, roughness))
    gold = _add_sphere(0.35, 32)
    bpy.context.object.location = (0.2, 0, 1.45)
    _set_inputs(gold, {"Base Color": (0.9, 0.6, 0.2, 1), "Metallic": 1, "Roughness": 0.45})
    bpy.ops.mesh.primitive_plane_add(size=0.6, location=(-0.5, -0.3, 1.3), rotation=(0.5, 0, 0))
    _set_inputs(_assign_white_material(), {"Alpha": 0.5})


def _set_inputs(material, values):
    for name, value in values.items():
        get_principled_node(material).inputs[name].default_value = value


def _assign_white_material():
    material = bpy.data.materials.new("test")
    bpy.context.object.data.materials.append(material)
    get_principled_node(material).inputs["Base Color"].default_value = (1, 1, 1, 1)
    return material


def _add_texture(material, pixels):
    image = bpy.data.images.new("test", pixels.shape[1], pixels.shape[0], is_data=True)
    image.pixels = np.dstack([pixels, np.ones(pixels.shape[:2])]).ravel().tolist()
    image.pack()
    color = add_node(material.node_tree, "TexImage", interpolation="Closest")
    color.node.image = image
    return color


def _link_input(material, input_name, socket):
    material.node_tree.links.new(socket, get_principled_node(material).inputs[input_name])
