"""JPEG previews of panoramas for the page, cached in the library.

Radiance x is stored as x / (1 + x), which the page inverts to change the exposure.
"""

import threading
from collections import defaultdict
from pathlib import Path
from typing import Literal

import numpy as np

from annotate.features import compute_ground_gain
from assets_manifest.library import Library
from assets_manifest.schema import Panorama
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.imaging.color import LinearRGB, to_display
from shadeforge_core.imaging.hdr_io import read_panorama
from shadeforge_core.imaging.image_io import write_image
from shadeforge_core.imaging.transforms import resize_image

PreviewSize = Literal["detail", "picture", "thumbnail"]
"""The values are part of the cached files' names."""

WIDTHS_PX: dict[PreviewSize, int] = {"detail": 4096, "picture": 2048, "thumbnail": 160}
DEFAULT_SIZE: PreviewSize = "picture"
PREVIEW_DIRECTORY = ".previews"
PREVIEW_FORMAT = 1
MAX_CONCURRENT_READS = 2  # decoding an 8k panorama takes 0.5 GB


class PreviewCache:
    """Creates previews on demand. Thread-safe."""

    def __init__(self) -> None:
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._read_semaphore = threading.Semaphore(MAX_CONCURRENT_READS)

    def ensure_preview(
        self, library: Library, panorama: Panorama, size: PreviewSize = DEFAULT_SIZE
    ) -> Path:
        """Return the path of the preview, after writing it if it is missing."""
        if size == "detail" and panorama.width_px <= WIDTHS_PX[DEFAULT_SIZE]:
            size = DEFAULT_SIZE
        path = _get_preview_path(library, panorama, size)
        if not path.exists():
            with self._locks[panorama.sha256], self._read_semaphore:
                if not path.exists():
                    source_size = size if size == "detail" else DEFAULT_SIZE
                    radiance = read_preview_source(library, panorama, source_size)
                    write_missing_previews(library, panorama, radiance)
        return path if path.exists() else _get_preview_path(library, panorama, DEFAULT_SIZE)


def read_preview_source(
    library: Library, panorama: Panorama, size: PreviewSize = DEFAULT_SIZE
) -> LinearRGB:
    return read_panorama(library.get_source_path(panorama), WIDTHS_PX[size])


def write_missing_previews(library: Library, panorama: Panorama, radiance: LinearRGB) -> None:
    """Write each missing preview for which `radiance` has enough resolution."""
    gain = np.float32(compute_ground_gain(radiance))
    source_width = radiance.shape[1]
    for size, max_width in WIDTHS_PX.items():
        path = _get_preview_path(library, panorama, size)
        if path.exists() or (size == "detail" and source_width <= WIDTHS_PX[DEFAULT_SIZE]):
            continue
        gitignore_path = library.get_writable_directory(PREVIEW_DIRECTORY) / ".gitignore"
        if not gitignore_path.exists():
            write_bytes_atomic(gitignore_path, b"*\n")
        width = min(max_width, source_width)
        exposed = resize_image(radiance, width, width // 2) * gain
        write_image(path, to_display(LinearRGB(exposed / (1 + exposed))))


def _get_preview_path(library: Library, panorama: Panorama, size: PreviewSize) -> Path:
    file_name = f"{panorama.sha256[:32]}-{size}-{PREVIEW_FORMAT}.jpg"
    return library.directory / PREVIEW_DIRECTORY / file_name
