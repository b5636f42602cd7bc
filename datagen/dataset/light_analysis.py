"""The sun, color temperature and appearance of panoramas."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from datagen.geometry.equirect import compute_pixel_angles, direction_to_angles, rotate_panorama
from datagen.transport.sky import Sky
from shadeforge_core.imaging.color import FloatArray, LinearRGB, compute_luminance, to_display
from shadeforge_core.imaging.primaries import REC_709, compute_xyz_matrix
from shadeforge_core.imaging.transforms import resize_image

MIN_SUN_FRACTION = 0.1
TEMPERATURE_RANGE_K = (2000.0, 12000.0)
REC_709_TO_XYZ = compute_xyz_matrix(REC_709)
LAB_WEIGHTS = (1, 2, 2)  # with equal weights, lightness dominates the distance
SORT_ITERATION_COUNT = 24


class Sun(NamedTuple):
    """The strongest small light above the horizon, which may be the moon or a lamp."""

    azimuth_deg: float
    elevation_deg: float
    color: FloatArray
    """Linear RGB, normalized to a maximum of 1."""
    flux_fraction: float
    """Its fraction of the flux of the upper hemisphere."""


def find_sun(sky: Sky) -> Sun | None:
    """Return the strongest peak of `sky`, if it has at least MIN_SUN_FRACTION of the flux."""
    if not len(sky.peak_flux):
        return None
    peak_powers = compute_luminance(sky.peak_flux)
    peak_index = int(peak_powers.argmax())
    total_power = peak_powers.sum() + compute_luminance(sky.smooth_flux).sum()
    flux_fraction = float(peak_powers[peak_index] / total_power)
    if flux_fraction < MIN_SUN_FRACTION:
        return None
    azimuth_deg, elevation_deg = direction_to_angles(sky.peak_rays[peak_index].mean(axis=0))
    flux = sky.peak_flux[peak_index]
    return Sun(float(azimuth_deg), float(elevation_deg), flux / flux.max(), flux_fraction)


def compute_sky_color(sky: Sky) -> FloatArray:
    """Return the total flux of the upper hemisphere, normalized to a maximum of 1."""
    flux = sky.peak_flux.sum(axis=0) + sky.smooth_flux.sum(axis=(0, 1))
    return flux / flux.max(initial=1e-30)


def estimate_temperature_k(color: FloatArray) -> float:
    """Return McCamy's correlated color temperature, clipped to TEMPERATURE_RANGE_K."""
    xyz = REC_709_TO_XYZ @ color + 1e-12
    x, y = xyz[:2] / xyz.sum()
    # Only saturated blues have y < 0.1858, and the cubic is not monotonic beyond these slopes.
    slope = np.clip((x - 0.3320) / max(y - 0.1858, 1e-3), -1.2, 1.2)
    return float(np.clip(np.polyval([-449, 3525, -6823.3, 5520.33], slope), *TEMPERATURE_RANGE_K))


def center_dominant_light(panorama: LinearRGB) -> LinearRGB:
    """Rotate `panorama` so that the luminance-weighted mean azimuth of its sky is 0."""
    height, width = panorama.shape[:2]
    azimuths = np.radians(compute_pixel_angles(width)[0][0])
    resultant = compute_luminance(panorama[: height // 2]).sum(axis=0) @ np.exp(1j * azimuths)
    pixel_deg = 360 / width
    shift_px = round(np.degrees(np.angle(resultant)) / pixel_deg)  # an integer shift does not blur
    return LinearRGB(rotate_panorama(panorama, pixel_deg * shift_px))


def compute_appearance_vector(panorama: LinearRGB) -> FloatArray:
    """Return an 8x4 CIELAB thumbnail as a vector that is invariant to the panorama's rotation."""
    thumbnail = resize_image(to_display(center_dominant_light(panorama)), 8, 4)
    return np.asarray(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2Lab) * LAB_WEIGHTS, np.float32).ravel()


def sort_into_grid(vectors: Sequence[FloatArray], column_count: int) -> NDArray[np.intp]:
    """Return the row-major order of `vectors` in which neighboring cells are similar.

    This is linear assignment sorting (Barthel et al.), initialized with two principal components.
    Each iteration blurs the grid with a smaller sigma, and assigns the vectors to its cells.
    """
    points = np.array(vectors) - np.mean(vectors, axis=0)
    point_count, dimension_count = points.shape
    row_count = -(-point_count // column_count)
    cells = rows, columns = np.divmod(np.arange(point_count), column_count)
    axes = np.resize(np.linalg.svd(points, full_matrices=False)[2], (2, dimension_count))
    x, y = (points @ axes.T).T
    order = linear_sum_assignment(np.outer(rows, y) + np.outer(columns, x), maximize=True)[1]
    for sigma in np.geomspace(max(row_count, column_count) / 3, 0.7, SORT_ITERATION_COUNT):
        grid = np.zeros((row_count, column_count, dimension_count + 1))
        grid[cells] = np.column_stack([points[order], np.ones(point_count)])
        blurred = gaussian_filter(grid, (sigma, sigma, 0), mode="constant")[cells]
        costs = cdist(blurred[:, :-1] / blurred[:, -1:], points, "sqeuclidean")
        order = linear_sum_assignment(costs)[1]
    return order
