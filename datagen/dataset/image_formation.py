"""The camera model's operations on pixels: lens blur, metering, tone curve and noise.

Lens blur and metering work on one tuple's layers, at any resolution, before they are composed. The
tone curve and the noise work on composed batches, in numpy or in torch on any device.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np

from datagen.dataset.compositing import Array, Backend, FigureLayers
from datagen.dataset.sampler import TupleSpec
from datagen.dataset.sensor import SensorSpec
from shadeforge_core.imaging.color import MIDDLE_GRAY, FloatArray, LinearRGB, compute_luminance
from shadeforge_core.imaging.transforms import Matrix

MIN_RADIANCE = 1e-6
MAX_RADIANCE = 1e4  # once exposed; its square must not overflow
# Metering moves this far from the incident light toward the reflected light, in logarithms. More
# would overexpose the face of a person in dark clothes.
REFLECTED_METERING_WEIGHT = 0.3
MAX_SCENE_BOOST_EV = 0.5  # more would burn out a sunlit face in front of a dark scene
MAX_WHITE_BALANCE_EV = 1.5
HALF_CHROMA_LEVEL = 0.7  # of the white level: a highlight this bright keeps half its chroma

MIN_BLUR_PX = 0.4  # a narrower Gaussian gives a neighboring pixel less than 4%
MIN_DEFOCUS_RADIUS_PX = 0.7
MAX_DEFOCUS_LEVELS = 3
MIN_REDUCED_RADIUS_PX = 2  # a large disk is applied at a resolution where it has about this radius
DISK_RADIUS_STEP_PX = 1 / 8
NOISE_TABLE_SIZE = 1 << 20


def blur_figure(figure: FigureLayers, spec: TupleSpec) -> FigureLayers:
    """Apply `subject_blur_px` to the result of `merge_figure_layers`."""
    if spec.capture is None or not spec.capture.subject_blur_px:
        return figure
    camera = spec.render_camera
    render_px_per_m = camera.focal_px / camera.distance_m
    frame_px_per_m = spec.placement.camera.focal_px / spec.placement.ground_homography[2, 2]
    blur_px = spec.capture.subject_blur_px * render_px_per_m / frame_px_per_m
    sigma_x, sigma_y = blur_px * np.divide(figure["mask"].shape[::-1], camera.size_px)
    if max(sigma_x, sigma_y) < MIN_BLUR_PX:
        return figure
    size = (2 * math.ceil(2 * sigma_x) + 1, 2 * math.ceil(2 * sigma_y) + 1)
    return {
        name: np.asarray(cv2.GaussianBlur(image, size, sigma_x, sigmaY=sigma_y), np.float32)
        for name, image in figure.items()
    }


def blur_shadow(shadow: FloatArray, spec: TupleSpec) -> FloatArray:
    """Apply `subject_blur_px` to a ground shadow in the frame."""
    if spec.capture is None or spec.capture.subject_blur_px < MIN_BLUR_PX:
        return shadow
    return np.asarray(cv2.GaussianBlur(shadow, (0, 0), spec.capture.subject_blur_px), np.float32)


def defocus_backdrop(view: LinearRGB, spec: TupleSpec) -> LinearRGB:
    """Blur `view` as a thin lens that is focused on the subject.

    A row's depth is that of the ground plane, and infinite above the horizon. Each row interpolates
    between the two nearest of a few blur radii.
    """
    if spec.capture is None:
        return view
    height, (frame_width, frame_height) = len(view), spec.placement.camera.size_px
    radius_px = spec.capture.defocus_radius_px * height / frame_height
    if radius_px < MIN_DEFOCUS_RADIUS_PX:
        return view
    ground_homography = spec.placement.ground_homography
    a, b, c = np.linalg.inv(ground_homography)[2] * ground_homography[2, 2]
    frame_rows = (np.arange(height) + 0.5) * (frame_height / height)
    relative_inverse_depths = (b * frame_rows + (a * frame_width / 2 + c)).clip(0, 2)
    level_count = min(math.ceil(radius_px / 3), MAX_DEFOCUS_LEVELS)
    row_levels = (level_count * np.abs(1 - relative_inverse_depths)).astype(np.float32)

    result = np.zeros_like(view)
    for level in range(level_count + 1):
        weights = 1 - np.abs(row_levels - level)
        if len(rows := np.flatnonzero(weights > 0)):
            band = slice(rows[0], rows[-1] + 1)
            blurred = _blur_rows(view, band, radius_px * level / level_count)
            result[band] += blurred * weights[band, None, None].clip(min=0)
    return result


def _blur_rows(image: FloatArray, rows: slice, radius_px: float) -> FloatArray:
    """Return `rows` of the convolution of `image` with a disk."""
    if not radius_px:
        return image[rows]
    margin = math.ceil(radius_px)
    top = max(rows.start - margin, 0)
    band = image[top : rows.stop + margin]
    height, width = band.shape[:2]
    while radius_px >= 2 * MIN_REDUCED_RADIUS_PX and min(band.shape[:2]) > 1:
        band = np.asarray(cv2.resize(band, (band.shape[1] // 2, len(band) // 2)), np.float32)
        radius_px /= 2
    blurred = cv2.filter2D(band, -1, _create_disk_kernel(round(radius_px / DISK_RADIUS_STEP_PX)))
    if len(blurred) != height:
        blurred = cv2.resize(blurred, (width, height))
    return np.asarray(blurred[rows.start - top : rows.stop - top], np.float32)


@lru_cache(maxsize=64)
def _create_disk_kernel(radius_steps: int) -> FloatArray:
    radius_px = radius_steps * DISK_RADIUS_STEP_PX
    offsets = np.arange(-(half_size := math.ceil(radius_px - 0.5)), half_size + 1)
    coverage = (radius_px + 0.5 - np.hypot(offsets, offsets[:, None])).clip(0, 1)
    return (coverage / coverage.sum()).astype(np.float32)


def meter_gains(figure: FigureLayers, illumination: FloatArray, spec: TupleSpec) -> Matrix:
    """Return the RGB gains, exposure and white balance, of the target and of the input's subject.

    The meter reads sums over `figure`, and the view's part of `illumination`, so the gains do not
    depend on the resolution or the grid at which the tuple is composed.
    """
    if (capture := spec.capture) is None:
        return np.ones((2, 3))
    albedo_sum = _sum_pixels(figure["albedo"])
    area = max(cv2.sumElems(figure["mask"])[0], MIN_RADIANCE)

    def compute_gain(sensor: SensorSpec, role: str) -> Matrix:
        reflected_sum = _sum_pixels(figure[f"{role}_diffuse"])
        incident = reflected_sum / albedo_sum
        if (gloss := figure.get(f"{role}_gloss")) is not None:
            reflected_sum = _sum_pixels(figure[f"{role}_diffuse"] + gloss)
        incident_level = float(compute_luminance(incident))
        subject_level = _interpolate_logs(
            MIDDLE_GRAY * incident_level,
            float(compute_luminance(reflected_sum)) / area,
            REFLECTED_METERING_WEIGHT,
        )
        level = subject_level
        if sensor.subject_weight < 1:
            scene_level = _meter_view(illumination, spec)
            level = _interpolate_logs(scene_level, subject_level, sensor.subject_weight)
            level = max(level, subject_level / 2**MAX_SCENE_BOOST_EV)
        cast_ev = np.log2(incident / incident_level).clip(
            -MAX_WHITE_BALANCE_EV, MAX_WHITE_BALANCE_EV
        )
        color_ev = sensor.color_cast_ev - sensor.white_balance_strength * cast_ev
        return np.exp2(sensor.exposure_ev + color_ev) * (MIDDLE_GRAY / level)

    target_gain = compute_gain(capture.target, "target")
    source_gain = compute_gain(capture.source, "source") if capture.source else target_gain
    return np.array([target_gain, source_gain])


def _sum_pixels(image: FloatArray) -> Array:
    return np.maximum(cv2.sumElems(image)[:3], MIN_RADIANCE)


def _interpolate_logs(first: float, second: float, second_weight: float) -> float:
    return float(first * (second / first) ** second_weight)


def _meter_view(illumination: FloatArray, spec: TupleSpec) -> float:
    """Return the geometric mean luminance of the view, which a visible sun does not dominate."""
    camera, (height, width) = spec.placement.camera, illumination.shape[:2]

    def find_indices(center_deg: float, fov_deg: float) -> Array:
        start, stop = (center_deg + np.array([-fov_deg, fov_deg]) / 2) * (width / 360)
        return np.arange(math.floor(start), math.ceil(stop))

    rows = find_indices(90 - camera.pitch_deg, camera.fov_y_deg).clip(0, height - 1)
    columns = find_indices(180 + camera.yaw_deg - spec.yaw_deg, camera.fov_x_deg) % width
    luminance = compute_luminance(illumination[rows[0] : rows[-1] + 1].take(columns, 1))
    return math.exp(np.log(luminance.clip(min=MIN_RADIANCE)).mean())


def apply_tone_curve(
    images: Array, sensors: Sequence[SensorSpec], backend: Backend, gains: Matrix | float = 1.0
) -> Array:
    """Expose linear `images` by RGB `gains`, and compress them into 0..1, still without gamma.

    The curve is a Naka-Rushton function through middle gray and the white level, applied to each
    pixel's largest channel. The other channels follow by one affine map, which preserves the hue,
    and highlights fade to white.
    """
    xp = backend.namespace
    parameters = np.array(
        [
            (*gain, *_solve_tone_curve(sensor), sensor.black_level, sensor.saturation)
            for sensor, gain in zip(sensors, np.broadcast_to(gains, (len(sensors), 3)), strict=True)
        ],
        np.float32,
    )
    *channel_gains, inverse_white, contrast, shoulder, toe, black, saturation = xp.asarray(
        parameters.T[..., None, None], device=images.device
    )
    # Separate planes and in-place operators halve the time on a CPU.
    red, green, blue = planes = [
        images[:, channel] * (gain * inverse_white) for channel, gain in enumerate(channel_gains)
    ]
    peak = xp.maximum(xp.maximum(red, green), blue).clip(MIN_RADIANCE, MAX_RADIANCE)
    chroma = peak - xp.minimum(xp.minimum(red, green), blue).clip(0, MAX_RADIANCE)

    inverse_power = xp.log(peak.clip(max=1))
    inverse_power *= -contrast
    tone = xp.exp(inverse_power)
    tone *= toe
    tone += shoulder
    tone = (1 - black) / tone

    # This denominator reduces a saturation above 1 for pure colors, so no channel turns negative.
    chroma *= (saturation - 1).clip(min=0)
    chroma += peak
    fade = peak * peak
    fade *= HALF_CHROMA_LEVEL**-2
    fade += 1
    fade *= chroma
    slope = tone * saturation
    slope /= fade
    tone += black
    peak *= slope
    tone -= peak
    for plane in planes:
        plane *= slope
        plane += tone
    return xp.stack(planes, 1).clip(0, 1)


def _solve_tone_curve(sensor: SensorSpec) -> tuple[float, float, float, float]:
    """Return 1 / white level, and c, s and t of `1 / (s + t * (x / white level) ** -c)`."""
    toe = (1 / MIDDLE_GRAY - 1) / ((sensor.white_level / MIDDLE_GRAY) ** sensor.contrast - 1)
    return 1 / sensor.white_level, sensor.contrast, 1 - toe, toe


def get_noise(seed: int, shape: tuple[int, int]) -> FloatArray:
    """Return read-only standard normal noise: a window of a fixed table, which is far faster.

    Added to display values, it approximates photon noise, whose deviation the gamma equalizes.
    """
    table, count = _create_noise_table(), shape[0] * shape[1]
    if count > len(table) // 2:
        return np.random.default_rng(seed).standard_normal(shape, np.float32)
    start = seed % (len(table) - count)
    return table[start : start + count].reshape(shape)


@cache
def _create_noise_table() -> FloatArray:
    table = np.random.default_rng(0).standard_normal(NOISE_TABLE_SIZE, np.float32)
    table.setflags(write=False)
    return table
