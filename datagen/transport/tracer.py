"""Ray queries against the figure, with alpha textures, through Mitsuba (Embree or OptiX)."""

from __future__ import annotations

from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

from datagen.transport import bsdf
from datagen.transport.atlas import ATLAS_WIDTH
from datagen.transport.backend import (
    gather_row,
    gather_vector,
    make_opaque_float,
    make_opaque_vector,
    pack_table,
    upload_floats,
    upload_indices,
    upload_table,
)
from datagen.transport.scene import MAX_TRANSPARENT_LAYERS, CapturedScene

# Relative to the figure's size: far above float32's rounding error, far below a pixel.
RAY_OFFSET_FRACTION = 1e-5


@dataclass
class Intersection:
    """Where a ray ends. The other fields are undefined unless `is_hit`."""

    is_hit: mi.Bool
    distance_m: mi.Float
    triangle: mi.UInt32
    barycentrics: mi.Point2f


class Tracer:
    """The figure's mesh on the device."""

    def __init__(self, captured: CapturedScene) -> None:
        atlas, vertices = captured.atlas, captured.triangles_m.reshape(-1, 3)
        min_opacity, max_opacity = atlas.compute_ranges(captured.texel_opacity)
        is_visible = max_opacity > 0
        if not is_visible.any():
            raise ValueError("the model is fully transparent")
        self._has_transparency = bool((min_opacity[is_visible] < 1).any())
        lower, upper = np.array([(axis.min(), axis.max()) for axis in vertices.T]).T
        self.size_m = float((upper - lower).max())
        self.ray_offset_m = make_opaque_float(RAY_OFFSET_FRACTION * self.size_m)
        """The distance from a surface at which its rays start."""
        self._bounds = make_opaque_vector(lower), make_opaque_vector(upper)

        vertices = captured.triangles_m[is_visible].reshape(-1, 3)
        faces = np.arange(len(vertices), dtype=np.uint32).reshape(-1, 3)
        mesh = mi.Mesh(
            "figure",
            mi.TensorXu(upload_indices(faces), faces.shape),
            mi.TensorXf(upload_floats(vertices), vertices.shape),
            face_normals=True,
        )
        self._scene = mi.load_dict({"type": "scene", "figure": mesh}, parallel=False)
        self._vertices = upload_table(vertices)
        a, b, c = self._gather_vertices(dr.arange(mi.UInt32, len(faces)))
        normals = dr.cross(b - a, c - a)
        self._normals = pack_table(normals * dr.rsqrt(dr.maximum(dr.squared_norm(normals), 1e-36)))

        self._first_texels = upload_indices(atlas.offsets[is_visible] @ (1, ATLAS_WIDTH))
        self._resolutions = upload_floats(atlas.resolutions[is_visible])
        self._opacity = upload_floats(captured.texel_opacity)
        self._albedo = upload_table(captured.texel_materials.base_color)
        if (gloss := captured.texel_materials.gloss) is not None:
            texels = dr.arange(mi.UInt32, len(gloss))
            reflectance = bsdf.compute_reflectance(
                gather_vector(self._albedo, texels),
                gather_row(upload_table(gloss), texels),
                mi.Float(bsdf.MEAN_COSINE),
            )
            self._albedo = pack_table(reflectance.diffuse_albedo + reflectance.glossy_albedo)
            dr.eval(self._albedo)
        dr.eval(self._normals)

    def get_normal(self, triangle: mi.UInt32, active: mi.Bool) -> mi.Vector3f:
        return gather_vector(self._normals, triangle, active)

    def get_position(
        self, triangle: mi.UInt32, barycentrics: mi.Point2f, active: mi.Bool
    ) -> mi.Vector3f:
        a, b, c = self._gather_vertices(triangle, active)
        return a + barycentrics.x * (b - a) + barycentrics.y * (c - a)

    def get_albedo(
        self, triangle: mi.UInt32, barycentrics: mi.Point2f, active: mi.Bool
    ) -> mi.Vector3f:
        """Return the total albedo: indirect light treats the glossy lobe as diffuse."""
        return gather_vector(self._albedo, self._find_texel(triangle, barycentrics, active), active)

    def intersects_bounds(
        self, origin: mi.Vector3f, direction: mi.Vector3f, margin_m: mi.Float | float = 0.0
    ) -> mi.Bool:
        """Test the ray against the figure's bounding box, enlarged by `margin_m`."""
        slopes, margin_m = dr.rcp(direction + 1e-20), margin_m + self.ray_offset_m
        to_lower = (self._bounds[0] - margin_m - origin) * slopes
        to_upper = (self._bounds[1] + margin_m - origin) * slopes
        entry = dr.maximum(dr.max(dr.minimum(to_lower, to_upper)), 0)
        return entry <= dr.min(dr.maximum(to_lower, to_upper))

    def intersect_first(
        self, origin: mi.Vector3f, direction: mi.Vector3f, active: mi.Bool
    ) -> Intersection:
        """Return the first triangle along the ray, whatever its opacity there."""
        hit = self._scene.ray_intersect_preliminary(mi.Ray3f(origin, direction), active=active)
        return Intersection(hit.is_valid() & active, hit.t, hit.prim_index, hit.prim_uv)

    @dr.syntax
    def intersect(
        self, origin: mi.Vector3f, direction: mi.Vector3f, threshold: mi.Float, active: mi.Bool
    ) -> Intersection:
        """Return the first point at which the transmittance falls to `threshold`.

        With `threshold` uniform in [0, 1), each layer stops the ray with its opacity's probability.
        """
        if dr.hint(not self._has_transparency, mode="scalar"):
            result = self.intersect_first(origin, direction, active)
        else:
            result = dr.zeros(Intersection, dr.width(origin, direction, active))
            transmittance, start_m, layer = mi.Float(1), mi.Float(0), mi.UInt32(0)
            is_tracing = mi.Bool(active)
            while is_tracing:
                result = self.intersect_first(origin + start_m * direction, direction, is_tracing)
                result.distance_m += start_m
                texel = self._find_texel(result.triangle, result.barycentrics, result.is_hit)
                transmittance *= 1 - dr.gather(mi.Float, self._opacity, texel, result.is_hit)
                start_m = result.distance_m + self.ray_offset_m
                layer += 1
                is_tracing = result.is_hit & (transmittance > threshold)
                is_tracing &= layer <= MAX_TRANSPARENT_LAYERS
        return result

    def is_occluded(
        self,
        origin: mi.Vector3f,
        direction: mi.Vector3f,
        threshold: mi.Float,
        active: mi.Bool,
        coherent: bool = True,
    ) -> mi.Bool:
        """Test whether the transmittance along the whole ray is at most `threshold`."""
        if self._has_transparency:
            return self.intersect(origin, direction, threshold, active).is_hit
        return self._scene.ray_test(mi.Ray3f(origin, direction), coherent, active=active) & active

    def _gather_vertices(
        self, triangle: mi.UInt32, active: mi.Bool | bool = True
    ) -> list[mi.Vector3f]:
        return [gather_vector(self._vertices, 3 * triangle + vertex, active) for vertex in range(3)]

    def _find_texel(
        self, triangle: mi.UInt32, barycentrics: mi.Point2f, active: mi.Bool
    ) -> mi.UInt32:
        """Return the row-major index of a texel in the layout that `Atlas` defines."""
        resolution = dr.gather(mi.Float, self._resolutions, triangle, active)
        column = dr.clip(dr.floor(barycentrics.x * resolution), 0, resolution - 1)
        row = dr.clip(dr.floor(barycentrics.y * resolution), 0, resolution - 1 - column)
        first_texel = dr.gather(mi.UInt32, self._first_texels, triangle, active)
        return first_texel + mi.UInt32(mi.Int32(row * ATLAS_WIDTH + column))
