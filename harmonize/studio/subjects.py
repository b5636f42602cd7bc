"""A scene's subject: a cut-out, or a photo with a mask or a selection."""

import threading
from typing import NamedTuple, Self

import numpy as np
from cachetools import LRUCache

from harmonize.errors import NoSubjectError
from harmonize.photos.config import Placement, Selection
from harmonize.photos.cutouts import paste_cutout, trim_cutout
from harmonize.photos.matting import extract_cutout
from harmonize.photos.photo import Composite, Mask, convert_bit_depth
from harmonize.photos.segmentation import Segmenter
from harmonize.photos.selection import SubjectSelector
from harmonize.studio.uploads import UploadCache, UploadedPhoto
from shadeforge_core.errors import InvalidArgumentError
from shadeforge_core.imaging.transforms import resize_image

MAX_SELECTOR_COUNT = 2


class Subject(NamedTuple):
    source: UploadedPhoto
    mask: Mask
    """Of the size of `source`."""
    cutout: UploadedPhoto
    """Without transparent margins."""
    offset: tuple[int, int]
    """x and y of `cutout` in `source`."""

    @classmethod
    def from_upload(cls, source: UploadedPhoto, mask: Mask | None = None) -> Self:
        """Cut `mask` out of `source`. By default the mask is the alpha channel."""
        photo = source.original if mask is None else extract_cutout(source.original, mask)
        trimmed, offset = trim_cutout(photo)
        assert photo.alpha is not None
        alpha = convert_bit_depth(photo.alpha, np.uint8)
        return cls(source, alpha, UploadedPhoto.from_photo(trimmed), offset)

    def compose(
        self, background: UploadedPhoto | None, placement: Placement | None, *, full_size: bool
    ) -> Composite:
        """Paste the subject onto `background`, or else leave it in its own photo."""
        if background is None:
            if full_size:
                return Composite(self.source.original, self.mask)
            preview = self.source.preview
            return Composite(preview, resize_image(self.mask, *preview.size))
        if placement is None:
            raise InvalidArgumentError("A scene with a `background` needs a `placement`.")
        if full_size:
            return paste_cutout(self.cutout.original, background.original, placement)
        position = tuple(coordinate * background.preview_scale for coordinate in placement.position)
        scale = placement.scale * background.preview_scale / self.cutout.preview_scale
        # model_copy skips validation, because this scale may be outside the range for user input.
        preview_placement = placement.model_copy(update={"position": position, "scale": scale})
        return paste_cutout(self.cutout.preview, background.preview, preview_placement)


class SelectionService:
    """Segments uploaded photos by key, one request at a time. It keeps the latest encodings."""

    def __init__(self, segmenter: Segmenter, images: UploadCache[UploadedPhoto]) -> None:
        self._segmenter, self._images = segmenter, images
        self._lock = threading.Lock()
        self._selectors: LRUCache[str, SubjectSelector] = LRUCache(MAX_SELECTOR_COUNT)

    def find_main_person(self, key: str) -> Selection | None:
        with self._lock:
            try:
                return self._get_selector(key).select_main_person()
            except NoSubjectError:
                return None

    def predict_preview_mask(self, key: str, selection: Selection | None) -> Mask:
        """Return the binary mask at the preview's size. Without `selection` it is empty."""
        width, height = self._images[key].preview.size
        with self._lock:
            selector = self._get_selector(key)
            selector.prepare()
            if selection is None:
                return np.zeros((height, width), np.uint8)
            return resize_image(selector.predict_mask(selection), width, height)

    def compute_coverage(self, key: str, selection: Selection) -> Mask:
        with self._lock:
            return self._get_selector(key).compute_coverage(selection)

    def _get_selector(self, key: str) -> SubjectSelector:
        if key not in self._selectors:
            self._selectors[key] = SubjectSelector(self._segmenter, self._images[key].original)
        return self._selectors[key]
