"""The figure's shadow on the ground: the smooth sky's from a matrix, the peaks' from rays."""

from __future__ import annotations

from dataclasses import replace

import drjit as dr
import mitsuba as mi
import numpy as np

from datagen.geometry.shadow_map import ShadowMap
from datagen.transport.backend import (
    R2_STEPS,
    LaneGrid,
    divide_or_zero,
    gather_row,
    gather_vector,
    get_xyz,
    hash_integers,
    make_opaque_float,
    make_opaque_index,
    round_up,
    to_unit_interval,
    upload_table,
)
from datagen.transport.gbuffer import SurfacePoints
from datagen.transport.indirect import apply_transfer, compute_patch_radiance
from datagen.transport.lights import LightingBatch, upload_peak_table
from datagen.transport.patches import PatchResolution
from datagen.transport.precompute import (
    BOUNCE_RESOLUTIONS,
    ReceiverBatch,
    VisibilityAccumulator,
    gather_bounces,
    split_rows,
)
from datagen.transport.tiles import MEAN_DIRECTIONS, SKY_TILE_COUNT, SOLID_ANGLES
from datagen.transport.tracer import RAY_OFFSET_FRACTION, Tracer
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.transforms import safe_divide

# The smooth sky's shadow is soft, so it is gathered on a grid that is coarser by these factors.
ROW_STEP, COLUMN_STEP = 2, 6
ROUND_COUNT = 3
GROUND_RESOLUTIONS = (PatchResolution(0.02, 0.35, 3), *BOUNCE_RESOLUTIONS[2:])
MAX_EDGE_RAYS = 12
"""Per cell at a shadow's edge, for a peak that gives all of the ground's light."""
# Below these fractions of the ground's light, a peak's shadow is blurred, or omitted.
BLUR_FRACTION, MIN_FRACTION = 0.3, 0.005
BLUR_ROW_WEIGHTS, BLUR_COLUMN_WEIGHTS = (1 / 4, 1 / 2, 1 / 4), (1 / 16, 1 / 4, 3 / 8, 1 / 4, 1 / 16)
OPEN_GROUND_WEIGHTS = (SOLID_ANGLES * MEAN_DIRECTIONS[:, 2] / np.pi)[:SKY_TILE_COUNT]
"""The shading of unoccluded ground per unit radiance of each sky tile."""


class GroundShadow:
    """Computes the fraction of the ground's light that the figure removes, on a `ShadowMap`."""

    def __init__(self, shadow_map: ShadowMap, tracer: Tracer, seed: int) -> None:
        self._map, self._tracer = shadow_map, tracer
        self._coarse_map = replace(
            shadow_map,
            row_count=shadow_map.row_count // ROW_STEP,
            column_count=shadow_map.column_count // COLUMN_STEP,
        )
        self._row_count = make_opaque_index(shadow_map.row_count)
        self._column_count = make_opaque_index(shadow_map.column_count)
        self._origins = self._upload_origins(shadow_map)
        self.cell_count = len(self._origins) // 4

        origins = self._upload_origins(self._coarse_map)
        receiver_count = len(origins) // 4
        normals = upload_table(np.tile((0, 0, 1), (receiver_count, 1)))
        points = SurfacePoints(origins, normals, normals, normals)
        accumulator = VisibilityAccumulator(tracer, receiver_count, seed, GROUND_RESOLUTIONS[0])
        for round_index in range(ROUND_COUNT):
            for rows in split_rows(receiver_count):
                accumulator.trace_round(ReceiverBatch(rows, points, [rows]), round_index)
        self._transfers = gather_bounces(tracer, accumulator.finish(), GROUND_RESOLUTIONS, seed)

    def compute_shadows(self, lights: LightingBatch, bounce_lights: LightingBatch) -> FloatArray:
        """Return (lighting, row, column, 3), before `ShadowMap.filter_near_pole`."""
        radiance = compute_patch_radiance(self._transfers, self._tracer, bounce_lights)
        shading = apply_transfer(self._transfers[0], lights, radiance)
        smooth = (OPEN_GROUND_WEIGHTS @ lights.host_radiance[:, : 3 * lights.count]).reshape(-1, 3)
        peak_shading = lights.peak_flux * lights.peak_directions[:, 2:] / np.pi
        total = smooth.copy()
        np.add.at(total, lights.peak_lightings, peak_shading)
        fractions = safe_divide(peak_shading, total[lights.peak_lightings])
        fraction_table = upload_peak_table(np.column_stack([fractions, fractions.max(axis=1)]))

        grid = LaneGrid(self.cell_count, lights.count)
        first_column = 3 * grid.groups
        loss = gather_vector(upload_table(smooth), grid.groups)
        loss -= self._interpolate_coarse(shading, grid.items, first_column, lights.column_count)
        shadow = divide_or_zero(loss, gather_vector(upload_table(total), grid.groups))
        shadow = self._add_peak_shadows(shadow, grid, lights, fraction_table)
        shadows = dr.empty(mi.Float, 3 * len(grid.lanes))
        dr.scatter(shadows, shadow, grid.groups * make_opaque_index(self.cell_count) + grid.items)
        shape = self._map.row_count, self._map.column_count
        cells = shadows.numpy().reshape(lights.count, -1, 3)[:, : shape[0] * shape[1]]
        return cells.reshape(-1, *shape, 3)

    def _upload_origins(self, shadow_map: ShadowMap) -> mi.Float:
        origins = shadow_map.compute_points_m(RAY_OFFSET_FRACTION * self._tracer.size_m)
        padding = round_up(len(origins)) - len(origins)
        return upload_table(np.pad(origins, ((0, padding), (0, 0)), mode="edge"))

    def _split_cells(self, cells: mi.UInt32) -> tuple[mi.UInt32, mi.UInt32]:
        rows = cells // self._column_count
        return dr.minimum(rows, self._row_count - 1), cells - rows * self._column_count

    def _interpolate_coarse(
        self, shading: mi.Float, cells: mi.UInt32, first_column: mi.UInt32, matrix_width: int
    ) -> mi.Vector3f:
        """Interpolate three columns of the coarse grid's `shading` bilinearly at `cells`."""
        coarse, (rows, columns) = self._coarse_map, self._split_cells(cells)
        height, width = make_opaque_float(coarse.row_count), make_opaque_float(coarse.column_count)
        y = dr.clip(
            (mi.Float(rows) + 0.5) * height / mi.Float(self._row_count) - 0.5, 0, height - 1
        )
        x = (mi.Float(columns) + 0.5) * width / mi.Float(self._column_count) - 0.5
        top, left, row_stride = dr.floor(y), dr.floor(x), make_opaque_index(matrix_width)

        def interpolate_row(row: mi.Float) -> mi.Vector3f:
            corners = []
            for column in (dr.select(left < 0, width - 1, left), (left + 1) & (left + 1 < width)):
                index = mi.UInt32(mi.Int32(row * width + column)) * row_stride + first_column
                corners.append(
                    mi.Vector3f(*[dr.gather(mi.Float, shading, index + c) for c in range(3)])
                )
            return dr.lerp(*corners, x - left)

        return dr.lerp(
            interpolate_row(top), interpolate_row(dr.minimum(top + 1, height - 1)), y - top
        )

    def _gather_window(
        self, values: mi.Float, grid: LaneGrid, cells: mi.UInt32, peaks: mi.UInt32
    ) -> list[mi.Float]:
        """Return the 3x5 neighborhood of `cells`, which wraps around in azimuth."""
        (row, column), width = self._split_cells(cells), self._column_count
        rows = (dr.maximum(row, 1) - 1, row, dr.minimum(row + 1, self._row_count - 1))
        # Unsigned subtraction wraps, so the minimum is the column modulo `width`.
        columns = [dr.minimum(column - x, column - x + width) for x in (2, 1)] + [column]
        columns += [dr.minimum(column + x, column + x - width) for x in (1, 2)]
        return [
            dr.gather(mi.Float, values, grid.get_lanes(y * width + x, peaks))
            for y in rows
            for x in columns
        ]

    def _may_be_shadowed(
        self, cells: mi.UInt32, peaks: mi.UInt32, lights: LightingBatch
    ) -> mi.Bool:
        """Test conservatively whether the 3x5 neighborhood of `cells` touches a peak's shadow."""
        origin, direction = gather_vector(self._origins, cells), lights.get_direction(peaks)
        viewpoint_height_m = make_opaque_float(self._map.viewpoint_height_m)
        range_m = dr.sqrt(dr.squared_norm(origin) + dr.square(viewpoint_height_m))
        cell_m = dr.square(range_m) / viewpoint_height_m * (np.pi / 2) / mi.Float(self._row_count)
        angular_radius = 3 * dr.safe_sqrt(2 * (1 - dr.norm(direction)))
        margin_m = 3 * cell_m + angular_radius * (range_m + 2 * viewpoint_height_m)
        return self._tracer.intersects_bounds(origin, direction, margin_m)

    @dr.syntax
    def _trace_cells(
        self, cells: mi.UInt32, peaks: mi.UInt32, lights: LightingBatch, ray_count: mi.UInt32
    ) -> mi.Float:
        """Return the occluded fraction of `ray_count` stratified rays from `cells` to `peaks`."""
        origin, (rows, columns) = gather_vector(self._origins, cells), self._split_cells(cells)
        dither, random_bits = rows * R2_STEPS[0] + columns * R2_STEPS[1], hash_integers(cells)
        occlusion, index = mi.Float(0), mi.UInt32(0)
        while index < ray_count:
            stratum = mi.UInt32(mi.Float(index) / mi.Float(ray_count) * 2.0**24) << 8
            direction = lights.sample_direction(peaks, dither + stratum)
            threshold = to_unit_interval(random_bits + stratum)
            is_near = self._tracer.intersects_bounds(origin, direction)
            is_occluded = self._tracer.is_occluded(origin, direction, threshold, is_near)
            occlusion += dr.rcp(mi.Float(ray_count)) & is_occluded
            index += 1
        return occlusion

    @dr.syntax
    def _add_peak_shadows(
        self, shadow: mi.Vector3f, grid: LaneGrid, lights: LightingBatch, fraction_table: mi.Float
    ) -> mi.Vector3f:
        """Trace one ray per cell and peak, then more at shadow edges, and add up the peaks."""
        peak_grid = LaneGrid(self.cell_count, max(lights.peak_count, 1))
        cells, peaks = peak_grid.items, peak_grid.groups
        fraction = gather_row(fraction_table, peaks).w
        is_candidate = (fraction > MIN_FRACTION) & self._may_be_shadowed(cells, peaks, lights)
        probes = self._trace_cells(cells, peaks, lights, mi.UInt32(1) & is_candidate)
        dr.eval(probes, is_candidate)

        ray_count = mi.UInt32(0)
        if dr.hint(is_candidate, exclude=[probes]):
            window_sum = sum(self._gather_window(probes, peak_grid, cells, peaks))
            is_edge = (window_sum > 0.5) & (window_sum < 14.5) & (fraction * MAX_EDGE_RAYS > 1)
            ray_count = mi.UInt32(dr.ceil(fraction * MAX_EDGE_RAYS)) & is_edge
        occlusion = dr.select(
            ray_count > 0, self._trace_cells(cells, peaks, lights, ray_count), probes
        )
        dr.eval(occlusion)

        blur_weights = np.outer(BLUR_ROW_WEIGHTS, BLUR_COLUMN_WEIGHTS).ravel().tolist()
        peak, end_peak = lights.get_peak_range(grid.groups)
        while dr.hint(
            peak < end_peak, exclude=[occlusion, is_candidate, fraction_table, blur_weights]
        ):
            lanes, fractions = (
                peak_grid.get_lanes(grid.items, peak),
                gather_row(fraction_table, peak),
            )
            value = dr.gather(mi.Float, occlusion, lanes)
            is_blurred = dr.gather(mi.Bool, is_candidate, lanes) & (fractions.w < BLUR_FRACTION)
            if dr.hint(is_blurred, exclude=[occlusion, blur_weights]):
                window = self._gather_window(occlusion, peak_grid, grid.items, peak)
                value = sum(map(dr.prod, zip(window, blur_weights, strict=True)))
            shadow += value * get_xyz(fractions)
            peak += 1
        return shadow
