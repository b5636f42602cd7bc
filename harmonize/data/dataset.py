"""All the data of a training run."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from harmonize.data.batch import (
    AdversarialBatch,
    Batch,
    MixedBatch,
    PairBatch,
    RawBatch,
    RenderedBatch,
    map_tensors,
)
from harmonize.data.config import AugmentConfig
from harmonize.data.image_pairs import ImagePair
from harmonize.data.layouts import (
    is_image_directory,
    list_image_pairs,
    list_unpaired_photos,
    split_validation_pairs,
)
from harmonize.data.ordinary_photos import OrdinaryPhotoDataset, RawPhotoBatch
from harmonize.data.photo_masks import list_masked_photos
from harmonize.data.photo_pairs import PhotoPairDataset
from harmonize.data.rendered import RenderedDataset
from harmonize.data.source import ExampleSource
from harmonize.errors import ReferenceLayoutError
from harmonize.models.config import BaseModelConfig
from shadeforge_core.errors import InvalidArgumentError

CPU = torch.device("cpu")


class RawAdversarialBatch(NamedTuple):
    """Examples 2n and 2n + 1 exchange foregrounds, so each is read once and used twice."""

    pairs: RawBatch[RenderedBatch | PairBatch]
    photos: RawBatch[RenderedBatch | PairBatch] | None
    """None if the targets of `pairs` serve as the real photos."""
    indices: range
    """The requested examples, which exclude those that only complete an exchange."""

    def compose(self, device: torch.device) -> AdversarialBatch:
        pairs = self.pairs.compose(device)
        photos = pairs if self.photos is None else self.photos.compose(device)
        indices = torch.tensor(self.indices, device=device)
        return AdversarialBatch(
            pair=_select_pairs(pairs, indices),
            photo=_select_pairs(photos, indices),
            unpaired_foreground=_select_pairs(photos, indices ^ 1),
        )


class RawMixedBatch(NamedTuple):
    main: RawBatch[RenderedBatch | PairBatch | AdversarialBatch]
    photos: RawPhotoBatch

    def compose(self, device: torch.device) -> MixedBatch:
        return MixedBatch(self.main.compose(device), self.photos.compose(device))


class TrainingDataset:
    """A rendered dataset or a directory of image pairs, with optional additional data.

    Args:
        directory: The rendered dataset, or the directory of image pairs.
        model_config: Determines the sizes of the crop and of the background.
        augment_config: The strength of each augmentation.
        seed: With an example's index, it determines the example.
        shards: The shards of a rendered dataset to use. By default, all finished ones.
        panorama_directory: Additional panoramas, for `RenderedBatch.extra_views`.
        unpaired_directory: Real photos with masks, for `AdversarialBatch.photo`.
        photo_directory: Ordinary photos, which make every batch a `MixedBatch`.
        adversarial: Produce `AdversarialBatch`es, which need no shading or albedo.
    """

    def __init__(
        self,
        directory: Path,
        model_config: BaseModelConfig,
        augment_config: AugmentConfig,
        *,
        seed: int,
        shards: NDArray[np.integer] | None = None,
        panorama_directory: Path | None = None,
        unpaired_directory: Path | None = None,
        photo_directory: Path | None = None,
        adversarial: bool = False,
    ) -> None:
        self.adversarial = adversarial
        preprocessing = model_config.preprocessing
        self.source: ExampleSource
        if is_image_directory(directory):
            pairs, validation_pairs = split_validation_pairs(
                _list_training_pairs(directory, needs_passes=not adversarial)
            )
            self.source = PhotoPairDataset(
                pairs, validation_pairs, preprocessing, augment_config, seed
            )
        else:
            self.source = RenderedDataset(
                directory, preprocessing, augment_config, seed, shards, panorama_directory
            )
        self.shards = self.source.shards
        self.unpaired_photos = None
        if unpaired_directory is not None:
            self.unpaired_photos = PhotoPairDataset(
                list_unpaired_photos(unpaired_directory), [], preprocessing, augment_config, seed
            )
        self.photos = None
        if photo_directory is not None:
            photos = split_validation_pairs(list_masked_photos(photo_directory))
            self.photos = OrdinaryPhotoDataset(*photos, preprocessing, seed)

    def describe(self) -> str:
        """Return the example counts, for the log."""
        text = self.source.describe()
        if self.unpaired_photos:
            text += f", with {len(self.unpaired_photos.pairs)} unpaired photos"
        if self.photos:
            text += f", with {self.photos.describe()}"
        return text

    def compute_digest(self) -> str:
        """Return a digest of the data, by which a resumed run detects a change."""
        return self._hash_keys(self.source.list_content_keys())

    def compute_v1_digest(self) -> str:
        """Return the digest that a format 1 run stored. It ignores ground and view settings."""
        return self._hash_keys(self.source.list_v1_content_keys())

    def read_batch(self, indices: range) -> RawBatch[Batch]:
        """Do the part of `load_batch` that needs files and the CPU."""
        batch = self._read_main_batch(indices)
        if self.photos is None:
            return batch
        ratio = self.source.augment_config.photos_per_tuple
        photo_indices = range(ratio * indices.start, ratio * indices.stop)
        return RawMixedBatch(batch, self.photos.read_batch(photo_indices))

    def _read_main_batch(
        self, indices: range
    ) -> RawBatch[RenderedBatch | PairBatch | AdversarialBatch]:
        if not self.adversarial:
            return self.source.read_batch(indices)
        offset = indices.start % 2
        aligned_indices = range(indices.start - offset, indices.stop + indices.stop % 2)
        return RawAdversarialBatch(
            self.source.read_batch(aligned_indices),
            self.unpaired_photos.read_batch(aligned_indices) if self.unpaired_photos else None,
            range(offset, offset + len(indices)),
        )

    def load_batch(self, indices: range, device: torch.device = CPU) -> Batch:
        """Return the augmented examples at the consecutive `indices` of the endless stream."""
        return self.read_batch(indices).compose(device)

    def load_validation_batches(self, batch_size: int) -> list[RenderedBatch | PairBatch]:
        """Return the held-out examples on the CPU, without augmentation."""
        batches = list(self.source.read_validation_batches(batch_size))
        if self.photos:
            batches += self.photos.read_validation_batches(batch_size)
        return [batch.compose(CPU) for batch in batches]

    def _hash_keys(self, source_keys: list[str]) -> str:
        photo_keys = self.unpaired_photos.list_content_keys() if self.unpaired_photos else []
        photo_keys += self.photos.list_content_keys() if self.photos else []
        text = " ".join(source_keys + photo_keys)
        return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _select_pairs(batch: RenderedBatch | PairBatch, indices: torch.Tensor) -> PairBatch:
    pairs = PairBatch(batch.model_input, batch.target)
    return map_tensors(lambda tensor: tensor.index_select(0, indices), pairs)


def _list_training_pairs(directory: Path, needs_passes: bool) -> list[ImagePair]:
    layout, pairs = list_image_pairs(directory, "train")
    if layout == "references":
        raise ReferenceLayoutError(
            f"{directory} has captured references, which are not pixel-aligned targets."
        )
    if needs_passes:
        raise InvalidArgumentError(
            f"{directory} holds image pairs ({layout}), but SIDNet needs the shading and albedo "
            "of a rendered dataset. Use `model` parametric."
        )
    return pairs
