"""Typed stub for rendering procedural scenes in a worker."""

from datagen.blender_client import call_blender
from shadeforge_core.imaging.color import LinearRGB
from shadeforge_core.workers.worker import Worker


def render_procedural_panorama(worker: Worker, seed: int, index: int) -> LinearRGB:
    """Render scene `index` of `seed` as an equirectangular HDR panorama."""
    return call_blender(worker, "procedural_scene:render_procedural_panorama", seed, index)
