"""Scoring protocols: which metrics are computed, on which pixels and at which size."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image

from harmonize.devices import select_device
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.lpips import LpipsMetric, load_lpips_metric
from harmonize.metrics import (
    SSIM_RADIUS_PX,
    compute_authors_scores,
    compute_foreground_scores,
    compute_psnr,
    compute_ssim_map,
    resize_for_authors_scores,
)
from harmonize.preprocessing import to_tensor
from shadeforge_core.imaging.color import PixelArray
from shadeforge_core.imaging.transforms import get_bounding_box

Scores = dict[str, float]
"""Values by metric name."""

CROP_MARGIN_PX = 16
"""Around the figure's bounding box: covers SSIM's window, and gives LPIPS some context."""
STRIP_PIXEL_COUNT = 500_000


class ScoringProtocol(ABC):
    name: str
    rule: str
    """A one-line definition, which accompanies every table of scores."""
    ranking_metric: str
    """The PSNR-like metric by which galleries order and label examples."""

    @property
    def lpips_backbone(self) -> str | None:
        return None

    def resize_input(self, image: PixelArray) -> PixelArray:
        """Return `image` at the size at which methods receive and return it."""
        return image

    @abstractmethod
    def score_images(
        self, images: Iterable[PixelArray], target: PixelArray, mask: PixelArray
    ) -> list[Scores]:
        """Score each method's image for one example. The first is the unchanged composite."""


class ForegroundProtocol(ScoringProtocol):
    """fMAE, fPSNR, fSSIM and LPIPS over the figure, on float images."""

    name = "corrected-v1"
    rule = (
        "native size; the soft mask weights each pixel once; SSIM windows count only the figure; "
        "LPIPS is averaged over the figure"
    )
    ranking_metric = "fpsnr"

    def __init__(self, config: EvaluationConfig) -> None:
        self._config, self._device = config, select_device(config.device)

    @functools.cached_property
    def _lpips(self) -> LpipsMetric | None:
        return load_lpips_metric(self._config, self._device)

    @property
    def lpips_backbone(self) -> str | None:
        return self._lpips.backbone if self._lpips else None

    @torch.inference_mode()
    def score_images(
        self, images: Iterable[PixelArray], target: PixelArray, mask: PixelArray
    ) -> list[Scores]:
        metrics = self._compute_metrics(list(images), target, mask)
        metrics["gain_db"] = metrics["fpsnr"] - metrics["fpsnr"][0]
        rows = torch.stack(list(metrics.values()), 1).tolist()
        return [dict(zip(metrics, row, strict=True)) for row in rows]

    def _compute_metrics(
        self, images: list[PixelArray], target: PixelArray, mask: PixelArray
    ) -> dict[str, torch.Tensor]:
        box = get_bounding_box(mask, CROP_MARGIN_PX)
        predictions, targets, masks = (
            self._stack_images(image[box] for image in group)
            for group in (images, [target], [mask])
        )
        metrics = compute_foreground_scores(predictions, targets, masks)
        if self._lpips:
            metrics["lpips"] = self._lpips.compute_distances(predictions, targets, masks)
        return metrics

    def _stack_images(self, images: Iterable[PixelArray]) -> torch.Tensor:
        return torch.stack([to_tensor(image) for image in images]).to(self._device)


class AuthorsProtocol(ForegroundProtocol):
    """The same metrics with the formulas of SIDNet's test script."""

    name = "authors-v2"
    rule = (
        "networks get the full-size render and the clean background; "
        "512x512, bilinear without antialiasing; the soft mask is applied twice; SSIM windows "
        "include a black surround; LPIPS is averaged over the whole frame"
    )

    def _compute_metrics(
        self, images: list[PixelArray], target: PixelArray, mask: PixelArray
    ) -> dict[str, torch.Tensor]:
        predictions, targets, masks = (
            resize_for_authors_scores(self._stack_images(group))
            for group in (images, [target], [mask])
        )
        metrics = compute_authors_scores(predictions, targets, masks)
        if self._lpips:
            metrics["lpips"] = self._lpips.compute_distances(predictions, targets, None)
        return metrics


FOREGROUND_PROTOCOLS = {"corrected": ForegroundProtocol, "authors": AuthorsProtocol}


class FrameProtocol(ScoringProtocol):
    """The whole-frame metrics that are published for iHarmony4 and RealHM, on 8-bit images."""

    ranking_metric = "psnr"

    def __init__(self, side_px: int | None) -> None:
        """Inputs are resized to `side_px` squared, or keep their size if it is None."""
        self._side_px = side_px
        self.name = f"frame-{side_px or 'full'}-v1"
        resizing = f"inputs are resized to {side_px}x{side_px} with Pillow's bilinear filter"
        self.rule = (
            f"{resizing if side_px else 'native size'}; scores are on 8-bit values, with a peak of "
            "255; fMSE counts the pixels where the mask is over half; SSIM has a Gaussian window "
            "of 11 px, on each channel of the whole frame"
        )

    def resize_input(self, image: PixelArray) -> PixelArray:
        if self._side_px is None:
            return image
        size = self._side_px, self._side_px
        return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))

    def score_images(
        self, images: Iterable[PixelArray], target: PixelArray, mask: PixelArray
    ) -> list[Scores]:
        return [compute_frame_scores(image, target, mask) for image in images]


@torch.inference_mode()
def compute_frame_scores(image: PixelArray, target: PixelArray, mask: PixelArray) -> Scores:
    """Return MSE, fMSE, PSNR and SSIM of uint8 images, summed over strips to limit memory use."""
    height, width = mask.shape
    # The threshold drops for a mask that resizing left without any value over half.
    is_figure = mask > min(127, int(mask.max()) - 1)
    strip_height = max(STRIP_PIXEL_COUNT // width, 1)
    frame_error_sum = figure_error_sum = 0.0
    for top in range(0, height, strip_height):
        rows = slice(top, top + strip_height)
        squared_error = np.square(image[rows].astype(np.float32) - target[rows])
        frame_error_sum += squared_error.sum(dtype=np.float64)
        figure_error_sum += squared_error[is_figure[rows]].sum(dtype=np.float64)

    # Only complete windows count, if the image has any.
    border = SSIM_RADIUS_PX if min(height, width) > 2 * SSIM_RADIUS_PX else 0
    ssim_sum = 0.0
    for top in range(0, height - 2 * border, strip_height):
        rows = slice(top, top + strip_height + 2 * border)
        ssim = compute_ssim_map(*(to_tensor(x[rows])[None] / 255 for x in (image, target)))
        interior = ssim[..., border : ssim.shape[2] - border, border : width - border]
        ssim_sum += float(interior.double().sum())

    mse = float(frame_error_sum / image.size)
    return {
        "mse": mse,
        "fmse": float(figure_error_sum / (3 * is_figure.sum())),
        "psnr": float(compute_psnr(torch.tensor(mse / 255**2))),
        "ssim": ssim_sum / (3 * (height - 2 * border) * (width - 2 * border)),
    }
