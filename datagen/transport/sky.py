"""Decomposition of a panorama into a few compact lights (peaks) and a smooth residual."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datagen.geometry.camera import compute_camera_axes
from datagen.geometry.equirect import (
    angles_to_direction,
    compute_pixel_angles,
    compute_pixel_solid_angles,
    direction_to_angles,
)
from datagen.transport.tiles import AZIMUTH_BIN_COUNT, SKY_RING_COUNT
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.transforms import resize_image

PEAK_CONTRAST = 8.0  # threshold, in multiples of the upper hemisphere's mean radiance
PEAK_RADIUS_DEG = 6.0
# Below these fractions of the total flux, blurring a light over its tile causes no visible error.
MIN_PEAK_FRACTION, MIN_BOUNCED_PEAK_FRACTION = 0.025, 0.15
MAX_PEAKS = 12
RAYS_PER_PEAK = 64


class Sky(NamedTuple):
    """The upper hemisphere of a panorama. Flux is radiance x solid angle, per color channel.

    The field names are the keys of sky.npz.
    """

    smooth_flux: FloatArray
    """(ring, degree of azimuth, 3)."""
    peak_flux: FloatArray
    """(peak, 3)."""
    peak_rays: FloatArray
    """(peak, ray, 3): unit vectors distributed like the peak's flux, which define its penumbra."""

    def is_valid(self) -> bool:
        """Check shapes, dtypes and finiteness, because the kernels do no bounds checking."""
        peak_count = len(self.peak_flux)
        shapes = (
            (SKY_RING_COUNT, AZIMUTH_BIN_COUNT, 3),
            (peak_count, 3),
            (peak_count, RAYS_PER_PEAK, 3),
        )
        return all(
            (array.shape, array.dtype) == (shape, np.float32) and np.isfinite(array).all()
            for array, shape in zip(self, shapes, strict=True)
        )

    def rotate_peak_rays(self, yaw_deg: int) -> FloatArray:
        """Return `peak_rays` in the frame whose +Y axis has the azimuth `yaw_deg`."""
        return (self.peak_rays @ compute_camera_axes(yaw_deg).T).astype(np.float32)

    def merge_weak_lights(self) -> "Sky":
        """Move weak peaks into the smooth residual, which suffices for indirect light."""
        powers = self.peak_flux.sum(axis=1)
        is_weak = powers < MIN_BOUNCED_PEAK_FRACTION * (powers.sum() + self.smooth_flux.sum())
        azimuths, elevations = direction_to_angles(self.peak_rays[is_weak])
        rings = ((90 - elevations) / 90 * SKY_RING_COUNT).astype(int).clip(0, SKY_RING_COUNT - 1)
        azimuth_bins = (azimuths + 180).astype(int) % AZIMUTH_BIN_COUNT
        flux = self.smooth_flux.copy()
        np.add.at(flux, (rings, azimuth_bins), self.peak_flux[is_weak, None] / RAYS_PER_PEAK)
        return Sky(flux, self.peak_flux[~is_weak], self.peak_rays[~is_weak])


class Lighting(NamedTuple):
    sky: Sky
    yaw_deg: int
    """The sky's azimuth behind the figure."""
    floor_albedo: FloatArray


def split_sky(panorama: LinearRGB) -> Sky:
    """Extract up to MAX_PEAKS peaks, strongest first. The total flux is conserved."""
    width = panorama.shape[1]
    row_count = width // 4
    solid_angles = compute_pixel_solid_angles(width)[:row_count]
    flux = (panorama[:row_count] * solid_angles[..., None]).astype(np.float32)
    power = flux[..., 0] + flux[..., 1] + flux[..., 2]  # several times as fast as sum()
    total_power = power.sum(dtype=np.float64)
    excess = power - PEAK_CONTRAST * total_power / (2 * np.pi) * solid_angles
    rows, columns = np.nonzero(excess > 0)
    weights = excess[rows, columns]
    azimuths, elevations = (angles.ravel() for angles in compute_pixel_angles(width))
    directions = angles_to_direction(azimuths[columns], elevations[rows])
    rng = np.random.default_rng(0)
    peak_flux: list[NDArray[np.floating]] = []
    peak_rays = []
    while len(peak_flux) < MAX_PEAKS and weights.any():
        cluster = _find_strongest_cluster(directions, weights)
        if weights[cluster].sum() < MIN_PEAK_FRACTION * total_power:
            break
        pixels = rows[cluster], columns[cluster]
        extracted_flux = flux[pixels] * (weights[cluster] / power[pixels])[:, None]
        flux[pixels] -= extracted_flux
        peak_flux.append(extracted_flux.sum(axis=0))
        samples = _sample_stratified(weights[cluster], RAYS_PER_PEAK)
        jitter_deg = rng.uniform(-0.5, 0.5, (2, RAYS_PER_PEAK)) * 360 / width
        peak_rays.append(
            angles_to_direction(
                azimuths[pixels[1][samples]] + jitter_deg[0],
                elevations[pixels[0][samples]] + jitter_deg[1],
            )
        )
        weights[cluster] = 0
    return Sky(
        _rebin_flux(flux),
        np.array(peak_flux, np.float32).reshape(-1, 3),
        np.array(peak_rays, np.float32).reshape(-1, RAYS_PER_PEAK, 3),
    )


def _sample_stratified(weights: NDArray[np.floating], sample_count: int) -> NDArray[np.intp]:
    """Return `sample_count` indices, distributed in proportion to `weights`."""
    cumulative = np.cumsum(weights)
    return cumulative.searchsorted((np.arange(sample_count) + 0.5) / sample_count * cumulative[-1])


def _find_strongest_cluster(
    directions: NDArray[np.floating], weights: NDArray[np.floating]
) -> NDArray[np.bool_]:
    centers = directions[np.unique(_sample_stratified(weights, 128))]
    is_member = centers @ directions.T > np.cos(np.radians(PEAK_RADIUS_DEG))
    return is_member[np.argmax(is_member @ weights)] & (weights > 0)


def _rebin_flux(flux: FloatArray) -> FloatArray:
    """Sum per-pixel `flux` into (ring, degree of azimuth) bins."""
    if flux.shape[1] < AZIMUTH_BIN_COUNT:  # area averaging can only downscale
        factor = -(-AZIMUTH_BIN_COUNT // flux.shape[1])
        flux = np.repeat(np.repeat(flux, factor, axis=0), factor, axis=1) / factor**2
    pixels_per_bin = flux.shape[0] * flux.shape[1] / (AZIMUTH_BIN_COUNT * SKY_RING_COUNT)
    return resize_image(flux, AZIMUTH_BIN_COUNT, SKY_RING_COUNT) * np.float32(pixels_per_bin)
