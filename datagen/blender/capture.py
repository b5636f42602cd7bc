"""Capture of a pose for the transport engine: Cycles evaluates the materials, without lights."""

import cv2
import numpy as np
from numpy.typing import NDArray

from datagen.blender.material_values import (
    Encoder,
    bake_values,
    decode_gloss,
    encode_gloss,
    encode_normal,
    encode_opacity,
    pack_values,
    unpack_values,
)
from datagen.blender.meshes import get_material_indices, get_triangles
from datagen.blender.scene import BlenderScene
from datagen.geometry.camera import RenderCamera
from datagen.transport.atlas import Atlas, compute_triangle_sizes
from datagen.transport.scene import FILTER_WIDTH_PX, SUPERSAMPLING, CapturedScene, MaterialSamples
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.transforms import resize_image

FILTERED_SAMPLES = 128
# At most this fraction of the figure's pixels is rendered again for its fine texture, and only if
# the texture's aliasing energy per pixel of the figure is above the minimum.
ALIASED_FRACTION, MIN_ALIASING_ENERGY = 0.25, 1e-4
# Indirect light needs only a coarse albedo; the shadows of alpha textures need their outline.
COLOR_TEXEL_PX, OPACITY_TEXEL_PX = 6.0, 0.7
MAX_TEXELS = 1_000_000
OPACITY_STEPS = 255

type Region = tuple[slice, slice]
"""Rows and columns of the image."""


def capture_scene(blender_scene: BlenderScene, *, glossy: bool) -> CapturedScene:
    """Evaluate the figure's materials. This leaves `blender_scene` unusable for path tracing."""
    scene, view_layer = blender_scene.scene, blender_scene.view_layer
    blender_scene.floor.hide_render, scene.world = True, None
    scene.cycles.max_bounces, view_layer.use_pass_diffuse_color = 0, False

    triangles_m = blender_scene.vertices_m[get_triangles(blender_scene.figure.data)]
    atlas = _pack_atlas(blender_scene, triangles_m)
    bake_args = blender_scene.figure, blender_scene.materials, atlas
    color_roots, alpha = bake_values(*bake_args, encode_opacity)
    opacity = np.rint(alpha[:, 0] * OPACITY_STEPS).reshape(atlas.size[::-1]) / OPACITY_STEPS
    gloss = decode_gloss(*bake_values(*bake_args, encode_gloss)) if glossy else None
    texel_materials = MaterialSamples(np.square(color_roots), gloss)

    scene.render.use_persistent_data = True
    scene.cycles.samples, scene.cycles.filter_width = 1, 0.01
    scene.render.resolution_percentage = 100 * SUPERSAMPLING
    view_layer.use_pass_z = True
    passes = _render_values(blender_scene, encode_normal)
    indices = np.flatnonzero(passes["Combined"][..., 3] > 0.5)
    color_roots, normals = _unpack_samples(passes, indices)
    if glossy:
        view_layer.use_pass_z = False
        gloss = decode_gloss(*_unpack_samples(_render_values(blender_scene, encode_gloss), indices))

    camera = blender_scene.render_camera
    regions = _bound_triangles(camera, triangles_m[atlas.compute_ranges(opacity)[0] < 1])
    regions += _find_aliased_region(camera, indices, color_roots[:, 1], regions)
    return CapturedScene(
        camera=camera,
        sample_indices=indices,
        sample_depths_m=passes["Depth"].take(indices),
        sample_normals=2 * normals - 1,
        sample_materials=MaterialSamples(np.square(color_roots), gloss),
        triangles_m=triangles_m,
        atlas=atlas,
        texel_opacity=opacity,
        texel_materials=texel_materials,
        filtered_color=_render_filtered_color(blender_scene, regions),
    )


def _pack_atlas(blender_scene: BlenderScene, triangles_m: FloatArray) -> Atlas:
    camera, mesh = blender_scene.render_camera, blender_scene.figure.data
    has_transparency = np.array([material.has_transparency for material in blender_scene.materials])
    sizes_px = compute_triangle_sizes(triangles_m) * camera.focal_px / camera.distance_m
    is_transparent = has_transparency[get_material_indices(mesh)]
    resolutions = sizes_px / np.where(is_transparent, OPACITY_TEXEL_PX, COLOR_TEXEL_PX)
    return Atlas.pack(resolutions / max(1, np.sqrt((resolutions**2).sum() / MAX_TEXELS)))


def _render_values(blender_scene: BlenderScene, encode: Encoder) -> dict[str, FloatArray]:
    for material in blender_scene.materials:
        material.use_emission_shader(pack_values(material, encode), alpha_mode="dithered")
    return blender_scene.render_passes()


def _unpack_samples(
    passes: dict[str, FloatArray], indices: NDArray[np.intp]
) -> tuple[FloatArray, FloatArray]:
    return unpack_values(passes["Combined"].reshape(-1, 4).take(indices, axis=0)[:, :3])


def _bound_triangles(camera: RenderCamera, triangles_m: FloatArray) -> list[Region]:
    """Return the region of the image that `triangles_m` contribute to, if any."""
    if not len(triangles_m):
        return []
    x, depth, z = (triangles_m.reshape(-1, 3) - camera.position_m).T
    slopes = np.stack([x, -z], axis=1) / depth.clip(1e-6)[:, None]
    points_px = slopes * camera.focal_px + camera.axis_px
    size = np.array([camera.width_px, camera.height_px])
    left, top = np.floor(points_px.min(axis=0) - FILTER_WIDTH_PX).clip(0, size).astype(int)
    right, bottom = np.ceil(points_px.max(axis=0) + FILTER_WIDTH_PX).clip(0, size).astype(int)
    return [(slice(top, bottom), slice(left, right))] if left < right and top < bottom else []


def _find_aliased_region(
    camera: RenderCamera, indices: NDArray[np.intp], values: FloatArray, excluded: list[Region]
) -> list[Region]:
    """Return the window in which the samples' `values` vary most within pixels, such as hair."""
    image = np.zeros(
        (camera.height_px * SUPERSAMPLING, camera.width_px * SUPERSAMPLING), np.float32
    )
    image.ravel()[indices] = values
    # Texture that is finer than the samples differs along both axes. An edge mostly does not.
    checkers = image[::2, ::2] - image[1::2, ::2] - image[::2, 1::2] + image[1::2, 1::2]
    is_inside = np.minimum.reduce([image[y::2, x::2] for y in (0, 1) for x in (0, 1)]) > 0
    energy = resize_image(np.square(checkers * is_inside), camera.width_px, camera.height_px)
    for region in excluded:
        energy[region] = 0
    pixel_count = len(indices) / SUPERSAMPLING**2
    side = max(1, min(round(np.sqrt(ALIASED_FRACTION * pixel_count)), *energy.shape))
    sums = cv2.boxFilter(
        energy, -1, (side, side), anchor=(0, 0), normalize=False, borderType=cv2.BORDER_CONSTANT
    )
    top, left = np.unravel_index(sums.argmax(), sums.shape)
    if sums[top, left] <= MIN_ALIASING_ENERGY * pixel_count:
        return []
    # Shrink the window to the rows and columns that hold nearly all of its energy.
    window = energy[top : top + side, left : left + side]
    slices = []
    for start, profile in ((top, window.sum(axis=1)), (left, window.sum(axis=0))):
        first, last = np.cumsum(profile).searchsorted(np.array([0.01, 0.99]) * profile.sum())
        slices.append(slice(start + first, start + last + 1))
    return [(slices[0], slices[1])]


def _render_filtered_color(blender_scene: BlenderScene, regions: list[Region]) -> FloatArray | None:
    """Return `CapturedScene.filtered_color`."""
    if not regions:
        return None
    camera, scene = blender_scene.render_camera, blender_scene.scene
    width, height, render = camera.width_px, camera.height_px, scene.render
    scene.cycles.samples, scene.cycles.filter_width = FILTERED_SAMPLES, FILTER_WIDTH_PX
    render.resolution_percentage, render.use_border = 100, True
    for material in blender_scene.materials:
        material.use_emission_shader(material.albedo, alpha_mode="blended")
    filtered_color = np.full((height, width, 4), np.nan, np.float32)
    for rows, columns in regions:
        # Blender rounds the border to pixels, so it gets one more on each side.
        render.border_min_x, render.border_max_x = (
            (columns.start - 1) / width,
            (columns.stop + 1) / width,
        )
        render.border_min_y, render.border_max_y = (
            1 - (rows.stop + 1) / height,
            1 - (rows.start - 1) / height,
        )
        filtered_color[rows, columns] = blender_scene.render_passes()["Combined"][rows, columns]
    return filtered_color
