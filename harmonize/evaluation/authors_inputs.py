"""Running a network as SIDNet's test script does: on the full-size render, then shrinking it."""

import cv2
import numpy as np
import torch

from datagen.dataset.labels import warp_to_frame
from datagen.dataset.reader import Tuples
from datagen.dataset.sampler import TupleSpec
from datagen.geometry.equirect import rotate_panorama
from harmonize.devices import autocast_bfloat16
from harmonize.evaluation.sources import EvaluationExample
from harmonize.gain import apply_gain
from harmonize.inference import Harmonizer
from harmonize.models.base import ModelOutput
from harmonize.models.upstream.checkpoints import UPSTREAM_CONFIG
from harmonize.preprocessing import (
    MIN_ALPHA,
    CropTransform,
    build_model_input,
    resize_background,
    to_array,
    to_tensor,
)
from shadeforge_core.imaging.color import DisplayRGB, FloatArray, LinearRGB, to_display, to_linear
from shadeforge_core.imaging.transforms import downscale_image


@torch.inference_mode()
def harmonize_render(
    harmonizer: Harmonizer, tuples: Tuples, example: EvaluationExample, *, use_true_light: bool
) -> DisplayRGB:
    """Relight the source render of `example` for its clean background, and return the frame."""
    spec, preprocessing = tuples.get_spec(example.info.source_index), harmonizer.preprocessing
    render = tuples.read_passes(spec, spec.source)
    transform = CropTransform.from_mask(render.mask, preprocessing)
    alpha = render.mask[transform.box][..., None]
    premultiplied = np.minimum(render.image[transform.box], alpha)
    background = to_display(tuples.read_backdrop(spec, spec.placement.camera.size_px))

    def to_batch(image: FloatArray) -> torch.Tensor:
        return to_tensor(image)[None].to(harmonizer.device)

    foreground, mask, frame, hole = map(
        to_batch,
        (
            transform.to_crop(premultiplied),
            transform.to_crop(alpha[..., 0]),
            *resize_background(background, example.mask, preprocessing),
        ),
    )
    model_input = build_model_input(
        foreground, mask, frame, hole, preprocessing, is_background_clean=True
    )
    panorama = to_batch(_read_panorama(harmonizer, tuples, spec)) if use_true_light else None
    with autocast_bfloat16(harmonizer.device, harmonizer.use_bfloat16):
        image = harmonizer.model(model_input, panorama).image

    # Weighted by the mask, so that values from outside the figure do not bleed into it.
    log_gain = to_array(ModelOutput.from_image(model_input, image).log_gain[0])
    weight = to_array(mask[0]).repeat(3, 2) + np.float32(1e-6)
    gain = np.exp(transform.to_box(log_gain * weight) / transform.to_box(weight))
    colors = to_display(LinearRGB(premultiplied / alpha.clip(MIN_ALPHA)))
    difference: FloatArray = np.zeros_like(render.image)
    relit = to_linear(DisplayRGB(apply_gain(colors, gain).clip(0, 1)))
    difference[transform.box] = (relit - to_linear(colors)) * alpha
    difference = _place_in_frame(difference, spec) * (example.mask[..., None] > 0)
    return to_display(LinearRGB(to_linear(DisplayRGB(example.composite)) + difference))


def _read_panorama(harmonizer: Harmonizer, tuples: Tuples, spec: TupleSpec) -> FloatArray:
    """Return the size that the model was trained on. For the authors' that is the stored one."""
    if harmonizer.model.config != UPSTREAM_CONFIG:
        return tuples.read_illumination(spec)
    light = tuples.metadata.get_panorama_files(spec.panorama).read_light()
    return rotate_panorama(light, spec.yaw_deg)


def _place_in_frame(layer: FloatArray, spec: TupleSpec) -> FloatArray:
    """Shrink a layer of the render's size, and place it as the tuple's figure is placed."""
    height, width = layer.shape[:2]
    axis = np.array([[[width / 2, 0], [width / 2, height]]])
    scale = np.ptp(cv2.perspectiveTransform(axis, spec.placement.homography)[..., 1]) / height
    return warp_to_frame(downscale_image(layer, scale), spec)
