"""8-bit image files: opening untrusted ones, and encoding."""

import base64
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from isal import isal_zlib
from PIL import Image

from shadeforge_core.atomic_io import check_writable, write_bytes_atomic
from shadeforge_core.errors import InvalidImageError, LimitExceededError, OutputPathError
from shadeforge_core.imaging.color import PixelArray, UInt8Image, quantize

MEDIA_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg"}
MIN_FULL_CHROMA_QUALITY = 95
PNG_FILTER_UP = 2
PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
"""By channel count: gray, gray and alpha, RGB, and RGBA."""


@contextmanager
def open_image(
    path: Path,
    formats: Sequence[str],
    *,
    max_side_px: int | None = None,
    max_megapixels: float | None = None,
) -> Iterator[Image.Image]:
    """Open an image of one of Pillow's `formats`, and translate decoding errors in the block."""
    limit = f"{max_side_px:,} px a side" if max_side_px else f"{max_megapixels} megapixels"
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=list(formats)) as image,
        ):
            if max(image.size) > (max_side_px or np.inf) or (
                image.width * image.height > (max_megapixels or np.inf) * 1e6
            ):
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise LimitExceededError(f"{path} is over {limit}. Save a smaller copy.") from None
    except (OSError, SyntaxError, ValueError, struct.error) as error:
        if getattr(error, "errno", None):
            raise
        raise InvalidImageError(
            f"{path} is truncated or corrupt, or its format is not one of {', '.join(formats)}. "
            "Download or export it again."
        ) from None


def read_rgb8(
    path: Path, *, max_side_px: int, expected_size: tuple[int, int] | None = None
) -> UInt8Image:
    """Read a PNG, BMP or JPEG file as (h, w, 3). `expected_size` is (width, height)."""
    with open_image(path, ["PNG", "BMP", "JPEG"], max_side_px=max_side_px) as image:
        if expected_size and image.size != expected_size:
            actual, expected = ("x".join(map(str, size)) for size in (image.size, expected_size))
            raise InvalidImageError(f"{path}: image size is {actual}, expected {expected}.")
        if image.mode.startswith(("I", "F")):  # convert() would clip these
            raise InvalidImageError(f"{path} has more than 8 bits per channel, expected 8.")
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def encode_image(image: PixelArray, extension: str = ".png", *, jpeg_quality: int = 90) -> bytes:
    """Encode a gray or RGB image, of uint8 or floats in 0..1, as PNG, JPEG or BMP.

    A PNG may have an alpha channel too.
    """
    pixels = image if image.dtype == np.uint8 else quantize(image)
    if extension == ".png":
        return _encode_png(pixels)
    import imageio.v3 as iio

    subsampling = "4:4:4" if jpeg_quality >= MIN_FULL_CHROMA_QUALITY else "4:2:0"
    options = {} if extension == ".bmp" else {"quality": jpeg_quality, "subsampling": subsampling}
    return iio.imwrite("<bytes>", pixels, plugin="pillow", extension=extension, **options)  # type: ignore[call-overload]


def _encode_png(pixels: UInt8Image) -> bytes:
    """Encode with ISA-L's deflate, which no PNG library uses.

    A 640x480 image takes 2.3 ms, against 12 ms at the fastest setting of OpenCV or Pillow, and is
    a tenth larger. A WebDataset tuple has six images, so their encoders would halve export speed.
    """
    height, width = pixels.shape[:2]
    rows = pixels.reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = PNG_FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = struct.pack(">IIBB3x", width, height, 8, PNG_COLOR_TYPES[rows.shape[1] // width])
    chunks = {b"IHDR": header, b"IDAT": isal_zlib.compress(filtered.data, 1), b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_png_chunk, chunks, chunks.values()))


def encode_png_chunk(chunk_type: bytes, data: bytes) -> bytes:
    body = chunk_type + data
    return len(data).to_bytes(4) + body + isal_zlib.crc32(body).to_bytes(4)


def get_image_extension(path: Path) -> str:
    if path.suffix.lower() not in MEDIA_TYPES:
        raise OutputPathError(f"{path} has no image extension. End the name in .png or .jpg.")
    return path.suffix.lower()


def check_image_path(path: Path) -> None:
    """Raise OutputPathError if `write_image` would fail, before the image is computed."""
    get_image_extension(path)
    check_writable(path)


def write_image(path: Path, image: PixelArray) -> None:
    write_bytes_atomic(path, encode_image(image, get_image_extension(path)))


def encode_data_url(image: PixelArray, extension: str = ".jpg") -> str:
    payload = base64.b64encode(encode_image(image, extension)).decode()
    return f"data:{MEDIA_TYPES[extension]};base64,{payload}"
