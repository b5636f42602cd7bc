"""The camera model's sharpening, noise and JPEG compression in a training crop, on any device.

A crop usually minifies its frame, which averages them. They are applied at the crop's resolution,
with the amplitude that they would have left.
"""

import io
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
import torch
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from torch import Tensor
from torch.nn import functional as F

from datagen.dataset.sensor import SensorSpec
from harmonize.data.augment import scale_channels
from harmonize.data.batch import to_float_tensor
from harmonize.models.base import ImageBatch, MaskBatch
from shadeforge_core.imaging.transforms import Matrix

BLOCK_PX = 8
MIN_JPEG_SCALE = 0.5  # crop pixels per frame pixel; below it, about one 8-bit level is left
JPEG_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def add_camera_artifacts(
    images: ImageBatch,
    mask: MaskBatch,
    noise: MaskBatch,
    sensors: Sequence[SensorSpec],
    scales: Matrix,
) -> ImageBatch:
    """Return display `images` sharpened, with unit `noise` and JPEG errors, within `mask`.

    `scales` has the number of crop pixels per frame pixel for each image.
    """
    amplitudes = np.minimum(scales, 1)
    stds = amplitudes * [sensor.noise_std for sensor in sensors]
    offsets = noise * to_float_tensor(stds, images.device)[:, None, None, None]
    if indices := np.flatnonzero(scales >= MIN_JPEG_SCALE).tolist():
        weights = to_float_tensor(JPEG_LUMA_WEIGHTS, images.device)[:, None, None]
        luma = (images[indices] * weights).sum(1, keepdim=True)
        # An unsharp mask's response to coarse detail is proportional to its squared radius.
        amounts = amplitudes**2 * [sensor.sharpening for sensor in sensors]
        detail = luma - _blur_binomial(luma * mask[indices]) / _blur_binomial(mask[indices] + 1e-9)
        offsets[indices] += scale_channels(detail, amounts[indices, None])
        luma += offsets[indices]
        steps = [amplitudes[i] * get_quantization_steps(sensors[i].jpeg_quality) for i in indices]
        offsets[indices] += compute_jpeg_error(luma, to_float_tensor(steps, images.device))
    return torch.addcmul(images, offsets, mask.sign()).clamp_(0, 1)


def _blur_binomial(images: MaskBatch) -> MaskBatch:
    """Apply the 3x3 binomial kernel, times 16, with zero padding."""
    padded = F.pad(images, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]


def compute_jpeg_error(luma: MaskBatch, steps: Tensor) -> MaskBatch:
    """Return what quantizing the block DCT of `luma` by (batch, 8, 8) `steps` adds to it."""
    height, width = luma.shape[2:]
    padded = F.pad(luma - 128 / 255, (0, -width % BLOCK_PX, 0, -height % BLOCK_PX), "replicate")
    blocks = padded[:, 0].unflatten(2, (-1, BLOCK_PX)).unflatten(1, (-1, BLOCK_PX)).transpose(2, 3)
    basis, steps = _create_dct_basis(luma.device), steps.flatten(1)[:, None, None]
    levels = blocks.flatten(3) @ basis.T / steps
    errors = ((levels.round() - levels) * steps @ basis).unflatten(3, (BLOCK_PX, BLOCK_PX))
    return errors.transpose(2, 3).reshape(padded.shape)[..., :height, :width]


@cache
def get_quantization_steps(quality: int) -> Matrix:
    """Return libjpeg's luma quantization table at `quality`, for values in 0..1."""
    stream = io.BytesIO()
    Image.new("L", (BLOCK_PX, BLOCK_PX)).save(stream, "JPEG", quality=quality)
    return np.reshape(JpegImageFile(io.BytesIO(stream.getvalue())).quantization[0], (8, 8)) / 255


@cache
def _create_dct_basis(device: torch.device) -> Tensor:
    """Return the orthonormal matrix that maps a flattened block to its coefficients."""
    basis = np.asarray(cv2.dct(np.eye(BLOCK_PX), flags=cv2.DCT_ROWS)).T
    return to_float_tensor(np.kron(basis, basis), device)
