"""Checking that a prepared model looks like its source, by rendering both under a uniform sky."""

from dataclasses import dataclass

import bpy
import numpy as np
from mathutils import Vector
from numpy.typing import NDArray

from datagen.blender.meshes import add_object
from datagen.blender.output import enable_multilayer_output, render_multilayer
from shadeforge_core.imaging.color import DISPLAY_GAMMA, Float64Array, FloatArray

VIEW_DIRECTIONS = ((0.5, -0.7, 0.5), (-0.5, 0.7, -0.5))
CELL_COUNT = 20  # per side of a view. Cells average out texture reduction and decimation.
CELL_SIZE_PX = 3
SAMPLE_COUNT = 2
MIN_CELL_COVERAGE = 0.3
MAX_COLOR_DIFFERENCE = 0.15  # display-encoded
DIELECTRIC_REFLECTANCE = 0.04
MAX_SPECULAR_REFLECTANCE = 0.2
MAX_ROUGH_METAL_LOSS = 2  # relative to the light that it does reflect
MAX_COVERAGE_DIFFERENCE = 0.5
MAX_CHANGED_FRACTION = 0.1
MIN_MEAN_SHADING = 0.5  # A convex surface has 1.
MAX_BLACK_ALBEDO = 0.01
MAX_UNIFORM_RANGE = 0.02
MIN_OPAQUE_COVERAGE = 0.6


@dataclass(frozen=True)
class Appearance:
    """Averages over the cells of all views, each (cell count, channels).

    The colors and `shading` are premultiplied by `coverage`.
    """

    coverage: FloatArray
    diffuse_color: FloatArray
    reflectance: FloatArray
    """The sum of the diffuse, glossy and transmission colors."""
    emission: FloatArray
    shading: FloatArray
    """The direct light that the diffuse lobe reflects."""


def render_appearance(bounds: Float64Array) -> Appearance:
    """Render the current scene from VIEW_DIRECTIONS. `bounds` (2, 3) is the box to frame."""
    scene = bpy.context.scene
    _configure_scene(scene)
    diameter = float(np.linalg.norm(bounds[1] - bounds[0]))
    camera_data = bpy.data.cameras.new("camera")
    camera_data.type, camera_data.ortho_scale = "ORTHO", diameter
    camera_data.clip_start, camera_data.clip_end = diameter / 4, 2 * diameter
    camera = scene.camera = add_object(camera_data, "camera")
    views = []
    for direction in map(Vector, VIEW_DIRECTIONS):
        camera.location = Vector(bounds.mean(0)) + diameter * direction
        camera.rotation_euler = direction.to_track_quat("Z", "Y").to_euler()
        views.append(render_multilayer())
    scene.render.use_persistent_data = False  # frees Cycles' copy of the scene

    passes = {name: np.nan_to_num(np.vstack([view[name] for view in views])) for name in views[0]}
    diffuse_color = passes["Diffuse Color"]
    images = (
        passes["Combined"][..., 3:],
        diffuse_color,
        diffuse_color + passes["Glossy Color"] + passes["Transmission Color"],
        passes["Emission"],
        diffuse_color * passes["Diffuse Direct"],
    )
    return Appearance(*map(_average_cells, images))


def check_appearance(source: Appearance, prepared: Appearance) -> list[str]:
    """Return a warning for each way in which `prepared` is likely to render incorrectly.

    `prepared` must be rendered with diffuse shaders.
    """
    warnings = []
    if (fraction := measure_changed_fraction(source, prepared)) > MAX_CHANGED_FRACTION:
        warnings.append(
            f"{fraction:.0%} of the imported model differs from its source in color or opacity. "
            "Bake its materials to textures, and export it as .glb."
        )
    coverage = prepared.coverage[:, 0]
    is_covered = coverage > MIN_CELL_COVERAGE
    if np.count_nonzero(coverage) > 2 * CELL_COUNT and coverage.max() < MIN_OPAQUE_COVERAGE:
        warnings.append("the whole model is translucent. Check the alpha of its materials.")
    elif not coverage.any():
        warnings.append("the model is invisible. Check the alpha of its materials.")
    if not is_covered.any():
        return warnings
    colors = prepared.diffuse_color[is_covered] / prepared.coverage[is_covered]
    if colors.max() < MAX_BLACK_ALBEDO:
        warnings.append("the whole model is black. Check the base color of its materials.")
    elif (shading := measure_mean_shading(prepared)) < MIN_MEAN_SHADING:
        warnings.append(
            f"the surface receives only {shading:.0%} of a uniform sky's light, so it renders "
            "dark. Check its normals and normal maps, and remove overlapping faces."
        )
    elif np.ptp(colors) < MAX_UNIFORM_RANGE:
        warnings.append(
            "the whole model is one shade of gray. If it should have colors, export it as .glb "
            "with a base color texture or vertex colors."
        )
    return warnings


def measure_mean_shading(appearance: Appearance) -> float:
    return float(appearance.shading.sum()) / max(float(appearance.diffuse_color.sum()), 1e-9)


def measure_changed_fraction(source: Appearance, prepared: Appearance) -> float:
    """Return the fraction of the covered cells whose color or coverage differs."""
    coverage = np.maximum(source.coverage, prepared.coverage)
    is_covered = coverage[:, 0] > MIN_CELL_COVERAGE

    def is_albedo_between(
        lower: NDArray[np.floating], upper: NDArray[np.floating]
    ) -> NDArray[np.bool_]:
        colors = np.stack([lower, prepared.diffuse_color, upper]) / np.maximum(coverage, 1e-6)
        steps = np.diff(colors.clip(0, 1) ** (1 / DISPLAY_GAMMA), axis=0)
        return np.asarray(steps.min((0, 2)) > -MAX_COLOR_DIFFERENCE)

    # The albedo includes the color of metals, but not the specular reflection of dielectrics.
    min_albedo = np.maximum(source.diffuse_color, source.reflectance - MAX_SPECULAR_REFLECTANCE)
    metal_color = source.reflectance - source.diffuse_color - DIELECTRIC_REFLECTANCE * coverage
    max_albedo = source.reflectance + MAX_ROUGH_METAL_LOSS * np.maximum(metal_color, 0)
    has_same_color = is_albedo_between(min_albedo, max_albedo)
    # Emission becomes albedo regardless of its strength, so only its hue is compared.
    emission_peak = source.emission.max(1, keepdims=True)
    albedo_peak = np.maximum(prepared.diffuse_color.max(1, keepdims=True), 0.05 * coverage)
    emission = source.emission * albedo_peak / np.maximum(emission_peak, 1e-6)
    is_emissive = emission_peak[:, 0] > MAX_BLACK_ALBEDO
    is_unlit = is_emissive & (source.diffuse_color.max(1) < MAX_BLACK_ALBEDO)
    has_same_color &= ~is_unlit | (prepared.diffuse_color.max(1) > MAX_BLACK_ALBEDO / 2)
    has_same_color |= is_emissive & is_albedo_between(emission, emission)
    has_same_coverage = abs(source.coverage - prepared.coverage)[:, 0] < MAX_COVERAGE_DIFFERENCE
    is_changed = is_covered & ~(has_same_color & has_same_coverage)
    return int(is_changed.sum()) / max(int(is_covered.sum()), 1)


def _configure_scene(scene: bpy.types.Scene) -> None:
    render, cycles, view_layer = scene.render, scene.cycles, scene.view_layers[0]
    render.engine, render.film_transparent, render.use_persistent_data = "CYCLES", True, True
    render.resolution_x = render.resolution_y = CELL_COUNT * CELL_SIZE_PX
    cycles.samples, cycles.max_bounces, cycles.transparent_max_bounces = SAMPLE_COUNT, 0, 32
    cycles.use_denoising = cycles.use_adaptive_sampling = cycles.use_light_tree = False
    for name in ("diffuse_color", "glossy_color", "transmission_color", "emit", "diffuse_direct"):
        setattr(view_layer, f"use_pass_{name}", True)
    enable_multilayer_output(scene)
    scene.world = bpy.data.worlds.new("sky")
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (1, 1, 1, 1)
    for material in bpy.data.materials:  # Building the list of emissive triangles is slow.
        material.cycles.emission_sampling = "NONE"


def _average_cells(image: FloatArray) -> FloatArray:
    channel_count = image.shape[2]
    cells = image.reshape(-1, CELL_SIZE_PX, CELL_COUNT, CELL_SIZE_PX, channel_count)
    return np.asarray(cells.mean((1, 3)).reshape(-1, channel_count))
