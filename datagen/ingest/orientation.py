"""Estimating from a model's shape whether it is a person, its orientation, and its height."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from shadeforge_core.imaging.color import Float64Array

SURFACE_SAMPLE_COUNT = 20_000
MIN_SLAB_SAMPLE_COUNT = 20
AXES = np.vstack([np.eye(3), -np.eye(3)])
UP = AXES[2]

# Fraction of a standing person's surface area in each tenth of the height, from the feet up.
PERSON_AREA_PROFILE = np.array([0.1, 0.06, 0.07, 0.085, 0.11, 0.13, 0.115, 0.12, 0.12, 0.09])
# Overriding the file's up axis requires a higher score than confirming it.
MIN_SCORE_TO_ROTATE = 0.85
FILE_AXIS_BONUS = 0.2
MIN_SCORE_TO_WARN = 0.6
LARGE_HEAD_SCORE = 1.2
# Lengths are fractions of the height.
MIN_TOE_OFFSET = 0.012
# The median distance of the surface from the long axis is below this for people, and above 0.13
# for quadrupeds.
MAX_PERSON_RADIUS = 0.11
MAX_BASE_HEIGHT = 0.25
MIN_BASE_AREA_FRACTION = 0.15
# People lean by up to 5 degrees. Between these angles from +Z, the tilt may be part of the pose.
MIN_TILT_DEG = 9
MAX_POSE_TILT_DEG = 20
MAX_RESTING_OFFSET = 0.04  # of a model's lowest point from the origin

# A model whose height is in these ranges is assumed to be in meters.
PERSON_HEIGHT_RANGE_M = (1.05, 2.3)
OBJECT_HEIGHT_RANGE_M = (0.02, 3.0)
MIN_VISIBLE_HEIGHT_M = 0.1
# Otherwise a person gets the first unit that gives a height in this range.
CONVERTED_HEIGHT_RANGE_M = (1.4, 2.1)
METERS_PER_UNIT = {
    "centimeters": 0.01,
    "millimeters": 0.001,
    "inches": 0.0254,
    "feet": 0.3048,
    "decimeters": 0.1,
    "hectometers": 100.0,
}
DEFAULT_HEIGHT_M = 1.7


@dataclass(frozen=True)
class Orientation:
    rotation: Float64Array = field(default_factory=lambda: np.eye(3))
    """Makes a person upright and face -Y. It is the identity for other shapes."""
    is_person: bool = False
    """Whether the model has a head on shoulders, as a seated person does too."""
    has_person_proportions: bool = False
    """Whether the model is also slim, so that its height is that of a standing person."""
    warning: str | None = None
    """Set if the model may not be upright after `rotation`."""


def sample_surface_points(triangles: Float64Array) -> Float64Array:
    """Sample points uniformly by area from `triangles` of shape (n, 3, 3)."""
    rng = np.random.default_rng(0)
    edges = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    indices = rng.choice(len(areas), SURFACE_SAMPLE_COUNT, p=areas / areas.sum())
    barycentric = rng.dirichlet((1, 1, 1), SURFACE_SAMPLE_COUNT)
    return np.einsum("nk,nkc->nc", barycentric, triangles[indices])


def compute_upright_rotation(up: Float64Array, left: Float64Array) -> Float64Array:
    """Return a rotation that maps `up` close to +Z and `left` close to +X.

    It is axis-aligned, unless `up` is tilted from every axis by more than a pose explains.
    """
    if _measure_tilt_deg(up) > MIN_TILT_DEG and _measure_angle_deg(up, UP) > MAX_POSE_TILT_DEG:
        z_axis = up / np.linalg.norm(up)
        y_axis = np.cross(z_axis, left)
        if not y_axis.any():  # `left` is unknown
            y_axis = np.cross(z_axis, AXES[0])
        x_axis = np.cross(y_axis / np.linalg.norm(y_axis), z_axis)
    else:
        z_axis = _get_nearest_axis(up)
        parallel_penalty = (2 * np.linalg.norm(left) + 1) * abs(AXES @ z_axis)
        x_axis = AXES[np.argmax(AXES @ left - parallel_penalty)]
    return np.array([x_axis, np.cross(z_axis, x_axis), z_axis])


def estimate_orientation(points: Float64Array) -> Orientation:
    """Score the shape of `points` as a person along each coordinate axis and principal axis."""
    principal_axes = np.linalg.eigh(np.cov(points.T)).eigenvectors.T
    tilted_axes = [axis for axis in principal_axes if _measure_tilt_deg(axis) > MIN_TILT_DEG]
    candidates = [
        _Candidate.from_points(subset, up)
        for up in (*AXES, *tilted_axes, *np.negative(tilted_axes))
        for subset in (points, _exclude_base(points, up))
        if subset is not None
    ]
    upright_candidates = [candidate for candidate in candidates if candidate.up[2] == 1]
    best = max(candidates, key=lambda candidate: candidate.rank)
    if best.rank < MIN_SCORE_TO_ROTATE:
        is_doubtful = best.up[2] < 1 and best.score > MIN_SCORE_TO_WARN
        warning = "the model may be a person who is not upright. If so, set its rotation_deg."
        return Orientation(
            is_person=any(candidate.shape_score > 0 for candidate in upright_candidates),
            has_person_proportions=any(candidate.score > 0 for candidate in upright_candidates),
            warning=warning if is_doubtful else None,
        )

    long_axis = np.linalg.eigh(np.cov(best.points.T)).eigenvectors[:, -1]
    long_axis *= np.sign(long_axis @ best.up)
    up = long_axis if _measure_angle_deg(long_axis, best.up) < 45 else best.up
    if _measure_tilt_deg(up) <= MIN_TILT_DEG:
        up = _get_nearest_axis(up)
    forward = _estimate_forward(best.points, up)
    rotation = compute_upright_rotation(up, np.cross(up, forward))
    is_leaning_pose = best.up[2] == 1 and up[2] < 1 and _is_balanced(best.points, UP)
    if is_leaning_pose or (rotation[2, 2] == 1 and np.linalg.norm(forward) < MIN_TOE_OFFSET):
        rotation = np.eye(3)
    tilt_deg = _measure_angle_deg(rotation @ up, UP)
    warning = f"the person is tilted by {tilt_deg:.0f} degrees. If that is wrong, set rotation_deg."
    return Orientation(rotation, True, True, warning if tilt_deg > MIN_TILT_DEG else None)


def estimate_roll_deg(bounds: Float64Array) -> int:
    """Return the rotation about X that stands the box `bounds` (2, 3) up: 0, 90 or -90.

    Objects usually rest on a plane through the origin, and straddle the other two.
    """
    extent = np.maximum(bounds[1] - bounds[0], 1e-12)
    is_straddling = np.minimum(-bounds[0], bounds[1]) / extent > 3 * MAX_RESTING_OFFSET
    offsets = abs(bounds[:, 1]) / extent[1]
    if not (is_straddling[0] and is_straddling[2] and offsets.min() < MAX_RESTING_OFFSET):
        return 0
    return 90 if offsets[0] < offsets[1] else -90


def estimate_height_m(height: float, is_person: bool) -> tuple[float, str | None]:
    """Convert `height` from unknown units to meters. Also return a warning if it is uncertain."""
    min_height_m, max_height_m = PERSON_HEIGHT_RANGE_M if is_person else OBJECT_HEIGHT_RANGE_M

    def format_warning(assumption: str) -> str:
        return (
            f"the height is {height:.4g} units, {assumption}. "
            "If that is wrong, add it again with `height_m`."
        )

    if min_height_m <= height <= max_height_m:
        warning = format_warning("interpreted as meters, so the model covers few pixels")
        return round(height, 3), warning if height < MIN_VISIBLE_HEIGHT_M else None
    if is_person:
        for unit, meters_per_unit in METERS_PER_UNIT.items():
            height_m = height * meters_per_unit
            if CONVERTED_HEIGHT_RANGE_M[0] <= height_m <= CONVERTED_HEIGHT_RANGE_M[1]:
                warning = format_warning(f"interpreted as {unit}: {height_m:.2f} m")
                # Centimeters are too common to justify a warning.
                return round(height_m, 3), None if unit == "centimeters" else warning
    return DEFAULT_HEIGHT_M, format_warning(f"scaled to the default of {DEFAULT_HEIGHT_M} m")


@dataclass(frozen=True)
class _Candidate:
    """The hypothesis that `points` are a person whose head is in the direction `up`."""

    points: Float64Array
    up: Float64Array
    shape_score: float
    score: float
    """`shape_score` with a penalty for the bulk of an animal or an object."""

    @classmethod
    def from_points(cls, points: Float64Array, up: Float64Array) -> "_Candidate":
        heights, horizontal = _decompose_points(points, up)
        shape_score = _score_person_shape(heights, horizontal)
        if _has_large_head_on_two_legs(heights, horizontal):
            shape_score = max(shape_score, LARGE_HEAD_SCORE)
        bulk_penalty = 2000 * max(0, _measure_radius(horizontal) - MAX_PERSON_RADIUS) ** 2
        return cls(points, up, shape_score, shape_score - bulk_penalty)

    @property
    def rank(self) -> float:
        return self.score + (FILE_AXIS_BONUS if self.up[2] == 1 else 0)


def _get_nearest_axis(direction: Float64Array) -> Float64Array:
    return np.asarray(AXES[np.argmax(AXES @ direction)])


def _measure_angle_deg(first: Float64Array, second: Float64Array) -> float:
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), first @ second)))


def _measure_tilt_deg(direction: Float64Array) -> float:
    return _measure_angle_deg(direction, _get_nearest_axis(direction))


def _exclude_base(points: Float64Array, up: Float64Array) -> Float64Array | None:
    """Return the points above a plate or a patch of ground, or None if there is no such base."""
    heights, horizontal = _decompose_points(points, up)
    is_low = heights < MAX_BASE_HEIGHT
    radii = np.linalg.norm(horizontal[is_low] - horizontal[is_low].mean(0), axis=1)
    base_height = np.quantile(heights[is_low][radii >= np.quantile(radii, 0.7)], 0.99) + 0.003
    is_above = heights > base_height
    has_base = 0.03 < is_above.mean() < 1 - MIN_BASE_AREA_FRACTION - base_height
    return points[is_above] if has_base else None


def _is_balanced(points: Float64Array, up: Float64Array) -> bool:
    """Return whether the centroid of `points` is above their soles."""
    heights, horizontal = _decompose_points(points, up)
    soles, centroid = horizontal[heights < 0.03], horizontal.mean(0)
    return bool(((soles.min(0) <= centroid) & (centroid <= soles.max(0))).all())


def _estimate_forward(points: Float64Array, up: Float64Array) -> Float64Array:
    """Return the offset by which the feet extend forward from the shins."""
    heights, horizontal = _decompose_points(points, up)
    soles = horizontal[heights < 0.03]
    shins = horizontal[(heights > 0.06) & (heights < 0.12)]
    if not len(shins):
        return np.zeros(3)
    _, nearest_shin_indices = KDTree(shins).query(soles)
    return np.asarray((soles - shins[nearest_shin_indices]).mean(0))


def _decompose_points(points: Float64Array, up: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return heights along `up` normalized to 0..1, and horizontal components at that scale."""
    heights = points @ up
    extent = max(float(np.ptp(heights)), 1e-12)
    return (heights - heights.min()) / extent, (points - np.outer(heights, up)) / extent


def _measure_radius(slab: Float64Array) -> float:
    """Return the median distance of the horizontal components `slab` from their median."""
    if len(slab) <= MIN_SLAB_SAMPLE_COUNT:
        return np.inf
    return float(np.median(np.linalg.norm(slab - np.median(slab, 0), axis=1)))


def _measure_elongation(slab: Float64Array) -> float:
    """Return the aspect ratio of a cross-section: about 1 for one limb, and over 2 for a pair."""
    if len(slab) <= MIN_SLAB_SAMPLE_COUNT:
        return np.nan
    _, minor_variance, major_variance = np.linalg.eigvalsh(np.cov(slab.T))
    return float(np.sqrt(major_variance / max(minor_variance, 1e-12)))


def _has_large_head_on_two_legs(heights: Float64Array, horizontal: Float64Array) -> bool:
    """Detect a stylized figure, whose head is too wide for `_score_person_shape`."""
    head = horizontal[(heights > 0.85) & (heights < 0.95)]
    shins = horizontal[(heights > 0.08) & (heights < 0.16)]
    if not (
        0.06 < _measure_radius(head) < 0.2
        and _measure_elongation(head) < 1.3
        and _measure_radius(shins) < 0.1
        and _measure_elongation(shins) > 1.9
    ):
        return False
    neck_radius = min(
        _measure_radius(horizontal[abs(heights - height) < 0.015])
        for height in np.arange(0.55, 0.85, 0.02)
    )
    return _measure_radius(head) > 1.25 * neck_radius


def _score_person_shape(heights: Float64Array, horizontal: Float64Array) -> float:
    """Return a score that is positive for a shape with a small head on wider shoulders."""
    head_radius, chest_radius, waist_radius, shin_radius, sole_radius = (
        _measure_radius(horizontal[(heights > lower) & (heights < upper)])
        for lower, upper in ((0.88, 0.97), (0.68, 0.8), (0.45, 0.62), (0.06, 0.12), (0, 0.055))
    )
    if not (
        0.025 < head_radius < 0.13
        and head_radius < chest_radius < 0.3
        and waist_radius < 0.2
        and max(sole_radius, shin_radius) < 0.5
    ):
        return -np.inf
    area_profile = np.histogram(heights, len(PERSON_AREA_PROFILE), (0, 1))[0] / len(heights)
    penalties = (
        10 * abs(head_radius - 0.05),
        max(0, 1.7 - chest_radius / head_radius),
        4 * max(0, 0.85 - sole_radius / head_radius),  # an inverted head tapers, and feet do not
        2 * abs(area_profile - PERSON_AREA_PROFILE).sum(),
    )
    return float(2 - sum(penalties))
