"""The G-buffer on the device, with the passes that depend on no light."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cv2
import drjit as dr
import mitsuba as mi
import numpy as np
from numpy.typing import NDArray

from datagen.transport import bsdf
from datagen.transport.backend import (
    R2_STEPS,
    divide_or_zero,
    gather_row,
    get_xyz,
    make_opaque_float,
    make_opaque_index,
    make_opaque_vector,
    pack_table,
    round_up,
    upload_floats,
    upload_indices,
    upload_table,
)
from datagen.transport.pixel_filter import (
    NEIGHBORS,
    SAMPLES_PER_PIXEL,
    SUBPIXEL_CENTERS,
    SUBPIXELS,
    list_samples,
    sample_filter_offsets,
    splat_samples,
    store_splats,
    sum_splats,
)
from datagen.transport.scene import SUPERSAMPLING, CapturedScene
from datagen.transport.tracer import Tracer
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.transforms import safe_divide

MASK_RAY_COUNT, MASK_LATTICE_STEP = 233, 144  # a Fibonacci lattice
NORMAL_TOLERANCE, DEPTH_TOLERANCE_PX = 0.08, 0.7


@dataclass
class SurfacePoints:
    """Tables with one row per point. All rows are zero where there is no surface."""

    origins: mi.Float
    """Ray origins, offset from the surface."""
    normals: mi.Float
    """Shading normals."""
    face_normals: mi.Float
    """Geometric normals. No light arrives from behind them."""
    albedo: mi.Float
    """Diffuse albedo."""


class GBuffer:
    """The pixels that the figure's samples contribute to, each with SAMPLES_PER_PIXEL samples.

    Pixels are listed in blocks, for coherent rays. The list is padded with empty pixels, and the
    last one stands for every pixel that is not listed.
    """

    def __init__(self, captured: CapturedScene, tracer: Tracer) -> None:
        self._camera = camera = captured.camera
        self._camera_position = make_opaque_vector(camera.position_m)
        self._intrinsics = make_opaque_vector(np.array([*camera.axis_px, camera.focal_px]))
        self._list_pixels(captured)
        self.is_glossy = captured.sample_materials.gloss is not None
        self._load_samples(captured, tracer)

        base_color = self._filter_table(self.base_colors)
        self.coverage = base_color.w
        """The filtered fraction of samples on the figure. The means are premultiplied by it."""
        self.mean_base_color = pack_table(base_color)
        self.mean_albedo = pack_table(self._filter_table(self.points.albedo))
        if self.is_glossy:
            self.mean_glossy_albedo = pack_table(self._filter_table(self._glossy_albedo))
        dr.eval(self.coverage)
        self.smoothness = self._measure_smoothness(captured)
        """From 0 to 1, for the line through each pixel and each of the first four NEIGHBORS."""

        self.mask: FloatArray = self._trace_mask(tracer).numpy().take(self._pixel_map)
        if (filtered := captured.filtered_color) is not None:
            is_filtered = np.isfinite(filtered[..., 3:])
            self.mask = np.where(is_filtered[..., 0], filtered[..., 3].clip(0, 1), self.mask)
        if not self.mask.any():
            raise ValueError("the model covers no pixel")
        self._source_pixels = np.where(self.mask > 0, self._find_nearest_pixels(), -1)
        scale = self.mask[..., None]
        if filtered is not None:
            sampled = self._resolve_table(self.mean_base_color)
            scale = np.where(is_filtered, safe_divide(filtered[..., :3], sampled), scale)
        self.albedo = LinearRGB(self._resolve_table(self.mean_albedo) * scale)
        """Premultiplied by `mask`."""

    def compute_geometry(self) -> FloatArray:
        """Return (height, width, 4): filtered unit normals, and depth in meters."""
        rows = self._filter_table(self.points.normals)
        normals = divide_or_zero(get_xyz(rows), dr.norm(get_xyz(rows)))
        table = pack_table(normals, divide_or_zero(rows.w, self.coverage))
        return self.arrange_image(table.numpy().reshape(-1, 4))

    def arrange_image(self, values: FloatArray) -> FloatArray:
        """Convert (listed pixel, channel) to an image, which is 0 outside the mask."""
        padded = np.concatenate([values, np.zeros_like(values[:1])])
        return padded.take(self._source_pixels, axis=0)

    def gather_lobe(self, samples: mi.UInt32) -> bsdf.GlossyLobe:
        reflectances, shape = (gather_row(table, samples) for table in self._lobe_tables)
        return bsdf.GlossyLobe(get_xyz(reflectances), reflectances.w, shape.x, shape.y)

    def get_neighbors(self, pixels: mi.UInt32) -> list[mi.UInt32]:
        """Return the pixel at each offset of NEIGHBORS."""
        return [self.get_neighbor(pixels, index) for index in range(len(NEIGHBORS))]

    def get_neighbor(self, pixels: mi.UInt32, index: mi.UInt32 | int) -> mi.UInt32:
        return dr.gather(mi.UInt32, self._neighbors, pixels * len(NEIGHBORS) + index)

    def get_dither(self, pixels: mi.UInt32) -> mi.UInt32:
        """Return a 0.32 fixed-point value that is well distributed among adjacent pixels."""
        return dr.gather(mi.UInt32, self._dither, pixels)

    def get_view_direction(self, position: mi.Vector3f) -> mi.Vector3f:
        return dr.normalize(self._camera_position - position)

    def get_pixel_view_direction(self, pixels: mi.UInt32) -> mi.Vector3f:
        return -dr.normalize(self._compute_camera_ray(pixels, mi.Point2f(0.5)))

    def _list_pixels(self, captured: CapturedScene) -> None:
        height, width = self._camera.height_px, self._camera.width_px
        is_sampled = np.zeros((height * SUPERSAMPLING, width * SUPERSAMPLING), np.uint8)
        is_sampled.ravel()[captured.sample_indices] = 255
        is_covered = cv2.resize(is_sampled, (width, height), interpolation=cv2.INTER_AREA)
        rows, columns = np.nonzero(cv2.dilate(is_covered, np.ones((3, 3), np.uint8)))
        if not len(rows):
            raise ValueError("the model covers no pixel")
        order = np.lexsort((columns // 2, rows // 4, columns // 8, rows // 8))
        self.pixel_count = round_up(len(rows) + 1)
        pixel_map = np.full((height, width), self.pixel_count - 1, np.int32)
        pixel_map[rows[order], columns[order]] = np.arange(len(rows))
        self._pixel_map = pixel_map
        # The empty pixels lie outside the image.
        padding = np.full(self.pixel_count - len(rows), -2)
        rows, columns = np.append(rows[order], padding), np.append(columns[order], padding)
        margin = 3
        padded_map = np.pad(pixel_map, margin, constant_values=self.pixel_count - 1)
        neighbors = [padded_map[rows + margin + y, columns + margin + x] for y, x in NEIGHBORS]
        self._neighbors = upload_indices(np.stack(neighbors, axis=1))
        self._rows, self._columns = upload_floats(rows), upload_floats(columns)
        self._dither = upload_indices((rows * R2_STEPS[0] + columns * R2_STEPS[1]) % 2**32)

    def _load_samples(self, captured: CapturedScene, tracer: Tracer) -> None:
        """Arrange the captured samples by pixel, and find the triangle under each."""
        image_width = self._camera.width_px * SUPERSAMPLING
        sample_map = dr.zeros(mi.UInt32, image_width * self._camera.height_px * SUPERSAMPLING)
        one_based = dr.arange(mi.UInt32, len(captured.sample_indices)) + 1
        dr.scatter(sample_map, one_based, upload_indices(captured.sample_indices))

        samples = dr.arange(mi.UInt32, self.pixel_count * SAMPLES_PER_PIXEL)
        pixels, subpixels = samples // SAMPLES_PER_PIXEL, samples % SAMPLES_PER_PIXEL
        offsets = gather_row(upload_table(SUBPIXEL_CENTERS[np.array(SUBPIXELS)]), subpixels)
        row = dr.gather(mi.Float, self._rows, pixels) + offsets.x
        column = dr.gather(mi.Float, self._columns, pixels) + offsets.y
        location = mi.UInt32(row * SUPERSAMPLING) * make_opaque_index(image_width)
        location += mi.UInt32(column * SUPERSAMPLING)
        sources = dr.gather(mi.UInt32, sample_map, location, row > 0)
        is_valid, sources = sources > 0, sources - 1

        def load(array_type: Any, values: FloatArray) -> Any:
            return dr.gather(array_type, upload_floats(values), sources, is_valid)

        depth_m = load(mi.Float, captured.sample_depths_m)
        normal = load(mi.Vector3f, captured.sample_normals)
        normal = divide_or_zero(normal, dr.norm(normal))
        ray = self._compute_camera_ray(pixels, mi.Point2f(offsets.y, offsets.x))
        position, view = self._camera_position + depth_m * ray, -dr.normalize(ray)
        # Cycles chose among the transparent layers, so the ray starts just in front of its hit.
        tolerance_m = 50 * tracer.ray_offset_m
        hit = tracer.intersect_first(position + tolerance_m * view, -view, is_valid)
        is_found = hit.is_hit & (hit.distance_m < 10 * tolerance_m)
        face_normal = tracer.get_normal(hit.triangle, is_found)
        face_normal = dr.select(
            is_found, dr.mulsign(face_normal, dr.dot(face_normal, view)), normal
        )
        position = dr.select(
            is_found,
            tracer.get_position(hit.triangle, hit.barycentrics, is_found),
            position + tolerance_m * normal,
        )

        albedo = base_color = load(mi.Vector3f, captured.sample_materials.base_color)
        self.base_colors = pack_table(base_color, dr.select(is_valid, 1.0, 0.0))
        """The fourth column is 1 for samples that hit the figure."""
        if (gloss := captured.sample_materials.gloss) is not None:
            reflectance = bsdf.compute_reflectance(
                base_color, load(mi.Vector4f, gloss), dr.dot(normal, view)
            )
            albedo, lobe = reflectance.diffuse_albedo, reflectance.lobe
            self._lobe_tables = (
                pack_table(lobe.normal_reflectance, lobe.grazing_reflectance),
                pack_table(mi.Vector3f(lobe.ior, lobe.alpha_squared, 0)),
            )
            self._glossy_albedo = pack_table(reflectance.glossy_albedo)
        self.points = SurfacePoints(
            pack_table(position + tracer.ray_offset_m * face_normal),
            pack_table(normal, depth_m),
            pack_table(face_normal),
            pack_table(albedo),
        )
        dr.eval(self.points, self.base_colors)

    def _compute_camera_ray(self, pixels: mi.UInt32, offset_px: mi.Point2f) -> mi.Vector3f:
        """Return the direction, at unit depth, through `offset_px` from a pixel's top left."""
        axis_x, axis_y, focal_px = self._intrinsics
        x = dr.gather(mi.Float, self._columns, pixels) + offset_px.x - axis_x
        y = dr.gather(mi.Float, self._rows, pixels) + offset_px.y - axis_y
        return mi.Vector3f(x / focal_px, 1, -y / focal_px)

    def _filter_table(self, table: mi.Float) -> mi.Vector4f:
        """Apply the pixel filter to a table with one row per sample."""
        pixels = dr.arange(mi.UInt32, self.pixel_count)
        tables = [dr.empty(mi.Float, 4 * self.pixel_count) for _ in NEIGHBORS]
        splats = splat_samples([gather_row(table, samples) for samples in list_samples(pixels)])
        store_splats(tables, splats, pixels)
        return sum_splats(tables, self.get_neighbors(pixels))

    def _measure_smoothness(self, captured: CapturedScene) -> list[mi.Float]:
        """Rate the second differences of the filtered normal and depth."""
        pixels, rows = (
            dr.arange(mi.UInt32, self.pixel_count),
            self._filter_table(self.points.normals),
        )
        table = pack_table(rows, rows.w)
        pixel_size_m = make_opaque_float(captured.camera.distance_m / captured.camera.focal_px)
        neighborhood = [gather_row(table, x) for x in self.get_neighbors(pixels)]
        center, smoothness = neighborhood[len(NEIGHBORS) // 2], []
        for index in range(len(NEIGHBORS) // 2):
            difference = neighborhood[index] + neighborhood[-1 - index] - 2 * center
            error = dr.squared_norm(get_xyz(difference) / NORMAL_TOLERANCE)
            error += dr.square(difference.w / (DEPTH_TOLERANCE_PX * pixel_size_m))
            smoothness.append(dr.exp(-error) & (self.coverage > 0.999))
        dr.eval(smoothness)
        return smoothness

    def _resolve_table(self, table: mi.Float) -> FloatArray:
        """Return the image of a filtered `table`, divided by `coverage`."""
        values = table.numpy().reshape(-1, 4)[:, :3]
        return self.arrange_image(safe_divide(values, self.coverage.numpy()[:, None]))

    def _find_nearest_pixels(self) -> NDArray[np.int32]:
        """Return, for each pixel of the image, the nearest listed pixel."""
        is_listed = self._pixel_map < self.pixel_count - 1
        _, labels = cv2.distanceTransformWithLabels(
            (~is_listed).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        return self._pixel_map[is_listed][np.asarray(labels) - 1]

    @dr.syntax
    def _trace_mask(self, tracer: Tracer) -> mi.Float:
        """Return the filtered coverage, from more rays wherever the samples disagree."""
        pixels = dr.arange(mi.UInt32, self.pixel_count)
        offsets = upload_table(0.5 + sample_filter_offsets(MASK_RAY_COUNT, MASK_LATTICE_STEP))
        is_edge = (self.coverage > 0) & (self.coverage < 1 - 5e-7)
        hit_count, index = dr.zeros(mi.Float, self.pixel_count), mi.UInt32(0)
        while is_edge & (index < MASK_RAY_COUNT):
            offset = gather_row(offsets, index)
            ray = self._compute_camera_ray(pixels, mi.Point2f(offset.x, offset.y))
            is_hit = tracer.is_occluded(self._camera_position, ray, mi.Float(0.5), is_edge)
            hit_count += dr.select(is_hit, 1.0, 0.0)
            index += 1
        return dr.select(is_edge, hit_count / MASK_RAY_COUNT, dr.round(self.coverage))
