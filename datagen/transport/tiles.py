"""A partition of the sphere of directions into rings of tiles."""

import itertools

import numpy as np

from shadeforge_core.imaging.color import FloatArray

SKY_RING_COUNT, FLOOR_RING_COUNT = 10, 6
AZIMUTH_BIN_COUNT = 360
# Lamps and windows are mostly below this elevation, so the rings there have twice as many tiles.
FINE_ELEVATION_DEG = 27


def _build_rings(ring_count: int, sign: int) -> list[tuple[float, float, int]]:
    """Return (minimum z, maximum z, tile count) for a hemisphere's rings, from pole to horizon."""
    rings: list[tuple[float, float, int]] = []
    for start_deg, end_deg in itertools.pairwise(np.linspace(90, 0, ring_count + 1) * sign):
        elevation_deg = (start_deg + end_deg) / 2
        density = 2 if 0 < elevation_deg < FINE_ELEVATION_DEG else 1
        min_z, max_z = sorted(np.sin(np.radians([start_deg, end_deg])))
        tile_count = round(density * 4 * ring_count * np.cos(np.radians(elevation_deg)))
        rings.append((min_z, max_z, tile_count))
    return rings


SKY_RINGS, FLOOR_RINGS = _build_rings(SKY_RING_COUNT, 1), _build_rings(FLOOR_RING_COUNT, -1)
SKY_TILE_COUNT = sum(tile_count for *_, tile_count in SKY_RINGS)
TILES = np.array(
    [
        (min_z, max_z - min_z, 2 * np.pi * (index / tile_count - 0.5), 2 * np.pi / tile_count)
        for min_z, max_z, tile_count in SKY_RINGS + FLOOR_RINGS
        for index in range(tile_count)
    ]
)
"""Minimum z, z extent, minimum azimuth and azimuth extent. The sky tiles come first."""
SOLID_ANGLES = (TILES[:, 1] * TILES[:, 3]).astype(np.float32)


def _compute_mean_directions() -> FloatArray:
    min_z, z_extent, min_azimuth, azimuth_extent = TILES.T
    heights = min_z + z_extent * np.linspace(0, 1, 129)[1::2, None]
    radius = np.sqrt(1 - heights**2).mean(axis=0) * np.sinc(azimuth_extent / (2 * np.pi))
    azimuth = min_azimuth + azimuth_extent / 2
    components = radius * np.sin(azimuth), radius * np.cos(azimuth), min_z + z_extent / 2
    return np.stack(components, axis=1).astype(np.float32)


MEAN_DIRECTIONS = _compute_mean_directions()
"""(tile, 3), slightly shorter than 1."""
