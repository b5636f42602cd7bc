"""Perspective views of an equirectangular panorama."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from datagen.geometry.camera import Camera, compute_camera_axes
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.transforms import sample_bilinear


def extract_perspective_view(panorama: LinearRGB, camera: Camera) -> LinearRGB:
    """Apply py360convert's bilinear `e2p`, with a cached sampling grid.

    `panorama` may lack the same number of rows at the top and at the bottom. Only the visible
    pixels are read, so it may be memory-mapped. There is no anti-aliasing: reduce it to
    `compute_matching_panorama_width(camera)` first.
    """
    height, width = panorama.shape[:2]
    columns, rows, visible_rows = _compute_sampling_grid(
        replace(camera, yaw_deg=0.0), width, height
    )
    columns = columns + np.float32((camera.yaw_deg + 180) % 360 / 360 * width - width / 2)
    left, right = int(np.floor(columns.min())), int(columns.max()) + 2
    band = panorama[visible_rows]
    if len(band) * (right - left) > 2 * columns.size:
        # The samples are sparse, so copying the visible pixels would cost more than sampling.
        view = cv2.remap(band, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        return LinearRGB(np.asarray(view, np.float32))
    columns -= left
    crosses_seam = left < 0 or right > width
    window = band.take(np.arange(left, right) % width, 1) if crosses_seam else band[:, left:right]
    return LinearRGB(sample_bilinear(window, columns, rows))


def compute_matching_panorama_width(camera: Camera) -> int:
    """Return the panorama width whose angular resolution matches `camera`, off center too."""
    return 2 * round(1.2 * np.pi * camera.focal_px)


@lru_cache(maxsize=32)
def _compute_sampling_grid(
    camera: Camera, width: int, height: int
) -> tuple[FloatArray, FloatArray, slice]:
    """Return each pixel's source column and row, and the slice that the rows are relative to."""
    from py360convert.utils import xyz2uv  # slow to import

    # Each framed tuple has its own pitch and misses the cache, so only the left half is computed.
    half_width, mirrored_width = (camera.width_px + 1) // 2, camera.width_px // 2
    _, forward, up = compute_camera_axes(0, camera.pitch_deg)
    y = camera.height_px / 2 - 0.5 - np.arange(camera.height_px)[:, None]
    rays = np.empty((3, camera.height_px, half_width), np.float32)  # right, up and forward
    rays[0] = np.arange(half_width) + 0.5 - camera.width_px / 2
    rays[1] = camera.focal_px * forward[2] + y * up[2]
    rays[2] = camera.focal_px * forward[1] + y * up[1]
    pixels_per_radian = np.float32(width / (2 * np.pi))
    right_px, up_px = (
        pixels_per_radian * angle[..., 0] for angle in xyz2uv(rays.transpose(1, 2, 0))
    )
    columns = np.hstack([right_px, -right_px[:, :mirrored_width][:, ::-1]])
    columns += np.float32(width / 2 - 0.5)
    rows = np.float32(height / 2 - 0.5) - np.hstack([up_px, up_px[:, :mirrored_width][:, ::-1]])
    rows = np.clip(rows, 0, height - 1)
    top = int(rows.min())
    return columns, rows - top, slice(top, int(rows.max()) + 2)
