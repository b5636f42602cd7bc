"""Rendering the current scene to arrays. bpy exposes a render's pixels only through files."""

import tempfile
from pathlib import Path

import bpy
import numpy as np
import OpenEXR

from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.exr_io import decode_exr


def render_rgba(width_px: int, height_px: int) -> FloatArray:
    """Render with Cycles and return linear, premultiplied RGBA."""
    render = bpy.context.scene.render
    render.engine, render.resolution_x, render.resolution_y = "CYCLES", width_px, height_px
    render.image_settings.file_format = "OPEN_EXR"
    with tempfile.TemporaryDirectory() as directory:
        render.filepath = f"{directory}/image.exr"
        bpy.ops.render.render(write_still=True)
        return decode_exr(Path(render.filepath).read_bytes())


def enable_multilayer_output(scene: bpy.types.Scene) -> None:
    """Select the file format that `render_multilayer` reads."""
    settings = scene.render.image_settings
    settings.media_type, settings.file_format = "MULTI_LAYER_IMAGE", "OPEN_EXR_MULTILAYER"
    settings.color_depth, settings.exr_codec = "32", "NONE"


def render_multilayer() -> dict[str, FloatArray]:
    """Render and return the enabled passes by Blender's names, each (h, w, channels)."""
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/passes.exr"
        bpy.ops.render.render()
        bpy.data.images["Render Result"].save_render(path)
        parts = OpenEXR.File(path, separate_channels=True).parts
    passes: dict[str, dict[str, FloatArray]] = {}
    for part in parts:
        for full_name, channel in part.channels.items():
            _, pass_name, channel_name = full_name.split(".")
            passes.setdefault(pass_name, {})[channel_name] = channel.pixels
    return {
        pass_name: np.dstack([channels[name] for name in "RGBAXYZ" if name in channels])
        for pass_name, channels in passes.items()
    }
