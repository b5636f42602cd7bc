"""Mirroring a procedural scene into Blender and rendering it as a panorama."""

import math

import bpy
import numpy as np
from mathutils import Vector

from datagen.blender.meshes import add_object, create_mesh, reset_scene
from datagen.blender.nodes import add_node, set_surface_shader
from datagen.blender.output import render_rgba
from datagen.geometry.equirect import rotate_panorama
from datagen.procedural.camera import IncidentLight, apply_camera_effects
from datagen.procedural.geometry import MaterialType
from datagen.procedural.random import SceneRandom
from datagen.procedural.scene import PANORAMA_WIDTH_PX, ProceduralScene, sample_scene
from shadeforge_core.imaging.color import Float64Array, LinearRGB

FAR_CLIP_M = 5000.0
SAMPLE_COUNT = 8
# Foliage can partly occlude a light, so visibility is averaged over origins around the camera.
VISIBILITY_RAY_COUNT = 6
VISIBILITY_ORIGIN_STD_M = 0.1
COLOR_ATTRIBUTE = "color"


def render_procedural_panorama(seed: int, index: int) -> LinearRGB:
    rng = SceneRandom(np.random.PCG64([seed, index]))
    scene = sample_scene(rng)
    radiance, lights = render_scene(scene, rng)
    return apply_camera_effects(radiance, lights, rng, is_night=scene.weather == "night")


def render_scene(scene: ProceduralScene, rng: SceneRandom) -> tuple[LinearRGB, list[IncidentLight]]:
    """Return the panorama of `scene`, and the sun and point lights, which are invisible in it."""
    blender_scene = reset_scene()
    _add_geometry(scene, rng)
    blender_scene.world = _create_world(scene.sky.radiance)
    visible_lights = []
    for light, distance_m in _add_lights(scene):
        visibility = _estimate_visibility(scene.camera_position_m, light.direction, distance_m, rng)
        visible_lights.append(IncidentLight(light.direction, light.irradiance * visibility))

    camera_data = bpy.data.cameras.new("camera")
    camera_data.type, camera_data.panorama_type = "PANO", "EQUIRECTANGULAR"
    camera_data.clip_end = FAR_CLIP_M
    camera = blender_scene.camera = add_object(camera_data, "camera")
    camera.location, camera.rotation_euler = scene.camera_position_m, (math.pi / 2, 0, 0)
    cycles = blender_scene.cycles
    cycles.samples, cycles.max_bounces = SAMPLE_COUNT, 4 if scene.kind == "room" else 2
    cycles.use_denoising = scene.kind in ("room", "forest")  # Few of their paths reach a light.
    cycles.use_adaptive_sampling = cycles.use_light_tree = cycles.caustics_reflective = False
    cycles.sample_clamp_indirect = 0
    pixels = render_rgba(PANORAMA_WIDTH_PX, PANORAMA_WIDTH_PX // 2)
    return LinearRGB(pixels[..., :3]), visible_lights


def _add_geometry(scene: ProceduralScene, rng: SceneRandom) -> None:
    vertices, colors, material_types = scene.geometry.to_arrays()
    mesh = create_mesh(vertices.reshape(-1, 3), np.arange(3 * len(vertices)).reshape(-1, 3))
    material_attribute = mesh.attributes.new("material_index", "INT", "FACE")
    material_attribute.data.foreach_set("value", material_types.astype(np.int32))
    color_attribute = mesh.attributes.new(COLOR_ATTRIBUTE, "FLOAT_VECTOR", "FACE")
    color_attribute.data.foreach_set("vector", colors.astype(np.float32).ravel())
    mesh.shade_flat()
    for material_type in MaterialType:
        mesh.materials.append(_create_material(material_type, scene.is_paved, rng))
    add_object(mesh, "geometry")


def _create_material(
    material_type: MaterialType, is_paved: bool, rng: SceneRandom
) -> bpy.types.Material:
    material = bpy.data.materials.new(material_type.name)
    tree = material.node_tree
    color = add_node(tree, "Attribute", attribute_name=COLOR_ATTRIBUTE)
    if material_type == MaterialType.GROUND:
        noise_inputs = {"Scale": rng.sample_log_uniform(0.5, 6), "Roughness": 0.75, "Detail": 3}
        noise = add_node(tree, "TexNoise", add_node(tree, "NewGeometry"), named_inputs=noise_inputs)
        contrast = rng.sample_log_uniform(0.6, 3.5)
        gain = add_node(tree, "Math", noise, contrast, 1 - contrast / 2, operation="MULTIPLY_ADD")
        color = add_node(tree, "VectorMath", color, named_inputs={"Scale": gain}, operation="SCALE")
        specular_inputs = {
            "Roughness": rng.uniform(0.4, 0.8) if is_paved else rng.uniform(0.7, 1),
            "Specular IOR Level": rng.uniform(0, 0.5 if is_paved else 0.15),
        }
        shader = add_node(tree, "BsdfPrincipled", color, named_inputs=specular_inputs)
    elif material_type == MaterialType.EMISSIVE:
        shader = add_node(tree, "Emission", color)
    else:
        shader = add_node(tree, "BsdfDiffuse", color)
    if material_type == MaterialType.LEAF:
        shader = add_node(tree, "AddShader", shader, add_node(tree, "BsdfTranslucent", color))
    set_surface_shader(tree, shader)
    return material


def _create_world(sky_radiance: Float64Array) -> bpy.types.World:
    image = bpy.data.images.new("sky", PANORAMA_WIDTH_PX, PANORAMA_WIDTH_PX // 2, float_buffer=True)
    # Blender's environment map has its center column at +X, and its first row at the bottom.
    pixels = rotate_panorama(sky_radiance.astype(np.float32), 90)[::-1]
    image.pixels.foreach_set(np.dstack([pixels, np.ones_like(pixels[..., 0])]).ravel())
    world = bpy.data.worlds.new("sky")
    tree = world.node_tree
    color = add_node(tree, "TexEnvironment")
    color.node.image = image
    tree.links.new(color, tree.nodes["Background"].inputs["Color"])
    world.cycles.sampling_method = "NONE"  # The sky is smooth, so light samples go to the sun.
    return world


def _add_lights(scene: ProceduralScene) -> list[tuple[IncidentLight, float]]:
    """Add the lights, and return each one's unoccluded light and distance at the camera."""
    lights, sky = [], scene.sky
    if sky.sun_irradiance.any() and scene.kind != "room":
        sun = _add_light("SUN", sky.sun_irradiance)
        sun.rotation_euler = Vector(sky.sun_direction).to_track_quat("Z", "Y").to_euler()
        lights.append((IncidentLight(sky.sun_direction, sky.sun_irradiance), FAR_CLIP_M))
    for position_m, intensity in scene.point_lights:
        _add_light("POINT", 4 * np.pi * intensity).location = position_m
        offset_m = position_m - scene.camera_position_m
        distance_m = float(np.linalg.norm(offset_m))
        lights.append((IncidentLight(offset_m / distance_m, intensity / distance_m**2), distance_m))
    return lights


def _add_light(light_type: str, energy: Float64Array) -> bpy.types.Object:
    light_data = bpy.data.lights.new("light", light_type)
    light_data.energy, light_data.color = energy.max(), energy / energy.max()
    light = add_object(light_data, "light")
    light.visible_camera = False
    return light


def _estimate_visibility(
    position_m: Float64Array, direction: Float64Array, distance_m: float, rng: SceneRandom
) -> float:
    """Return the fraction of rays from near `position_m` that hit nothing within `distance_m`."""
    depsgraph = bpy.context.evaluated_depsgraph_get()
    origins = rng.normal(position_m, VISIBILITY_ORIGIN_STD_M, (VISIBILITY_RAY_COUNT, 3))
    hits = [
        bpy.context.scene.ray_cast(depsgraph, origin, direction, distance=distance_m)[0]
        for origin in origins
    ]
    return 1 - float(np.mean(hits))
