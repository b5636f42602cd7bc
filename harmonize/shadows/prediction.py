"""Predicting the shadow layer of one figure."""

import cv2
import numpy as np
import torch

from harmonize.shadows.geometry import FigureVolume, GroundView, are_feet_in_frame
from harmonize.shadows.light import GroundLight
from harmonize.shadows.network import GRID_U, GRID_V, U_AXIS, V_AXIS, ShadowNetwork, build_features
from shadeforge_core.imaging.color import FloatArray, compute_luminance

MAX_SHADOW = 0.95
MIN_VISIBLE_SHADOW = 0.004
"""Less than half an 8-bit level. Subtracting it confines the shadow."""
MIN_FIGURE_HEIGHT_PX = 4
HORIZON_MARGIN = 0.1
"""Of the camera's height: shadows end this far below the horizon."""


class FigureShadow:
    """The geometric shadow of the figure in `mask`, which has the size of the frame."""

    def __init__(self, mask: FloatArray, light: GroundLight) -> None:
        self.view = GroundView.from_mask(mask)
        self._mask, self._light = mask, light
        self._volume = FigureVolume.from_mask(mask, self.view)

    def build_features(self) -> FloatArray:
        cast = compute_luminance(self._compute_cast_shadow(GRID_U, GRID_V))
        return build_features(self._mask, self.view, self._volume, self._light, cast)

    def predict_layer(self, network: ShadowNetwork) -> FloatArray:
        with torch.inference_mode():
            output = network(torch.from_numpy(self.build_features())[None])[0].numpy()
        (base_x, base_y), height_px = self.view.base_px, self.view.height_px
        height, width = self._mask.shape
        top = max(round(base_y - (1 - HORIZON_MARGIN) * self.view.camera_height * height_px), 0)
        u = ((np.arange(width)[None] + 0.5 - base_x) / height_px).astype(np.float32)
        v = ((np.arange(top, height)[:, None] + 0.5 - base_y) / height_px).astype(np.float32)
        columns, rows = map(
            np.ascontiguousarray, np.broadcast_arrays(U_AXIS.to_index(u), V_AXIS.to_index(v))
        )
        # The soft shadow fades out at the grid's border, and the cast shadow continues.
        soft = cv2.remap(output[1], columns, rows, cv2.INTER_LINEAR)
        sky_color = self._light.sky_fraction + 0.02
        layer = np.zeros((height, width, 3), np.float32)
        layer[top:] = cv2.merge(
            [soft * value for value in sky_color / compute_luminance(sky_color)]
        )
        if self._light.peaks:
            gain = cv2.remap(
                output[0], columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            )
            layer[top:] += self._compute_cast_shadow(u, v, np.asarray(gain, np.float32))
        layer[top:] = np.clip(layer[top:] - MIN_VISIBLE_SHADOW, 0, MAX_SHADOW)
        return layer

    def _compute_cast_shadow(
        self, u: FloatArray, v: FloatArray, gain: FloatArray | float = 1.0
    ) -> FloatArray:
        x, y = self.view.to_ground(u, v)
        shadow = np.zeros((*x.shape, 3), np.float32)
        for peak in self._light.peaks:
            hidden = self._volume.compute_cast_shadow(peak, x, y) * gain
            shadow += cv2.merge([hidden * fraction for fraction in peak.fraction])
        return shadow


def casts_shadow(mask: FloatArray) -> bool:
    """Return True if the figure in `mask` stands inside the frame, and is large enough."""
    row_count = int((mask > mask.max() / 2).any(1).sum())
    return row_count >= MIN_FIGURE_HEIGHT_PX and are_feet_in_frame(mask)


def predict_shadow(network: ShadowNetwork, mask: FloatArray, light: GroundLight) -> FloatArray:
    """Return the (h, w, 3) fraction of the ground's linear light that the figure removes."""
    if not casts_shadow(mask):
        return np.zeros((*mask.shape, 3), np.float32)
    return FigureShadow(mask, light).predict_layer(network)
