"""Scoring several named methods on the same examples: functions, weights and output directories."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.evaluator import Evaluator
from harmonize.evaluation.methods import (
    Method,
    OutputDirectory,
    create_baselines,
    create_method,
    create_model_method,
)
from harmonize.evaluation.sources import EvaluationExample, open_source
from harmonize.inference import Harmonizer
from harmonize.models.base import HarmonizationModel
from harmonize.models.config import ShippedModelName
from harmonize.models.image_model import import_factory
from harmonize.photos.photo import convert_bit_depth
from harmonize.training_assets import TrainingAssets
from harmonize.weights import (
    LATEST_FILE_NAME,
    WEIGHTS_FILE_NAME,
    get_shipped_weights_path,
    has_weights,
    load_model,
    read_factory_name,
)
from shadeforge_core.errors import InvalidArgumentError, InvalidImageError, MissingFileError
from shadeforge_core.imaging.color import PixelArray

ImageFunction = Callable[[Any, Any], Any]
"""Maps a composite and its mask, float32 arrays in 0..1, to an image of the composite's shape."""
Candidate = ImageFunction | HarmonizationModel | Path
"""A path is a directory of outputs."""

RESERVED_NAMES = ("composite", "reinhard", "oracle", "protocol")
MAX_FLOAT_VALUE = 16
"""An unclipped network may exceed 1, but a larger value indicates a scale of 0..255."""


def create_comparison(
    directory: Path,
    candidates: Mapping[str, Candidate],
    config: EvaluationConfig,
    function_assets: Mapping[str, TrainingAssets] | None = None,
) -> Evaluator:
    """Create an evaluator of `candidates` and the baselines. The first is the reference.

    `function_assets` has the training assets of those functions for which they are known.
    """
    if reserved := [name for name in candidates if name in RESERVED_NAMES]:
        raise InvalidArgumentError(f"The name {reserved[0]} is reserved. Rename that method.")
    source = open_source(directory, config)
    assets = {
        name: candidate.training_assets
        for name, candidate in candidates.items()
        if isinstance(candidate, HarmonizationModel)
    }
    source.exclude_training_assets(assets | dict(function_assets or {}))
    methods = create_baselines(source)
    for name, candidate in candidates.items():
        if isinstance(candidate, HarmonizationModel):
            harmonizer = Harmonizer(candidate, config.device, config.precision)
            methods[name] = create_model_method(source, harmonizer, config)
        elif isinstance(candidate, Path):
            methods[name] = create_method(OutputDirectory(candidate, source).read_output)
        else:
            methods[name] = _create_function_method(name, candidate)
    reference = next(iter(candidates)) if len(candidates) > 1 else None
    return Evaluator(source, methods, config, reference)


def load_candidate(location: str | Path, factory_names: Sequence[str] = ()) -> Candidate:
    """Load a run, a weights file or a shipped model, or return a directory of outputs.

    A user's network is built by the only one of `factory_names`, or by the one it was trained with.
    """
    path = Path(location)
    if not path.exists():
        for name in get_args(ShippedModelName):
            if name == location:
                return load_model(get_shipped_weights_path(name))
        raise MissingFileError(
            f"{location} does not exist. Give a run, a weights file, a directory of outputs, or "
            f"a shipped model: {', '.join(get_args(ShippedModelName))}."
        )
    if not has_weights(path):
        return path
    stored_name = read_factory_name(path)
    names = [name for name in factory_names if len(factory_names) == 1 or name == stored_name]
    return load_model(path, import_factory(names[0]) if stored_name and names else None)


def name_locations(arguments: Sequence[str]) -> dict[str, str]:
    """Map row names to locations. An argument is NAME=LOCATION, or a location to name it after."""
    rows = [_split_name(argument) for argument in arguments]
    counts = Counter([*RESERVED_NAMES, *(name for name, _, _ in rows)])
    locations = {
        name if is_explicit or counts[name] == 1 else location: location
        for name, location, is_explicit in rows
    }
    if len(locations) < len(rows):
        raise InvalidArgumentError("Two methods have the same name. Name them as NAME=PATH.")
    return locations


def _split_name(argument: str) -> tuple[str, str, bool]:
    name, separator, location = argument.partition("=")
    if separator and name and location and not Path(argument).exists():
        return name, location, True
    path = Path(argument).absolute()
    if path.name in (WEIGHTS_FILE_NAME, LATEST_FILE_NAME):
        suffix = "/latest" if path.name == LATEST_FILE_NAME else ""
        return path.parent.name + suffix, argument, False
    return path.name.removesuffix(".safetensors"), argument, False


def _create_function_method(name: str, function: ImageFunction) -> Method:
    if isinstance(function, torch.nn.Module) or not callable(function):
        raise InvalidArgumentError(
            f"The method {name} is a {type(function).__name__}, expected a function of two arrays. "
            "For a trained torch module, pass the result of shadeforge.train or load_model."
        )
    lock = threading.Lock()  # image files are scored in threads, and `function` may not allow that

    def call_function(example: EvaluationExample) -> PixelArray:
        # Copies, so that a function that works in place does not change the other rows.
        inputs = [convert_bit_depth(x, "float32").copy() for x in (example.composite, example.mask)]
        with lock:
            result = function(*inputs)
        return _convert_result(result, example, f"The method {name}, on {example.info.name},")

    return create_method(call_function)


def _convert_result(result: Any, example: EvaluationExample, source: str) -> PixelArray:
    if isinstance(result, torch.Tensor):
        result = (result.float() if result.is_floating_point() else result).numpy(force=True)
    image, shape = np.asarray(result), example.composite.shape
    is_integer = image.dtype in (np.uint8, np.uint16)
    if image.shape != shape or not (is_integer or image.dtype.kind == "f"):
        raise InvalidImageError(
            f"{source} returned {image.dtype} of shape {image.shape}, expected floats, uint8 or "
            f"uint16 of shape {shape}."
        )
    if is_integer:
        return image
    if not -MAX_FLOAT_VALUE < image.min() <= image.max() < MAX_FLOAT_VALUE:
        raise InvalidImageError(
            f"{source} returned values from {image.min()} to {image.max()}, expected 0..1."
        )
    return image.astype(np.float32, copy=False).clip(0, 1)
