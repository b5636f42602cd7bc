"""Training examples from a rendered dataset: their specs and layers, read on the CPU.

No pixel of a frame is composed here. `RawRenderedBatch.compose` samples the layers.
"""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datagen.dataset.compositing import (
    FigureLayers,
    Layers,
    project_render_corners,
    stack_images,
    stack_layers,
)
from datagen.dataset.identity import compute_tuple_set_digest
from datagen.dataset.image_formation import blur_figure, get_noise, meter_gains
from datagen.dataset.reader import Tuples, open_dataset
from datagen.dataset.sampler import TupleSpec
from harmonize.data.augment import (
    AugmentSpec,
    create_identity_spec,
    crop_upper_part,
    sample_augment_spec,
    sample_background_spec,
    sample_light_gain,
)
from harmonize.data.config import AugmentConfig
from harmonize.data.layer_cache import LayerCache
from harmonize.data.paired_sampler import PairedSampler
from harmonize.data.panoramas import PanoramaCollection
from harmonize.data.rendered_batch import BACKGROUND_SUPERSAMPLING, RawExtraViews, RawRenderedBatch
from harmonize.data.source import MAX_VALIDATION_EXAMPLES, ExampleSource
from harmonize.models.config import PreprocessingConfig
from harmonize.preprocessing import (
    CropTransform,
    get_box_shape,
)
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.transforms import Matrix

# A small validation split is drawn repeatedly, with new sources and placements, to reduce noise.
MAX_VALIDATION_EPOCHS = 6
# Hundreds of additional locations need less augmentation than a dataset's few dozen.
EXTRA_VIEW_JITTER_SCALE = 0.5


class _RawExample(NamedTuple):
    tuple_spec: TupleSpec
    augment_spec: AugmentSpec
    crop_transform: CropTransform
    figure_layers: FigureLayers
    backdrop: FloatArray
    illumination: FloatArray
    metered_gains: Matrix


class RenderedDataset(ExampleSource):
    """The training and validation tuples of a dataset, and optionally more panoramas."""

    def __init__(
        self,
        directory: Path,
        preprocessing: PreprocessingConfig,
        augment_config: AugmentConfig,
        seed: int,
        shards: NDArray[np.integer] | None = None,
        panorama_directory: Path | None = None,
    ) -> None:
        super().__init__(preprocessing, augment_config, seed)
        dataset = open_dataset(directory)
        self.tuples = dataset.tuples("train", seed, shards, shadow="off")
        self.tuples.check_not_empty()
        self.shards = self.tuples.shards
        self.validation_tuples = dataset.tuples("val", shards=self.shards, shadow="off")
        self.panoramas = None
        if panorama_directory is not None:
            self.panoramas = PanoramaCollection(
                panorama_directory, dataset.metadata, preprocessing.background_px
            )
        self.sampler = PairedSampler(self.tuples)
        self._layer_cache = LayerCache()
        frame_size = np.array(dataset.settings.frame_px)
        scale = min(1, BACKGROUND_SUPERSAMPLING * preprocessing.background_px / frame_size.min())
        self._backdrop_size = tuple(np.rint(scale * frame_size).astype(int).tolist())

    def list_content_keys(self) -> list[str]:
        digest = compute_tuple_set_digest([self.tuples, self.validation_tuples])
        return [digest, *(self.panoramas.hashes if self.panoramas else ())]

    def list_v1_content_keys(self) -> list[str]:
        shard_names = map(self.tuples.metadata.get_shard_name, self.shards.tolist())
        return [*shard_names, *(self.panoramas.hashes if self.panoramas else ())]

    def describe(self) -> str:
        text = f"{len(self.tuples)} tuples and {len(self.validation_tuples)} for validation"
        if self.panoramas:
            text += f", with {len(self.panoramas)} more panoramas"
            if self.panoramas.excluded_count:
                text += f" (and without {self.panoramas.excluded_count} of held-out locations)"
        return text

    def read_batch(self, indices: range) -> RawRenderedBatch:
        @functools.cache
        def read_example(index: int) -> _RawExample:
            augment_spec = sample_augment_spec(self.augment_config, self.create_rng(index))
            return self._read_example(self.tuples, self.sampler.draw_spec(index), augment_spec)

        examples = [read_example(index) for index in indices]
        # The stream is shuffled, so an example's neighbor is a random figure. It is normally in
        # the same batch, and already decoded.
        donor_surfaces = [
            _fit_surface(read_example(index ^ 1).figure_layers, example.crop_transform)
            for index, example in zip(indices, examples, strict=True)
            if example.augment_spec.transfers_clothing
        ]
        return self._collate_examples(examples)._replace(
            donor_surfaces=_stack_tensors(donor_surfaces) if donor_surfaces else None,
            extra_views=self._read_extra_views(indices, examples),
            is_background_clean=self.augment_config.clean_background,
        )

    def read_validation_batches(self, batch_size: int) -> list[RawRenderedBatch]:
        tuples, augment_spec = self.validation_tuples, create_identity_spec()
        indices = range(min(MAX_VALIDATION_EPOCHS * len(tuples), MAX_VALIDATION_EXAMPLES))
        return [
            self._collate_examples(
                [
                    self._read_example(tuples, tuples.draw_spec(index), augment_spec)
                    for index in batch_indices
                ]
            )
            for batch_indices in itertools.batched(indices, batch_size)
        ]

    def _read_example(
        self, tuples: Tuples, spec: TupleSpec, augment_spec: AugmentSpec
    ) -> _RawExample:
        if augment_spec.is_input_target:
            spec = spec.use_target_as_source()
        box = self._layer_cache.project_mask_box(tuples, spec)
        box = crop_upper_part(box, augment_spec.visible_fraction)
        transform = CropTransform.from_box(box, self.preprocessing, augment_spec.crop_zoom)
        size_in_crop = np.ptp(project_render_corners(spec), axis=0) * _get_crop_scale(transform)
        figure_layers = self._layer_cache.get_figure_layers(tuples, spec, size_in_crop)
        illumination: FloatArray = tuples.read_illumination(spec)
        gains = meter_gains(figure_layers, illumination, spec)
        figure_layers = blur_figure(figure_layers, spec)
        if augment_spec.is_mirrored:
            illumination = np.asarray(cv2.flip(illumination, 1), np.float32)
        backdrop = tuples.read_backdrop(spec, self._backdrop_size)
        return _RawExample(
            spec, augment_spec, transform, figure_layers, backdrop, illumination, gains
        )

    def _collate_examples(self, examples: Sequence[_RawExample]) -> RawRenderedBatch:
        figure_sizes, *images = stack_layers(
            [example.figure_layers for example in examples],
            [example.backdrop for example in examples],
        )
        # A batch of one is a view of the cached, read-only images.
        tensors = (
            None if image is None else torch.from_numpy(np.require(image, requirements="W"))
            for image in images
        )
        return RawRenderedBatch(
            tuple_specs=[example.tuple_spec for example in examples],
            augment_specs=[example.augment_spec for example in examples],
            crop_boxes=np.array([_get_crop_box(example.crop_transform) for example in examples]),
            layers=Layers(figure_sizes, *tensors),
            illuminations=_stack_tensors([example.illumination for example in examples]),
            metered_gains=np.array([example.metered_gains for example in examples]),
            noise=self._stack_noise(examples),
            donor_surfaces=None,
            extra_views=None,
            preprocessing=self.preprocessing,
            is_background_clean=False,
        )

    def _stack_noise(self, examples: Sequence[_RawExample]) -> Tensor | None:
        fields = [
            get_noise(capture.noise_seed, example.crop_transform.crop_shape)
            for example in examples
            if (capture := example.tuple_spec.capture)
        ]
        return torch.from_numpy(np.stack(fields)[:, None]) if fields else None

    def _read_extra_views(
        self, indices: range, examples: Sequence[_RawExample]
    ) -> RawExtraViews | None:
        config = self.augment_config
        if not (self.panoramas and config.panorama_views):
            return None
        views, background_specs, light_gains = [], [], []
        background_jitter = EXTRA_VIEW_JITTER_SCALE * config.scenery_jitter
        for index, example in zip(indices, examples, strict=True):
            (rng,) = self.create_rng(index).spawn(1)
            for _ in range(config.panorama_views):
                panorama, yaw_deg = int(rng.integers(len(self.panoramas))), rng.uniform(0, 360)
                views.append(self.panoramas.extract_view(panorama, yaw_deg, example.tuple_spec))
                background_specs.append(sample_background_spec(background_jitter, rng))
                light_gains.append(sample_light_gain(config.light_jitter, rng))
        return RawExtraViews(
            _stack_tensors([view.backdrop for view in views]),
            _stack_tensors([view.illumination for view in views]),
            background_specs,
            light_gains,
        )


def _get_crop_scale(transform: CropTransform) -> Matrix:
    """Return the crop pixels per frame pixel, along x and y."""
    return np.divide(get_box_shape(transform.region), get_box_shape(transform.box))[::-1]


def _get_crop_box(transform: CropTransform) -> Matrix:
    """Return the left, top, right and bottom of the whole crop in frame pixels."""
    scale = _get_crop_scale(transform)
    box_start, region_start = (
        np.array([columns.start, rows.start]) for rows, columns in (transform.box, transform.region)
    )
    start = box_start - region_start / scale
    return np.concatenate([start, start + transform.crop_shape[::-1] / scale])


def _fit_surface(figure_layers: FigureLayers, transform: CropTransform) -> FloatArray:
    """Return a figure's albedo and mask, stretched over the region of another figure's crop."""
    surface = cv2.merge([figure_layers["albedo"], figure_layers["mask"]])
    return transform.to_crop(np.asarray(surface, np.float32))


def _stack_tensors(images: Sequence[FloatArray]) -> Tensor:
    return torch.from_numpy(stack_images(images)).contiguous()
