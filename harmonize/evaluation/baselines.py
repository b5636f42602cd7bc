"""Baseline methods without a network. Each changes a composite only inside its mask."""

import cv2
import numpy as np

from shadeforge_core.imaging.color import DisplayRGB, FloatArray
from shadeforge_core.imaging.transforms import get_bounding_box

BACKGROUND_SAMPLE_COUNT = 65_536
MIN_LAB_STD = 0.5


def apply_reinhard_transfer(composite: DisplayRGB, mask: FloatArray) -> DisplayRGB:
    """Match the figure's CIELAB mean and std to the background's (Reinhard et al. 2001)."""
    stride = max(int((mask.size / BACKGROUND_SAMPLE_COUNT) ** 0.5), 1)
    box = get_bounding_box(mask)
    figure_lab = cv2.cvtColor(composite[box], cv2.COLOR_RGB2Lab)
    frame_lab = cv2.cvtColor(composite[::stride, ::stride], cv2.COLOR_RGB2Lab)
    figure_mean, figure_std = _compute_mean_and_std(figure_lab, mask[box])
    background_mean, background_std = _compute_mean_and_std(frame_lab, 1 - mask[::stride, ::stride])
    scale = background_std / np.maximum(figure_std, MIN_LAB_STD)
    transferred_lab = ((figure_lab - figure_mean) * scale + background_mean).astype(np.float32)
    difference = cv2.cvtColor(transferred_lab, cv2.COLOR_Lab2RGB) - composite[box]
    result = composite.copy()
    result[box] = np.clip(composite[box] + mask[box][..., None] * difference, 0, 1)
    return result


def _compute_mean_and_std(image: np.ndarray, weight: FloatArray) -> tuple[np.ndarray, np.ndarray]:
    colors, weights = image.reshape(-1, 3), weight.ravel() + 1e-12
    weights /= weights.sum()
    mean = weights @ colors
    return mean, np.sqrt(weights @ (colors - mean) ** 2)
