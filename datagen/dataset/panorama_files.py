"""A dataset's copies of a panorama, one for each use."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap, read_array

from datagen.dataset.errors import CorruptPanoramaError
from datagen.geometry.camera import Camera
from datagen.geometry.equirect import estimate_ground_albedo
from datagen.geometry.perspective import compute_matching_panorama_width
from datagen.geometry.placement import compute_max_view_elevation_deg
from datagen.transport.sky import Sky, split_sky
from shadeforge_core.archives import (
    check_invariants,
    load_arrays,
    save_arrays,
    translate_read_errors,
)
from shadeforge_core.atomic_io import open_atomic, write_bytes_atomic
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.exr_io import decode_exr, encode_exr_exactly
from shadeforge_core.imaging.transforms import resize_image

LIGHT_WIDTH_PX = 2048
ILLUMINATION_WIDTH_PX = 128
# 400 MB of pixels. A wider source is downscaled while it is decoded, once for each copy.
MAX_IN_MEMORY_WIDTH_PX = 8192
WRITE_MEMORY_BYTES = 600 << 20
"""The peak memory of `PanoramaFiles.write`."""


@dataclass(frozen=True)
class PanoramaFiles:
    directory: Path

    @property
    def light_path(self) -> Path:
        """The environment map for Cycles, at most LIGHT_WIDTH_PX wide.

        Uncompressed, because compressing it would take two thirds of the time of `write`.
        """
        return self.directory / "light.exr"

    @property
    def backdrop_path(self) -> Path:
        """The rows that a view can show. Uncompressed, so that a view reads only its own pixels."""
        return self.directory / "backdrop.npy"

    @property
    def illumination_path(self) -> Path:
        """The low-resolution panorama that tuples carry."""
        return self.directory / "illumination.npy"

    @property
    def sky_path(self) -> Path:
        """The ground albedo, and the transport engine's decomposition of the panorama."""
        return self.directory / "sky.npz"

    def is_complete(self) -> bool:
        paths = (self.light_path, self.backdrop_path, self.illumination_path, self.sky_path)
        return all(path.exists() for path in paths)

    def matches_camera(self, camera: Camera, source_width_px: int) -> bool:
        """Return whether the backdrop has the shape that `write` gives it for `camera`."""
        try:
            actual_row_count, actual_width = self.read_backdrop().shape[:2]
            width = min(source_width_px // 2 * 2, compute_matching_panorama_width(camera))
            if (
                actual_width != width
                and (light_width := self.read_light().shape[1]) < LIGHT_WIDTH_PX
            ):
                # A record's width may be wrong, and a small light has the source's true width.
                width = min(light_width, compute_matching_panorama_width(camera))
            row_count = width // 2 - 2 * _count_hidden_rows(width // 2, camera)
            return (actual_row_count, actual_width) == (row_count, width)
        except CorruptPanoramaError:
            return False

    def write(self, source_path: Path, exposure_ev: float, camera: Camera) -> None:
        light, backdrop = _read_at_widths(
            source_path, exposure_ev, LIGHT_WIDTH_PX, compute_matching_panorama_width(camera)
        )
        write_bytes_atomic(self.light_path, encode_exr_exactly(light))
        with open_atomic(self.backdrop_path) as stream:
            np.save(stream, crop_visible_rows(backdrop, camera))
        with open_atomic(self.illumination_path) as stream:
            np.save(stream, resize_image(light, ILLUMINATION_WIDTH_PX, ILLUMINATION_WIDTH_PX // 2))
        sky_arrays = split_sky(light)._asdict()
        save_arrays(self.sky_path, ground_albedo=estimate_ground_albedo(light), **sky_arrays)

    def read_light(self) -> LinearRGB:
        with translate_read_errors(self.light_path, CorruptPanoramaError):
            return _validate_rgb(decode_exr(self.light_path.read_bytes()))

    def read_backdrop(self) -> LinearRGB:
        """Return a read-only memory map."""
        with translate_read_errors(self.backdrop_path, CorruptPanoramaError):
            return _validate_rgb(open_memmap(self.backdrop_path, "r"))

    def read_illumination(self) -> LinearRGB:
        path = self.illumination_path
        with translate_read_errors(path, CorruptPanoramaError), path.open("rb") as stream:
            panorama = _validate_rgb(read_array(stream))
            expected_shape = ILLUMINATION_WIDTH_PX // 2, ILLUMINATION_WIDTH_PX
            check_invariants(panorama.shape[:2] == expected_shape, np.isfinite(panorama))
        return panorama

    def read_ground_albedo(self) -> FloatArray:
        with translate_read_errors(self.sky_path, CorruptPanoramaError):
            (albedo,) = load_arrays(self.sky_path, "ground_albedo")
            check_invariants(albedo.shape == (3,), np.isfinite(albedo))
        return albedo

    def read_sky(self) -> Sky:
        with translate_read_errors(self.sky_path, CorruptPanoramaError):
            sky = Sky(*load_arrays(self.sky_path, *Sky._fields))
            check_invariants(sky.is_valid())
        return sky

    def find_invalid_paths(self) -> list[Path]:
        """Read every file, and return those that are missing or corrupt."""
        readers: dict[Path, Callable[[], object]] = {
            self.light_path: self.read_light,
            self.backdrop_path: self._check_backdrop,
            self.illumination_path: self.read_illumination,
            self.sky_path: self.read_sky,
        }
        invalid_paths = []
        for path, read_file in readers.items():
            try:
                read_file()
            except CorruptPanoramaError:
                invalid_paths.append(path)
        return invalid_paths

    def _check_backdrop(self) -> None:
        backdrop = self.read_backdrop()
        with translate_read_errors(self.backdrop_path, CorruptPanoramaError):
            check_invariants(np.isfinite(backdrop))


def crop_visible_rows(panorama: LinearRGB, camera: Camera) -> LinearRGB:
    """Remove equally many rows at the top and the bottom that no view of `camera` can show."""
    hidden_row_count = _count_hidden_rows(len(panorama), camera)
    return LinearRGB(panorama[hidden_row_count : len(panorama) - hidden_row_count])


def _count_hidden_rows(height_px: int, camera: Camera) -> int:
    hidden_fraction = (90 - compute_max_view_elevation_deg(camera)) / 180
    return max(0, int(hidden_fraction * height_px) - 2)  # 2 rows of margin for interpolation


def _validate_rgb(pixels: FloatArray) -> LinearRGB:
    check_invariants(pixels.dtype == np.float32, pixels.shape[2:] == (3,), pixels.size > 0)
    return LinearRGB(pixels)


def _read_at_widths(source_path: Path, exposure_ev: float, *widths_px: int) -> list[LinearRGB]:
    """Return the panorama at each width, or at its own width if that is smaller."""
    # Imported here, because reading a dataset does not need OpenImageIO.
    from shadeforge_core.imaging.hdr_io import read_panorama, read_panorama_width

    if read_panorama_width(source_path) > MAX_IN_MEMORY_WIDTH_PX:
        return [read_panorama(source_path, width, exposure_ev) for width in widths_px]
    source = read_panorama(source_path, exposure_ev=exposure_ev)
    return [
        LinearRGB(resize_image(source, width, width // 2)) if width < source.shape[1] else source
        for width in widths_px
    ]
