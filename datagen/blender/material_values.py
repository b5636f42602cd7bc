"""Reading a figure's material inputs out of Cycles, by rendering or baking them as emission.

Each render or bake carries six values, packed into three float32 channels. That is several times
faster than the equivalent render passes, and a bake has no passes.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from assets_manifest.schema import Model
from datagen.blender.figures.loading import load_figure
from datagen.blender.materials import FigureMaterial
from datagen.blender.meshes import get_triangles, get_vertices, reset_scene
from datagen.blender.nodes import Socket
from datagen.transport.atlas import Atlas, compute_triangle_sizes
from datagen.transport.materials import UNSUPPORTED_LOBE_INPUTS, measure_unsupported_areas
from shadeforge_core.imaging.color import FloatArray

PACKING_STEPS = 2040  # 11 of float32's 24 bits, which leaves 12 for the second value
MAX_SPECULAR_FACTOR = 4.0
INSPECTION_TEXEL_COUNT = 100_000

type Encoder = Callable[[FigureMaterial], tuple[Socket, Socket]]
"""Adds nodes that output two vectors with components in [0, 1]."""


def encode_opacity(material: FigureMaterial) -> tuple[Socket, Socket]:
    """Encode the square root of the base color, and (alpha, 0, 0)."""
    return _encode_color(material), material.add_node("CombineXYZ", material.get_input("Alpha"))


def encode_normal(material: FigureMaterial) -> tuple[Socket, Socket]:
    """Encode the square root of the base color, and (shading normal + 1) / 2."""
    add_math, half = functools.partial(material.add_node, "VectorMath"), (0.5,) * 3
    normal = add_math(material.get_normal(), operation="NORMALIZE")
    return _encode_color(material), add_math(normal, half, half, operation="MULTIPLY_ADD")


def encode_gloss(material: FigureMaterial) -> tuple[Socket, Socket]:
    """Encode the inputs of `decode_gloss`."""
    get_input, add_node = material.get_input, material.add_node
    weights = (1 / (3 * MAX_SPECULAR_FACTOR),) * 3
    tint = add_node("VectorMath", get_input("Specular Tint"), weights, operation="DOT_PRODUCT")
    level_scale = 2 / MAX_SPECULAR_FACTOR
    level = add_node("Math", get_input("Specular IOR Level"), level_scale, operation="MULTIPLY")
    inverse_ior = add_node("Math", 1.0, get_input("IOR"), operation="DIVIDE")
    return (
        add_node("CombineXYZ", get_input("Roughness"), get_input("Metallic"), level),
        add_node("CombineXYZ", inverse_ior, tint.node.outputs["Value"]),
    )


def decode_gloss(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return `MaterialSamples.gloss`. Cycles folds the specular level into the IOR."""
    (roughness, metallic, level), (inverse_ior, tint, _) = first.T, second.T
    amplitude = (1 - inverse_ior) / (1 + inverse_ior) * np.sqrt(level * MAX_SPECULAR_FACTOR)
    amplitude = np.minimum(amplitude, 0.99)
    ior = (1 + amplitude) / (1 - amplitude)
    return np.stack([roughness, metallic, ior, tint * MAX_SPECULAR_FACTOR], axis=1)


def pack_values(material: FigureMaterial, encode: Encoder) -> Socket:
    """Return 2 * round(PACKING_STEPS * first) + second, for the two vectors of `encode`."""
    add_math = functools.partial(material.add_node, "VectorMath")
    first, second = (
        add_math(add_math(vector, (0.0,) * 3, operation="MAXIMUM"), (1.0,) * 3, operation="MINIMUM")
        for vector in encode(material)
    )
    scaled = add_math(first, (PACKING_STEPS,) * 3, (0.5,) * 3, operation="MULTIPLY_ADD")
    steps = add_math(scaled, operation="FLOOR")
    return add_math(steps, (2.0,) * 3, second, operation="MULTIPLY_ADD")


def unpack_values(packed: FloatArray) -> tuple[FloatArray, FloatArray]:
    steps = np.floor(packed / 2 + 0.25).astype(np.float32, copy=False)
    return steps / np.float32(PACKING_STEPS), packed - 2 * steps


def bake_values(
    figure: bpy.types.Object, materials: Sequence[FigureMaterial], atlas: Atlas, encode: Encoder
) -> tuple[FloatArray, FloatArray]:
    """Return the two vectors of `encode` at every texel of `atlas`, in row-major order."""
    uv_layers = figure.data.uv_layers
    if not uv_layers:  # textures use the first layer
        uv_layers.new()
    atlas_layer = uv_layers.new(name="atlas", do_init=False)
    atlas_layer.uv.foreach_set("vector", atlas.compute_uvs().ravel())
    image = bpy.data.images.new("atlas", *atlas.size, float_buffer=True, is_data=True)
    for material in materials:
        material.use_emission_shader(pack_values(material, encode), alpha_mode="opaque")
        material.set_bake_target(image)
    figure.select_set(True)
    bpy.context.view_layer.objects.active = figure
    bpy.context.scene.cycles.samples = 1
    bpy.context.scene.render.use_persistent_data = False  # otherwise the bake silently is a no-op
    bpy.ops.object.bake(type="EMIT", margin=0, use_clear=False, uv_layer=atlas_layer.name)
    uv_layers.remove(atlas_layer)
    texels = np.empty((atlas.size[0] * atlas.size[1], 4), np.float32)
    image.pixels.foreach_get(texels.ravel())
    return unpack_values(texels[:, :3])


def inspect_materials(prepared_path: Path, model: Model) -> FloatArray:
    """Return the fraction of the model's surface that has each of UNSUPPORTED_MATERIALS."""
    reset_scene().render.engine = "CYCLES"
    figure = load_figure(prepared_path, model, pose_seed=None, color_seed=None)
    materials = [FigureMaterial(material) for material in figure.data.materials]
    sizes = compute_triangle_sizes(get_vertices(figure.data)[get_triangles(figure.data)])
    atlas = Atlas.pack(sizes * np.sqrt(INSPECTION_TEXEL_COUNT / np.square(sizes).sum()))
    gloss = decode_gloss(*bake_values(figure, materials, atlas, encode_gloss))
    lobe_weights, opacity = bake_values(figure, materials, atlas, _encode_unsupported_lobes)
    areas = atlas.distribute_values(np.square(sizes)).ravel() * opacity[:, 0]
    return measure_unsupported_areas(areas, gloss, lobe_weights)


def _encode_color(material: FigureMaterial) -> Socket:
    """The square root spaces the packing steps evenly in display values."""
    return material.add_node("Gamma", material.albedo, 0.5)


def _encode_unsupported_lobes(material: FigureMaterial) -> tuple[Socket, Socket]:
    """Encode the largest input of each group of UNSUPPORTED_LOBE_INPUTS, and (alpha, 0, 0)."""

    def add_maximum(first: Any, second: Any) -> Socket:
        return material.add_node("Math", first, second, operation="MAXIMUM")

    maxima = [
        functools.reduce(add_maximum, map(material.get_input, names))
        for names in UNSUPPORTED_LOBE_INPUTS
    ]
    return material.add_node("CombineXYZ", *maxima), encode_opacity(material)[1]
