"""Training examples from image files: composites with their targets, or unpaired photos."""

import itertools
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datagen.dataset.sampler import EpochSampler
from harmonize.data.augment import (
    AugmentSpec,
    create_identity_spec,
    sample_augment_spec,
    scale_channels,
)
from harmonize.data.batch import PairBatch, to_device
from harmonize.data.config import AugmentConfig
from harmonize.data.image_pairs import ImagePair, PairImages
from harmonize.data.source import MAX_VALIDATION_EXAMPLES, ExampleSource
from harmonize.models.config import PreprocessingConfig
from harmonize.photos.masks import compute_working_scale, downscale_mask
from harmonize.preprocessing import (
    CropTransform,
    build_model_input,
    encode_foreground,
    estimate_foreground,
    resize_background,
    to_tensor,
)
from shadeforge_core.errors import InvalidFileError, UserError
from shadeforge_core.imaging.color import DisplayRGB, PixelArray, dequantize
from shadeforge_core.imaging.transforms import downscale_image

logger = logging.getLogger(__name__)

MAX_CONSECUTIVE_READ_ERRORS = 8


class RawPairBatch(NamedTuple):
    """A finished batch. Inpainting runs on the CPU, so photo pairs are encoded as they are read."""

    batch: PairBatch

    def compose(self, device: torch.device) -> PairBatch:
        return to_device(self.batch, device)


class _PairCrops(NamedTuple):
    """The linear images of one pair, or of a batch. The foregrounds are premultiplied."""

    foreground: Tensor
    target: Tensor
    alpha: Tensor
    background: Tensor
    background_alpha: Tensor
    is_background_clean: Tensor


class PairReader:
    """Reads pairs in shuffled epochs, and skips unusable ones so that a long run continues."""

    def __init__(self, pairs: list[ImagePair], seed: int) -> None:
        self._pairs = pairs
        self._epoch_sampler = EpochSampler(len(pairs), seed)
        self._logged_errors: set[str] = set()

    def read_example[Example](
        self, index: int, try_read: Callable[[ImagePair], Example | None]
    ) -> Example:
        """Read the first usable pair at or after `index` in its epoch."""
        epoch, offset = divmod(index, len(self._pairs))
        permutation = self._epoch_sampler.get_permutation(epoch)
        offsets = range(offset, offset + MAX_CONSECUTIVE_READ_ERRORS)
        for pair_index in permutation.take(offsets, mode="wrap"):
            if example := try_read(self._pairs[pair_index]):
                return example
        raise InvalidFileError(
            f"{MAX_CONSECUTIVE_READ_ERRORS} consecutive image pairs cannot be used. "
            "Repair or remove the files that were skipped."
        )

    def try_load_images(self, pair: ImagePair) -> PairImages | None:
        """Return None for an unusable pair, and log it once."""
        try:
            return pair.load_images()
        except UserError as error:
            if str(error) not in self._logged_errors:
                self._logged_errors.add(str(error))
                logger.warning("Skipped: %s", error)
            return None


class PhotoPairDataset(ExampleSource):
    """Image pairs with random exposures and mirroring."""

    def __init__(
        self,
        pairs: list[ImagePair],
        validation_pairs: list[ImagePair],
        preprocessing: PreprocessingConfig,
        augment_config: AugmentConfig,
        seed: int,
    ) -> None:
        super().__init__(preprocessing, augment_config, seed)
        self.pairs = pairs
        self.validation_pairs = validation_pairs
        self._reader = PairReader(pairs, seed)

    def list_content_keys(self) -> list[str]:
        return [
            f"{pair.name}+" if pair.clean_background_path else pair.name
            for pair in self.pairs + self.validation_pairs
        ]

    def describe(self) -> str:
        return f"{len(self.pairs)} pairs and {len(self.validation_pairs)} for validation"

    def read_batch(self, indices: range) -> RawPairBatch:
        specs = [
            sample_augment_spec(self.augment_config, self.create_rng(index)) for index in indices
        ]
        crops = list(map(self._read_example, indices, specs))
        return self._encode_batch(crops, specs)

    def read_validation_batches(self, batch_size: int) -> list[RawPairBatch]:
        spec = create_identity_spec()
        order = np.random.default_rng(0).permutation(len(self.validation_pairs))
        crops = (
            self._try_read_pair(self.validation_pairs[index], spec)
            for index in order[:MAX_VALIDATION_EXAMPLES]
        )
        return [
            self._encode_batch(batch, [spec] * len(batch))
            for batch in itertools.batched(filter(None, crops), batch_size)
        ]

    def _read_example(self, index: int, spec: AugmentSpec) -> _PairCrops:
        return self._reader.read_example(index, lambda pair: self._try_read_pair(pair, spec))

    def _try_read_pair(self, pair: ImagePair, spec: AugmentSpec) -> _PairCrops | None:
        images = self._reader.try_load_images(pair)
        return images and _crop_pair(images, spec, self.preprocessing)

    def _encode_batch(
        self, crops: Sequence[_PairCrops], specs: Sequence[AugmentSpec]
    ) -> RawPairBatch:
        batch = _PairCrops(*map(torch.stack, zip(*crops, strict=True)))
        target_gains = [spec.target_gain for spec in specs]
        model_input = build_model_input(
            scale_channels(batch.foreground, [spec.input_gain for spec in specs]),
            batch.alpha,
            scale_channels(batch.background, target_gains),
            batch.background_alpha,
            self.preprocessing,
            is_background_clean=batch.is_background_clean,
        )
        target = encode_foreground(scale_channels(batch.target, target_gains), batch.alpha)
        return RawPairBatch(PairBatch(model_input, target))


def _crop_pair(
    images: PairImages, spec: AugmentSpec, preprocessing: PreprocessingConfig
) -> _PairCrops:
    min_pixel_count = (3 * preprocessing.background_px) ** 2
    scale = compute_working_scale(images.mask, preprocessing.crop_height_px, min_pixel_count)
    mask = downscale_mask(images.mask, scale)
    transform = CropTransform.from_mask(mask, preprocessing)

    def downscale_frame(pixels: PixelArray) -> DisplayRGB:
        return DisplayRGB(dequantize(downscale_image(pixels, scale)))

    composite = frame = downscale_frame(images.composite)
    if images.clean_background is not None:
        frame = downscale_frame(images.clean_background)
    target = transform.to_crop(estimate_foreground(downscale_frame(images.target), mask))
    foreground = (
        target if spec.is_input_target else transform.to_crop(estimate_foreground(composite, mask))
    )
    alpha = transform.to_crop(mask[transform.box])
    layers = (foreground, target, alpha, *resize_background(frame, mask, preprocessing))
    tensors = (to_tensor(layer[:, ::-1] if spec.is_mirrored else layer) for layer in layers)
    return _PairCrops._make([*tensors, torch.tensor(images.clean_background is not None)])
