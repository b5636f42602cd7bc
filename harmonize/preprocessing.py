"""From images of any size to a model's fixed-size input, in training and in inference.

`build_model_input` is the last step on every path. It takes linear crops, which training composes
directly from render passes, and which the numpy functions here extract from a finished composite.
"""

from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from harmonize.models.base import ImageBatch, MaskBatch, ModelInput
from harmonize.models.config import PreprocessingConfig
from shadeforge_core.imaging.color import (
    DISPLAY_GAMMA,
    EPSILON,
    DisplayRGB,
    FloatArray,
    LinearRGB,
    dequantize,
    quantize,
    to_linear,
)
from shadeforge_core.imaging.transforms import get_bounding_box, resize_image

Box = tuple[slice, slice]
"""Rows and columns."""

FOREGROUND_FRACTION = 0.95
"""Of the crop's height or width."""
MIN_ALPHA = 1e-4
MAX_BACKGROUND_ALPHA = 0.02
"""Pixels with less alpha count as pure background."""
INPAINT_RADIUS_PX = 2


def build_model_input(
    foreground: ImageBatch,
    alpha: MaskBatch,
    background: Float[Tensor, "batch 3 side side"],
    background_alpha: Float[Tensor, "batch 1 side side"],
    preprocessing: PreprocessingConfig,
    *,
    is_background_clean: bool | Bool[Tensor, " batch"] = False,
) -> ModelInput:
    """Encode a batch of linear crops on their device, and fill the hole in the background.

    Args:
        foreground: The crop around the foreground: linear, and premultiplied by `alpha`.
        alpha: The foreground's coverage of the crop.
        background: The whole frame resized to a square: linear, and clipped before resizing.
        background_alpha: The foreground's coverage of `background`.
        preprocessing: Selects how the hole in `background` is filled.
        is_background_clean: `background` does not contain the foreground, so it needs no
            inpainting.
    """
    hole = (background_alpha > 0).float()
    background = fill_background_hole(
        encode_display(background), hole, preprocessing, is_background_clean
    )
    return ModelInput(encode_foreground(foreground, alpha), alpha, background, hole)


def fill_background_hole(
    background: ImageBatch,
    hole: MaskBatch,
    preprocessing: PreprocessingConfig,
    is_background_clean: bool | Bool[Tensor, " batch"] = False,
) -> ImageBatch:
    """Replace the display values where `hole` is 1. This may overwrite `background`."""
    if preprocessing.hole_fill == "zero":
        return background * (1 - hole)
    is_clean = torch.as_tensor(is_background_clean).expand(len(hole)).tolist()
    for index in range(len(hole)):
        if not is_clean[index]:
            background[index] = _inpaint_hole(background[index], hole[index, 0] > 0)
    return background


def encode_foreground(premultiplied: ImageBatch, alpha: MaskBatch) -> ImageBatch:
    """Convert linear premultiplied colors to display values that are not premultiplied."""
    return encode_display(unpremultiply_alpha(premultiplied, alpha))


def unpremultiply_alpha(premultiplied: Tensor, alpha: Tensor) -> Tensor:
    return premultiplied / alpha.clamp(min=MIN_ALPHA)


def encode_display(linear: Tensor) -> Tensor:
    """Clip to 0..1 and apply the display gamma, as `color.to_display` does for arrays."""
    # On a CPU, log and exp are faster than pow, but log takes a slow path for 0.
    display = linear.clamp(EPSILON, 1).log_().div_(DISPLAY_GAMMA).exp_()
    return torch.threshold(display, 2 * EPSILON ** (1 / DISPLAY_GAMMA), 0)


def _inpaint_hole(image: Float[Tensor, "3 h w"], hole: Bool[Tensor, "h w"]) -> Tensor:
    """Fill `hole` by Telea's method. It is sequential, so this one step runs on the CPU."""
    pixels = quantize(to_array(image * ~hole))
    hole_pixels = hole.to("cpu", torch.uint8).contiguous().numpy()
    inpainted = cv2.inpaint(pixels, hole_pixels, INPAINT_RADIUS_PX, cv2.INPAINT_TELEA)
    return torch.where(hole, to_tensor(dequantize(inpainted)).to(image.device), image)


class CropTransform(NamedTuple):
    """Maps the foreground's `box` in the frame to a `region` in the center of the model's crop."""

    box: Box
    region: Box
    crop_shape: tuple[int, int]

    @classmethod
    def from_mask(
        cls, mask: FloatArray, preprocessing: PreprocessingConfig, zoom: float = 1.0
    ) -> Self:
        return cls.from_box(get_bounding_box(mask), preprocessing, zoom)

    @classmethod
    def from_box(cls, box: Box, preprocessing: PreprocessingConfig, zoom: float = 1.0) -> Self:
        height, width = get_box_shape(box)
        crop_height, crop_width = preprocessing.crop_height_px, preprocessing.crop_width_px
        scale = min(crop_height / height, preprocessing.max_squeeze * crop_width / width)

        def center_span(length: float, crop_length: int) -> slice:
            length_px = max(round(length * FOREGROUND_FRACTION * zoom), 1)
            return slice((crop_length - length_px) // 2, (crop_length + length_px) // 2)

        rows = center_span(height * scale, crop_height)
        columns = center_span(
            min(width * scale * preprocessing.max_stretch, crop_width), crop_width
        )
        return cls(box, (rows, columns), (crop_height, crop_width))

    def to_crop(self, boxed: FloatArray) -> FloatArray:
        """Resize an image of the box's size into the region of a zero-filled crop."""
        crop = np.zeros(self.crop_shape + boxed.shape[2:], np.float32)
        height, width = get_box_shape(self.region)
        crop[self.region] = resize_image(boxed, width, height)
        return crop

    def to_box(self, crop: FloatArray) -> FloatArray:
        """Resize the region of `crop` back to the box's size."""
        height, width = get_box_shape(self.box)
        return resize_image(crop[self.region], width, height)


def get_box_shape(box: Box) -> tuple[int, int]:
    rows, columns = box
    return rows.stop - rows.start, columns.stop - columns.start


def estimate_foreground(
    composite: DisplayRGB, mask: FloatArray, background: DisplayRGB | None = None
) -> FloatArray:
    """Return the linear premultiplied foreground in the bounding box of `mask`.

    `background` is the frame without the foreground. If it is unknown, it is estimated.
    """
    box = get_bounding_box(mask)
    linear_background: FloatArray
    if background is None:
        outer_box, estimate = estimate_edge_background(composite, mask)
        linear_background = estimate[get_bounding_box(mask[outer_box])]
    else:
        linear_background = to_linear(DisplayRGB(background[box]))
    linear_composite = to_linear(DisplayRGB(composite[box]))
    return subtract_background(linear_composite, np.dstack([mask[box]] * 3), linear_background)


def subtract_background(
    composite: FloatArray, alpha: FloatArray, background: FloatArray
) -> FloatArray:
    """Invert the over operator on linear colors, and return the premultiplied foreground.

    `alpha` has three channels, because numpy broadcasts slowly along a short axis.
    """
    return np.minimum(np.maximum(composite - (1 - alpha) * background, 0), alpha)


def estimate_edge_background(composite: DisplayRGB, mask: FloatArray) -> tuple[Box, FloatArray]:
    """Return a box around the foreground, and in it the local mean of the linear background."""
    radius = max(2, max(get_box_shape(get_bounding_box(mask))) // 100)
    box, kernel_size = get_bounding_box(mask, 2 * radius), (2 * radius + 1,) * 2
    weight = (mask[box] < MAX_BACKGROUND_ALPHA) + np.float32(1e-4)
    weighted = cv2.blur(to_linear(DisplayRGB(composite[box])) * weight[..., None], kernel_size)
    return box, np.asarray(weighted / cv2.blur(weight, kernel_size)[..., None], np.float32)


def resize_background(
    frame: DisplayRGB, mask: FloatArray, preprocessing: PreprocessingConfig
) -> tuple[LinearRGB, FloatArray]:
    """Return the `background` and `background_alpha` of `build_model_input` for one frame."""
    side_px = preprocessing.background_px
    linear_frame = to_linear(DisplayRGB(subsample_image(frame, preprocessing)))
    alpha = resize_image(subsample_image(mask, preprocessing), side_px, side_px)
    return LinearRGB(resize_image(linear_frame, side_px, side_px)), alpha


def subsample_image(frame: FloatArray, preprocessing: PreprocessingConfig) -> FloatArray:
    """Drop pixels of `frame`, keeping at least 2x2 for each pixel of the model's background."""
    stride = max(min(frame.shape[:2]) // (2 * preprocessing.background_px), 1)
    if stride == 1:
        return frame
    size = frame.shape[1] // stride, frame.shape[0] // stride
    return np.asarray(cv2.resize(frame, size, interpolation=cv2.INTER_NEAREST_EXACT))


def to_tensor(image: FloatArray) -> Tensor:
    """Convert an (h, w) or (h, w, c) array to a (c, h, w) tensor."""
    return torch.from_numpy(np.array(np.atleast_3d(image), np.float32)).permute(2, 0, 1)


def to_array(image: Tensor) -> FloatArray:
    """Convert a (c, h, w) tensor on any device to an (h, w, c) array."""
    return image.detach().float().permute(1, 2, 0).contiguous().cpu().numpy()
