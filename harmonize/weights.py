"""Weights files: safetensors, with the model config in the header."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

import safetensors
import safetensors.torch
import torch

from harmonize.errors import InvalidWeightsError, UnfinishedRunError
from harmonize.models.base import HarmonizationModel
from harmonize.models.config import (
    DEFAULT_MODEL_NAME,
    MODEL_CONFIGS,
    ShippedModelName,
    StoredModelConfig,
    get_family_model_name,
)
from harmonize.models.image_config import (
    AnyModelConfig,
    ExternalConfig,
    ImageConfig,
    is_factory_name,
)
from harmonize.models.image_model import NetworkFactory, import_factory
from harmonize.models.registry import build_model
from harmonize.models.upstream.checkpoints import (
    UPSTREAM_CONFIG,
    has_upstream_checkpoints,
    read_upstream_checkpoints,
)
from harmonize.training_assets import UNKNOWN_ASSETS, TrainingAssets
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.config import FrozenModel
from shadeforge_core.errors import InvalidArgumentError, MissingFileError

logger = logging.getLogger(__name__)

WEIGHTS_FILE_NAME = "weights.safetensors"
LATEST_FILE_NAME = "latest.safetensors"
ASSETS_SUFFIX = ".assets.json"
"""Beside weights whose header has no training assets, a file with this suffix supplies them."""
HEADER_KEY = "shadeforge"
EXPECTED_PATH = f"a run's {WEIGHTS_FILE_NAME}, or the directory of the SIDNet authors' checkpoints"


class WeightsHeader(FrozenModel):
    """Holds exactly one config, in the field named after its family."""

    format: Literal[1] = 1
    sidnet: StoredModelConfig | None = None
    gated: StoredModelConfig | None = None
    parametric: StoredModelConfig | None = None
    image: ImageConfig | None = None
    training_assets: TrainingAssets | None = None
    step: int | None = None
    """The number of steps that the run had completed when it wrote the file."""


def get_shipped_weights_path(name: ShippedModelName = DEFAULT_MODEL_NAME) -> Path:
    return Path(__file__).with_name("shipped") / f"{name}.safetensors"


def save_weights(
    path: Path,
    config: AnyModelConfig,
    tensors: dict[str, torch.Tensor],
    training_assets: TrainingAssets | None = None,
    step: int | None = None,
) -> None:
    cpu_tensors = {
        name: tensor.detach().cpu().contiguous().clone()  # safetensors rejects tied weights
        for name, tensor in tensors.items()
    }
    header = WeightsHeader.model_validate(
        {config.family: config, "training_assets": training_assets, "step": step}
    )
    metadata = {HEADER_KEY: header.model_dump_json(exclude_none=True)}
    write_bytes_atomic(path, safetensors.torch.save(cpu_tensors, metadata))


def load_selected_model(weights: Path | None, model: str | None) -> HarmonizationModel:
    """Load `weights`, or else the shipped `model`. If both are given, their family must match.

    For a user's own network, `model` is its "package.module:factory".
    """
    if weights and model and is_factory_name(model):
        return load_model(weights, import_factory(model))
    shipped_names = {name: name for name in get_args(ShippedModelName)}
    if (name := shipped_names.get(model.lower() if model else DEFAULT_MODEL_NAME)) is None:
        raise InvalidArgumentError(
            f"`model` is {model!r}, expected one of {', '.join(shipped_names)}, or "
            "package.module:factory together with `weights`."
        )
    loaded = load_model(weights or get_shipped_weights_path(name))
    if model and loaded.config.family != MODEL_CONFIGS[name].family:
        raise InvalidArgumentError(
            f"{weights} holds a {get_family_model_name(loaded.config.family)} model, but `model` "
            f"is {model}. Give only `weights`."
        )
    return loaded


def load_model(path: Path, factory: NetworkFactory | None = None) -> HarmonizationModel:
    """Load a weights file, a finished run's directory, or the SIDNet authors' checkpoints.

    `factory` builds the network if it is a user's own.
    """
    config: AnyModelConfig
    if has_upstream_checkpoints(path):
        config, tensors, assets = UPSTREAM_CONFIG, read_upstream_checkpoints(path), UNKNOWN_ASSETS
    else:
        config, tensors, assets = _read_weights_file(_find_weights_file(path))
        _warn_if_outdated(path / WEIGHTS_FILE_NAME, path / LATEST_FILE_NAME)
    if factory and not isinstance(config, ExternalConfig):
        raise InvalidArgumentError(
            f"{path} holds a built-in {config.design} model, not the network of `model`."
        )
    with torch.random.fork_rng(devices=[]):
        model = build_model(config, factory)
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()[:160]
        raise InvalidWeightsError(
            f"{path} does not match its model config ({reason}). Use another file."
        ) from None
    # Checked after loading, because until then a tensor may have any size and layout.
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise InvalidWeightsError(f"{path} holds infinite or NaN weights. Use another file.")
    model.training_assets = assets
    return model.eval()


def has_weights(path: Path) -> bool:
    """Return whether `path` is a file or a directory that `load_model` should be given."""
    run_files = (path / name for name in (WEIGHTS_FILE_NAME, LATEST_FILE_NAME, "run.json"))
    return path.is_file() or any(map(Path.exists, run_files)) or has_upstream_checkpoints(path)


def read_factory_name(path: Path) -> str | None:
    """Return the name of the user's network that the weights at `path` belong to, if any."""
    if has_upstream_checkpoints(path):
        return None
    config = _read_header(_find_weights_file(path)).image
    return config.factory if isinstance(config, ExternalConfig) else None


def _find_weights_file(path: Path) -> Path:
    if path.is_dir():
        if not (path / WEIGHTS_FILE_NAME).exists() and (path / LATEST_FILE_NAME).exists():
            raise UnfinishedRunError(
                f"The run {path} has not finished. Resume it, or give {path / LATEST_FILE_NAME}."
            )
        path /= WEIGHTS_FILE_NAME
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist. Give {EXPECTED_PATH}.")
    return path


def _warn_if_outdated(weights_path: Path, latest_path: Path) -> None:
    if latest_path.is_file() and _read_header(latest_path).step != _read_header(weights_path).step:
        logger.warning(
            "%s is from before the run's budget was raised, and the run has not finished again. "
            "Resume it, or give %s for its newest weights.",
            weights_path,
            latest_path,
        )


def _read_weights_file(
    path: Path,
) -> tuple[AnyModelConfig, dict[str, torch.Tensor], TrainingAssets]:
    header = _read_header(path)
    with _translate_read_errors(path):
        (config,) = filter(None, (header.sidnet, header.gated, header.parametric, header.image))
        tensors = safetensors.torch.load_file(path)
    assets, assets_path = header.training_assets, path.with_suffix(ASSETS_SUFFIX)
    if assets is None and assets_path.is_file():
        assets = TrainingAssets.load(assets_path)
    return config, tensors, assets or UNKNOWN_ASSETS


def _read_header(path: Path) -> WeightsHeader:
    with _translate_read_errors(path), safetensors.safe_open(path, "pt") as reader:
        return WeightsHeader.parse(json.loads((reader.metadata() or {})[HEADER_KEY]), path)


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, KeyError, ValueError, RecursionError):
        raise InvalidWeightsError(
            f"{path} is corrupt or not a shadeforge weights file. Give {EXPECTED_PATH}."
        ) from None
