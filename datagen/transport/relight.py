"""The transport engine: every lighting of a captured pose, from matrix products and shadow rays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi

from datagen.geometry.shadow_map import ShadowMap
from datagen.transport.backend import (
    LaneGrid,
    divide_or_zero,
    gather_vector,
    make_opaque_index,
)
from datagen.transport.direct import DirectLight
from datagen.transport.gbuffer import GBuffer
from datagen.transport.ground_shadow import GroundShadow
from datagen.transport.indirect import apply_transfer, compute_patch_radiance, multiply_sparse
from datagen.transport.lights import LightingBatch
from datagen.transport.precompute import BOUNCE_RESOLUTIONS, gather_bounces
from datagen.transport.receivers import PixelReceivers
from datagen.transport.scene import CapturedScene
from datagen.transport.sky import Lighting
from datagen.transport.tracer import Tracer
from shadeforge_core.imaging.color import FloatArray, LinearRGB

# A batch's memory is proportional to its lightings x pixels.
MAX_BATCH_SIZE, MAX_BATCH_PIXELS = 32, 1_500_000


class RelitImage(NamedTuple):
    shading: LinearRGB
    """Diffuse radiance divided by diffuse albedo."""
    glossy_image: LinearRGB | None
    """The radiance of both lobes, premultiplied by the mask. None for matte figures."""
    shadow: FloatArray | None
    """The fraction of the ground's light that the figure removes, on the `ShadowMap`."""


class Relighter:
    """The precomputed light transport of one pose. Call `activate_backend` first."""

    def __init__(self, captured: CapturedScene, seed: int, shadow_map: ShadowMap | None) -> None:
        self._tracer = tracer = Tracer(captured)
        self._gbuffer = GBuffer(captured, tracer)
        self._receivers = PixelReceivers(self._gbuffer)
        self._denoiser = self._receivers.build_denoiser()
        pixel_transfer = self._receivers.gather(tracer, seed)
        self._transfers = gather_bounces(tracer, pixel_transfer, BOUNCE_RESOLUTIONS, seed)
        self._shadow_map = shadow_map
        self._ground = GroundShadow(shadow_map, tracer, seed) if shadow_map else None
        self.mask, self.albedo = self._gbuffer.mask, self._gbuffer.albedo

    def compute_geometry(self) -> FloatArray:
        """Return (height, width, 4): unit normals, and depth in meters, wherever `mask` is set."""
        return self._gbuffer.compute_geometry()

    def relight(self, lightings: Sequence[Lighting]) -> Iterator[RelitImage]:
        """Yield one image per lighting. A lighting's pixels do not depend on the others."""
        max_size = max(1, min(MAX_BATCH_SIZE, MAX_BATCH_PIXELS // self._gbuffer.pixel_count))
        batch_size = math.ceil(len(lightings) / math.ceil(len(lightings) / max_size))
        for batch in itertools.batched(lightings, batch_size):
            yield from self._relight_batch(batch)

    def _relight_batch(self, lightings: Sequence[Lighting]) -> Iterator[RelitImage]:
        gbuffer, lights = self._gbuffer, LightingBatch(lightings)
        bounce_lights = LightingBatch(
            [lighting._replace(sky=lighting.sky.merge_weak_lights()) for lighting in lightings]
        )
        patch_radiance = compute_patch_radiance(self._transfers, self._tracer, bounce_lights)
        direct = DirectLight(gbuffer, self._tracer, lights)
        grid = LaneGrid(gbuffer.pixel_count, lights.count)

        def gather_ambient(glossy: bool) -> mi.Vector3f:
            matrix = apply_transfer(self._transfers[0], lights, patch_radiance, glossy)
            if not glossy:  # a narrow lobe varies too fast with the normal
                matrix = multiply_sparse(self._denoiser, matrix, lights)
            rows = dr.gather(mi.Vector3u, self._receivers.channel_rows, grid.items)
            index = rows * make_opaque_index(lights.column_count) + 3 * grid.groups
            return mi.Vector3f(*[dr.gather(mi.Float, matrix, index[c] + c) for c in range(3)])

        albedo = gather_vector(gbuffer.mean_albedo, grid.items)
        shading = gather_ambient(False) + divide_or_zero(direct.compute_radiance(grid), albedo)
        shading &= albedo > 0  # as in Cycles' pass, on metal
        shadings, glossy_layers, shadows = self._download_images(shading, grid, lights), None, None
        if gbuffer.is_glossy:
            gloss = gather_ambient(True) * gather_vector(gbuffer.mean_glossy_albedo, grid.items)
            gloss += direct.compute_radiance(grid, glossy=True)
            gloss = divide_or_zero(gloss, dr.gather(mi.Float, gbuffer.coverage, grid.items))
            glossy_layers = self._download_images(gloss, grid, lights)
        if self._ground:
            shadows = self._ground.compute_shadows(lights, bounce_lights)

        for index in range(lights.count):
            shading, image, shadow = LinearRGB(gbuffer.arrange_image(shadings[index])), None, None
            if glossy_layers is not None:
                gloss = gbuffer.arrange_image(glossy_layers[index])
                image = LinearRGB(self.albedo * shading + self.mask[..., None] * gloss)
            if shadows is not None and self._shadow_map:
                shadow = self._shadow_map.filter_near_pole(shadows[index])
            yield RelitImage(shading, image, shadow)

    def _download_images(
        self, values: mi.Vector3f, grid: LaneGrid, lights: LightingBatch
    ) -> FloatArray:
        """Return the `values` of a (pixel, lighting) `grid` as (lighting, pixel, 3)."""
        pixel_count = self._gbuffer.pixel_count
        result = dr.empty(mi.Float, 3 * len(grid.lanes))
        dr.scatter(result, values, grid.groups * make_opaque_index(pixel_count) + grid.items)
        return result.numpy().reshape(lights.count, pixel_count, 3)
