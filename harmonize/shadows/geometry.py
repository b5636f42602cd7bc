"""A figure's volume from its silhouette, and the shadows that this volume casts on level ground.

Lengths are in units of the figure's height. Image coordinates (u, v) point right and down from
the figure's base. Ground coordinates (x, y) point right and away from the camera.
"""

from typing import NamedTuple, Self

import cv2
import numpy as np

from harmonize.shadows.light import GroundLight, Peak
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.transforms import get_bounding_box, resize_image

FOCAL_LENGTH_FRACTION = 0.87
"""Of the frame's longer side: a field of view of 60 degrees is assumed."""
EYE_LEVEL = 0.84
HORIZON_ROW_FRACTION = 0.46
HORIZON_WEIGHT = 0.15
"""The camera's height is between EYE_LEVEL and what a horizon at HORIZON_ROW_FRACTION implies."""
SLICE_COUNT = 96
MAX_SILHOUETTE_COLUMN_COUNT = 256
MAX_FOOT_OFFSET = 0.12
"""A limb that ends this little above the lowest one is a foot that stands farther back."""
SOLE_OFFSET = 0.02
LEG_LENGTH = 0.5
MAX_HALF_DEPTH = 0.095
"""Of a person. Bulkier shapes are deeper."""
CAST_RASTER_SHAPE = (256, 128)
MIN_ELEVATION_SINE = 0.06
BASE_PENUMBRA, MIN_SPREAD_RAD = 0.014, 0.012
PENUMBRA_LEVEL_COUNT = 4
OCCLUSION_SLICE_STRIDE = 3


class GroundView(NamedTuple):
    """A level camera that sees the figure on the ground."""

    base_px: tuple[float, float]
    height_px: float
    camera_height: float
    distance: float
    lateral_offset: float
    """Of the figure from the optical axis."""

    @classmethod
    def from_mask(cls, mask: FloatArray) -> Self:
        rows, columns = get_bounding_box(mask >= mask.max() / 2)
        frame_height, frame_width = mask.shape
        height_px = rows.stop - rows.start
        lower_body = mask[rows.stop - max(height_px // 4, 1) : rows.stop, columns].sum(0)
        base_x = float(np.average(np.arange(columns.start, columns.stop) + 0.5, weights=lower_body))
        implied_height = (rows.stop - HORIZON_ROW_FRACTION * frame_height) / height_px
        return cls(
            base_px=(base_x, rows.stop),
            height_px=height_px,
            camera_height=float(
                EYE_LEVEL * (np.clip(implied_height, 0.3, 4) / EYE_LEVEL) ** HORIZON_WEIGHT
            ),
            distance=FOCAL_LENGTH_FRACTION * max(mask.shape) / height_px,
            lateral_offset=(base_x - frame_width / 2) / height_px,
        )

    def to_ground(self, u: FloatArray, v: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return x and y. Points above the horizon map to a large distance."""
        depth_ratio = self.camera_height / np.maximum(self.camera_height + v, 1e-3)
        right = (u + self.lateral_offset) * depth_ratio - self.lateral_offset
        forward = self.distance * (depth_ratio - 1)
        length = float(np.hypot(self.lateral_offset, self.distance))
        sine, cosine = self.lateral_offset / length, self.distance / length
        return right * cosine - forward * sine, right * sine + forward * cosine


class FigureVolume(NamedTuple):
    """Horizontal ellipses, one for each run of pixels in each slice of the silhouette."""

    x: FloatArray
    y: FloatArray
    z: FloatArray
    half_width: FloatArray
    half_depth: FloatArray
    slice_index: FloatArray

    @classmethod
    def from_mask(cls, mask: FloatArray, view: GroundView) -> Self:
        rows, columns = get_bounding_box(mask >= mask.max() / 2)
        width = (columns.stop - columns.start) / view.height_px
        column_count = int(np.clip(2 * SLICE_COUNT * width, 1, MAX_SILHOUETTE_COLUMN_COUNT))
        coverage = resize_image(mask[rows, columns], column_count, SLICE_COUNT)[::-1]
        silhouette = coverage >= 0.4 * coverage.max()
        edges = np.nonzero(np.diff(silhouette, axis=1, prepend=False, append=False))
        slices, starts, stops = edges[0][::2], edges[1][::2], edges[1][1::2]

        heights = (slices + 0.5) / SLICE_COUNT
        offsets = _trace_foot_offsets(slices, starts, stops, column_count)
        is_lowest = heights < MAX_FOOT_OFFSET
        body_offset = (offsets[is_lowest].max(initial=0)) / 2
        leg_weights = np.clip(1 - heights / LEG_LENGTH, 0, 1) * (offsets >= 0)
        offsets = body_offset + leg_weights * (offsets - body_offset) + SOLE_OFFSET

        column_width = width / column_count
        u = (columns.start - view.base_px[0]) / view.height_px + (starts + stops) / 2 * column_width
        half_width = (stops - starts) / 2 * column_width
        max_half_depth = max(MAX_HALF_DEPTH, 0.35 * silhouette.mean() * width)
        half_depth = np.minimum(1.1 * half_width, max_half_depth)
        fields = (*view.to_ground(u, -offsets), (heights - offsets).clip(0), half_width, half_depth)
        return cls(*(field.astype(np.float32) for field in (*fields, slices)))

    def compute_cast_shadow(self, peak: Peak, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return the part of `peak` that is hidden from the 2D arrays of ground points."""
        sine = max(float(peak.direction[2]), MIN_ELEVATION_SINE)
        length = float(np.sqrt(1 - min(sine, 1) ** 2) / sine)
        azimuth = float(np.arctan2(peak.direction[0], peak.direction[1]))
        along_x, along_y = -float(np.sin(azimuth)), -float(np.cos(azimuth))

        def rotate_points(x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
            """Return the coordinates across and along the shadow."""
            return x * along_y - y * along_x, x * along_x + y * along_y

        centers = np.stack(rotate_points(self.x, self.y), 1)
        centers[:, 1] += length * self.z
        radii = np.hypot(
            self.half_width[:, None] * [along_y, along_x],
            self.half_depth[:, None] * [along_x, along_y],
        )
        radii[:, 1] += length / SLICE_COUNT
        # The penumbra grows with the distance from the caster, and is longer in a low light.
        tip_penumbra = max(peak.spread_rad, MIN_SPREAD_RAD) / sine * np.array([1, 1 / sine])
        margin = 2.5 * (tip_penumbra + BASE_PENUMBRA)
        start = (centers - radii).min(0) - margin
        scale = np.array(CAST_RASTER_SHAPE[::-1]) / ((centers + radii).max(0) + margin - start)
        raster = _draw_ellipses((centers - start) * scale, radii * scale)

        along = start[1] + np.arange(len(raster)) / scale[1]
        levels = np.clip(along / max(length, 0.2), 0, 1) * (PENUMBRA_LEVEL_COUNT - 1)
        blurred = np.zeros_like(raster)
        for level in range(PENUMBRA_LEVEL_COUNT):
            std = (BASE_PENUMBRA + tip_penumbra * level / (PENUMBRA_LEVEL_COUNT - 1)) * scale
            weights = np.clip(1 - np.abs(levels - level), 0, 1).astype(np.float32)[:, None]
            blurred += weights * cv2.GaussianBlur(raster, (0, 0), std[0], sigmaY=std[1])
        columns, rows = (
            (coordinates - np.float32(start[axis])) * np.float32(scale[axis])
            for axis, coordinates in enumerate(rotate_points(x, y))
        )
        return np.asarray(cv2.remap(blurred, columns, rows, cv2.INTER_LINEAR), np.float32)

    def compute_sky_occlusion(self, light: GroundLight, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return the part of the smooth sky's irradiance that is hidden from the ground points."""
        is_used = self.slice_index % OCCLUSION_SLICE_STRIDE == 1
        dx, dy = self.x[is_used] - x.reshape(-1, 1), self.y[is_used] - y.reshape(-1, 1)
        z, radius = self.z[is_used] + 0.01, ((self.half_width + self.half_depth) / 2)[is_used]
        squared_ground_distance = dx * dx + dy * dy
        squared_distance = squared_ground_distance + (z * z + radius * radius / 2)
        ground_distance = np.sqrt(squared_ground_distance)
        # An upright strip's solid angle, times the cosine at the ground.
        area = 2 * radius * np.float32(OCCLUSION_SLICE_STRIDE / SLICE_COUNT)
        hidden = (area * z / np.pi) * (ground_distance + radius / 2) / squared_distance**2
        if np.ptp(light.sky_radiance) and is_used.any():
            height, width = light.sky_radiance.shape
            columns = np.arctan2(dx, dy) * np.float32(width / (2 * np.pi)) + (width / 2 - 0.5)
            rows = np.arctan2(ground_distance, z) * np.float32(height / (np.pi / 2)) - 0.5
            rows = rows.clip(0, height - 1)
            hidden *= cv2.remap(
                light.sky_radiance, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP
            )
        return -np.expm1(-hidden.sum(1)).reshape(x.shape)

    def compute_contact(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return the distance from the ground points to the parts that touch the ground."""
        is_low = self.z <= self.z.min() + 2 / SLICE_COUNT
        gap_x = (np.abs(self.x[is_low] - x[..., None]) - self.half_width[is_low]).clip(0)
        return np.sqrt((gap_x**2 + (self.y[is_low] - y[..., None]) ** 2).min(-1))


def are_feet_in_frame(mask: FloatArray) -> bool:
    """Return False if the frame's border cuts the lowest part of the figure."""
    is_covered = mask >= mask.max() / 2
    rows, _ = get_bounding_box(is_covered)
    lowest = is_covered[rows.stop - max((rows.stop - rows.start) // 50, 1) : rows.stop]
    return not (is_covered[-1].any() or lowest[:, [0, -1]].any())


def _trace_foot_offsets(
    slices: np.ndarray, starts: np.ndarray, stops: np.ndarray, column_count: int
) -> FloatArray:
    """Return for each run the height at which its limb ends below it, or -1 if that is no foot."""
    offsets = np.empty(len(slices), np.float32)
    below, current = np.full((2, column_count), -1, np.float32)
    previous_slice = -1
    for index, (slice_index, start, stop) in enumerate(
        zip(slices.tolist(), starts.tolist(), stops.tolist(), strict=True)
    ):
        if slice_index != previous_slice:
            below, current, previous_slice = current, np.full_like(current, -1), slice_index
        supports, height = below[max(start - 1, 0) : stop + 1], slice_index / SLICE_COUNT
        if (supports := supports[supports >= 0]).size:
            offsets[index] = supports.sum() / supports.size
        else:
            offsets[index] = height if height < MAX_FOOT_OFFSET else -1
        current[start:stop] = offsets[index]
    return offsets


def _draw_ellipses(centers: np.ndarray, radii: np.ndarray) -> FloatArray:
    """Return the union of axis-aligned ellipses in a raster of CAST_RASTER_SHAPE."""
    shift = 4
    raster = np.zeros(CAST_RASTER_SHAPE, np.uint8)
    # OpenCV also fills the outline, which is half a pixel wide on average.
    fixed_point = np.rint(np.hstack([centers, (radii - 0.5).clip(0)]) * 2**shift).astype(int)
    for x, y, radius_x, radius_y in fixed_point.tolist():
        cv2.ellipse(raster, (x, y), (radius_x, radius_y), 0, 0, 360, (1,), -1, cv2.LINE_8, shift)
    return raster.astype(np.float32)
