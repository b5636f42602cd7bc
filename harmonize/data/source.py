"""The interface that rendered datasets and photo directories share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from harmonize.data.batch import PairBatch, RawBatch, RenderedBatch
from harmonize.data.config import AugmentConfig
from harmonize.models.config import PreprocessingConfig

MAX_VALIDATION_EXAMPLES = 192
AUGMENTATION_STREAM = 1  # separates its random numbers from those of the epoch permutations


class ExampleSource(ABC):
    """An endless stream of examples. Example n depends only on the seed and n."""

    shards: NDArray[np.integer] = np.empty(0, np.uint32)
    """The shards in use, if the source is a rendered dataset."""

    def __init__(
        self, preprocessing: PreprocessingConfig, augment_config: AugmentConfig, seed: int
    ) -> None:
        self.preprocessing = preprocessing
        self.augment_config = augment_config
        self.seed = seed

    @abstractmethod
    def read_batch(self, indices: range) -> RawBatch[RenderedBatch | PairBatch]:
        """Read the augmented examples at `indices` of the stream."""

    @abstractmethod
    def read_validation_batches(
        self, batch_size: int
    ) -> Sequence[RawBatch[RenderedBatch | PairBatch]]:
        """Read up to MAX_VALIDATION_EXAMPLES held-out examples, without augmentation."""

    @abstractmethod
    def describe(self) -> str:
        """Return the example counts, for the log."""

    @abstractmethod
    def list_content_keys(self) -> list[str]:
        """Return strings that change whenever the examples do."""

    def list_v1_content_keys(self) -> list[str]:
        """Return the keys whose digest a format 1 run stored."""
        return self.list_content_keys()

    def create_rng(self, index: int) -> np.random.Generator:
        """Return the generator for the augmentation of example `index`."""
        return np.random.default_rng([self.seed, index, AUGMENTATION_STREAM])
