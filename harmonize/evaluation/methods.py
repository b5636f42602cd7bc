"""The methods that are compared. Each is a callable, and gives one row of the table."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from datagen.dataset.tuple_difference import apply_color_oracle
from harmonize.evaluation.authors_inputs import harmonize_render
from harmonize.evaluation.baselines import apply_reinhard_transfer
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.errors import MissingOutputError
from harmonize.evaluation.sources import EvaluationExample, ExampleSource, TupleSource
from harmonize.inference import Harmonizer
from harmonize.photos.config import HarmonizeOptions
from harmonize.photos.files import read_photo
from harmonize.photos.pairing import get_single_path, group_images_by_stem
from harmonize.photos.photo import Composite, convert_bit_depth
from harmonize.photos.pipeline import PhotoPipeline
from shadeforge_core.errors import InvalidImageError
from shadeforge_core.imaging.color import DisplayRGB, PixelArray
from shadeforge_core.imaging.image_io import write_image
from shadeforge_core.progress import track_progress

Method = Callable[[Sequence[EvaluationExample]], Iterable[PixelArray]]
"""Maps a batch of examples to one image each, of any pixel dtype."""


def create_method(function: Callable[[EvaluationExample], PixelArray]) -> Method:
    """Create a method from a function of one example."""
    return lambda batch: map(function, batch)


def create_baselines(source: ExampleSource) -> dict[str, Method]:
    methods = {"reinhard": create_method(_apply_reinhard)}
    if isinstance(source, TupleSource):
        methods["oracle"] = create_method(_apply_oracle)
    return methods


def create_model_method(
    source: ExampleSource,
    harmonizer: Harmonizer,
    config: EvaluationConfig,
    *,
    use_true_light: bool = False,
) -> Method:
    """Create the method that gives a model the inputs of `config.protocol`."""
    if isinstance(source, TupleSource) and config.protocol == "authors":
        return create_method(
            partial(harmonize_render, harmonizer, source.tuples, use_true_light=use_true_light)
        )
    return _create_pipeline_method(
        harmonizer,
        config,
        lambda example: Composite.from_arrays(
            example.composite,
            example.mask,
            illumination=example.illumination if use_true_light else None,
        ),
    )


def _create_pipeline_method(
    harmonizer: Harmonizer,
    config: EvaluationConfig,
    get_input: Callable[[EvaluationExample], Composite],
) -> Method:
    pipeline = PhotoPipeline(harmonizer, HarmonizeOptions(restraint=config.uses_restraint))

    def harmonize_batch(batch: Sequence[EvaluationExample]) -> Iterator[PixelArray]:
        for result in pipeline.harmonize_batch([get_input(example) for example in batch]):
            yield result.photo.pixels

    return harmonize_batch


def create_methods(
    source: ExampleSource, harmonizer: Harmonizer, config: EvaluationConfig
) -> dict[str, Method]:
    """Create the baselines and model variants that `source` supports and `config` selects."""
    methods = create_baselines(source)
    methods["model"] = create_model_method(source, harmonizer, config)
    if isinstance(source, TupleSource) and harmonizer.accepts_panorama:
        methods["model_true_light"] = create_model_method(
            source, harmonizer, config, use_true_light=True
        )
    if isinstance(source, TupleSource) and config.controls:
        methods["model_shuffled"] = _create_pipeline_method(
            harmonizer,
            config,
            lambda example: Composite.from_arrays(
                example.composite,
                example.mask,
                scene=source.load_unrelated_background(example.info),
            ),
        )
        methods["model_on_target"] = _create_pipeline_method(
            harmonizer, config, lambda example: Composite.from_arrays(example.target, example.mask)
        )
    if config.outputs:
        methods["outputs"] = create_method(OutputDirectory(config.outputs, source).read_output)
    return methods


def _apply_reinhard(example: EvaluationExample) -> PixelArray:
    composite, mask = (convert_bit_depth(x, "float32") for x in (example.composite, example.mask))
    return apply_reinhard_transfer(DisplayRGB(composite), mask)


def _apply_oracle(example: EvaluationExample) -> PixelArray:
    composite, target = DisplayRGB(example.composite), DisplayRGB(example.target)
    return apply_color_oracle(composite, example.mask, target)


def write_method_inputs(source: ExampleSource, output_directory: Path) -> None:
    """Write the composites and masks, for an external method whose outputs keep their names."""
    source.check_unique_names()
    with track_progress("Writing", len(source)) as advance:
        for example in source:
            file_name = f"{example.info.name}.png"
            write_image(output_directory / "composites" / file_name, example.composite)
            write_image(output_directory / "masks" / file_name, example.mask)
            advance(1)


class OutputDirectory:
    """An external method's results: one image per example of `source`, under its name."""

    def __init__(self, directory: Path, source: ExampleSource) -> None:
        self._directory, self._protocol = directory, source.protocol
        self._paths = group_images_by_stem(directory)
        # Report a missing file now, not after most examples are scored.
        source.check_unique_names()
        for info in itertools.islice(source.iterate_infos(), len(source)):
            is_present = info.name.casefold() in self._paths
            if is_present or source.load_example(info.source_index).mask.any():
                self._get_path(info.name)

    def read_output(self, example: EvaluationExample) -> PixelArray:
        photo = read_photo(self._get_path(example.info.name))
        image = convert_bit_depth(photo.pixels, example.composite.dtype)
        image = self._protocol.resize_input(image)
        if image.shape != example.composite.shape:
            raise InvalidImageError(
                "{} is {}x{}, expected the composite's size, {}x{}.".format(
                    photo.name, *photo.size, *example.composite.shape[1::-1]
                )
            )
        return image

    def _get_path(self, name: str) -> Path:
        if name.casefold() not in self._paths:
            raise MissingOutputError(f"{self._directory} has no {name}.png.")
        return get_single_path(self._paths[name.casefold()])
