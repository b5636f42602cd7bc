"""Worker jobs that save the figure of `figure_files` through Blender, and measure its import."""

import functools
import math
from types import SimpleNamespace
from unittest.mock import patch

import bpy
import numpy as np

from datagen.blender.figures.loading import load_figure as load_prepared_figure
from datagen.blender.importing.prepare import prepare_model
from datagen.blender.materials import FigureMaterial
from datagen.blender.meshes import add_object, create_mesh, get_vertices, reset_scene
from datagen.blender.nodes import add_node, set_surface_shader
from datagen.blender.output import enable_multilayer_output, render_multilayer
from tests.support.figure_files import CHEST, LEGS, LINEAR_COLORS, load_figure

RED, BLUE = ((*LINEAR_COLORS[part], 1) for part in (CHEST, LEGS))
WAIST_HEIGHT_M = 0.9


def measure_figure(prepared_path, model):
    """Render a front view under a sky of radiance 1, and return its albedo and mean shading."""
    scene = reset_scene()
    mesh = load_prepared_figure(prepared_path, model, pose_seed=None, color_seed=None).data
    for material in mesh.materials:
        FigureMaterial(material).use_diffuse_shader()
    camera = scene.camera = add_object(bpy.data.cameras.new("camera"), "camera")
    camera.data.type, camera.data.ortho_scale = "ORTHO", model.height_m
    camera.location, camera.rotation_euler.x = (0, -9, model.height_m / 2), math.pi / 2
    scene.world = bpy.data.worlds.new("sky")
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (1, 1, 1, 1)
    render = scene.render
    render.engine, render.film_transparent = "CYCLES", True
    render.resolution_x, render.resolution_y = 24, 64
    scene.cycles.samples, scene.cycles.use_denoising = 4, False
    scene.view_layers[0].use_pass_diffuse_color = True
    enable_multilayer_output(scene)
    passes = render_multilayer()
    albedo, is_opaque = passes["Diffuse Color"], passes["Combined"][..., 3] > 0.95
    rows = np.linspace(0, 1, len(albedo))[:, None]
    return SimpleNamespace(
        chest=np.median(albedo[is_opaque & (rows > 0.28) & (rows < 0.42)], axis=0),
        legs=np.median(albedo[is_opaque & (rows > 0.62) & (rows < 0.85)], axis=0),
        shading=passes["Combined"][is_opaque, :3].sum() / albedo[is_opaque].sum(),
        extent_m=np.ptp(get_vertices(mesh), axis=0),
    )


def prepare_without_step(source_path, function_name):
    """Import a model with a function of `datagen.blender.importing` disabled; return warnings."""
    with patch(f"datagen.blender.importing.{function_name}"):
        return prepare_model(source_path).warnings


def save_variants(directory):
    for build_shader in (
        *(_mix_gloss_first, _mix_by_fresnel, _mix_in_group, _add_black_diffuse),
        *(_read_generated, _read_other_object, _read_world_position),
    ):
        _, tree = _add_figure()
        set_surface_shader(tree, build_shader(functools.partial(add_node, tree)))
        bpy.ops.wm.save_as_mainfile(filepath=f"{directory}/{build_shader.__name__[1:]}.blend")

    _, tree = _add_figure()
    texture = add_node(tree, "TexImage").node
    texture.image = bpy.data.images.new("opacity", 1, 1)
    texture.image.source, texture.image.filepath = "FILE", "//opacity.png"
    tree.links.new(texture.outputs["Alpha"], tree.nodes["Principled BSDF"].inputs["Alpha"])
    bpy.ops.wm.save_as_mainfile(filepath=f"{directory}/missing_opacity.blend")

    figure_object, _ = _add_figure()
    colors = np.pad(LINEAR_COLORS, ((0, 0), (0, 1)), constant_values=1)[load_figure().parts]
    attribute = figure_object.data.color_attributes.new("paint", "FLOAT_COLOR", "CORNER")
    attribute.data.foreach_set("color", colors.repeat(3, axis=0).ravel())
    bpy.ops.export_scene.fbx(filepath=f"{directory}/vertex_colors.fbx")
    bpy.ops.mesh.primitive_ico_sphere_add(radius=0.7, location=(1, 2, 4))
    bpy.context.object.hide_viewport = True
    bpy.ops.export_scene.fbx(filepath=f"{directory}/hidden_object.fbx")

    bpy.utils.expose_bundled_modules()
    from pxr import UsdUtils

    usd_stem = f"{directory}/open_pbr_texture"
    UsdUtils.CreateNewUsdzPackage(f"{usd_stem}.usda", f"{usd_stem}.usdz")


def _add_figure():
    """Add the figure with a scaled mesh and an offset object, to separate coordinate spaces."""
    reset_scene()
    vertices = load_figure().corners.reshape(-1, 3)
    mesh = create_mesh(10 * vertices, np.arange(len(vertices)).reshape(-1, 3))
    mesh.materials.append(bpy.data.materials.new("figure"))
    figure_object = add_object(mesh, "figure")
    figure_object.scale, figure_object.location = (0.1, 0.1, 0.1), (1, 2, 3)
    return figure_object, mesh.materials[0].node_tree


def _is_above(add, coordinates, height):
    z = add("SeparateXYZ", coordinates).node.outputs["Z"]
    return add("Math", z, height, operation="GREATER_THAN")


def _is_above_waist(add):
    return _is_above(add, add("NewGeometry"), 3 + WAIST_HEIGHT_M)


def _select_color(add, is_chest=None):
    return add("MixRGB", is_chest or _is_above_waist(add), BLUE, RED)


def _mix_gloss_first(add):
    return add("MixShader", 0.95, add("BsdfAnisotropic"), add("BsdfDiffuse", _select_color(add)))


def _mix_by_fresnel(add):
    diffuse = add("BsdfDiffuse", _select_color(add))
    return add("MixShader", add("Fresnel"), diffuse, add("BsdfAnisotropic"))


def _add_black_diffuse(add):
    return add("AddShader", add("BsdfDiffuse", (0, 0, 0, 1)), add("Emission", _select_color(add)))


def _mix_in_group(add):
    """The group receives one shader as an input, and holds the other."""
    group = bpy.data.node_groups.new("mix", "ShaderNodeTree")
    group.interface.new_socket("mask", in_out="INPUT", socket_type="NodeSocketFloat")
    for direction in ("INPUT", "OUTPUT"):
        group.interface.new_socket("shader", in_out=direction, socket_type="NodeSocketShader")
    mask, outer_shader = group.nodes.new("NodeGroupInput").outputs[:2]
    mix = add_node(group, "MixShader", mask, outer_shader, add_node(group, "BsdfDiffuse", RED))
    group.links.new(mix, group.nodes.new("NodeGroupOutput").inputs[0])
    legs = add("BsdfPrincipled", _select_color(add, add("Value")))
    return add("Group", _is_above_waist(add), legs, node_tree=group)


def _read_generated(add):
    is_chest = _is_above(add, add("TexCoord"), WAIST_HEIGHT_M / 1.75)
    return add("BsdfDiffuse", _select_color(add, is_chest))


def _read_other_object(add):
    coordinates = add("TexCoord").node
    coordinates.object = add_object(None, "waist")
    coordinates.object.location.z = 3 + WAIST_HEIGHT_M
    return add("BsdfDiffuse", _select_color(add, _is_above(add, coordinates.outputs["Object"], 0)))


def _read_world_position(add):
    return add("BsdfDiffuse", _select_color(add))
