"""Patch features below the horizon, from a pretrained vision transformer."""

from pathlib import Path

import numpy as np

from annotate.errors import BackboneUnavailableError
from annotate.features import BOTTOM_DEG, crop_elevations
from shadeforge_core.imaging.color import FloatArray, LinearRGB, to_display
from shadeforge_core.imaging.transforms import resize_image
from shadeforge_core.pretrained.hub import (
    DINOV2_PATCH_PX,
    DINOV2_SMALL,
    IMAGENET_MEAN,
    IMAGENET_STD,
    fetch_weights,
)

TOP_DEG = 14
PATCH_ROW_COUNT, PATCH_COLUMN_COUNT = 12, 60
SKY_ROW_COUNT = PATCH_ROW_COUNT * TOP_DEG // (TOP_DEG - BOTTOM_DEG)
# Attention is quadratic in the patch count, so the strip is split into overlapping tiles.
TILE_COUNT, OVERLAP_PATCHES = 3, 1
TILE_GRID_SHAPE = PATCH_ROW_COUNT, PATCH_COLUMN_COUNT // TILE_COUNT + 2 * OVERLAP_PATCHES
# Cross-validated: two layers together make up for the coarse patch grid. Layers count from 1.
FEATURE_LAYERS = (8, 10)


class Backbone:
    """DINOv2-small, applied to tiles of the strip around the horizon."""

    def __init__(self) -> None:
        weights_path = download_weights()  # fails before the slow import of torch
        from annotate.tile_encoder import TileEncoder

        self._encoder = TileEncoder(weights_path, TILE_GRID_SHAPE, FEATURE_LAYERS)

    def extract_features(self, normalized: LinearRGB) -> FloatArray:
        """Return the features of the patches below the horizon, as (row, column, feature)."""
        radiance = crop_elevations(normalized, TOP_DEG, BOTTOM_DEG)
        tone_mapped = to_display(LinearRGB(1.2 * radiance / (1 + radiance)))
        strip = resize_image(
            tone_mapped, PATCH_COLUMN_COUNT * DINOV2_PATCH_PX, PATCH_ROW_COUNT * DINOV2_PATCH_PX
        )
        strip = (strip - IMAGENET_MEAN) / IMAGENET_STD
        tile_px, overlap_px = strip.shape[1] // TILE_COUNT, OVERLAP_PATCHES * DINOV2_PATCH_PX
        tile_columns = np.arange(-overlap_px, tile_px + overlap_px)
        columns = np.arange(TILE_COUNT)[:, None] * tile_px + tile_columns
        tiles = strip.take(columns, axis=1, mode="wrap").transpose(1, 3, 0, 2)
        tokens = self._encoder.encode_tiles(tiles.copy())
        patches = tokens.reshape(TILE_COUNT, PATCH_ROW_COUNT, -1, tokens.shape[-1])
        return np.concatenate(patches[:, SKY_ROW_COUNT:, OVERLAP_PATCHES:-OVERLAP_PATCHES], axis=1)


def download_weights() -> Path:
    return fetch_weights(DINOV2_SMALL, BackboneUnavailableError)
