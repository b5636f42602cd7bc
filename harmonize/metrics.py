"""Image quality metrics. Tensors are (batch, channels, height, width) with values in 0..1."""

from collections.abc import Callable

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

SSIM_RADIUS_PX = 5
SSIM_SIGMA_PX = 1.5
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2
MIN_MSE = 1e-10
AUTHORS_SIZE_PX = 512


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of each image in the batch, weighted by `mask`."""
    return (values * mask).mean((1, 2, 3)) / mask.mean((1, 2, 3)).clamp(min=1e-12)


def compute_psnr(mse: Tensor) -> Tensor:
    """Return the PSNR in dB for a peak of 1, at most 100."""
    return -10 * mse.clamp(min=MIN_MSE).log10()


def compute_ssim_map(x: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
    """Return the SSIM at each pixel and channel. `weight` weights the pixels of each window."""
    with torch.autocast(x.device.type, enabled=False):
        x, y, blur = x.contiguous(), y.contiguous(), _create_gaussian_filter(x)
        weight_sum = 1 if weight is None else blur(weight).clamp(min=1e-6)

        def compute_local_mean(values: Tensor) -> Tensor:
            return blur(values) if weight is None else blur(values * weight) / weight_sum

        mean_x, mean_y = compute_local_mean(x), compute_local_mean(y)
        mean_product, mean_squares = mean_x * mean_y, mean_x**2 + mean_y**2
        covariance = compute_local_mean(x * y) - mean_product
        variance_sum = compute_local_mean(x * x + y * y) - mean_squares
        numerator = (2 * mean_product + SSIM_C1) * (2 * covariance + SSIM_C2)
        return numerator / ((mean_squares + SSIM_C1) * (variance_sum + SSIM_C2))


def _create_gaussian_filter(reference: Tensor) -> Callable[[Tensor], Tensor]:
    """Return SSIM's zero-padded window filter for images of the size and device of `reference`."""
    if reference.is_cuda or torch.is_grad_enabled():
        axes = (torch.arange(size, device=reference.device) for size in reference.shape[2:])
        vertical, horizontal = (_evaluate_gaussian(axis[:, None] - axis) for axis in axes)
        return lambda images: vertical @ (images @ horizontal)
    kernel = _evaluate_gaussian(torch.arange(-SSIM_RADIUS_PX, SSIM_RADIUS_PX + 1)).numpy()

    def filter_images(images: Tensor) -> Tensor:
        """On a CPU, OpenCV is many times faster than multiplying by banded matrices."""
        images, blurred = images.contiguous(), images.new_empty(images.shape)
        planes = zip(images.flatten(0, 1).numpy(), blurred.flatten(0, 1).numpy(), strict=True)
        for source, destination in planes:
            cv2.sepFilter2D(source, -1, kernel, kernel, destination, borderType=cv2.BORDER_CONSTANT)
        return blurred

    return filter_images


def _evaluate_gaussian(offsets: Tensor) -> Tensor:
    """Return the normalized window weight at `offsets`, which is 0 beyond SSIM_RADIUS_PX."""
    taps = torch.arange(-SSIM_RADIUS_PX, SSIM_RADIUS_PX + 1, device=offsets.device)
    clamped = offsets.clamp(-SSIM_RADIUS_PX, SSIM_RADIUS_PX)  # exp is slow where it underflows
    weights, kernel = ((x.float() ** 2 / (-2 * SSIM_SIGMA_PX**2)).exp() for x in (clamped, taps))
    return weights * (offsets.abs() <= SSIM_RADIUS_PX) / kernel.sum()


def compute_foreground_scores(
    prediction: Tensor, target: Tensor, mask: Tensor
) -> dict[str, Tensor]:
    """Return fMAE, fPSNR and fSSIM per image. Pixels outside `mask` have no influence."""
    error = prediction - target
    return _average_errors(error.abs(), error**2, compute_ssim_map(prediction, target, mask), mask)


def compute_authors_scores(prediction: Tensor, target: Tensor, mask: Tensor) -> dict[str, Tensor]:
    """Return fMAE, fPSNR and fSSIM per image as SIDNet's test script does: `mask` applies twice."""
    error = prediction - target
    similarity = compute_ssim_map(prediction * mask, target * mask)
    return _average_errors(error.abs() * mask, error**2 * mask, similarity, mask)


def resize_for_authors_scores(images: Tensor) -> Tensor:
    return F.interpolate(images, (AUTHORS_SIZE_PX,) * 2, mode="bilinear", antialias=False)


def _average_errors(
    absolute_error: Tensor, squared_error: Tensor, similarity: Tensor, mask: Tensor
) -> dict[str, Tensor]:
    return {
        "fmae": compute_masked_mean(absolute_error, mask),
        "fpsnr": compute_psnr(compute_masked_mean(squared_error, mask)),
        "fssim": compute_masked_mean(similarity, mask),
    }
