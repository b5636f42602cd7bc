"""Detecting near-duplicate assets by their content.

A model's signature is its color palette, and a panorama's is its view signature.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from assets_manifest.library import Library
from assets_manifest.schema import AnyAsset, Panorama
from datagen.ingest.array_cache import load_cached_array
from shadeforge_core.errors import UserError
from shadeforge_core.imaging.color import FloatArray, LinearRGB, to_display

type AssetPair = tuple[AnyAsset, AnyAsset]

PALETTE_QUANTILES = np.linspace(0.03, 0.97, 32)
EMPTY_PALETTE: FloatArray = np.zeros((len(PALETTE_QUANTILES), 3), np.float32)
"""The palette of single-color models, which cannot be distinguished and match nothing."""
MIN_PALETTE_RANGE = 0.1
# Posed, decimated or recompressed copies of three avatars were within 0.0033 of their originals.
# The closest pair of 45 distinct models, two people in the same uniform, was at 0.0098.
MAX_PALETTE_DISTANCE = 0.005

MIN_VIEW_CORRELATION = 0.85
YAW_STEP_COUNT = 768


def compute_palette(colors: NDArray[np.floating], areas: NDArray[np.floating]) -> FloatArray:
    """Return area-weighted quantiles of each display channel, given linear face `colors`."""
    display_colors = to_display(LinearRGB(colors.astype(np.float32)))
    palette = np.quantile(
        display_colors, PALETTE_QUANTILES, axis=0, weights=areas, method="inverted_cdf"
    )
    has_colors = np.ptp(palette, axis=0).max() > MIN_PALETTE_RANGE
    return palette.astype(np.float32) if has_colors else EMPTY_PALETTE


def match_palettes(
    palettes: Sequence[FloatArray], start_index: int = 0
) -> Iterator[tuple[int, int]]:
    """Yield index pairs (earlier, later) of matching palettes, with later >= `start_index`."""
    stacked = np.array(palettes)
    for later in range(start_index, len(palettes)):
        if stacked[later].any():
            distances = abs(stacked[:later] - stacked[later]).mean((1, 2))
            for earlier in np.flatnonzero(distances < MAX_PALETTE_DISTANCE).tolist():
                yield earlier, later


def match_views(
    signatures: Sequence[np.ndarray], start_index: int = 0
) -> Iterator[tuple[int, int]]:
    """Like `match_palettes`, for view signatures. Invariant to size, exposure and yaw."""
    magnitudes = np.array([abs(signature).ravel() for signature in signatures])
    for later in range(start_index, len(signatures)):
        # The correlation of the magnitudes is an upper bound for every yaw.
        upper_bounds = magnitudes[:later] @ magnitudes[later]
        for earlier in np.flatnonzero(upper_bounds > MIN_VIEW_CORRELATION).tolist():
            cross_spectrum = (signatures[earlier] * signatures[later].conj()).sum(0)
            correlation_by_yaw = np.fft.ifft(cross_spectrum, YAW_STEP_COUNT, norm="forward").real
            if correlation_by_yaw.max() > MIN_VIEW_CORRELATION:
                yield earlier, later


def load_signature(library: Library, asset: AnyAsset) -> np.ndarray:
    """Return the asset's signature. Raises UserError if a panorama cannot be read."""
    if isinstance(asset, Panorama):
        # Blender workers import this module, and do not need OpenImageIO or OpenCV.
        from datagen.ingest.panorama_analysis import compute_view_signature, load_thumbnail

        return compute_view_signature(load_thumbnail(library, asset))
    palette = load_cached_array(library.get_palette_path(asset.sha256), EMPTY_PALETTE.shape)
    return EMPTY_PALETTE if palette is None else palette


def find_near_duplicates(
    signatures: Mapping[AnyAsset, np.ndarray], start_index: int = 0
) -> Iterator[AssetPair]:
    """Yield matching pairs (earlier, later) among assets of one type."""
    if assets := list(signatures):
        match_signatures = match_views if isinstance(assets[0], Panorama) else match_palettes
        for earlier, later in match_signatures(list(signatures.values()), start_index):
            yield assets[earlier], assets[later]


def find_new_duplicates(
    library: Library, existing_assets: Sequence[AnyAsset], new_assets: Sequence[AnyAsset]
) -> list[AssetPair]:
    """Return the near-duplicate pairs whose later asset is one of `new_assets`."""
    signatures = {}
    for asset in (*existing_assets, *new_assets):
        with suppress(UserError):  # validate_library reports unreadable files
            signatures[asset] = load_signature(library, asset)
    return list(find_near_duplicates(signatures, len(signatures.keys() - set(new_assets))))
