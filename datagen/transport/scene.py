"""The light-independent description of a pose that Cycles captures for the transport engine."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datagen.geometry.camera import RenderCamera
from datagen.transport.atlas import Atlas
from shadeforge_core.imaging.color import FloatArray

# Both engines use these limits and this pixel filter.
MAX_BOUNCES = 4
FILTER_WIDTH_PX = 1.5
MAX_TRANSPARENT_LAYERS = 32

ENGINE_VERSION = "2"
"""Recorded in shards. It is in no digest, so shards of all versions stay valid."""
SUPERSAMPLING = 4
"""G-buffer samples per pixel side."""


class MaterialSamples(NamedTuple):
    """Inputs of the Principled BSDF at a list of surface points."""

    base_color: FloatArray
    """(point, 3)."""
    gloss: FloatArray | None
    """(point, 4): roughness, metallic, effective IOR and specular tint. None for matte figures."""


@dataclass(frozen=True)
class CapturedScene:
    """A supersampled G-buffer, and the mesh with its baked materials."""

    camera: RenderCamera
    sample_indices: NDArray[np.integer]
    """Flat indices, into the supersampled image, of the samples that hit the figure."""
    sample_depths_m: FloatArray
    """Along the optical axis."""
    sample_normals: FloatArray
    """(sample, 3): shading normals, including normal maps."""
    sample_materials: MaterialSamples
    triangles_m: FloatArray
    """(triangle, vertex, 3)."""
    atlas: Atlas
    texel_opacity: NDArray[np.floating]
    """(atlas height, atlas width)."""
    texel_materials: MaterialSamples
    """In row-major order."""
    filtered_color: FloatArray | None = None
    """(height, width, 4): premultiplied base color and coverage, where the G-buffer is too sparse.

    That is around transparent triangles and on fine textures. All other pixels are NaN.
    """
