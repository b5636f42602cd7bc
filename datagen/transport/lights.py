"""A batch of lightings on the device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import drjit as dr
import mitsuba as mi
import numpy as np

from datagen.transport.backend import (
    gather_vector,
    round_up,
    upload_floats,
    upload_indices,
    upload_table,
)
from datagen.transport.sky import RAYS_PER_PEAK, Lighting
from datagen.transport.tiles import AZIMUTH_BIN_COUNT, SKY_RINGS, SKY_TILE_COUNT, SOLID_ANGLES
from shadeforge_core.imaging.color import FloatArray

COLUMN_GROUP_SIZE = 16
"""Matrices have 3 columns per lighting, padded to a multiple of this."""


class LightingBatch:
    """The tile radiances and the peaks of several lightings, rotated into the figure's frame."""

    def __init__(self, lightings: Sequence[Lighting]) -> None:
        self.count = len(lightings)
        self.column_count = round_up(3 * self.count, COLUMN_GROUP_SIZE)
        self.host_radiance = np.zeros((SKY_TILE_COUNT, self.column_count), np.float32)
        self.host_radiance[:, : 3 * self.count] = compute_tile_radiance(lightings)
        self.tile_radiance = mi.TensorXf(
            upload_floats(self.host_radiance), self.host_radiance.shape
        )
        self.floor_albedo = upload_table(np.stack([item.floor_albedo for item in lightings]))

        skies = [lighting.sky for lighting in lightings]
        peak_counts = [len(sky.peak_flux) for sky in skies]
        self.peak_count = sum(peak_counts)
        self.peak_lightings = np.repeat(np.arange(self.count), peak_counts)
        self.peak_flux = np.concatenate([sky.peak_flux for sky in skies])
        rays = np.concatenate([sky.rotate_peak_rays(yaw_deg) for sky, yaw_deg, _ in lightings])
        self.peak_directions = rays.mean(axis=1)
        """Shorter than 1 for extended lights."""
        total_flux = np.array([sky.smooth_flux.sum() + sky.peak_flux.sum() for sky in skies])
        self.peak_fractions = self.peak_flux.sum(axis=1) / total_flux[self.peak_lightings]
        self._peak_offsets = upload_indices(np.cumsum([0, *peak_counts]))
        self._rays = upload_peak_table(rays.reshape(-1, 3))
        self._directions = upload_peak_table(self.peak_directions)
        self._intensities = upload_peak_table(self.peak_flux / np.pi)

    def get_peak_range(self, lighting: mi.UInt32) -> tuple[mi.UInt32, mi.UInt32]:
        return (
            dr.gather(mi.UInt32, self._peak_offsets, lighting),
            dr.gather(mi.UInt32, self._peak_offsets, lighting + 1),
        )

    def get_direction(self, peak: mi.UInt32) -> mi.Vector3f:
        return gather_vector(self._directions, peak)

    def get_intensity(self, peak: mi.UInt32) -> mi.Vector3f:
        """Return the shading of a white surface that faces `peak`."""
        return gather_vector(self._intensities, peak)

    def sample_direction(self, peak: mi.UInt32, fixed_point: mi.UInt32) -> mi.Vector3f:
        """Map a 0.32 fixed-point number to a direction toward `peak`."""
        return gather_vector(
            self._rays, peak * RAYS_PER_PEAK + fixed_point // (2**32 // RAYS_PER_PEAK)
        )


def upload_peak_table(vectors: FloatArray) -> mi.Float:
    """Append a row, so that a batch without peaks runs the same kernels."""
    return upload_table(np.pad(vectors, ((0, 1), (0, 0))))


def compute_tile_radiance(lightings: Sequence[Lighting]) -> FloatArray:
    """Return the smooth sky's mean radiance as (sky tile, 3 columns per lighting)."""
    flux = np.concatenate(
        [np.roll(sky.smooth_flux, -yaw_deg, axis=1) for sky, yaw_deg, _ in lightings], axis=2
    )
    tile_flux = np.vstack(
        [
            _get_bin_overlaps(tile_count) @ flux[ring]
            for ring, (*_, tile_count) in enumerate(SKY_RINGS)
        ]
    )
    return tile_flux / SOLID_ANGLES[:SKY_TILE_COUNT, None]


@cache
def _get_bin_overlaps(tile_count: int) -> FloatArray:
    """Return the fraction of each azimuth bin that lies in each tile of a ring: (tile, bin)."""
    edges = np.linspace(0, AZIMUTH_BIN_COUNT, tile_count + 1)[:, None]
    return np.diff(np.clip(edges - np.arange(AZIMUTH_BIN_COUNT), 0, 1), axis=0).astype(np.float32)
