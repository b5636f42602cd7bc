"""Drawing the shot of each pose in a framed dataset, from the model's height alone.

A framing relates the distance to the field of view, and the camera's height to its pitch. Of each
pair, the values that the settings give a range for are drawn, and the others are solved for.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from assets_manifest.schema import Model
from datagen.dataset.config import FRAMINGS, RANGE_NAMES, DatasetSettings, Framing, Range
from datagen.dataset.digests import compute_hash64, splitmix64
from datagen.geometry.camera import Camera
from datagen.geometry.shot import MAX_PITCH_DEG, Shot
from shadeforge_core.errors import InvalidArgumentError
from shadeforge_core.imaging.color import Float64Array


class FramingRule(NamedTuple):
    fov_deg: Range
    """Along the frame's longer side."""
    cut_fraction: Range
    whole_fill: Range
    """The `Shot.fill` of a subject that is not cut."""
    relative_camera_height: Range
    """For a tall subject, in units of its height up to MAX_EYE_HEIGHT_M."""


RULES: dict[Framing, FramingRule] = {
    "full": FramingRule((45, 65), (0, 0), (0.5, 0.88), (0.55, 0.95)),
    "half": FramingRule((42, 60), (0.4, 0.54), (0.78, 0.9), (0.68, 0.95)),
    "portrait": FramingRule((38, 54), (0.64, 0.72), (0.88, 0.94), (0.82, 0.98)),
}
CUT_FILL = (0.88, 0.96)
MIN_TALL_HEIGHT_M = 1.5  # a shorter model without a rig is an object, and is never cut
MAX_EYE_HEIGHT_M = 1.8
RELATIVE_OBJECT_CAMERA_HEIGHT = (0.7, 1.6)
MIN_RELATIVE_CAMERA_HEIGHT = 0.05
SOLVED_FOV_RANGE_DEG = (4.0, 110.0)
CANDIDATE_COUNT = 64
MAX_ERROR = 0.2  # in the subject's size or position, as a fraction of the frame


def sample_shots(poses: NDArray[np.void], model: Model, settings: DatasetSettings) -> None:
    """Set the shot columns of `poses`, which are rows of the shard table."""
    if settings.framing == "mixed":
        first_index = int(compute_hash64(settings.seed, model.id, "framing")) % len(FRAMINGS)
        poses["framing"] = (poses["pose"] + first_index) % len(FRAMINGS)
    else:
        poses["framing"] = FRAMINGS.index(settings.framing or "full")
    for index, framing in enumerate(FRAMINGS):
        if (is_selected := poses["framing"] == index).any():
            columns = _solve_shots(poses["pose_seed"][is_selected], framing, model, settings)
            for name, values in columns.items():
                poses[name][is_selected] = values


def get_shot(shard: np.void, model: Model, settings: DatasetSettings) -> Shot | None:
    """Return the shot in a row of the shard table, or None if the dataset is not framed."""
    if not settings.is_framed:
        return None
    return Shot(
        subject_height_m=model.height_m,
        cut_fraction=float(shard["cut_fraction"]),
        fill=float(shard["fill"]),
        distance_m=float(shard["distance_m"]),
        camera_height_m=float(shard["camera_height_m"]),
        fov_x_deg=float(shard["fov_x_deg"]),
        pitch_range_deg=settings.pitch_range_deg or (-MAX_PITCH_DEG, MAX_PITCH_DEG),
        is_position_fixed=bool(settings.distance_range_m or settings.camera_height_range_m),
        is_fov_fixed=bool(settings.fov_x_range_deg),
    )


def create_backdrop_camera(settings: DatasetSettings) -> Camera:
    """Return the camera whose resolution and rows the stored backdrops must provide."""
    size = settings.frame_px
    if not settings.is_framed:
        return Camera(*size, settings.fov_x_deg)
    framings = FRAMINGS if settings.framing == "mixed" else [settings.framing or "full"]
    fovs_deg = np.array([_get_fov_x_range_deg(framing, settings) for framing in framings])
    narrow, wide = np.tan(np.radians([fovs_deg.min(), fovs_deg.max()]) / 2)
    if settings.distance_range_m and not settings.fov_x_range_deg:
        narrow /= 2
    # Backdrops are sampled without anti-aliasing, so the widest view must not minify them much.
    fov_x_deg = np.degrees(2 * np.arctan(np.clip(wide / 1.4, narrow, 2 * narrow)))
    return Camera(*size, float(fov_x_deg), pitch_deg=-90.0)


def _get_fov_x_range_deg(framing: Framing, settings: DatasetSettings) -> Range:
    width, height = settings.frame_px
    tangents = np.tan(np.radians(RULES[framing].fov_deg) / 2) * min(1, width / height)
    min_deg, max_deg = np.degrees(2 * np.arctan(tangents))
    return settings.fov_x_range_deg or (min_deg, max_deg)


def _solve_shots(
    seeds: NDArray[np.uint32], framing: Framing, model: Model, settings: DatasetSettings
) -> dict[str, Float64Array]:
    """Return, for each seed, the first of its candidates that meets `framing`, or the closest."""
    rule, height_m = RULES[framing], model.height_m
    is_tall = model.posable or height_m >= MIN_TALL_HEIGHT_M
    is_cut = is_tall and framing != "full"
    fill_range = CUT_FILL if is_cut else rule.whole_fill
    aspect_ratio = settings.frame_px[0] / settings.frame_px[1]

    def draw_uniform(name: str, value_range: Range) -> Float64Array:
        states = splitmix64(compute_hash64("shot", name), seeds)[:, None]
        fractions = (splitmix64(states, np.arange(CANDIDATE_COUNT)) >> 11) / 2**53
        return value_range[0] + fractions * (value_range[1] - value_range[0])

    cut_fraction = draw_uniform("cut", rule.cut_fraction if is_cut else (0, 0))
    fill = draw_uniform("fill", fill_range)
    fov_range_deg = _get_fov_x_range_deg(framing, settings)
    fov_x_deg = draw_uniform("fov", fov_range_deg)
    bottom_m, middle_m = cut_fraction * height_m, (1 + cut_fraction) / 2 * height_m
    span = 2 * np.arctan(fill * np.tan(np.radians(fov_x_deg) / 2) / aspect_ratio)

    distance_m = None
    if settings.distance_range_m:
        distance_m = draw_uniform("distance", settings.distance_range_m)
    if settings.camera_height_range_m:
        camera_height_m = draw_uniform("height", settings.camera_height_range_m)
    elif settings.pitch_range_deg:
        pitch = np.radians(draw_uniform("pitch", settings.pitch_range_deg))
        top_slope, bottom_slope = np.tan(pitch + span / 2), np.tan(pitch - span / 2)
        if distance_m is None:
            distance_m = (height_m - bottom_m) / np.abs(top_slope - bottom_slope)
            pitch = np.arctan((top_slope + bottom_slope) / 2)
        camera_height_m = middle_m - distance_m * np.tan(pitch)
        camera_height_m = camera_height_m.clip(min=MIN_RELATIVE_CAMERA_HEIGHT * height_m)
    else:
        relative_range = rule.relative_camera_height if is_tall else RELATIVE_OBJECT_CAMERA_HEIGHT
        camera_height_m = draw_uniform("height", relative_range) * min(height_m, MAX_EYE_HEIGHT_M)
        camera_height_m = camera_height_m.clip(max=MAX_EYE_HEIGHT_M)
    above_m, below_m = height_m - camera_height_m, bottom_m - camera_height_m
    if distance_m is None:
        distance_m = _solve_distance_m(above_m, below_m, span)

    top, bottom = np.arctan2(above_m, distance_m), np.arctan2(below_m, distance_m)
    tan_half_span = np.tan((top - bottom) / 2)
    if not settings.fov_x_range_deg:
        fov_x_deg = np.degrees(2 * np.arctan(tan_half_span / fill * aspect_ratio))
        fov_x_deg = fov_x_deg.clip(*SOLVED_FOV_RANGE_DEG)
    tan_half_fov_y = np.tan(np.radians(fov_x_deg) / 2) / aspect_ratio
    fill = tan_half_span / tan_half_fov_y

    pitch = (top + bottom) / 2
    pitch_limits = np.radians(settings.pitch_range_deg or (-MAX_PITCH_DEG, MAX_PITCH_DEG))
    offset = np.abs(pitch - pitch.clip(*pitch_limits)) / (2 * np.arctan(tan_half_fov_y))
    errors = np.abs(fill - fill.clip(*fill_range)) + (offset - (1 - fill).clip(0) / 2).clip(0)
    is_fov_unusual = ~np.isclose(fov_x_deg, fov_x_deg.clip(*fov_range_deg))
    is_fov_unusual &= settings.distance_range_m is None
    best = np.lexsort((is_fov_unusual, errors.round(9)))[:, :1]
    if np.take_along_axis(errors, best, 1).max() > MAX_ERROR:
        ranges = [f"`{name}`" for name in RANGE_NAMES if getattr(settings, name)]
        raise InvalidArgumentError(
            f"no camera within {', '.join(ranges) or 'the default ranges'} gives the {framing} "
            f"framing of {model.id}, which is {height_m:g} m tall. Widen a range, or omit it so "
            "that the framing determines it."
        )
    columns = {
        "cut_fraction": cut_fraction,
        "fill": fill.clip(*fill_range),
        "distance_m": distance_m,
        "camera_height_m": camera_height_m,
        "fov_x_deg": fov_x_deg,
    }
    return {name: np.take_along_axis(values, best, 1)[:, 0] for name, values in columns.items()}


def _solve_distance_m(
    above_m: Float64Array, below_m: Float64Array, span: Float64Array
) -> Float64Array:
    """Return the distance at which two heights, relative to the camera, subtend `span`.

    The result keeps both within 45 degrees of the horizon, even if they then subtend less.
    """
    half_length_m, middle_m = (above_m - below_m) / 2, (above_m + below_m) / 2
    # By the inscribed angle theorem, the camera is on a circle through both points.
    radius_m, center_m = half_length_m / np.sin(span), half_length_m / np.tan(span)
    distance_m = center_m + np.sqrt((radius_m**2 - middle_m**2).clip(0))
    return np.maximum(distance_m, np.abs(middle_m) + half_length_m)
