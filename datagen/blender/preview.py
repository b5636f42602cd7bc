"""A low-sample render of a prepared model, for contact sheets."""

import math
from pathlib import Path

import bpy
import numpy as np
from numpy.typing import NDArray

from assets_manifest.schema import Model
from datagen.blender.figures.loading import load_figure
from datagen.blender.materials import FigureMaterial
from datagen.blender.meshes import add_object, get_rotated_vertices, reset_scene
from datagen.blender.output import render_rgba
from shadeforge_core.imaging.color import LinearRGB

MODEL_YAW_DEG = 20.0
SKY_RADIANCE = 0.55
SUN_IRRADIANCE = 2.2
BACKGROUND_RADIANCE = 0.18


def render_model_preview(
    prepared_path: Path,
    model: Model,
    size_px: tuple[int, int],
    pose_seed: int | None = 0,
    color_seed: int | None = None,
) -> LinearRGB:
    """Render `model`, rotated by MODEL_YAW_DEG, so that it fills `size_px` (width, height)."""
    scene = reset_scene()
    figure = load_figure(prepared_path, model, pose_seed=pose_seed, color_seed=color_seed)
    figure.rotation_euler.z = math.radians(MODEL_YAW_DEG)
    for material in figure.data.materials:
        FigureMaterial(material).use_diffuse_shader()
    scene.camera = _add_orthographic_camera(get_rotated_vertices(figure), size_px)

    sun = add_object(bpy.data.lights.new("sun", "SUN"), "sun")
    sun.data.energy, sun.rotation_euler = SUN_IRRADIANCE, np.radians((55, 0, -30))
    scene.world = bpy.data.worlds.new("sky")
    sky_color = scene.world.node_tree.nodes["Background"].inputs["Color"]
    sky_color.default_value = (SKY_RADIANCE, SKY_RADIANCE, SKY_RADIANCE, 1)

    scene.render.film_transparent = True
    scene.cycles.samples, scene.cycles.max_bounces, scene.cycles.use_denoising = 8, 1, False
    pixels = render_rgba(*size_px)
    return LinearRGB(pixels[..., :3] + BACKGROUND_RADIANCE * (1 - pixels[..., 3:]))


def _add_orthographic_camera(
    vertices: NDArray[np.float64], size_px: tuple[int, int]
) -> bpy.types.Object:
    """Add a camera that looks along +Y and frames `vertices` with a margin of 6%."""
    extent, center = np.ptp(vertices, axis=0), (vertices.min(0) + vertices.max(0)) / 2
    camera_data = bpy.data.cameras.new("camera")
    camera_data.type, camera_data.sensor_fit = "ORTHO", "VERTICAL"
    camera_data.clip_end = 3 * extent.max() + 1
    camera_data.ortho_scale = 1.06 * max(extent[2], extent[0] * size_px[1] / size_px[0])
    camera = add_object(camera_data, "camera")
    camera.location = center - (0, extent.max() + camera_data.clip_start, 0)
    camera.rotation_euler.x = math.pi / 2
    return camera
