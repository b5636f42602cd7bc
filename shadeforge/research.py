"""`shadeforge.train`, `load_model` and `evaluate`: the commands as functions, for any network."""

import copy
import signal
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import nn

from harmonize.config import Device
from harmonize.evaluation.comparison import (
    Candidate,
    ImageFunction,
    create_comparison,
    load_candidate,
)
from harmonize.evaluation.config import EvaluationConfig
from harmonize.inference import Harmonizer
from harmonize.models.base import HarmonizationModel
from harmonize.models.image_config import is_factory_name
from harmonize.models.image_model import ImageModel, NetworkFactory, import_factory
from harmonize.photos.api import harmonize
from harmonize.photos.photo import Composite
from harmonize.photos.pipeline import PhotoPipeline
from harmonize.training.config_file import resolve_options
from harmonize.training.trainer import train_model
from harmonize.weights import get_shipped_weights_path
from harmonize.weights import load_model as load_weights
from shadeforge_core.errors import InvalidArgumentError, InvalidImageError


class TrainedModel:
    """Trained weights as a method: `model(composite, mask)` returns the harmonized image."""

    def __init__(self, model: HarmonizationModel, device: Device = "auto") -> None:
        self._model, self._device = model, device

    @cached_property
    def _pipeline(self) -> PhotoPipeline:
        return PhotoPipeline(Harmonizer(copy.deepcopy(self._model), self._device))

    def __call__(self, composite: ArrayLike, mask: ArrayLike) -> NDArray[Any]:
        """Take an (h, w, 3) and an (h, w) array: floats in 0..1, uint8 or uint16."""
        pixels, coverage = map(_convert_array, (composite, mask))
        if pixels.shape != (*coverage.shape, 3) or coverage.ndim != 2:
            raise InvalidImageError(
                f"`composite` has shape {pixels.shape} and `mask` has shape {coverage.shape}, "
                "expected (h, w, 3) and (h, w)."
            )
        return self._pipeline.harmonize(Composite.from_arrays(pixels, coverage)).photo.pixels


def train(
    dataset: str | Path,
    run: str | Path,
    *,
    model: nn.Module | str | None = None,
    config: str | Path | None = None,
    **options: Any,
) -> TrainedModel:
    """Train or resume like `shadeforge train`, and return the result.

    Args:
        dataset: A rendered dataset, or a directory of image pairs.
        run: The directory for weights, checkpoints and logs.
        model: A built-in model's name, "package.module:factory", or a torch module with
            `forward(composite, mask)`. A module receives the trained weights at the end.
        config: A TOML or JSON file of options, or an earlier run.
        **options: The command's other flags, such as `steps`, `batch` or `device`.
    """
    if isinstance(model, nn.Module):
        options["model"] = f"{type(model).__module__}:{type(model).__qualname__}"
    elif model is not None:
        options["model"] = model
    settings, runtime = resolve_options(options, None if config is None else Path(config))
    factory = _create_factory(model if isinstance(model, nn.Module) else settings.model)
    result = train_model(Path(dataset), Path(run), settings, runtime, factory)
    if result.stop_signal == signal.SIGINT:
        raise KeyboardInterrupt
    if result.stop_signal:
        raise SystemExit(128 + result.stop_signal)
    trained = load_weights(result.weights_path, factory)
    if isinstance(model, nn.Module) and isinstance(trained, ImageModel):
        model.load_state_dict(trained.network.state_dict())
    return TrainedModel(trained, runtime.device)


def load_model(
    weights: str | Path, model: nn.Module | str | None = None, device: Device = "auto"
) -> TrainedModel:
    """Load a run or a weights file.

    Args:
        weights: A run directory or a weights file.
        model: For your own network, a module of its architecture or "package.module:factory".
            The weights file never causes an import.
        device: The device that runs the model.
    """
    return TrainedModel(load_weights(Path(weights), _create_factory(model)), device)


def evaluate(
    dataset: str | Path,
    methods: Mapping[str, ImageFunction | str | Path] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score `methods` beside the baselines, and return the table of `shadeforge compare --json`.

    Args:
        dataset: A rendered dataset, or a directory of image pairs.
        methods: By row name: a function from a composite and its mask, float32 arrays in 0..1, to
            an image; a `TrainedModel`; a run, weights file or directory of outputs; or a shipped
            model's name. By default, the shipped model under the name "model".
        **options: The command's flags, such as `split`, `limit` or `protocol`.

    Returns:
        `table[method][lighting class or "all"][metric]`, and `table["protocol"]`.
    """
    config = EvaluationConfig.parse(options, "evaluate")
    config.check_comparison_options()
    if methods is None:
        methods = {"model": get_shipped_weights_path()}
    if not isinstance(methods, Mapping):
        raise InvalidArgumentError(
            f"`methods` is a {type(methods).__name__}, expected a dictionary by row name."
        )
    candidates = {name: _convert_method(method) for name, method in methods.items()}
    function_assets = {
        name: load_weights(get_shipped_weights_path()).training_assets
        for name, method in methods.items()
        if method is harmonize
    }
    evaluator = create_comparison(Path(dataset), candidates, config, function_assets)
    return evaluator.score_methods().to_dict()


def _convert_method(method: ImageFunction | str | Path) -> Candidate:
    if isinstance(method, TrainedModel):
        return method._model
    return load_candidate(method) if isinstance(method, str | Path) else method


def _create_factory(model: nn.Module | str | None) -> NetworkFactory | None:
    if isinstance(model, nn.Module):
        return lambda: copy.deepcopy(model).cpu()
    return import_factory(model) if model and is_factory_name(model) else None


def _convert_array(values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype in (np.uint8, np.uint16):
        return array
    if array.dtype.kind not in "bf" or not -0.01 <= array.min() <= array.max() <= 1.01:
        raise InvalidImageError(f"An array of {array.dtype} is not in 0..1, uint8 or uint16.")
    return array.astype(np.float32).clip(0, 1)
