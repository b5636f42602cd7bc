"""Placement of a rendered figure in a perspective view of its panorama.

Foot positions are quantized to 64 distance bins. A set of bins is one 64-bit mask, so millions of
renders can be tested for ground in one vectorized operation. A framed render has one foot
position, and its bins divide the angle below the horizon instead.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from assets_manifest.schema import Ground
from datagen.geometry.camera import Camera, RenderCamera, ViewRange, compute_camera_axes
from datagen.geometry.ground import build_ground_shape, compute_ground_elevation_deg, is_on_ground
from shadeforge_core.imaging.transforms import Matrix, get_image_corners

PlacementRule = Literal["turned", "free"]

BIN_DISTANCES_M = np.geomspace(2.5, 50, 64)
DEPRESSION_BIN_EDGES_DEG = np.geomspace(1, 85, 65)
BIN_BITS = np.uint64(1) << np.arange(64, dtype=np.uint64)
LOWER_BIN_MASKS = np.concatenate([np.zeros(1, np.uint64), np.cumsum(BIN_BITS)])
# Relative to the rendered distance. Within this range the render's perspective is plausible.
MIN_DISTANCE_RATIO, MAX_DISTANCE_RATIO = 0.8, 1.3
MAX_FREE_DISTANCE_M = 15.0
MAX_PITCH_DEG = 8
PITCHES_DEG = range(-MAX_PITCH_DEG, MAX_PITCH_DEG // 2 + 1, 2)
FOOT_MARGIN_DEG = 4.0  # a foot in mid-stride is nearer than the figure's origin
# Each attempt to fit the figure into the view draws its yaw from a narrower range.
YAW_RANGE_SCALES = np.linspace(1, 0, 24)


@dataclass(frozen=True, eq=False)
class Placement:
    """A view of a panorama, and the position of a figure in it."""

    camera: Camera
    homography: Matrix
    """Maps pixels of the render to pixels of the view."""
    foot_azimuth_deg: float
    foot_elevation_deg: float
    ground_homography: Matrix
    """Maps (x, y) on the render's ground plane, in meters, to pixels of the view."""


def compute_max_view_elevation_deg(camera: Camera) -> float:
    """Return the largest absolute elevation that the view of any placement shows."""
    return min(90.0, camera.fov_y_deg / 2 + max(MAX_PITCH_DEG, abs(camera.pitch_deg)))


def compute_allowed_distance_bins(
    rendered_distance_m: ArrayLike, rule: PlacementRule
) -> NDArray[np.uint64]:
    """Return, for each render, the bit mask of the distance bins in which it may be placed."""
    distance_m = np.asarray(rendered_distance_m)
    min_distance_m = distance_m * MIN_DISTANCE_RATIO
    max_distance_m = distance_m * MAX_DISTANCE_RATIO
    if rule == "free":
        min_distance_m = distance_m / 2
        max_distance_m = np.maximum(MAX_FREE_DISTANCE_M, max_distance_m)
    return (
        LOWER_BIN_MASKS[BIN_DISTANCES_M.searchsorted(max_distance_m)]
        - LOWER_BIN_MASKS[BIN_DISTANCES_M.searchsorted(min_distance_m)]
    )


class PlacementSampler:
    """Samples placements on the ground of one panorama.

    With the rule "turned", the figure stands at the azimuth that it was lit for, and the camera
    rotates. With "free", the camera points at that azimuth, and the figure stands anywhere in view.
    """

    def __init__(self, ground: Ground, camera: Camera, rule: PlacementRule) -> None:
        self._ground_shape = build_ground_shape(ground.polygons)
        self._camera_height_m = ground.camera_height_m
        self._camera = camera
        self._rule = rule
        if rule == "free":
            self._slopes = np.linspace(-0.75, 0.75, 31) * np.tan(np.radians(camera.fov_x_deg) / 2)
            min_elevation_deg = -camera.fov_y_deg / 2
        else:
            self._slopes = np.zeros(1)
            min_elevation_deg = -compute_max_view_elevation_deg(camera)
        self._is_bin_visible = (
            compute_ground_elevation_deg(BIN_DISTANCES_M, ground.camera_height_m)
            > min_elevation_deg + FOOT_MARGIN_DEG
        )
        # The candidate foot positions form a (slope, distance bin) grid. A slope is the lateral
        # offset divided by the forward distance.
        self._azimuth_offsets_deg = np.degrees(np.arctan(self._slopes[:, None]))
        self._elevations_deg = compute_ground_elevation_deg(
            BIN_DISTANCES_M * np.hypot(1, self._slopes[:, None]), ground.camera_height_m
        )

    def find_ground_distance_bins(self, light_yaw_deg: ArrayLike) -> NDArray[np.uint64]:
        """Return, for each yaw, the bit mask of the distance bins that have visible ground."""
        return (self._test_foot_positions(light_yaw_deg).any(axis=-2) * BIN_BITS).sum(-1, np.uint64)

    def sample_placement(
        self, render_camera: RenderCamera, light_yaw_deg: float, rng: np.random.Generator
    ) -> Placement | None:
        """Return a random placement, or None if no allowed distance bin has visible ground."""
        allowed_bins = compute_allowed_distance_bins(render_camera.distance_m, self._rule)
        is_allowed = (allowed_bins & BIN_BITS) > 0
        candidates = np.argwhere(self._test_foot_positions(light_yaw_deg) & is_allowed)
        if not len(candidates):
            return None
        slope_index, distance_bin = candidates[rng.integers(len(candidates))].tolist()
        forward_m = BIN_DISTANCES_M[distance_bin]
        foot_m = self._slopes[slope_index] * forward_m, forward_m, -self._camera_height_m
        render_to_world, ground_to_world = _compute_planes(render_camera, light_yaw_deg, foot_m)

        camera = replace(self._camera, yaw_deg=light_yaw_deg)
        if self._rule == "turned":
            corners = get_image_corners(*render_camera.size_px) @ render_to_world.T
            camera = _sample_camera_rotation(camera, corners, rng)
        azimuth_deg = light_yaw_deg + self._azimuth_offsets_deg[slope_index, 0]
        return Placement(
            camera=camera,
            homography=camera.projection @ render_to_world,
            foot_azimuth_deg=float((azimuth_deg + 180) % 360 - 180),
            foot_elevation_deg=float(self._elevations_deg[slope_index, distance_bin]),
            ground_homography=camera.projection @ ground_to_world,
        )

    def _test_foot_positions(self, yaw_deg: ArrayLike) -> NDArray[np.bool_]:
        """Return whether each candidate is on visible ground, with shape (..., slope, bin)."""
        azimuths_deg = np.asarray(yaw_deg)[..., None, None] + self._azimuth_offsets_deg
        has_ground = is_on_ground(self._ground_shape, azimuths_deg, self._elevations_deg)
        return has_ground & self._is_bin_visible


def compute_depression_bins(
    camera_height_m: ArrayLike, distance_m: ArrayLike
) -> NDArray[np.uint64]:
    """Return, for each framed render, the bit of the bin that contains its feet."""
    depressions_deg = np.degrees(np.arctan2(np.asarray(camera_height_m), np.asarray(distance_m)))
    return BIN_BITS[DEPRESSION_BIN_EDGES_DEG[1:-1].searchsorted(depressions_deg)]


def find_ground_depression_bins(ground: Ground, yaws_deg: ArrayLike) -> NDArray[np.uint64]:
    """Return, for each yaw, the bit mask of the depression bins with ground at both edges."""
    shape = build_ground_shape(ground.polygons)
    has_ground = is_on_ground(shape, np.asarray(yaws_deg)[..., None], -DEPRESSION_BIN_EDGES_DEG)
    return ((has_ground[..., :-1] & has_ground[..., 1:]) * BIN_BITS).sum(-1, np.uint64)


def sample_framed_placement(
    render_camera: RenderCamera,
    view: ViewRange,
    frame_px: tuple[int, int],
    light_yaw_deg: float,
    rng: np.random.Generator,
) -> Placement:
    """Return a random one of `view`. The figure stands at the azimuth that it was lit for."""
    yaw_deg = light_yaw_deg + rng.uniform(*view.yaw_range_deg)
    camera = Camera(*frame_px, view.fov_x_deg, yaw_deg, rng.uniform(*view.pitch_range_deg))
    distance_m, height_m = render_camera.distance_m, render_camera.height_m
    foot_m = 0.0, distance_m, -height_m
    render_to_world, ground_to_world = _compute_planes(render_camera, light_yaw_deg, foot_m)
    return Placement(
        camera=camera,
        homography=camera.projection @ render_to_world,
        foot_azimuth_deg=float((light_yaw_deg + 180) % 360 - 180),
        foot_elevation_deg=float(compute_ground_elevation_deg(distance_m, height_m)),
        ground_homography=camera.projection @ ground_to_world,
    )


def _compute_planes(
    render_camera: RenderCamera, light_yaw_deg: float, foot_m: tuple[float, float, float]
) -> tuple[Matrix, Matrix]:
    """Return the maps from the render's pixels and from its ground to the panorama's space.

    `foot_m` is the figure's position (right, forward, up) for a camera that faces `light_yaw_deg`.
    """
    rotation = compute_camera_axes(light_yaw_deg).T
    upright_plane = np.column_stack([(1, 0, 0), (0, 0, 1), foot_m])
    ground_plane = np.column_stack([(1, 0, 0), (0, 1, 0), foot_m])
    return (
        rotation @ upright_plane @ render_camera.upright_plane_homography,
        rotation @ ground_plane,
    )


def _sample_camera_rotation(
    centered_camera: Camera, corners: Matrix, rng: np.random.Generator
) -> Camera:
    """Return the first random view that contains `corners`, or else the one that comes closest."""
    best_camera, min_overflow_px = centered_camera, np.inf
    half_size = np.array(centered_camera.size_px) / 2
    for range_scale in YAW_RANGE_SCALES:
        yaw_offset_deg = range_scale * rng.uniform(-0.5, 0.5) * centered_camera.fov_x_deg
        camera = replace(
            centered_camera,
            yaw_deg=centered_camera.yaw_deg + yaw_offset_deg,
            pitch_deg=float(PITCHES_DEG[rng.integers(len(PITCHES_DEG))]),
        )
        overflow_px = (np.abs(camera.project(corners) - half_size) - half_size).max()
        if overflow_px <= 0:
            return camera
        if overflow_px < min_overflow_px:
            best_camera, min_overflow_px = camera, overflow_px
    return best_camera
