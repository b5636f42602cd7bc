"""Sources of examples to score: a rendered dataset's tuples, or a directory's image pairs."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from assets_manifest.schema import LIGHTING_CLASSES
from datagen.dataset.identity import compute_tuple_set_digest
from datagen.dataset.plan_summary import count_missing_tuples
from datagen.dataset.reader import Tuples, open_dataset
from harmonize.config import find_changed_field
from harmonize.data.image_pairs import ImagePair
from harmonize.data.layouts import is_image_directory, list_image_pairs, split_validation_pairs
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.overlap import Overlap, select_unseen_tuples
from harmonize.evaluation.protocols import FOREGROUND_PROTOCOLS, FrameProtocol, ScoringProtocol
from harmonize.photos.files import MAX_WORKING_BYTES
from harmonize.training_assets import TrainingAssets
from shadeforge_core.errors import InvalidArgumentError, InvalidFileError, InvalidImageError
from shadeforge_core.imaging.color import DisplayRGB, LinearRGB, PixelArray
from shadeforge_core.workers.threads import map_threads

DATASET_ONLY_OPTIONS = ("protocol", "figures", "controls", "lpips_weights", "download")
MAX_BATCH_SIZE = 8
MAX_BATCH_PIXEL_COUNT = 1_300_000
MAX_BACKGROUND_ATTEMPTS = 64

logger = logging.getLogger(__name__)


class ExampleInfo(NamedTuple):
    """Identifies an example, without its pixels."""

    source_index: int
    """The argument of `ExampleSource.load_example`."""
    name: str
    subset: str
    """The lighting class, or the subset of a directory."""
    group: str
    """The location or source photo. Scores within a group are correlated."""
    labels: dict[str, str]
    """Additional columns in a CSV file."""


class EvaluationExample(NamedTuple):
    """Display images of one size and dtype: float32 for tuples, uint8 for image files."""

    info: ExampleInfo
    composite: PixelArray
    mask: PixelArray
    target: PixelArray
    illumination: LinearRGB | None = None


class ExampleSource(ABC):
    protocol: ScoringProtocol
    split: str | None
    """None if the whole directory is scored."""
    layout: str | None = None
    """None for a rendered dataset."""
    subset_order: Sequence[str] = ()
    """Other subsets follow in order of appearance."""
    has_targets = True
    digest: str | None = None
    """Identifies a dataset's split."""
    missing_count = 0
    """The number of planned examples that are not rendered."""
    overlap: Overlap | None = None

    @abstractmethod
    def __len__(self) -> int:
        """Return an upper bound on the number of examples."""

    @abstractmethod
    def iterate_infos(self) -> Iterator[ExampleInfo]:
        """Yield the candidate examples in order. `__iter__` skips those with an empty mask."""

    @abstractmethod
    def load_example(self, source_index: int) -> EvaluationExample: ...

    @abstractmethod
    def map_batches[Result](
        self, function: Callable[[Sequence[EvaluationExample]], Result]
    ) -> Iterator[Result]:
        """Apply `function` to all examples in order, in batches that suit this source."""

    def exclude_training_assets(self, assets_by_method: Mapping[str, TrainingAssets]) -> None:  # noqa: B027
        """Leave out the test examples that show an asset that any method was trained on."""

    def check_unique_names(self) -> None:  # noqa: B027
        """Raise if two examples would share a file name in a flat directory."""

    def __iter__(self) -> Iterator[EvaluationExample]:
        examples = (self.load_example(info.source_index) for info in self.iterate_infos())
        return itertools.islice((example for example in examples if example.mask.any()), len(self))


class TupleSource(ExampleSource):
    """One split of a rendered dataset."""

    subset_order = LIGHTING_CLASSES

    def __init__(self, directory: Path, config: EvaluationConfig) -> None:
        if config.size:
            raise InvalidArgumentError(
                "`size` applies to a directory of images. For a rendered dataset, use `protocol`."
            )
        self._config, self.split = config, config.split
        self.protocol = FOREGROUND_PROTOCOLS[config.protocol](config)
        self.dataset = open_dataset(directory)
        view_config = self.dataset.metadata.view_config
        if config.protocol == "authors":  # their inputs are renders, which have no camera model
            view_config = view_config._replace(sensor=None)
        self.tuples = self.dataset.tuples(config.split, shadow="off", view_config=view_config)
        self.tuples.check_not_empty()
        self._indices = np.arange(len(self.tuples))
        self.digest = compute_tuple_set_digest([self.tuples])
        self.missing_count = count_missing_tuples(self.tuples)
        model_ids = {entry.asset.id for entry in self.dataset.metadata.models}
        if unknown_ids := sorted(set(config.figures) - model_ids):
            raise InvalidArgumentError(f"`figures`: {directory} has no figure {unknown_ids[0]}.")
        if next(self.iterate_infos(), None) is None:
            raise InvalidArgumentError(f"`figures`: none of them is in the {config.split} split.")
        if self.missing_count:
            logger.warning("%s", describe_missing_tuples(self.missing_count))

    def exclude_training_assets(self, assets_by_method: Mapping[str, TrainingAssets]) -> None:
        if self.split != "test":
            return
        self._indices, self.overlap = select_unseen_tuples(
            self.tuples, assets_by_method, self._config.keep_overlap
        )
        if next(self.iterate_infos(), None) is None:
            raise InvalidArgumentError(
                "`figures`: the weights were trained on them. Add `keep_overlap` to score them."
            )

    def __len__(self) -> int:
        return min(len(self._indices), self._config.limit or len(self._indices))

    def iterate_infos(self) -> Iterator[ExampleInfo]:
        indices, figures = np.arange(len(self.tuples)), self._config.figures
        if self._config.limit:
            np.random.default_rng(0).shuffle(indices)
        infos = map(self._get_info, indices[np.isin(indices, self._indices)].tolist())
        return (info for info in infos if not figures or info.labels["figure"] in figures)

    def load_example(self, source_index: int) -> EvaluationExample:
        sample, info = self.tuples[source_index], self._get_info(source_index)
        return EvaluationExample(
            info, sample.composite, sample.mask, sample.target, sample.illumination
        )

    def map_batches[Result](
        self, function: Callable[[Sequence[EvaluationExample]], Result]
    ) -> Iterator[Result]:
        width, height = self.dataset.settings.frame_px
        batch_size = min(max(MAX_BATCH_PIXEL_COUNT // (width * height), 1), MAX_BATCH_SIZE)
        return map(function, itertools.batched(self, batch_size))

    def load_unrelated_background(self, info: ExampleInfo) -> DisplayRGB:
        """Return the background of a random tuple from another panorama than that of `info`."""
        rng = np.random.default_rng(info.source_index)
        for index in rng.integers(len(self.tuples), size=MAX_BACKGROUND_ATTEMPTS).tolist():
            if self._get_info(index).labels["panorama"] != info.labels["panorama"]:
                return self._unmasked_tuples[index].background
        raise InvalidArgumentError("`controls` needs tuples from at least two panoramas.")

    @cached_property
    def _unmasked_tuples(self) -> Tuples:
        view_config = self.tuples.view_config._replace(background="clean")
        return self.dataset.tuples(self.tuples.split, shadow="off", view_config=view_config)

    def _get_info(self, index: int) -> ExampleInfo:
        spec = self.tuples.get_spec(index)
        render = self.dataset.metadata.get_render_info(spec.target)
        panorama = render.panorama
        labels = {"figure": render.model.id, "panorama": panorama.id, "lighting": panorama.lighting}
        return ExampleInfo(index, spec.name, panorama.lighting, panorama.group_key, labels)


class ImagePairSource(ExampleSource):
    """iHarmony4, RealHM, retouchings, or composites with captured references."""

    def __init__(self, directory: Path, config: EvaluationConfig) -> None:
        self.layout, pairs = list_image_pairs(
            directory, "test" if config.split == "test" else "train"
        )
        if config.split != "test":
            training_pairs, validation_pairs = split_validation_pairs(pairs)
            pairs = validation_pairs if config.split == "val" else training_pairs
        if not pairs:
            raise InvalidArgumentError(
                f"{directory} is too small to have validation pairs. Omit `split`."
            )
        if name := find_changed_field(config, DATASET_ONLY_OPTIONS):
            raise InvalidArgumentError(
                f"`{name}` applies to rendered datasets, and {directory} is not one."
            )
        indices = np.random.default_rng(0).permutation(len(pairs))[: config.limit]
        self.pairs = [pairs[index] for index in sorted(indices)]
        self.has_targets = self.layout != "references"
        is_whole_directory = self.layout != "iHarmony4" and config.split == "test"
        self.split = None if is_whole_directory else config.split
        size = config.size or ("256" if self.has_targets else "full")
        self.protocol = FrameProtocol(None if size == "full" else int(size))

    def __len__(self) -> int:
        return len(self.pairs)

    def iterate_infos(self) -> Iterator[ExampleInfo]:
        return map(self._get_info, range(len(self)))

    def load_example(self, source_index: int) -> EvaluationExample:
        pair = self.pairs[source_index]
        images = pair.load_images()
        composite, mask, target = map(
            self.protocol.resize_input, (images.composite, images.mask, images.target)
        )
        if not mask.any():
            raise InvalidImageError(f"{pair.mask_path} is empty after resizing. Use `size` full.")
        return EvaluationExample(self._get_info(source_index), composite, mask, target)

    def map_batches[Result](
        self, function: Callable[[Sequence[EvaluationExample]], Result]
    ) -> Iterator[Result]:
        """Photos may be large and slow to decode, so each is a batch, and threads share them."""
        return map_threads(
            lambda index: function([self.load_example(index)]), range(len(self)), MAX_WORKING_BYTES
        )

    def check_unique_names(self) -> None:
        pairs_by_name: dict[str, ImagePair] = {}
        for pair in self.pairs:
            if (other := pairs_by_name.setdefault(pair.name.casefold(), pair)) is not pair:
                raise InvalidFileError(
                    f"{other.foreground_path} and {pair.foreground_path} would both be "
                    f"{pair.name}.png. Rename one."
                )

    def _get_info(self, index: int) -> ExampleInfo:
        pair = self.pairs[index]
        labels = {"subset": pair.subset}
        return ExampleInfo(index, pair.name, pair.subset, pair.source_photo, labels)


def describe_missing_tuples(count: int) -> str:
    return (
        f"The split is incomplete: {count} of its planned tuples are not rendered, so these scores "
        "do not compare with those of the whole split."
    )


def open_source(directory: Path, config: EvaluationConfig) -> ExampleSource:
    return (ImagePairSource if is_image_directory(directory) else TupleSource)(directory, config)
