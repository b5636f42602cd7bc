"""Reading equirectangular HDR panoramas."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import OpenImageIO as oiio

from shadeforge_core.errors import InvalidImageError, MissingFileError
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.hdr_headers import (
    PixelEncoding,
    RadianceHeader,
    read_exr_encoding,
    read_radiance_header,
)
from shadeforge_core.imaging.primaries import compute_rec_709_matrix, compute_xyz_matrix
from shadeforge_core.imaging.transforms import resize_image

MAX_WIDTH_PX = 32768
MAX_VALUE = 1e30  # beyond it, sums of pixels overflow
STRIP_ROWS = 256  # a whole number of blocks in every EXR codec


def read_panorama(path: Path, max_width: int = MAX_WIDTH_PX, exposure_ev: float = 0.0) -> LinearRGB:
    """Read an .hdr or .exr file as non-negative Rec.709, at most `max_width` pixels wide."""
    with _open_panorama(path) as (source, encoding):
        spec = source.spec()
        width = min(spec.full_width, max_width) // 2 * 2
        # Resized strip by strip, so that a small copy of a large file needs little memory.
        pixels = np.zeros((spec.full_height, width, 3), np.float32)
        for top, stored_strip in _read_strips(source, encoding, path):
            strip = _convert_to_rec_709(stored_strip, encoding)
            if not strip.max() < MAX_VALUE:
                raise InvalidImageError(
                    f"{path} has infinite or NaN pixels, so its radiance is unknown. "
                    "Export it as 32-bit float."
                )
            if strip.min() < 0:
                np.maximum(strip, 0, out=strip)
            if strip.shape[1] != width:
                strip = resize_image(strip, width, len(strip))
            pixels[top : top + len(strip)] = strip
    if len(pixels) != width // 2:
        pixels = resize_image(pixels, width, width // 2)
    if exposure_ev:
        pixels *= np.float32(2.0**exposure_ev)
    pixels = pixels[:: -1 if encoding.is_bottom_up else 1, :: -1 if encoding.is_mirrored else 1]
    return LinearRGB(np.ascontiguousarray(pixels))


def read_panorama_width(path: Path) -> int:
    with _open_panorama(path) as (source, _):
        return int(source.spec().full_width)


@contextmanager
def _open_panorama(path: Path) -> Iterator[tuple[oiio.ImageInput, PixelEncoding]]:
    if not path.is_file():
        raise MissingFileError(f"{path} is missing. Restore it, or add it from its new path.")
    with ExitStack() as stack:
        radiance_header = read_radiance_header(path)
        source, reason = _open_image(path)
        if source is None and radiance_header:
            source, reason = _open_image(_copy_as_rgbe(path, radiance_header, stack))
        if source is None:
            raise InvalidImageError(
                f"{path} has subsampled chroma channels. Export it as RGB."
                if "subsampled" in reason.lower()
                else f"{path} cannot be opened as an HDR image. Download or export it again."
            )
        stack.callback(source.close)
        if source.format_name() == "openexr":
            encoding = read_exr_encoding(source, path)
        elif source.format_name() != "hdr":
            raise InvalidImageError(
                f"{path} is a {source.format_name()} image under another extension, and holds no "
                "HDR radiance. Download the .hdr or .exr file."
            )
        elif radiance_header:
            encoding = radiance_header.encoding
        else:
            raise InvalidImageError(f"{path} has an invalid Radiance header. Export it again.")
        _check_size(source.spec(), path)
        yield source, encoding


def _open_image(path: Path) -> tuple[oiio.ImageInput | None, str]:
    """Return the open image, or None and OpenImageIO's error message."""
    try:
        source = oiio.ImageInput.open(str(path))
    except TypeError:
        raise InvalidImageError(f"{path} has a name that is not UTF-8. Rename it.") from None
    return source, oiio.geterror()  # an error left unread is printed at exit


def _copy_as_rgbe(path: Path, header: RadianceHeader, stack: ExitStack) -> Path:
    """Return a temporary copy with the standard header, since OpenImageIO rejects XYZE files."""
    copy_path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "panorama.hdr"
    with path.open("rb") as source, copy_path.open("wb") as destination:
        source.seek(header.size_bytes)
        destination.write(header.standard_header)
        shutil.copyfileobj(source, destination)
    return copy_path


def _check_size(spec: oiio.ImageSpec, path: Path) -> None:
    width, height = spec.full_width, spec.full_height
    if not 2 <= width <= MAX_WIDTH_PX or abs(width - 2 * height) > 2:
        raise InvalidImageError(
            f"{path} is {width}x{height}. Use a full equirectangular panorama: twice as wide as "
            f"it is high, and at most {MAX_WIDTH_PX} wide."
        )
    # OpenImageIO's ROI objects would say this more briefly, but its bindings leak them.
    row_count = min(spec.y + spec.height, spec.full_y + height) - max(spec.y, spec.full_y)
    has_all_columns = 0 <= spec.full_x - spec.x <= spec.width - width <= width
    if not has_all_columns or row_count < height / 2:
        raise InvalidImageError(
            f"{path} has a data window of {spec.width}x{spec.height} at ({spec.x}, {spec.y}), "
            f"and a display window of {width}x{height}. Export the whole panorama."
        )


def _read_strips(
    source: oiio.ImageInput, encoding: PixelEncoding, path: Path
) -> Iterator[tuple[int, FloatArray]]:
    """Yield the stored rows of the display window in strips, each after its first row's index."""
    spec = source.spec()
    data_bottom, window_bottom = spec.y + spec.height, spec.full_y + spec.full_height
    left = spec.full_x - spec.x
    rows = -(-STRIP_ROWS // spec.tile_height) * spec.tile_height if spec.tile_width else STRIP_ROWS
    channel_range = min(encoding.channel_indices), max(encoding.channel_indices) + 1
    channel_indices = [index - channel_range[0] for index in encoding.channel_indices]
    level = encoding.part_index, 0
    for top in range(spec.y, min(data_bottom, window_bottom), rows):
        bottom = min(top + rows, data_bottom)
        if bottom <= spec.full_y:
            continue
        if spec.tile_width:
            columns = spec.x, spec.x + spec.width
            strip = source.read_tiles(*level, *columns, top, bottom, 0, 1, *channel_range, "float")
        else:
            strip = source.read_scanlines(*level, top, bottom, 0, *channel_range, "float")
        if strip is None:
            source.geterror()
            raise InvalidImageError(f"{path} is truncated or corrupt. Download it again.")
        strip = strip.reshape(bottom - top, spec.width, -1)[
            max(spec.full_y - top, 0) : window_bottom - top,
            left : left + spec.full_width,
        ]
        if channel_indices != list(range(strip.shape[2])):
            strip = strip[..., channel_indices]
        yield max(top - spec.full_y, 0), np.ascontiguousarray(strip)


def _convert_to_rec_709(strip: FloatArray, encoding: PixelEncoding) -> FloatArray:
    if strip.shape[2] == 1:
        return np.repeat(strip, 3, axis=2)
    with np.errstate(invalid="ignore", over="ignore"):  # the caller rejects infinite pixels
        if encoding.is_luminance_chroma:
            # RY is (R - Y) / Y, and BY is (B - Y) / Y.
            luminance, red_chroma, blue_chroma = np.moveaxis(strip, 2, 0)
            red, blue = (red_chroma + 1) * luminance, (blue_chroma + 1) * luminance
            weights = compute_xyz_matrix(encoding.chromaticities)[1].astype(np.float32)
            green = (luminance - weights[0] * red - weights[2] * blue) / weights[1]
            strip = np.dstack([red, green, blue])
        gains = np.array(encoding.channel_gains, np.float32)
        matrix = compute_rec_709_matrix(encoding.chromaticities) * gains
        return strip if np.array_equal(matrix, np.eye(3)) else strip @ matrix.T
