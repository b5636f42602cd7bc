"""A photo's downscaled working copy, and the predictions for its figures assembled on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from harmonize.errors import InvalidMaskError
from harmonize.inference import GainPrediction, InferenceInput
from harmonize.photos.masks import compute_working_scale, downscale_mask
from harmonize.photos.photo import Composite, Mask
from harmonize.preprocessing import Box
from shadeforge_core.imaging.color import DisplayRGB, FloatArray, LinearRGB, PixelArray
from shadeforge_core.imaging.icc import get_color_space
from shadeforge_core.imaging.transforms import downscale_image, get_bounding_box

MAX_FIGURE_COUNT = 16
MAX_GAP_FRACTION = 0.04
"""Mask components closer than this fraction of the largest one's length form one figure."""
MIN_AREA_FRACTION = 0.01
"""Components below this fraction of the largest figure's area take that figure's mean gain."""
MIN_REGION_MARGIN_PX = 3
SAMPLE_GRID = np.s_[::4, ::4]
"""The pixels from which whole-frame statistics are computed."""
MAX_GRAY_CHROMA = 1.5 / 255


class WorkingCopy:
    """A composite downscaled for the model, and split into separate figures."""

    def __init__(self, composite: Composite, crop_height_px: int) -> None:
        if not composite.mask.any():
            raise InvalidMaskError("`mask` is empty. Paint the figure white on black.")
        self.composite = composite
        self.scale = compute_working_scale(composite.mask, crop_height_px)
        self.color_space = get_color_space(composite.photo.profile)
        self.image = self._decode_pixels(composite.photo.pixels)
        """Display values in the photo's own primaries."""
        self.mask = downscale_mask(composite.mask, self.scale)
        self.regions = _find_figure_regions(self.mask)
        """For each figure, largest first: 1 on the figure and a margin around it, else 0."""

    def create_inference_input(self, region: Mask, panorama: LinearRGB | None) -> InferenceInput:
        mask = self.mask * region
        return InferenceInput(self._srgb_image, mask, self._background, self._scene, panorama)

    @cached_property
    def background_colors(self) -> DisplayRGB:
        """An (n, 3) sample of the visible background in sRGB, or of all pixels if there is none."""
        colors, is_occluded = self.subsample_frame()
        return DisplayRGB(colors.reshape(-1, 3) if is_occluded.all() else colors[~is_occluded])

    def subsample_frame(self) -> tuple[DisplayRGB, np.ndarray]:
        """Return the sRGB pixels of SAMPLE_GRID, and which of them do not show the background."""
        return DisplayRGB(self._srgb_image[SAMPLE_GRID]), self._occlusion[SAMPLE_GRID]

    @cached_property
    def is_colorless(self) -> bool:
        colors = self.image[SAMPLE_GRID]
        green = colors[..., 1]
        return all(np.abs(colors[..., index] - green).max() < MAX_GRAY_CHROMA for index in (0, 2))

    @cached_property
    def _srgb_image(self) -> DisplayRGB:
        return self.color_space.to_srgb(self.image)

    @cached_property
    def _background(self) -> DisplayRGB | None:
        if self.composite.background is None:
            return None
        return self.color_space.to_srgb(self._decode_pixels(self.composite.background))

    @cached_property
    def _scene(self) -> DisplayRGB | None:
        """The frame to estimate the light from, if InferenceInput's default would mislead.

        Neither the other figures nor the colors under transparency are part of the scene.
        """
        if self.composite.scene is not None:
            return DisplayRGB(downscale_image(self.composite.scene, self.scale))
        shows_other_figures = len(self.regions) > 1 and self.composite.background is None
        if not (shows_other_figures or self.composite.photo.has_transparency):
            return None
        scene = self._srgb_image.copy()
        scene[self._occlusion] = self.background_colors.mean(0)
        return scene

    @cached_property
    def _occlusion(self) -> np.ndarray:
        """True where the foreground or transparency hides the background."""
        occlusion = self.mask > 0
        if (alpha := self.composite.photo.alpha) is not None:
            occlusion |= downscale_image(alpha, self.scale) == 0
        return occlusion

    def _decode_pixels(self, pixels: PixelArray) -> DisplayRGB:
        return self.color_space.decode(downscale_image(pixels, self.scale))


class Figure(NamedTuple):
    region: Mask
    prediction: GainPrediction


@dataclass(frozen=True)
class PhotoPrediction:
    """The predictions for a photo. Assembled layers have the size of the working copy."""

    working_copy: WorkingCopy
    figures: list[Figure]
    """Largest first."""

    def assemble_layer(self, get_layer: Callable[[GainPrediction], FloatArray]) -> FloatArray:
        """Resize each figure's layer into its region. Elsewhere it is the largest one's mean."""
        frame: FloatArray = np.empty_like(self.working_copy.image)
        for index, (region, prediction) in enumerate(self.figures):
            # Weighted by the mask, so that values from outside a figure do not bleed into it.
            transform, weight = prediction.transform, prediction.mask + np.float32(1e-6)
            weighted = get_layer(prediction) * weight[..., None]
            if index == 0:
                mean = np.divide(cv2.sumElems(weighted)[:3], weight.sum(), dtype=np.float32)
                frame[:] = np.tile(mean, (frame.shape[1], 1))
            boxed = transform.to_box(weighted)
            boxed /= np.dstack([transform.to_box(weight)] * 3)
            region_box = get_bounding_box(region)
            padded = _pad_to_box(boxed, transform.box, region_box)
            cv2.copyTo(padded, region[region_box], frame[region_box])
        return frame

    def assemble_log_gain(self) -> FloatArray:
        return self._adapt_log_gain(self.assemble_layer(lambda prediction: prediction.log_gain))

    def stack_log_tones(self) -> FloatArray | None:
        """Return the figures' tone tables as (figure, level, 3), if the model predicts curves."""
        log_tones = [figure.prediction.log_tone for figure in self.figures]
        tables = [log_tone for log_tone in log_tones if log_tone is not None]
        return self._adapt_log_gain(np.stack(tables)) if tables else None

    def compute_figure_indices(self) -> Mask | None:
        """Return each pixel's index into `figures` (0 outside all), or None for a single figure."""
        if len(self.figures) == 1:
            return None
        labels = [index * figure.region for index, figure in enumerate(self.figures)]
        return np.sum(labels, 0, np.uint8)

    def _adapt_log_gain(self, srgb_log_gain: FloatArray) -> FloatArray:
        """Convert to the photo's primaries. A colorless photo gets a gray gain."""
        if self.working_copy.is_colorless:
            return np.dstack([srgb_log_gain.mean(2)] * 3)
        return self.working_copy.color_space.convert_log_gain(srgb_log_gain)


def _pad_to_box(image: FloatArray, inner_box: Box, outer_box: Box) -> FloatArray:
    """Extend `image` from `inner_box` to `outer_box` by repeating its edge pixels."""
    (top, bottom), (left, right) = (
        (inner.start - outer.start, outer.stop - inner.stop)
        for inner, outer in zip(inner_box, outer_box, strict=True)
    )
    return np.asarray(cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_REPLICATE))


def _find_figure_regions(mask: FloatArray) -> list[Mask]:
    """Return the dilated connected components of `mask`, by decreasing covered area."""
    is_covered = mask > min(0.1, float(mask.max()) / 2)
    binary_mask = is_covered.view(np.uint8)
    stats = cv2.connectedComponentsWithStats(binary_mask[get_bounding_box(binary_mask)])[2][1:]
    largest = stats[stats[:, cv2.CC_STAT_AREA].argmax()]
    length_px = max(largest[cv2.CC_STAT_WIDTH], largest[cv2.CC_STAT_HEIGHT])
    radius = max(round(MAX_GAP_FRACTION * length_px / 2), MIN_REGION_MARGIN_PX)

    box = get_bounding_box(binary_mask, radius)
    dilated = cv2.dilate(binary_mask[box], np.ones((2 * radius + 1,) * 2))
    label_count, labels = cv2.connectedComponents(dilated)
    areas = np.bincount(labels[is_covered[box]].astype(np.intp), minlength=label_count)
    regions = []
    for label in np.argsort(-areas, kind="stable")[:MAX_FIGURE_COUNT]:
        if areas[label] >= MIN_AREA_FRACTION * areas.max():
            region = np.zeros(mask.shape, np.uint8)
            region[box] = labels == label
            regions.append(region)
    return regions
