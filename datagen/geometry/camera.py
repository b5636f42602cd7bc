"""The two pinhole cameras: one views a panorama from its center, the other renders a figure."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt

from shadeforge_core.config import OMIT_IF_NONE, FrozenModel
from shadeforge_core.imaging.transforms import Matrix, apply_homography

CAMERA_HEIGHT_M = 1.4
FIGURE_FRACTION = 410 / 480
MARGIN_PX = 2  # the pixel filter's radius is 1.5 px


def compute_camera_axes(yaw_deg: float, pitch_deg: float = 0.0) -> Matrix:
    """Return the right, forward and up vectors as rows."""
    # Scalar math is several times as fast as `angles_to_direction`, and placement calls this often.
    rows = []
    for angles_deg in ((yaw_deg + 90, 0.0), (yaw_deg, pitch_deg), (yaw_deg, pitch_deg + 90)):
        azimuth, elevation = map(math.radians, angles_deg)
        radius = math.cos(elevation)
        rows.append((math.sin(azimuth) * radius, math.cos(azimuth) * radius, math.sin(elevation)))
    return np.array(rows)


@dataclass(frozen=True)
class Camera:
    """A camera at the center of a panorama."""

    width_px: int
    height_px: int
    fov_x_deg: float
    """Horizontal field of view, between the outer edges of the image."""
    yaw_deg: float = 0.0
    """Azimuth of the image center."""
    pitch_deg: float = 0.0
    """Elevation of the image center."""

    @property
    def size_px(self) -> tuple[int, int]:
        return self.width_px, self.height_px

    @property
    def focal_px(self) -> float:
        return self.width_px / 2 / math.tan(math.radians(self.fov_x_deg) / 2)

    @property
    def fov_y_deg(self) -> float:
        return float(2 * np.degrees(np.arctan(self.height_px / 2 / self.focal_px)))

    @property
    def intrinsics(self) -> Matrix:
        """Maps (right, down, forward) to homogeneous pixel coordinates."""
        focal_px = self.focal_px
        return np.array(
            [[focal_px, 0, self.width_px / 2], [0, focal_px, self.height_px / 2], [0, 0, 1]]
        )

    @cached_property
    def projection(self) -> Matrix:
        """Maps a direction to homogeneous pixel coordinates, with pixel centers at +0.5."""
        axes = compute_camera_axes(self.yaw_deg, self.pitch_deg)
        return self.intrinsics[:, [0, 2, 1]] * (1, 1, -1) @ axes

    def project(self, directions: Matrix) -> Matrix:
        """Return the pixel (x, y) of directions in front of the camera."""
        return apply_homography(self.projection, directions)


class ViewRange(FrozenModel):
    """The views that a render was made for. They share its viewpoint."""

    fov_x_deg: Annotated[float, Field(gt=0, lt=180)]
    yaw_range_deg: tuple[float, float]
    """Relative to the azimuth of the figure."""
    pitch_range_deg: tuple[float, float]
    subject_size_m: PositiveFloat
    """The larger of the figure's width and height, including what the crop cuts off."""


class RenderCamera(FrozenModel):
    """A level camera at (0, -distance_m, height_m) that looks along +Y at the origin.

    Its lens is shifted, and its image is cropped to the figure. Shards store it as `framing`.
    """

    distance_m: PositiveFloat
    focal_px: PositiveFloat
    width_px: PositiveInt
    height_px: PositiveInt
    axis_px: tuple[float, float]
    """The principal point in the cropped image. Its row is the horizon."""
    corner_px: tuple[int, int]
    """Left and top of the crop in the full frame."""
    height_m: Annotated[PositiveFloat, Field(exclude_if=lambda value: value == CAMERA_HEIGHT_M)] = (
        CAMERA_HEIGHT_M
    )
    view: Annotated[ViewRange | None, OMIT_IF_NONE] = None
    """Set in a framed dataset. Otherwise the render may be placed at other distances."""

    @property
    def size_px(self) -> tuple[int, int]:
        return self.width_px, self.height_px

    @property
    def position_m(self) -> NDArray[np.float64]:
        return np.array([0.0, -self.distance_m, self.height_m])

    @property
    def upright_plane_homography(self) -> Matrix:
        """Maps pixel (x, y, 1) to (meters right, meters above the ground, 1) in the plane Y = 0."""
        pixel_m = self.distance_m / self.focal_px
        x, y = self.axis_px
        return np.array(
            [[pixel_m, 0, -x * pixel_m], [0, -pixel_m, self.height_m + y * pixel_m], [0, 0, 1]]
        )


def fit_render_camera(
    vertices_m: NDArray[np.floating], distance_m: float, size: tuple[int, int]
) -> RenderCamera:
    """Center the vertices in a frame of `size`, at FIGURE_FRACTION of the limiting side."""
    x, y, z = vertices_m.astype(np.float64).T
    slopes = np.stack([x, CAMERA_HEIGHT_M - z]) / (y + distance_m)
    low, high = slopes.min(axis=1), slopes.max(axis=1)
    focal_px = float((FIGURE_FRACTION * np.array(size) / np.maximum(high - low, 1e-9)).min())
    principal_point = np.array(size) / 2 - focal_px * (low + high) / 2
    start = np.floor(principal_point + focal_px * low).astype(int) - MARGIN_PX
    stop = np.ceil(principal_point + focal_px * high).astype(int) + MARGIN_PX
    return RenderCamera(
        distance_m=distance_m,
        focal_px=focal_px,
        width_px=stop[0] - start[0],
        height_px=stop[1] - start[1],
        axis_px=tuple(principal_point - start),
        corner_px=tuple(start),
    )
