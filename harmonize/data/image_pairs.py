"""A composite with its mask and target, stored as ordinary image files."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from harmonize.photos.files import read_photo
from harmonize.photos.masks import decode_mask
from harmonize.photos.photo import Mask, Photo, apply_orientation, convert_bit_depth
from shadeforge_core.errors import InvalidImageError
from shadeforge_core.imaging.color import PixelArray, dequantize
from shadeforge_core.imaging.icc import convert_profile

INVERSE_ORIENTATIONS = {6: 8, 8: 6}
"""The other EXIF orientations are their own inverse."""


class PairImages(NamedTuple):
    """8-bit images of one size."""

    composite: PixelArray
    mask: Mask
    target: PixelArray
    clean_background: PixelArray | None


class ImagePair(NamedTuple):
    name: str
    subset: str
    source_photo: str
    """Equal for all pairs that were made from one photo."""
    foreground_path: Path
    """The composite, or with `background_path` the image that provides its foreground."""
    mask_path: Path
    target_path: Path
    background_path: Path | None = None
    clean_background_path: Path | None = None
    """The scene without the subject."""
    reference_path: Path | None = None
    """The subject photographed in the scene. It is not aligned with the composite."""
    ignore_metadata: bool = False
    """Ignore EXIF orientation and color profiles, as the code behind published scores does."""

    def load_images(self) -> PairImages:
        paths = (
            self.foreground_path,
            self.target_path,
            self.background_path,
            self.clean_background_path,
        )
        photos = {path: self.load_photo(path) for path in dict.fromkeys(paths) if path}
        foreground = photos[self.foreground_path]
        for photo in photos.values():
            if photo.size != foreground.size:
                raise InvalidImageError(
                    "{} is {}x{}, expected the size of {}, {}x{}.".format(
                        photo.name, *photo.size, foreground.name, *foreground.size
                    )
                )
        mask = decode_mask(foreground, self._read_oriented_photo(self.mask_path))
        composite = foreground.pixels
        if self.background_path:
            background, alpha = photos[self.background_path].pixels, dequantize(mask)
            composite = cv2.blendLinear(composite, background, alpha, 1 - alpha)
        clean_path = self.clean_background_path
        clean_background = photos[clean_path].pixels if clean_path else None
        return PairImages(composite, mask, photos[self.target_path].pixels, clean_background)

    def load_photo(self, path: Path) -> Photo:
        """Read one of this pair's files as 8-bit sRGB."""
        photo = self._read_oriented_photo(path)
        profile = None if self.ignore_metadata or photo.is_gray else photo.profile
        pixels = convert_bit_depth(photo.pixels, np.uint8)
        return replace(photo, pixels=convert_profile(pixels, profile, None))

    def _read_oriented_photo(self, path: Path) -> Photo:
        photo = read_photo(path)
        if not self.ignore_metadata or photo.orientation == 1:
            return photo
        inverse = INVERSE_ORIENTATIONS.get(photo.orientation, photo.orientation)
        channels = apply_orientation(photo.to_channels(), inverse)
        return Photo.from_channels(photo.name, channels, is_lossy=photo.is_lossy)
