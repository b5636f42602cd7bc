"""Render passes at the resolution of a model's crop. Decoding them dominates the loader's time."""

from collections.abc import Callable, Hashable
from functools import partial

import cv2
import numpy as np
from cachetools import LRUCache

from datagen.dataset.compositing import (
    FigureLayers,
    PixelBox,
    compute_frame_box,
    merge_figure_layers,
    prefilter_lighting,
    prefilter_surface,
)
from datagen.dataset.reader import Tuples
from datagen.dataset.sampler import RenderRef, TupleSpec
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.transforms import Matrix, apply_homography, get_image_corners

MAX_CACHE_BYTES = 192 << 20  # per process: about 1,000 renders for a 128 px crop


class LayerCache:
    """An LRU cache of mip levels, for the tuples of one dataset."""

    def __init__(self) -> None:
        self._layers: LRUCache[Hashable, FigureLayers] = LRUCache(MAX_CACHE_BYTES, _count_bytes)
        self._convex_hulls: dict[int, Matrix] = {}  # by shard; under 1 kB each

    def project_mask_box(self, tuples: Tuples, spec: TupleSpec) -> PixelBox:
        """Return the figure's bounding box in the frame, without resampling its mask."""
        shard = spec.target.shard
        if shard not in self._convex_hulls:
            mask, _ = tuples.read_surface(spec)
            self._convex_hulls[shard] = _compute_convex_hull(mask)
        points = apply_homography(spec.placement.homography, self._convex_hulls[shard])
        return compute_frame_box(points, spec.placement.camera.size_px)

    def get_figure_layers(self, tuples: Tuples, spec: TupleSpec, min_size: Matrix) -> FigureLayers:
        """Return the smallest mip level of at least `min_size` (width, height), read-only."""
        ratios = spec.render_camera.size_px / np.maximum(min_size, 1)
        x_level, y_level = np.log2(ratios).clip(min=0).astype(int).tolist()
        prefilter = partial(_compute_mip_level, x_level=x_level, y_level=y_level)

        def get_lighting(render: RenderRef) -> FigureLayers:
            return self._get_or_load(
                (render, x_level, y_level),
                lambda: prefilter_lighting(tuples.read_passes(spec, render), prefilter),
            )

        surface = self._get_or_load(
            (spec.target.shard, x_level, y_level),
            lambda: prefilter_surface(tuples.read_surface(spec), prefilter),
        )
        return merge_figure_layers(surface, get_lighting(spec.target), get_lighting(spec.source))

    def _get_or_load(self, key: Hashable, load_layers: Callable[[], FigureLayers]) -> FigureLayers:
        if (layers := self._layers.get(key)) is None:
            layers = self._layers[key] = load_layers()
        return layers


def _count_bytes(layers: FigureLayers) -> int:
    return sum(image.nbytes for image in layers.values())


def _compute_mip_level(image: FloatArray, x_level: int, y_level: int) -> FloatArray:
    """Halve each axis that many times, which is far faster than one area filter."""
    for level in range(max(x_level, y_level)):
        height, width = image.shape[:2]
        size = width // 2 if level < x_level else width, height // 2 if level < y_level else height
        image = np.asarray(cv2.resize(image, size), np.float32)
    return image


def _compute_convex_hull(mask: FloatArray) -> Matrix:
    """Return the homogeneous pixel coordinates of the convex hull of a render's `mask`."""
    silhouette = (mask > 0).view(np.uint8)
    contours, _ = cv2.findContours(silhouette, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return get_image_corners(mask.shape[1], mask.shape[0])
    hull = cv2.convexHull(np.concatenate(contours))[:, 0] + 0.5
    return np.column_stack([hull, np.ones(len(hull))])
