"""The metrics of `evaluate`, over the foreground. Pixels outside the mask have no influence.

Each takes arrays, (h, w, 3) with an (h, w) mask, and returns a float. Arrays are floats in 0..1,
uint8 or uint16, and a mask may be boolean. Given float tensors instead, (batch, 3, h, w) with a
(batch, 1, h, w) mask, it returns one differentiable value per image.
"""

from collections.abc import Callable
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harmonize.metrics import SSIM_RADIUS_PX, compute_masked_mean, compute_psnr, compute_ssim_map
from harmonize.preprocessing import to_tensor
from shadeforge_core.errors import InvalidImageError
from shadeforge_core.imaging.color import dequantize
from shadeforge_core.imaging.transforms import get_bounding_box

__all__ = ["compute_fmae", "compute_fpsnr", "compute_fssim"]

Array = NDArray[Any]
Shape = tuple[int, ...]

INTEGER_TYPES = (np.uint8, np.uint16)
STRIP_PIXEL_COUNT, MIN_STRIP_ROW_COUNT = 100_000, 64


class _Metric:
    """The masked mean of a per-pixel function, on tensors or on arrays. It checks the shapes."""

    def __init__(
        self,
        description: str,
        compute_map: Callable[[Tensor, Tensor, Tensor], Tensor],
        convert_mean: Callable[[Tensor], Tensor] = lambda mean: mean,
    ) -> None:
        self.__doc__, self._compute_map, self._convert_mean = description, compute_map, convert_mean

    @overload
    def __call__(self, image: Tensor, target: Tensor, mask: Tensor) -> Tensor: ...
    @overload
    def __call__(self, image: Array, target: Array, mask: Array) -> float: ...
    def __call__(self, image: Any, target: Any, mask: Any) -> Tensor | float:
        if isinstance(image, Tensor):
            _check_shapes(image.shape, target.shape, mask.shape)
            values = self._compute_map(image, target, mask)
            return self._convert_mean(compute_masked_mean(values, mask))
        arrays = [_validate_array(array) for array in (image, target, mask)]
        _check_shapes(*((1, array.shape[2], *array.shape[:2]) for array in arrays))
        with torch.inference_mode():
            return float(self._convert_mean(self._average_strips(arrays)))

    def _average_strips(self, arrays: list[Array]) -> Tensor:
        """Return the masked mean, from strips of the mask's box, so that memory stays bounded."""
        box = get_bounding_box(arrays[2][..., 0])
        arrays = [array[box] for array in arrays]
        if not arrays[2].size:
            raise InvalidImageError("`mask` is empty, so the metric is undefined.")
        height, width = arrays[2].shape[:2]
        row_count = max(STRIP_PIXEL_COUNT // width, MIN_STRIP_ROW_COUNT)
        value_sum = weight_sum = 0.0
        for top in range(0, height, row_count):
            margin = min(top, SSIM_RADIUS_PX)
            rows = slice(top - margin, top + row_count + SSIM_RADIUS_PX)
            image, target, mask = (_to_batch(array[rows]) for array in arrays)
            inner = np.s_[:, :, margin : margin + row_count]
            values = self._compute_map(image, target, mask)[inner]
            value_sum += float((values * mask[inner]).sum()) / values.shape[1]
            weight_sum += float(mask[inner].sum())
        return torch.tensor(value_sum / weight_sum)


compute_fmae = _Metric(
    "Return the mean absolute error, on a scale of 0..1.",
    lambda image, target, _: (image - target).abs(),
)
compute_fpsnr = _Metric(
    "Return the peak signal-to-noise ratio in dB, at most 100.",
    lambda image, target, _: (image - target) ** 2,
    compute_psnr,
)
compute_fssim = _Metric(
    "Return the structural similarity, in Gaussian windows that count only the foreground.",
    compute_ssim_map,
)


def _validate_array(values: Any) -> Array:
    """Return `values` with the shape (h, w, channel)."""
    array = np.asarray(values)
    if array.dtype not in INTEGER_TYPES and array.dtype.kind not in "bf":
        raise InvalidImageError(f"An array holds {array.dtype}, expected floats, uint8 or uint16.")
    if array.ndim not in (2, 3):
        raise InvalidImageError(f"An array has shape {array.shape}, expected (h, w) or (h, w, 3).")
    return np.atleast_3d(array)


def _to_batch(array: Array) -> Tensor:
    return to_tensor(dequantize(array) if array.dtype in INTEGER_TYPES else array)[None]


def _check_shapes(image: Shape, target: Shape, mask: Shape) -> None:
    if len(image) != 4 or target != image or mask != (image[0], 1, *image[2:]):
        shapes = ", ".join(str(tuple(shape)) for shape in (image, target, mask))
        raise InvalidImageError(
            f"As (batch, channel, h, w), `image`, `target` and `mask` have the shapes {shapes}. "
            "Expected equal sizes, and one channel in `mask`."
        )
