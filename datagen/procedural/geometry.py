"""A scene's geometry: unconnected triangles, each with a color and a material type."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from shadeforge_core.imaging.color import Float64Array

UP = np.array([0.0, 0.0, 1.0])


class MaterialType(IntEnum):
    DIFFUSE = 0
    GROUND = 1
    """Modulated by noise, with a specular component."""
    LEAF = 2
    """Transmits as much light as it reflects."""
    EMISSIVE = 3
    """The color is a radiance."""


class TriangleSoup:
    def __init__(self) -> None:
        self._batches: list[tuple[Float64Array, Float64Array, Float64Array]] = []

    def to_arrays(self) -> tuple[Float64Array, ...]:
        """Return vertices (n, 3, 3) in meters, colors (n, 3) and material types (n,)."""
        return tuple(map(np.concatenate, zip(*self._batches, strict=True)))

    def add_triangles(
        self,
        vertices: Float64Array,
        color: ArrayLike,
        material: MaterialType = MaterialType.DIFFUSE,
    ) -> None:
        """Add `vertices` (..., 3, 3), with one `color` in total or one per triangle."""
        colors = np.broadcast_to(color, vertices.shape[:-1]).reshape(-1, 3)
        self._batches.append((vertices.reshape(-1, 3, 3), colors, np.full(len(colors), material)))

    def add_grid(
        self, grid: Float64Array, color: ArrayLike, material: MaterialType = MaterialType.DIFFUSE
    ) -> None:
        """Triangulate `grid` (rows, columns, 3), with one `color` in total or one per cell."""
        first, opposite = grid[:-1, :-1], grid[1:, 1:]
        self.add_triangles(np.stack([first, grid[1:, :-1], opposite], 2), color, material)
        self.add_triangles(np.stack([first, opposite, grid[:-1, 1:]], 2), color, material)

    def add_prism(
        self,
        base: Float64Array,
        height_m: float,
        color: ArrayLike,
        top_scale: float = 1.0,
        material: MaterialType = MaterialType.DIFFUSE,
    ) -> None:
        """Extrude the closed polygon `base` by `height_m`, scaling its top by `top_scale`."""
        center = base[:-1].mean(0)
        profile = (0, 0), (1, 0), (top_scale, height_m), (0, height_m)
        rings = [center + scale * (base - center) + z_m * UP for scale, z_m in profile]
        self.add_grid(np.stack(rings), color, material)


def make_rectangle(
    center: Float64Array, half_size_m: ArrayLike, quarter_turns: float = 0.0
) -> Float64Array:
    """Return a horizontal rectangle as a closed polygon (5, 3), rotated by `quarter_turns`."""
    x, y = np.broadcast_to(half_size_m, 2)
    corners = x * np.array([1, -1, -1, 1, 1]) + 1j * y * np.array([1, 1, -1, -1, 1])
    corners = corners * 1j**quarter_turns
    return center + np.stack([corners.real, corners.imag, np.zeros(5)], 1)
