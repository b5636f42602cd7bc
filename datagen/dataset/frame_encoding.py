"""From a composed tuple in linear light to the display values of its full frames."""

from typing import NamedTuple

import cv2
import numpy as np

from datagen.dataset.compositing import (
    NUMPY_BACKEND,
    Composition,
    Lighting,
    PixelBox,
    stack_images,
)
from datagen.dataset.image_formation import apply_tone_curve, get_noise
from datagen.dataset.sensor import CaptureSpec, SensorSpec
from shadeforge_core.imaging.color import (
    DISPLAY_GAMMA,
    DisplayRGB,
    FloatArray,
    LinearRGB,
    apply_power,
    dequantize,
    to_display,
)
from shadeforge_core.imaging.transforms import Matrix, composite_over

JPEG_BLOCK_PX = 16  # with subsampled chroma
MIN_ALPHA = 1e-6


class Frames(NamedTuple):
    composite: DisplayRGB
    target: DisplayRGB
    background: DisplayRGB
    """Without the figure and its shadow. Outside the mask it equals `composite`."""


def encode_plain_frames(
    figure: Composition, box: PixelBox, backdrop: LinearRGB, shadowed_backdrop: LinearRGB | None
) -> Frames:
    """Clip at white and apply the gamma. `figure` is composed in `box` of the frame."""

    def composite_figure(
        lighting: Lighting, linear_frame: LinearRGB, display_frame: DisplayRGB
    ) -> DisplayRGB:
        foreground = lighting.shade_albedo(figure.albedo)[0].transpose(1, 2, 0)
        frame = display_frame.copy()
        frame[box] = to_display(composite_over(foreground, figure.mask[0, 0], linear_frame[box]))
        return frame

    background = to_display(backdrop)
    composite = composite_figure(figure.source, backdrop, background)
    if shadowed_backdrop is None:
        target = composite_figure(figure.target, backdrop, background)
    else:
        target = composite_figure(figure.target, shadowed_backdrop, to_display(shadowed_backdrop))
    return Frames(composite, target, background)


def align_to_jpeg_blocks(box: PixelBox, frame_size: tuple[int, int]) -> PixelBox:
    """Extend `box` to whole blocks of the frame, as `encode_camera_frames` requires."""
    rows, columns = (
        slice(
            span.start - span.start % JPEG_BLOCK_PX,
            min(span.stop + -span.stop % JPEG_BLOCK_PX, length),
        )
        for span, length in zip(box, frame_size[::-1], strict=True)
    )
    return rows, columns


def encode_camera_frames(
    figure: Composition,
    box: PixelBox,
    backdrop: LinearRGB,
    shadowed_backdrop: LinearRGB | None,
    capture: CaptureSpec,
    gains: Matrix,
) -> Frames:
    """Like `encode_plain_frames`, through the cameras of `capture` with their metered `gains`.

    Pixels outside the mask come from a JPEG of the backdrop alone. In a JPEG of the target, the
    blocks along the mask's edge would reveal the target's colors to a model that reads the input.
    """
    noise = get_noise(capture.noise_seed, (backdrop.shape[0], backdrop.shape[1]))
    mask = figure.mask[0]
    is_covered = (mask[0] > 0).view(np.uint8)
    unpremultiplier = 1 / mask.clip(min=MIN_ALPHA)

    def expose_backdrop(linear: LinearRGB) -> tuple[FloatArray, DisplayRGB]:
        (planes,) = apply_tone_curve(
            stack_images([linear]), [capture.target], NUMPY_BACKEND, gains[0]
        )
        return planes[:, *box] * (1 - mask), _encode_planes(planes, noise, capture.target)

    def composite_figure(
        lighting: Lighting, camera_index: int, uncovered_planes: FloatArray, frame: DisplayRGB
    ) -> DisplayRGB:
        sensor = capture.sensors[camera_index]
        foreground = lighting.shade_albedo(figure.albedo)
        (planes,) = apply_tone_curve(
            foreground * unpremultiplier, [sensor], NUMPY_BACKEND, gains[camera_index]
        )
        planes *= mask
        planes += uncovered_planes
        frame = frame.copy()
        cv2.copyTo(_encode_planes(planes, noise[box], sensor), is_covered, frame[box])
        return frame

    scene = expose_backdrop(backdrop)
    target_scene = scene if shadowed_backdrop is None else expose_backdrop(shadowed_backdrop)
    return Frames(
        composite=composite_figure(figure.source, 1, *scene),
        target=composite_figure(figure.target, 0, *target_scene),
        background=scene[1],
    )


def _encode_planes(planes: FloatArray, noise: FloatArray, sensor: SensorSpec) -> DisplayRGB:
    """Apply gamma, sharpening, noise and a JPEG round trip to (3, height, width) `planes`."""
    noise = noise * np.float32(sensor.noise_std)
    channels = []
    for plane in apply_power(planes, 1 / DISPLAY_GAMMA):
        blurred = cv2.GaussianBlur(plane, (3, 3), 0)
        cv2.addWeighted(plane, 1 + sensor.sharpening, blurred, -sensor.sharpening, 0, plane)
        channels.append(cv2.addWeighted(plane, 255, noise, 255, 0, dtype=cv2.CV_8U))
    options = [cv2.IMWRITE_JPEG_QUALITY, sensor.jpeg_quality]
    _, payload = cv2.imencode(".jpg", cv2.merge(channels[::-1]), options)
    return DisplayRGB(dequantize(np.asarray(cv2.imdecode(payload, cv2.IMREAD_COLOR_RGB))))
