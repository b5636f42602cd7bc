"""Fitting the cameras of a shot to a posed subject.

The render and every view of a shot share one viewpoint. A view is therefore an exact rotation of
the render, which is level, and can be pitched and panned at load time.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from datagen.geometry.camera import MARGIN_PX, Camera, RenderCamera, ViewRange
from shadeforge_core.imaging.transforms import Matrix, apply_homography

MAX_PITCH_DEG = 65.0
# Fractions of the frame.
FRAME_MARGIN = 0.03
HEADROOM_RANGE = (0.02, 0.14)
MIN_CUT_CENTER_OFFSET, MAX_CENTER_OFFSET = 0.06, 0.22
MAX_CUT_WIDTH = 1.6  # the sides of the frame may cut the arms
MIN_CUT_FILL = 0.7
# Fractions of the subject's height. A cut shot shows nothing this close to the ground.
CONTACT_HEIGHT = 0.12
MAX_WIDE_CUT_FRACTION = 0.2  # the top of a wide subject, such as a roof, shows little of it
MIN_WIDE_ASPECT_RATIO = 1.3
MIN_CLEARANCE = 0.3  # between the camera and the nearest vertex, as a fraction of the distance
MIN_POSITION_SCALE, MAX_POSITION_SCALE = 0.85, 4096.0
BISECTION_STEP_COUNT = 16


@dataclass(frozen=True)
class Shot:
    """A camera that was planned for a thin, upright subject of `subject_height_m`."""

    subject_height_m: float
    cut_fraction: float
    """The fraction of the subject's height that is below the frame. 0 shows the whole subject."""
    fill: float
    """The fraction of the frame's limiting side that the rest of the subject spans."""
    distance_m: float
    camera_height_m: float
    fov_x_deg: float
    pitch_range_deg: tuple[float, float] = (-MAX_PITCH_DEG, MAX_PITCH_DEG)
    is_position_fixed: bool = False
    is_fov_fixed: bool = False


class _Extent(NamedTuple):
    """The framed part of a subject, seen from one position. Angles are in radians."""

    bottom: float
    top: float
    azimuth: float
    width: float
    """In the image plane of a camera that points at the part, with a focal length of 1."""

    def compute_fill(self, focal_px: float, size: tuple[int, int]) -> float:
        height = 2 * math.tan((self.top - self.bottom) / 2)
        return focal_px * max(self.width / size[0], height / size[1])


def fit_shot_camera(
    vertices_m: NDArray[np.floating], shot: Shot, size: tuple[int, int]
) -> RenderCamera:
    """Return the camera that renders what the views of `shot` show, at their resolution or more.

    A subject that is wider or shorter than planned moves the camera. If the feet are visible, it
    moves along the line through them, so that they stay on the ground that the plan tested.
    """
    vertices = vertices_m.astype(np.float64)
    if np.ptp(vertices[:, :2], axis=0).max() > MIN_WIDE_ASPECT_RATIO * shot.subject_height_m:
        shot = replace(shot, cut_fraction=min(shot.cut_fraction, MAX_WIDE_CUT_FRACTION))
    focal_px = Camera(*size, shot.fov_x_deg).focal_px
    position = _fit_position(vertices, shot, focal_px, size)
    extent, rays = _measure_extent(vertices, shot, position), vertices - position
    if not shot.is_fov_fixed:
        focal_px *= shot.fill / extent.compute_fill(focal_px, size)

    outline = _compute_convex_hull(rays)
    if shot.cut_fraction:
        contact_height_m = CONTACT_HEIGHT * vertices[:, 2].max()
        contacts = np.vstack(
            [vertices[vertices[:, 2] < contact_height_m], [0, 0, contact_height_m]]
        )
        hidden_rays = _compute_convex_hull(contacts - position)
        view = _find_cut_view(extent, hidden_rays, shot, focal_px, size)
    else:
        view = _find_whole_view(extent, outline, shot, focal_px, size)
    view = view.replace(subject_size_m=float(np.ptp(vertices[:, [0, 2]], axis=0).max()))
    return _crop_to_views(outline, view, position, size)


def _fit_position(
    vertices: Matrix, shot: Shot, focal_px: float, size: tuple[int, int]
) -> NDArray[np.float64]:
    min_scale = -vertices[:, 1].min() / ((1 - MIN_CLEARANCE) * shot.distance_m)
    height_ratio = min(1.0, vertices[:, 2].max() / shot.subject_height_m)

    def compute_position(scale: float) -> NDArray[np.float64]:
        height_scale = scale
        if shot.cut_fraction:  # no ground is needed, so the height is independent of the distance
            height_scale = 1.0 if shot.is_position_fixed else height_ratio
        return np.array([0.0, -scale * shot.distance_m, height_scale * shot.camera_height_m])

    if shot.is_position_fixed:
        return compute_position(max(1.0, min_scale))
    # A much closer camera would foreshorten the subject instead of enlarging it.
    low, high = max(min_scale, MIN_POSITION_SCALE * height_ratio), MAX_POSITION_SCALE
    for _ in range(BISECTION_STEP_COUNT):
        scale = math.sqrt(low * high)
        fill = _measure_extent(vertices, shot, compute_position(scale)).compute_fill(focal_px, size)
        low, high = (scale, high) if fill > shot.fill else (low, scale)
    return compute_position(high)


def _measure_extent(vertices: Matrix, shot: Shot, position: NDArray[np.float64]) -> _Extent:
    # A raised arm must not move the cut up, and a crouch must move it down.
    cut_height_m = shot.cut_fraction * min(shot.subject_height_m, vertices[:, 2].max())
    framed = vertices[vertices[:, 2] >= cut_height_m] if shot.cut_fraction else vertices
    x, y, z = (framed - position).T
    pitches, azimuths = np.arctan2(z, y), np.arctan2(x, y)
    if shot.cut_fraction:
        bottom, azimuth = math.atan2(cut_height_m - position[2], y.mean()), azimuths.mean()
    else:
        bottom, azimuth = pitches.min(), (azimuths.min() + azimuths.max()) / 2
    pitch = (bottom + pitches.max()) / 2
    width = np.ptp(x / (y * math.cos(pitch) + z * math.sin(pitch)))
    return _Extent(
        bottom, pitches.max(), azimuth, width / MAX_CUT_WIDTH if shot.cut_fraction else width
    )


def _find_whole_view(
    extent: _Extent, outline: Matrix, shot: Shot, focal_px: float, size: tuple[int, int]
) -> ViewRange:
    """Return the views that contain `outline`."""
    half_size = (0.5 - FRAME_MARGIN) * np.array(size) / focal_px
    half_fov_y = math.atan(half_size[1])
    max_yaw = min(
        math.atan(MAX_CENTER_OFFSET * size[0] / focal_px),
        max(0.0, math.atan(half_size[0]) - math.atan(extent.width / 2)),
    )
    pitches = extent.top - half_fov_y, extent.bottom + half_fov_y
    for view in _generate_narrower_views(extent, max_yaw, pitches, shot, focal_px, size):
        pixels = np.array([camera.project(outline) for camera in _list_cameras(view, size)])
        if (pixels > 0).all() and (pixels < size).all():
            break
    return view


def _find_cut_view(
    extent: _Extent, hidden_rays: Matrix, shot: Shot, focal_px: float, size: tuple[int, int]
) -> ViewRange:
    """Return the views that have the subject's top near theirs, and `hidden_rays` below them."""
    min_bottom = math.atan(hidden_rays[:, 2].max())
    max_fov_y = min(max(extent.top - min_bottom, 0.05) / MIN_CUT_FILL, 0.9 * math.pi)
    focal_px = max(focal_px, size[1] / 2 / math.tan(max_fov_y / 2))
    min_pitch = min_bottom + math.atan((0.5 + FRAME_MARGIN) * size[1] / focal_px)
    pitches = [extent.top - math.atan((0.5 - room) * size[1] / focal_px) for room in HEADROOM_RANGE]
    low, high = np.maximum(pitches, min_pitch)
    # Visible feet would need ground, so `min_pitch` takes precedence over the requested range.
    limits_deg = np.maximum(shot.pitch_range_deg, math.degrees(min_pitch))
    shot = replace(shot, pitch_range_deg=tuple(limits_deg))
    spare_width = 1 - MAX_CUT_WIDTH * extent.width * focal_px / size[0]
    max_offset = np.clip(spare_width / 2, MIN_CUT_CENTER_OFFSET, MAX_CENTER_OFFSET)
    max_yaw = math.atan(max_offset * size[0] / focal_px)
    for view in _generate_narrower_views(extent, max_yaw, (low, high), shot, focal_px, size):
        if all(
            camera.project(hidden_rays)[:, 1].min() > size[1]
            for camera in _list_cameras(view, size)
        ):
            break
    return view


def _generate_narrower_views(
    extent: _Extent,
    max_yaw: float,
    pitches: tuple[float, float],
    shot: Shot,
    focal_px: float,
    size: tuple[int, int],
) -> Iterator[ViewRange]:
    """Yield the range of views around `extent`, then ever narrower ones, down to its center."""
    if pitches[0] > pitches[1]:  # the subject is larger than the frame
        pitches = (sum(pitches) / 2,) * 2
    pitches_deg = np.clip(np.degrees(pitches), *shot.pitch_range_deg)
    for scale in np.linspace(1, 0, 11):
        yield ViewRange(
            fov_x_deg=math.degrees(2 * math.atan(size[0] / 2 / focal_px)),
            yaw_range_deg=tuple(np.degrees(extent.azimuth + scale * max_yaw * np.array([-1, 1]))),
            pitch_range_deg=tuple(pitches_deg.mean() + scale * (pitches_deg - pitches_deg.mean())),
            subject_size_m=shot.subject_height_m,
        )


def _list_cameras(view: ViewRange, size: tuple[int, int]) -> list[Camera]:
    """Return the cameras on the boundary of `view`, in the render's coordinates."""
    angles = itertools.product(np.linspace(*view.yaw_range_deg, 7), view.pitch_range_deg)
    return [Camera(*size, view.fov_x_deg, yaw_deg, pitch_deg) for yaw_deg, pitch_deg in angles]


def _compute_convex_hull(rays: Matrix) -> Matrix:
    """Return the rays on the outline of `rays`, in order and scaled to Y = 1."""
    rays = rays / rays[:, 1:2]
    points = np.ascontiguousarray(rays[:, [0, 2]], np.float32)
    return rays[cv2.convexHull(points, returnPoints=False).ravel().astype(np.intp)]


def _crop_to_views(
    outline: Matrix, view: ViewRange, position: NDArray[np.float64], size: tuple[int, int]
) -> RenderCamera:
    """Cover the part of `outline` that any view shows, with no view enlarging it."""
    visible_slopes, focal_px = [], 0.0
    for camera in _list_cameras(view, size):
        # Slopes (x / y, -z / y) are the pixels of a level camera with a focal length of 1.
        slope_to_pixel = camera.projection @ np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
        silhouette = shapely.multipoints(camera.project(outline)).convex_hull
        pixels = shapely.get_coordinates(silhouette.intersection(shapely.box(0, 0, *size)))
        slopes = apply_homography(np.linalg.inv(slope_to_pixel), np.insert(pixels, 2, 1, axis=1))
        weights = slopes @ slope_to_pixel[2, :2] + slope_to_pixel[2, 2]
        jacobians = slope_to_pixel[:2, :2] - pixels[:, :, None] * slope_to_pixel[2, :2]
        magnifications = np.linalg.svd(jacobians, compute_uv=False)[:, 0] / weights
        focal_px = max(focal_px, magnifications.max(initial=0))
        visible_slopes.append(slopes)
    if not focal_px:
        raise ValueError("the subject is outside the frame at every pitch in `pitch_range_deg`")
    points_px = focal_px * np.concatenate(visible_slopes)
    start = np.floor(points_px.min(axis=0)).astype(int) - MARGIN_PX
    crop_size = np.ceil(points_px.max(axis=0)).astype(int) + MARGIN_PX - start
    return RenderCamera(
        distance_m=-position[1],
        height_m=position[2],
        focal_px=focal_px,
        width_px=crop_size[0],
        height_px=crop_size[1],
        axis_px=tuple(-start),
        corner_px=tuple((size - crop_size) // 2),
        view=view,
    )
