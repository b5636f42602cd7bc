"""The files uploaded to the studio, which are kept in memory only."""

import secrets
import tempfile
import threading
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from cachetools import LRUCache

from harmonize.photos.files import read_photo
from harmonize.photos.illumination import read_illumination
from harmonize.photos.photo import Photo, create_srgb_preview
from shadeforge_core.errors import InvalidFileError, MissingFileError, UserError
from shadeforge_core.imaging.color import LinearRGB

ImageKind = Literal["photo", "cutout", "mask"]

PREVIEW_PIXEL_COUNT = 700_000
MAX_UPLOAD_COUNT = 8
PANORAMA_EXTENSIONS = {b"#?": ".hdr", b"\x76\x2f\x31\x01": ".exr"}
"""By the first bytes of the file."""
MIN_CUTOUT_TRANSPARENCY = 0.02
MAX_MASK_COLOR_COUNT = 8


class UploadedPhoto(NamedTuple):
    original: Photo
    preview: Photo
    """Downscaled, 8-bit and sRGB."""

    @classmethod
    def from_photo(cls, photo: Photo) -> Self:
        return cls(photo, create_srgb_preview(photo, PREVIEW_PIXEL_COUNT))

    @property
    def preview_scale(self) -> float:
        return max(self.preview.size) / max(self.original.size)


class UploadCache[Upload]:
    """A thread-safe LRU cache with unguessable keys, so that each tab has its own uploads."""

    def __init__(self, noun: str, max_count: int = MAX_UPLOAD_COUNT) -> None:
        self._noun = noun
        self._lock = threading.Lock()
        self._uploads: LRUCache[str, Upload] = LRUCache(max_count)

    def add(self, upload: Upload) -> str:
        key = secrets.token_hex(12)
        with self._lock:
            self._uploads[key] = upload
        return key

    def __contains__(self, key: str) -> bool:
        with self._lock:
            return self._uploads.get(key) is not None  # this also marks it as recently used

    def __getitem__(self, key: str) -> Upload:
        with self._lock:
            if key in self._uploads:
                return self._uploads[key]
        raise MissingFileError(f"The server no longer has this {self._noun}. Choose it again.")


@asynccontextmanager
async def receive_upload(chunks: AsyncIterable[bytes]) -> AsyncIterator[Path]:
    """Write `chunks` to a temporary file as they arrive. OpenImageIO reads only files."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "upload.png")
        with path.open("wb") as stream:
            async for chunk in chunks:
                stream.write(chunk)
        yield path


def decode_upload(name: str, path: Path) -> UploadedPhoto | LinearRGB:
    """Decode an image or a panorama, by its content. `name` is used only in messages."""
    with path.open("rb") as stream:
        header = stream.read(max(map(len, PANORAMA_EXTENSIONS)))
    try:
        for signature, extension in PANORAMA_EXTENSIONS.items():
            if header.startswith(signature):
                # OpenImageIO probes its other formats if the extension is wrong.
                path = path.rename(path.with_suffix(extension))
                return read_illumination(path)
        return UploadedPhoto.from_photo(replace(read_photo(path), name=name))
    except UserError as error:
        raise InvalidFileError(str(error).replace(str(path), name)) from None


def classify_image(upload: UploadedPhoto) -> ImageKind:
    """Guess the purpose of an image, for a file that was dropped without one."""
    alpha = upload.preview.alpha
    if alpha is not None and (alpha < 128).mean() > MIN_CUTOUT_TRANSPARENCY:
        return "cutout"
    stride = max(max(upload.original.size) // 128, 1)
    colors = upload.original.pixels[::stride, ::stride].reshape(-1, 3)
    counts = np.sort(np.unique(colors, axis=0, return_counts=True)[1])[::-1]
    has_few_colors = len(counts) > 1 and counts[:MAX_MASK_COLOR_COUNT].sum() > 0.97 * len(colors)
    sample = upload.preview.pixels[::4, ::4]
    black_fraction, white_fraction = (sample.max(2) < 16).mean(), (sample.min(2) > 239).mean()
    is_black_and_white = black_fraction + white_fraction > 0.8 and np.ptp(sample, 2).max() < 8
    return "mask" if has_few_colors or (is_black_and_white and len(counts) > 1) else "photo"
