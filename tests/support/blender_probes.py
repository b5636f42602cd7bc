"""Worker jobs that return Blender's internal state to tests."""

import math
from types import SimpleNamespace
from unittest.mock import patch

import bpy
import numpy as np

from datagen.blender.devices import list_gpus
from datagen.blender.figures.garments import TINT_ATTRIBUTE
from datagen.blender.figures.loading import load_figure
from datagen.blender.figures.rig import RIG_PROPERTY, Rig
from datagen.blender.meshes import get_triangles, get_vertices, read_property, reset_scene
from datagen.blender.nodes import remove_links
from datagen.blender.procedural_scene import render_scene
from datagen.blender.scene import BlenderScene
from datagen.geometry.equirect import angles_to_direction
from datagen.procedural.geometry import UP, TriangleSoup, make_rectangle
from datagen.procedural.random import SceneRandom
from datagen.procedural.scene import PANORAMA_WIDTH_PX, PointLight, ProceduralScene
from datagen.procedural.sky import ProceduralSky
from shadeforge_core.workers.config import WorkerConfig


def inspect_figure(prepared_path, model, pose_seed=None, color_seed=None):
    """Return the mesh and material properties with which `model` would be rendered."""
    reset_scene()
    mesh = load_figure(prepared_path, model, pose_seed=pose_seed, color_seed=color_seed).data
    principled_nodes = [
        [node for node in material.node_tree.nodes if node.type == "BSDF_PRINCIPLED"]
        for material in mesh.materials
    ]
    tints = mesh.attributes.get(TINT_ATTRIBUTE)
    return SimpleNamespace(
        vertices=get_vertices(mesh),
        triangles=get_triangles(mesh),
        rig=Rig.from_bytes(mesh[RIG_PROPERTY]) if RIG_PROPERTY in mesh else None,
        face_tints=read_property(tints.data, "color", 4) if tints else None,
        object_count=len(bpy.data.objects),
        node_count=sum(len(material.node_tree.nodes) for material in mesh.materials),
        has_alpha=[node.inputs["Alpha"].is_linked for (node,) in principled_nodes],
        textures=[(*image.size, bool(image.packed_files)) for image in bpy.data.images],
    )


def render_calibration_scene(sun_azimuth_deg, light_position_m):
    """Render a ground of albedo 0.5 with a black post at x = -4, from a height of 1 m.

    Each light has its own channel: a patch of sky is red, the sun at an elevation of 45 degrees
    is green, and the point light is blue.
    """
    geometry = TriangleSoup()
    geometry.add_prism(make_rectangle(-UP, 500), 1, (0.5, 0.5, 0.5))
    geometry.add_prism(make_rectangle(np.array([-4.0, 0, 0]), 0.5), 3, (0, 0, 0))
    radiance = np.zeros((PANORAMA_WIDTH_PX // 2, PANORAMA_WIDTH_PX, 3))
    radiance[50:60, 300:310, 0] = 1
    sky = ProceduralSky(radiance, angles_to_direction(sun_azimuth_deg, 45), np.array([0, 2.0, 0]))
    light = PointLight(np.array(light_position_m), np.array([0, 0, 100.0]))
    scene = ProceduralScene("open", "sunny", sky, geometry, [light], True, UP)
    return render_scene(scene, SceneRandom(np.random.PCG64(0)))


def render_environment_view(spec, prepared_path, camera):
    """Render the environment map of `spec` alone, sampled at the pixel centers of `camera`."""
    blender_scene = BlenderScene(spec, prepared_path, WorkerConfig())
    blender_scene.set_lighting(spec.lightings[0].files.light_path, camera.yaw_deg, (0, 0, 0))
    blender_scene.set_camera(
        blender_scene.render_camera.replace(
            focal_px=camera.focal_px,
            width_px=camera.width_px,
            height_px=camera.height_px,
            axis_px=(camera.width_px / 2, camera.height_px / 2),
        )
    )
    blender_scene.camera.rotation_euler.x += math.radians(camera.pitch_deg)
    blender_scene.figure.hide_render = True
    scene = blender_scene.scene
    scene.render.film_transparent = False
    scene.cycles.samples, scene.cycles.filter_width = 1, 0.01
    nodes = scene.world.node_tree.nodes
    nodes["panorama"].interpolation = "Linear"
    strength = nodes["Background"].inputs["Strength"]
    remove_links(strength)
    strength.default_value = 1
    return blender_scene.render_passes()["Combined"][..., :3]


def list_mock_cuda_gpus(driver_support_by_name):
    """Call `list_gpus` while Cycles reports one CUDA device for each name."""
    devices = [
        (name, "CUDA", f"CUDA_{name}", False, False, False, False, True, is_supported)
        for name, is_supported in driver_support_by_name.items()
    ]
    with patch("_cycles.available_devices", return_value=devices):
        return list_gpus("cuda")
