"""Training pairs from ordinary photos. The photo is the target, and its subject is perturbed."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from harmonize.data.batch import PairBatch, to_device
from harmonize.data.image_pairs import ImagePair
from harmonize.data.photo_pairs import PairReader
from harmonize.data.photo_perturbation import (
    UNCHANGED_PROBABILITY,
    ToneChange,
    apply_tone_changes,
    sample_scene_change,
    sample_subject_change,
)
from harmonize.data.source import MAX_VALIDATION_EXAMPLES
from harmonize.models.base import ModelInput
from harmonize.models.config import PreprocessingConfig
from harmonize.preprocessing import Box, CropTransform, fill_background_hole, get_box_shape
from shadeforge_core.imaging.color import UInt8Image
from shadeforge_core.imaging.transforms import get_bounding_box, resize_image

PHOTO_STREAM = 2  # separates its random numbers from those of the rendered tuples
MAX_CACHE_BYTES = 512 << 20  # per process: about 5,000 photos for a 96 px crop
CACHE_SCALE = 1.25
"""The size of a cached image, relative to the model's input. It leaves room for random crops."""
MIN_CROP_FRACTION = 0.6
MAX_HOLE_MARGIN_PX = 2


class _CachedPhoto(NamedTuple):
    """8-bit RGBA images, with the mask as alpha. They do not keep the aspect ratio."""

    subject: UInt8Image
    frame: UInt8Image
    subject_shape: tuple[int, int]
    """The original height and width of `subject`."""


class RawPhotoBatch(NamedTuple):
    """8-bit RGBA crops and backgrounds as (batch, height, width, 4), and their changes."""

    subjects: Tensor
    frames: Tensor
    scene_changes: list[ToneChange]
    subject_changes: list[ToneChange]
    is_perturbed: Tensor
    preprocessing: PreprocessingConfig

    def compose(self, device: torch.device) -> PairBatch:
        batch = to_device(self, device)
        (subjects, mask), (frames, frame_alpha) = (
            (images.permute(0, 3, 1, 2).contiguous() / 255).split(3, 1)
            for images in (batch.subjects, batch.frames)
        )
        is_covered = mask > 0
        target = apply_tone_changes(subjects, self.scene_changes).mul_(is_covered)
        perturbed = apply_tone_changes(target, self.subject_changes).mul_(is_covered)
        foreground = torch.where(batch.is_perturbed[:, None, None, None], perturbed, target)
        hole = frame_alpha.sign()
        background = apply_tone_changes(frames, self.scene_changes)
        background = fill_background_hole(background, hole, self.preprocessing)
        return PairBatch(ModelInput(foreground, mask.contiguous(), background, hole), target)


class OrdinaryPhotoDataset:
    """An endless stream of pairs. Example n depends only on the seed and n."""

    def __init__(
        self,
        photos: list[ImagePair],
        validation_photos: list[ImagePair],
        preprocessing: PreprocessingConfig,
        seed: int,
    ) -> None:
        self.photos, self.validation_photos = photos, validation_photos
        self.preprocessing, self.seed = preprocessing, seed
        self._reader = PairReader(photos, seed)
        self._cache: LRUCache[ImagePair, _CachedPhoto] = LRUCache(
            MAX_CACHE_BYTES, lambda photo: photo.subject.nbytes + photo.frame.nbytes
        )

    def describe(self) -> str:
        return f"{len(self.photos)} photos and {len(self.validation_photos)} for validation"

    def list_content_keys(self) -> list[str]:
        return [photo.name for photo in self.photos + self.validation_photos]

    def read_batch(self, indices: range) -> RawPhotoBatch:
        photos = [self._reader.read_example(index, self._try_load_photo) for index in indices]
        rngs = [np.random.default_rng([self.seed, index, PHOTO_STREAM]) for index in indices]
        return self._collate_photos(photos, rngs, UNCHANGED_PROBABILITY)

    def read_validation_batches(self, batch_size: int) -> list[RawPhotoBatch]:
        """Every subject is perturbed, because an unchanged one's PSNR has no upper bound."""
        loaded = map(self._try_load_photo, self.validation_photos[:MAX_VALIDATION_EXAMPLES])
        photos = list(filter(None, loaded))
        rngs = np.random.default_rng(0).spawn(len(photos))
        slices = (slice(start, start + batch_size) for start in range(0, len(photos), batch_size))
        return [self._collate_photos(photos[part], rngs[part], 0) for part in slices]

    def _try_load_photo(self, pair: ImagePair) -> _CachedPhoto | None:
        if pair not in self._cache:
            if (images := self._reader.try_load_images(pair)) is None:
                return None
            rgba, box = np.dstack([images.target, images.mask]), get_bounding_box(images.mask)
            height, width, side = (round(CACHE_SCALE * size) for size in self.preprocessing[:3])
            self._cache[pair] = _CachedPhoto(
                resize_image(rgba[box], width, height),
                resize_image(rgba, side, side),
                get_box_shape(box),
            )
        return self._cache[pair]

    def _collate_photos(
        self,
        photos: Sequence[_CachedPhoto],
        rngs: Sequence[np.random.Generator],
        unchanged_probability: float,
    ) -> RawPhotoBatch:
        subjects, frames = zip(*map(self._crop_photo, photos, rngs), strict=True)
        return RawPhotoBatch(
            torch.from_numpy(np.stack(subjects)),
            torch.from_numpy(np.stack(frames)),
            scene_changes=list(map(sample_scene_change, rngs)),
            subject_changes=list(map(sample_subject_change, rngs)),
            is_perturbed=torch.tensor([rng.random() >= unchanged_probability for rng in rngs]),
            preprocessing=self.preprocessing,
        )

    def _crop_photo(
        self, photo: _CachedPhoto, rng: np.random.Generator
    ) -> tuple[UInt8Image, UInt8Image]:
        """Return random parts of the subject and of the frame, at the model's input sizes."""
        subject = photo.subject[_sample_box(photo.subject.shape, rng)]
        height, width = (
            np.multiply(photo.subject_shape, subject.shape[:2]) // photo.subject.shape[:2]
        )
        box = slice(0, max(height, 1)), slice(0, max(width, 1))
        transform = CropTransform.from_box(box, self.preprocessing)
        crop = np.zeros((*transform.crop_shape, 4), np.uint8)
        crop[transform.region] = cv2.resize(subject, get_box_shape(transform.region)[::-1])

        side_px = self.preprocessing.background_px
        frame = cv2.resize(photo.frame[_sample_box(photo.frame.shape, rng)], (side_px, side_px))
        # A mask misses some of the subject, which would remain as a reference of its true color.
        kernel_px = 2 * int(rng.integers(MAX_HOLE_MARGIN_PX + 1)) + 1
        frame[..., 3] = cv2.dilate(frame[..., 3], np.ones((kernel_px, kernel_px), np.uint8))
        images = (cv2.flip(crop, 1), cv2.flip(frame, 1)) if rng.random() < 0.5 else (crop, frame)
        return np.asarray(images[0], np.uint8), np.asarray(images[1], np.uint8)


def _sample_box(shape: tuple[int, ...], rng: np.random.Generator) -> Box:
    """Draw a box in an image of `shape`. Most boxes are nearly the whole image."""
    image_size = np.array(shape[:2])
    size = np.rint(image_size * (1 - (1 - MIN_CROP_FRACTION) * rng.random(2) ** 2)).astype(int)
    top, left = (rng.random(2) * (image_size - size + 1)).astype(int)
    return slice(top, top + size[0]), slice(left, left + size[1])
