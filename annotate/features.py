"""Exposure normalization, the grid of cells below the horizon, and color features of each cell.

A normalized panorama is WORKING_WIDTH_PX wide, and its ground is exposed to middle gray.
Cells are one degree square, and cover the elevations from 0 down to BOTTOM_DEG.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from shadeforge_core.imaging.color import MIDDLE_GRAY, FloatArray, LinearRGB, compute_luminance
from shadeforge_core.imaging.transforms import resize_image

WORKING_WIDTH_PX = 1080
PX_PER_DEG = WORKING_WIDTH_PX // 360
BOTTOM_DEG = -42
ROW_COUNT, COLUMN_COUNT = -BOTTOM_DEG, 360
FLOOR_BOTTOM_DEG = -70
# In natural logs of radiance. Smooth sand has a detail of 0.009; .hdr quantization gives 0.002.
MIN_DETAIL = 0.004
MIN_HORIZON_CONTRAST = 0.15
# Shadows change brightness far more than hue, so the hue channels have the larger weights.
DESCRIPTOR_WEIGHTS = np.array([0.7, 1, 1, 0.7, 0.7], np.float32)


def compute_ground_gain(panorama: LinearRGB) -> float:
    """Return the gain that maps the median luminance of the cells to MIDDLE_GRAY."""
    height = len(panorama)
    stride = max(1, height // 256)
    rows = slice(height // 2, height * (90 - BOTTOM_DEG) // 180 + 1, stride)
    median = np.median(compute_luminance(panorama[rows, ::stride]))
    # If the lower hemisphere is black, expose for the sky.
    return MIDDLE_GRAY / float(median or panorama[::stride, ::stride].mean() or 1.0)


def normalize_panorama(panorama: LinearRGB) -> LinearRGB:
    resized = LinearRGB(resize_image(panorama, WORKING_WIDTH_PX, WORKING_WIDTH_PX // 2))
    return LinearRGB(resized * np.float32(compute_ground_gain(resized)))


def crop_elevations(image: FloatArray, top_deg: int, bottom_deg: int) -> FloatArray:
    """Return the rows between two elevations of an image that is WORKING_WIDTH_PX wide."""
    return image[(90 - top_deg) * PX_PER_DEG : (90 - bottom_deg) * PX_PER_DEG]


def compute_cell_angles() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the azimuths (1, column) and elevations (row, 1) of the cell centers, in degrees."""
    azimuths = np.linspace(-179.5, 179.5, COLUMN_COUNT)
    elevations = np.linspace(-0.5, 0.5 - ROW_COUNT, ROW_COUNT)
    return azimuths[None], elevations[:, None]


def resize_to_cells(values: FloatArray) -> FloatArray:
    """Interpolate a coarser grid onto the cells, wrapping at the seam."""
    tiled = resize_image(np.tile(values, 3), 3 * COLUMN_COUNT, ROW_COUNT)
    return np.split(tiled, 3, axis=1)[1]


def blur_wrapped(image: FloatArray, sigma_x: float, sigma_y: float) -> FloatArray:
    """Apply a Gaussian blur that wraps at the seam."""
    margin = int(4 * sigma_x) + 1
    padded = np.concatenate([image[:, -margin:], image, image[:, :margin]], axis=1)
    blurred = cv2.GaussianBlur(padded, (0, 0), sigma_x, sigmaY=sigma_y)
    return np.asarray(blurred[:, margin:-margin], np.float32)


def is_pure_sky(normalized: LinearRGB) -> bool:
    """Return True if the lower hemisphere is black, or has neither texture nor a horizon edge."""
    sky_median = np.median(crop_elevations(normalized, 40, 0))
    if np.median(crop_elevations(normalized, 0, BOTTOM_DEG)) <= 1e-4 * sky_median:
        return True
    log_radiance = np.log(normalized + 1e-3)
    ground = crop_elevations(log_radiance, -5, BOTTOM_DEG).mean(-1)
    band_pass = blur_wrapped(ground, 0.7, 0.7) - blur_wrapped(ground, 3, 3)
    detail = np.quantile(np.abs(band_pass)[9:-9], 0.75)
    horizon = crop_elevations(log_radiance, 10, -10)
    horizon_contrast = np.median(np.abs(horizon[2:] - horizon[:-2]).max(axis=(0, 2)))
    return bool(detail < MIN_DETAIL and horizon_contrast < MIN_HORIZON_CONTRAST)


def extract_color_features(normalized: LinearRGB) -> FloatArray:
    """Return edges, and distances to the floor below the camera, as (row, column, feature)."""
    log_radiance = np.log(crop_elevations(normalized, 0, FLOOR_BOTTOM_DEG) + 0.01)
    red, green, blue = np.moveaxis(log_radiance, -1, 0)
    brightness = (red + green + blue) / 3
    gradient_x = np.abs(np.roll(brightness, 1, axis=1) - np.roll(brightness, -1, axis=1))
    gradient_y = np.abs(np.diff(brightness, axis=0, prepend=brightness[:1]))
    hues = 3 * (red - blue), 3 * (2 * green - red - blue)
    channels = np.stack([brightness, *hues, gradient_x, gradient_y], -1)
    channels = resize_image(channels, COLUMN_COUNT, -FLOOR_BOTTOM_DEG)
    descriptors = _compute_descriptors(blur_wrapped(channels, 1.0, 0.6))
    context = _compute_descriptors(blur_wrapped(channels, 4.0, 1.5))[:ROW_COUNT]
    cells, floor = descriptors[:ROW_COUNT], descriptors[35::5, ::12].reshape(-1, 5)

    distances = cdist((cells * DESCRIPTOR_WEIGHTS).reshape(-1, 5), floor * DESCRIPTOR_WEIGHTS)
    ranked_distances = np.sort(distances.astype(np.float32))[:, [2, 20, 100]]
    log_distances = np.log(ranked_distances.reshape(ROW_COUNT, COLUMN_COUNT, -1) + 0.1)
    offsets = cells - np.median(floor, axis=0)
    edges = np.abs(cells - descriptors[2 : ROW_COUNT + 2])
    anisotropy = cells[..., 3:4] - cells[..., 4:]
    local = np.concatenate([log_distances, edges, np.abs(offsets), anisotropy, cells[..., 3:]], -1)
    # Ground is usually connected to the floor below the camera, with no obstacle in between.
    path_maximum = np.maximum.accumulate(local[::-1], axis=0)[::-1]
    elevations = np.broadcast_to(compute_cell_angles()[1][..., None], (*cells.shape[:2], 1))
    features = [local, blur_wrapped(local, 6, 2), blur_wrapped(path_maximum, 2, 0.5)]
    features += [offsets, context, np.log(2 - elevations)]
    return np.concatenate(features, -1, dtype=np.float32)


def _compute_descriptors(channels: FloatArray) -> FloatArray:
    """Return brightness, two hues, and the log of the gradient along each axis."""
    return np.concatenate([channels[..., :3], np.log(channels[..., 3:] + 0.01)], -1)
