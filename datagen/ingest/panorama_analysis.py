"""A panorama's exposure, thumbnail and view signature."""

from contextlib import suppress

import numpy as np

from assets_manifest.library import PREPARED_DIRECTORY, Library
from assets_manifest.schema import Panorama
from datagen.geometry.equirect import (
    compute_pixel_solid_angles,
)
from datagen.ingest.array_cache import load_cached_array, save_cached_array
from shadeforge_core.errors import UserError
from shadeforge_core.imaging.color import LinearRGB, compute_luminance
from shadeforge_core.imaging.transforms import resize_image

THUMBNAIL_WIDTH_PX = 192

DISPLAY_LUMINANCE_RANGE = (0.02, 20.0)
TARGET_MEAN_LUMINANCE = 0.7
EXPOSURE_RAMP_SLOPE = 3  # stops of correction for each stop outside the range
MIN_RADIANCE = 1e-20  # too dark for the largest exposure_ev

SIGNATURE_WIDTH_PX = 96
MIN_ROW_DETAIL = 0.3
MIN_DETAILED_ROW_FRACTION = 0.7


def estimate_exposure_ev(panorama: LinearRGB) -> float:
    """Return 0, or the stops that normalize a panorama in other units, such as cd/m2.

    The correction grows continuously from 0 at the ends of DISPLAY_LUMINANCE_RANGE.
    """
    solid_angles = compute_pixel_solid_angles(panorama.shape[1])
    mean_luminance = float((compute_luminance(panorama) * solid_angles).sum() / (4 * np.pi))
    log_luminance = np.log2(max(mean_luminance, MIN_RADIANCE))
    excess_ev = abs(log_luminance - np.clip(log_luminance, *np.log2(DISPLAY_LUMINANCE_RANGE)))
    max_correction_ev = min(EXPOSURE_RAMP_SLOPE * excess_ev, 40)
    correction_ev = np.log2(TARGET_MEAN_LUMINANCE) - log_luminance
    return round(float(np.clip(correction_ev, -max_correction_ev, max_correction_ev)), 1) + 0.0


def has_black_sky(panorama: LinearRGB) -> bool:
    return bool(panorama[: max(1, len(panorama) // 2)].max() < MIN_RADIANCE)


def is_clipped(panorama: LinearRGB) -> bool:
    """Return whether values saturate at 1. A uniformly white panorama does not count."""
    return bool(0.98 < panorama.max() < 1.02 and (panorama.max(2) > 0.98).mean() < 0.9)


def cache_thumbnail(library: Library, sha256: str, pixels: LinearRGB) -> LinearRGB:
    """Return the thumbnail of `pixels`, and store it if the library is writable."""
    thumbnail = LinearRGB(resize_image(pixels, THUMBNAIL_WIDTH_PX, THUMBNAIL_WIDTH_PX // 2))
    with suppress(OSError, UserError):
        library.get_writable_directory(PREPARED_DIRECTORY)
        save_cached_array(library.get_thumbnail_path(sha256), thumbnail)
    return thumbnail


def load_thumbnail(library: Library, panorama: Panorama) -> LinearRGB:
    """Return the thumbnail without `exposure_ev` applied. A cache miss reads the source file."""
    shape = (THUMBNAIL_WIDTH_PX // 2, THUMBNAIL_WIDTH_PX, 3)
    thumbnail = load_cached_array(library.get_thumbnail_path(panorama.sha256), shape)
    if thumbnail is not None:
        return LinearRGB(thumbnail)
    from shadeforge_core.imaging.hdr_io import read_panorama  # OpenImageIO is slow to import

    pixels = read_panorama(library.get_source_path(panorama), THUMBNAIL_WIDTH_PX)
    return cache_thumbnail(library, panorama.sha256, pixels)


def compute_view_signature(panorama: LinearRGB) -> np.ndarray:
    """Return the band-passed spectrum of each row's log luminance, with an overall norm of 1.

    A panorama with too little detail to identify it gets all zeros.
    """
    pixels = resize_image(panorama, SIGNATURE_WIDTH_PX, SIGNATURE_WIDTH_PX // 2)
    luminance = compute_luminance(pixels)
    min_luminance = max(1e-3 * float(np.median(luminance)), 1e-30)
    spectra = np.fft.rfft(np.log(np.maximum(luminance, min_luminance)))
    # High frequencies alias under rotation, and the lowest ones are similar in all skies.
    spectra = spectra[:, : SIGNATURE_WIDTH_PX // 4]
    spectra[:, :3] = 0
    row_detail = np.linalg.norm(spectra, axis=1, keepdims=True)
    if (row_detail > MIN_ROW_DETAIL).mean() < MIN_DETAILED_ROW_FRACTION:
        return np.zeros_like(spectra)
    spectra /= np.maximum(row_detail, 3 * MIN_ROW_DETAIL)
    return spectra / np.linalg.norm(spectra)
