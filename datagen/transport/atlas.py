"""A texture layout that gives every triangle its own texels, independent of the model's UVs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shadeforge_core.imaging.color import FloatArray

ATLAS_WIDTH = 512
MAX_RESOLUTION = 128

type IndexArray = NDArray[np.int64]


@dataclass(frozen=True)
class Atlas:
    """Triangle n owns the texels `offsets[n] + (i, j)` with `i + j < resolutions[n]`."""

    resolutions: IndexArray
    offsets: IndexArray
    """(triangle, 2): column and row."""

    @classmethod
    def pack(cls, requested_resolutions: NDArray[np.floating]) -> Self:
        """Round resolutions to powers of two, and shelf-pack each resolution separately."""
        exponents = np.rint(np.log2(np.clip(requested_resolutions, 1, MAX_RESOLUTION)))
        resolutions = 2 ** exponents.astype(np.int64)
        offsets, top = np.empty((len(resolutions), 2), np.int64), 0
        for resolution in np.unique(resolutions).tolist():
            triangles = np.flatnonzero(resolutions == resolution)
            shelves, slots = np.divmod(np.arange(len(triangles)), ATLAS_WIDTH // resolution)
            offsets[triangles] = np.stack([slots * resolution, top + shelves * resolution], 1)
            top += (shelves[-1] + 1) * resolution
        return cls(resolutions, offsets)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in texels."""
        return ATLAS_WIDTH, int((self.offsets[:, 1] + self.resolutions).max())

    def compute_uvs(self) -> FloatArray:
        """Return (triangle, vertex, 2) UVs that put texel centers on sub-triangle centroids."""
        extents = self.resolutions[:, None, None] * np.array([[0, 0], [1, 0], [0, 1]])
        return ((self.offsets[:, None] + 1 / 6 + extents) / self.size).astype(np.float32)

    def compute_ranges(self, channel: NDArray[np.floating]) -> tuple[FloatArray, FloatArray]:
        """Return the minimum and the maximum of a texture `channel` on each triangle."""
        minima, maxima = np.empty((2, len(self.resolutions)), np.float32)
        for triangles, texels in self._group_texels():
            values = channel[texels]
            minima[triangles], maxima[triangles] = values.min(axis=1), values.max(axis=1)
        return minima, maxima

    def distribute_values(self, values: FloatArray) -> FloatArray:
        """Return a texture that divides each triangle's value equally among its texels."""
        texture = np.zeros(self.size[::-1], np.float32)
        for triangles, (rows, columns) in self._group_texels():
            texture[rows, columns] = values[triangles, None] / rows.shape[1]
        return texture

    def _group_texels(self) -> Iterator[tuple[IndexArray, tuple[IndexArray, IndexArray]]]:
        """Yield the triangles of each resolution, and their (triangle, texel) rows and columns."""
        for resolution in np.unique(self.resolutions).tolist():
            triangles, steps = np.flatnonzero(self.resolutions == resolution), np.arange(resolution)
            i, j = np.nonzero(np.add.outer(steps, steps) < resolution)
            yield triangles, (self.offsets[triangles, 1:] + j, self.offsets[triangles, :1] + i)


def compute_triangle_sizes(triangles: NDArray[np.floating]) -> FloatArray:
    """Return the leg length of a right isosceles triangle with each triangle's area."""
    edges = triangles[:, 1:] - triangles[:, :1]
    return np.sqrt(np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1))
