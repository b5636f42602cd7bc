"""Direct light from the peaks on the G-buffer, with adaptively many shadow rays."""

from __future__ import annotations

import math

import drjit as dr
import mitsuba as mi
import numpy as np

from datagen.transport import bsdf
from datagen.transport.backend import (
    LaneGrid,
    gather_vector,
    get_xyz,
    hash_integers,
    make_opaque_index,
    to_unit_interval,
    upload_indices,
)
from datagen.transport.gbuffer import GBuffer
from datagen.transport.lights import LightingBatch
from datagen.transport.pixel_filter import (
    NEIGHBORS,
    SAMPLES_PER_PIXEL,
    list_samples,
    splat_samples,
    store_splats,
    sum_splats,
)
from datagen.transport.tracer import Tracer

RAY_BUDGETS = ((0.0, 1, 2, 4), (0.08, 1, 2, 8), (0.25, 1, 4, 16))
"""A minimum fraction of the sky's flux, and such a peak's rays per pixel: probes on smooth
surfaces, probes elsewhere, and rays at shadow edges."""
MIN_SMOOTHNESS = 0.1
LANES_PER_EDGE = 8
SAMPLE_BITS = 2**SAMPLES_PER_PIXEL - 1


class DirectLight:
    """The peaks' visibility at every sample, and the light that the pixels reflect."""

    def __init__(self, gbuffer: GBuffer, tracer: Tracer, lights: LightingBatch) -> None:
        self._gbuffer, self._tracer, self._lights = gbuffer, tracer, lights
        self._grid = LaneGrid(gbuffer.pixel_count, max(lights.peak_count, 1))
        self._min_smoothness = dr.min(mi.ArrayXf(gbuffer.smoothness))
        dr.eval(self._min_smoothness)
        self._visibility = self._trace_visibility()
        """For each (pixel, peak): a bit mask of the lit samples."""

    @dr.syntax
    def compute_radiance(self, grid: LaneGrid, glossy: bool = False) -> mi.Vector3f:
        """Return one lobe's filtered radiance on a (pixel, lighting) `grid`."""
        gbuffer, lights = self._gbuffer, self._lights
        pixels = dr.arange(mi.UInt32, gbuffer.pixel_count)
        # A lane loads its pixel's samples once, and loops over the lightings.
        samples = (_GlossySamples if glossy else _DiffuseSamples)(gbuffer, pixels)
        tables = [dr.empty(mi.Float, 4 * len(grid.lanes)) for _ in NEIGHBORS]
        lighting, lighting_count = dr.zeros(mi.UInt32, len(pixels)), make_opaque_index(lights.count)
        while dr.hint(lighting < lighting_count, exclude=[tables]):
            peak, end_peak = lights.get_peak_range(lighting)
            splats = [mi.Vector3f(0) for _ in NEIGHBORS]
            while peak < end_peak:
                lit = dr.gather(mi.UInt32, self._visibility, self._grid.get_lanes(pixels, peak))
                if lit != 0:
                    splats = self._add_peak(splats, samples, peak, lit)
                peak += 1
            store_splats(tables, splats, grid.get_lanes(pixels, lighting))
            lighting += 1
        dr.eval(tables)
        neighbors = gbuffer.get_neighbors(grid.items)
        return get_xyz(sum_splats(tables, [grid.get_lanes(x, grid.groups) for x in neighbors]))

    def _add_peak(
        self,
        splats: list[mi.Vector3f],
        samples: _DiffuseSamples | _GlossySamples,
        peak: mi.UInt32,
        lit: mi.UInt32,
    ) -> list[mi.Vector3f]:
        radiances = samples.reflect_light(self._lights.get_direction(peak))
        reflected = splat_samples([x & ((lit & (1 << i)) != 0) for i, x in enumerate(radiances)])
        intensity = self._lights.get_intensity(peak)
        return [dr.fma(x, intensity, splat) for x, splat in zip(reflected, splats, strict=True)]

    def _trace_visibility(self) -> mi.UInt32:
        """Trace probe rays everywhere, then more rays where they disagree within 3x3 pixels."""
        grid, fractions = self._grid, np.append(self._lights.peak_fractions, (0, 0))
        budgets = np.array(RAY_BUDGETS)
        budgets = budgets[budgets[:, 0].searchsorted(fractions, side="right") - 1]
        probe_sizes, detail_sizes, edge_sizes = (
            upload_indices(SAMPLES_PER_PIXEL / budgets[:, i]) for i in (1, 2, 3)
        )

        facing = self._find_facing_samples()
        # Small shadows, which few probes would miss, fall near creases and occluding edges.
        smoothness = dr.gather(mi.Float, self._min_smoothness, grid.items)
        sizes = dr.select(
            smoothness < MIN_SMOOTHNESS,
            dr.gather(mi.UInt32, detail_sizes, grid.groups),
            dr.gather(mi.UInt32, probe_sizes, grid.groups),
        )
        lit = self._trace_groups(grid.items, grid.groups, facing, sizes)
        states = lit | ((facing & ~lit) << SAMPLES_PER_PIXEL)
        dr.eval(lit, states)

        nearby = mi.UInt32(0)
        for neighbor in self._gbuffer.get_neighbors(grid.items):
            nearby |= dr.gather(mi.UInt32, states, grid.get_lanes(neighbor, grid.groups))
        is_edge = (states != 0) & ((nearby & SAMPLE_BITS) != 0) & (nearby > SAMPLE_BITS)
        if len(edges := dr.compress(is_edge)):
            dr.scatter(lit, self._trace_edges(edges, states, edge_sizes), edges)
            dr.eval(lit)
        return lit

    def _trace_edges(
        self, edges: mi.UInt32, states: mi.UInt32, group_sizes: mi.UInt32
    ) -> mi.UInt32:
        """Spread each pixel's rays over adjacent lanes, where they form a coherent packet."""
        lanes = dr.arange(mi.UInt32, len(edges) * LANES_PER_EDGE)
        edges = dr.gather(mi.UInt32, edges, lanes // LANES_PER_EDGE)
        pixels, peaks = self._grid.split_lanes(edges)
        state = dr.gather(mi.UInt32, states, edges)
        lane_size = SAMPLES_PER_PIXEL // LANES_PER_EDGE
        first = lanes % LANES_PER_EDGE * lane_size
        group_size = dr.gather(mi.UInt32, group_sizes, peaks)
        size = dr.maximum(group_size, lane_size)
        members = (((mi.UInt32(1) << size) - 1) << first) & ((first & (size - 1)) == 0)
        facing = (state | (state >> SAMPLES_PER_PIXEL)) & members
        lit = self._trace_groups(pixels, peaks, facing, group_size)
        return dr.block_reduce(dr.ReduceOp.Or, lit, LANES_PER_EDGE)

    @dr.syntax
    def _find_facing_samples(self) -> mi.UInt32:
        """Return, for each (pixel, peak), a bit mask of the samples that face the peak."""
        points, pixels = self._gbuffer.points, dr.arange(mi.UInt32, self._gbuffer.pixel_count)
        normals = [gather_vector(points.normals, x) for x in list_samples(pixels)]
        face_normals = [gather_vector(points.face_normals, x) for x in list_samples(pixels)]
        masks = dr.empty(mi.UInt32, len(self._grid.lanes))
        peak, peak_count = dr.zeros(mi.UInt32, len(pixels)), self._grid.group_count
        while dr.hint(peak < peak_count, exclude=[masks, normals, face_normals]):
            direction, facing = self._lights.get_direction(peak), mi.UInt32(0)
            for subpixel in range(SAMPLES_PER_PIXEL):
                is_facing = dr.dot(normals[subpixel], direction) > 0
                is_facing &= dr.dot(face_normals[subpixel], direction) > 0
                facing |= mi.UInt32(1 << subpixel) & is_facing
            dr.scatter(masks, facing, self._grid.get_lanes(pixels, peak))
            peak += 1
        dr.eval(masks)
        return masks

    @dr.syntax
    def _trace_groups(
        self, pixels: mi.UInt32, peaks: mi.UInt32, facing: mi.UInt32, group_size: mi.UInt32
    ) -> mi.UInt32:
        """Return the lit subset of `facing`, from one ray per group of adjacent samples."""
        dither = self._gbuffer.get_dither(pixels)
        random_bits = hash_integers(pixels)
        lit, pending = mi.UInt32(0), mi.UInt32(facing)
        while pending != 0:
            first = dr.tzcnt(pending) & ~(group_size - 1)
            members = pending & (((mi.UInt32(1) << group_size) - 1) << first)
            # The group's ray starts at its first facing sample from a dithered position on.
            start = first + (((dither >> 28) + first // 4) & (group_size - 1))
            candidates = (members >> start) << start
            subpixel = dr.tzcnt(dr.select(candidates != 0, candidates, members))
            origin = gather_vector(
                self._gbuffer.points.origins, pixels * SAMPLES_PER_PIXEL + subpixel
            )
            stratum = dr.brev(first >> dr.tzcnt(group_size))
            direction = self._lights.sample_direction(peaks, dither + stratum)
            threshold = to_unit_interval(random_bits + first * (2**32 // SAMPLES_PER_PIXEL))
            is_occluded = self._tracer.is_occluded(origin, direction, threshold, pending != 0)
            lit |= members & ~is_occluded
            pending &= ~members
        return lit


class _DiffuseSamples:
    """The Lambertian lobe of each sample of `pixels`."""

    def __init__(self, gbuffer: GBuffer, pixels: mi.UInt32) -> None:
        self._normals = [gather_vector(gbuffer.points.normals, x) for x in list_samples(pixels)]
        self._albedos = [gather_vector(gbuffer.points.albedo, x) for x in list_samples(pixels)]

    def reflect_light(self, direction: mi.Vector3f) -> list[mi.Vector3f]:
        """Return pi x BSDF x cosine for each sample that faces `direction`."""
        pairs = zip(self._albedos, self._normals, strict=True)
        return [albedo * dr.dot(normal, direction) for albedo, normal in pairs]


class _GlossySamples:
    """The GGX lobe of each sample of `pixels`."""

    def __init__(self, gbuffer: GBuffer, pixels: mi.UInt32) -> None:
        self._normals = [gather_vector(gbuffer.points.normals, x) for x in list_samples(pixels)]
        self._lobes = [gbuffer.gather_lobe(x) for x in list_samples(pixels)]
        self._view = gbuffer.get_pixel_view_direction(pixels)

    def reflect_light(self, direction: mi.Vector3f) -> list[mi.Vector3f]:
        """Return pi x BSDF x cosine for each sample that faces `direction`."""
        view, light = self._view, dr.normalize(direction)
        half = dr.normalize(view + light)
        # An extended light widens the lobe by the variance of its half vectors.
        variance = dr.maximum(1 - dr.norm(direction), 0) / 2
        radiances = []
        for lobe, normal in zip(self._lobes, self._normals, strict=True):
            cosines = (dr.dot(normal, vector) for vector in (view, light, half))
            value = math.pi * bsdf.evaluate_ggx(lobe.alpha_squared + variance, *cosines)
            weight = bsdf.compute_fresnel_weight(dr.dot(half, view), lobe.ior)
            radiances.append(
                dr.lerp(lobe.normal_reflectance, lobe.grazing_reflectance, weight) * value
            )
        return radiances
