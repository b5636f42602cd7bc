"""Ground shadow coordinates: the lower half of a panorama taken from above the figure's feet.

Cells grow with distance, as the sun's penumbra does. The map extends to the horizon, so no shadow
is clipped.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from datagen.geometry.camera import RenderCamera
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.transforms import Matrix, sample_bilinear

VIEWPOINT_HEIGHT_FRACTION = 0.75  # of the figure's size
MIN_ROW_COUNT = 60
ASPECT_RATIO = 3.6


@dataclass(frozen=True)
class ShadowMap:
    """Rows run from the horizon to the origin. The center column points away from the camera."""

    viewpoint_height_m: float
    row_count: int
    column_count: int

    @classmethod
    def from_camera(cls, render_camera: RenderCamera, frame_px: tuple[int, int]) -> Self:
        """Return the map of a render (`render.framing`) in a dataset of size `frame_px`."""
        size_m = max(render_camera.size_px) * render_camera.distance_m / render_camera.focal_px
        if render_camera.view:
            size_m = render_camera.view.subject_size_m
        row_count = max(MIN_ROW_COUNT, round(frame_px[1] / 30) * 10)
        return cls(VIEWPOINT_HEIGHT_FRACTION * size_m, row_count, round(ASPECT_RATIO * row_count))

    def compute_radii_m(self) -> FloatArray:
        """Return each row's distance from the origin."""
        nadir_angles = np.pi / 2 * (1 - (np.arange(self.row_count) + 0.5) / self.row_count)
        return (self.viewpoint_height_m * np.tan(nadir_angles)).astype(np.float32)

    def compute_points_m(self, height_m: float) -> FloatArray:
        """Return the cell centers at Z = `height_m`, with shape (row_count * column_count, 3)."""
        azimuths = 2 * np.pi * ((np.arange(self.column_count) + 0.5) / self.column_count - 0.5)
        radii_m = self.compute_radii_m()
        x = np.outer(radii_m, np.sin(azimuths)).ravel()
        y = np.outer(radii_m, np.cos(azimuths)).ravel()
        return np.stack([x, y, np.full_like(x, height_m)], 1).astype(np.float32)

    def filter_near_pole(self, layer: FloatArray) -> FloatArray:
        """Denoise the narrow cells near the origin with a box filter of a square footprint."""
        cell_length_m = self.viewpoint_height_m * np.pi / 2 / self.row_count
        circumferences_m = 2 * np.pi * self.compute_radii_m()
        half_widths = (cell_length_m * self.column_count / circumferences_m / 2).astype(int)
        filtered = layer.copy()
        for row in np.flatnonzero(half_widths).tolist():
            margin = min(int(half_widths[row]), self.column_count // 2)
            wrapped = np.concatenate([layer[row, -margin:], layer[row], layer[row, :margin]])
            filtered[row] = cv2.blur(wrapped[None], (2 * margin + 1, 1))[0, margin:-margin]
        return filtered

    def project_to_view(
        self, layer: FloatArray, ground_homography: Matrix, size: tuple[int, int]
    ) -> FloatArray:
        """Resample `layer` into a view of `size`; `ground_homography` maps ground to its pixels."""
        width, height = size
        view = np.zeros((height, width, 3), np.float32)
        view_to_ground = np.linalg.inv(ground_homography).astype(np.float32)
        # The camera has no roll, so the horizon is a row.
        center_column = np.stack(np.broadcast_arrays(width / 2, np.arange(height), 1))
        is_below_horizon = view_to_ground[2] @ center_column > 0
        if not is_below_horizon.any():
            return view
        top = int(is_below_horizon.argmax())
        # The ground is foreshortened, so it is supersampled twice vertically.
        u = np.arange(width, dtype=np.float32) + np.float32(0.5)
        v = np.arange(top + 0.25, height, 0.5, dtype=np.float32)[:, None]
        x, y, w = (a * u + (b * v + c) for a, b, c in view_to_ground)
        columns = np.arctan2(x, y) * np.float32(self.column_count / (2 * np.pi))
        columns += np.float32(self.column_count / 2 - 0.5)
        depression = np.arctan2(np.float32(self.viewpoint_height_m) * w, np.sqrt(x * x + y * y))
        rows = depression * np.float32(self.row_count / (np.pi / 2)) - np.float32(0.5)
        samples = sample_bilinear(layer, columns, rows.clip(0, self.row_count - 1))
        cv2.addWeighted(samples[::2], 0.5, samples[1::2], 0.5, 0, view[top:])
        return view
