"""Training options from a file, and the resolved options as one. Does not import torch."""

from pathlib import Path
from typing import Any

from harmonize.models.image_config import is_factory_name
from harmonize.training.config import Hyperparameters, RuntimeConfig, TrainConfig
from harmonize.training.record import RECORD_FILE_NAME, RunRecord
from shadeforge_core.config import normalize_keys, read_table
from shadeforge_core.errors import ConfigError


def resolve_options(
    options: dict[str, Any], config_path: Path | None = None
) -> tuple[TrainConfig, RuntimeConfig]:
    """Validate `options`, which override those of a TOML or JSON file, or of a run."""
    source = config_path or "train"
    if config_path:
        options = _read_options(config_path, has_model="model" in options) | options
    runtime = {name: options[name] for name in RuntimeConfig.model_fields if name in options}
    settings = {name: value for name, value in options.items() if name not in runtime}
    return TrainConfig.parse(settings, source), RuntimeConfig.parse(runtime, source)


def list_resolved_options(
    config: TrainConfig, hyperparameters: Hyperparameters | None = None
) -> dict[str, Any]:
    """Return the value in effect of each option that applies, in a form that a file can hold."""
    hyperparameters = hyperparameters or config.resolve_hyperparameters()
    options = config.model_dump(mode="json") | {"steps": config.step_budget}
    inherited = {} if config.init else config.resolve_model_config().model_dump()
    inherited |= hyperparameters.model_dump()
    options |= {name: inherited[name] for name in options if name in inherited}
    omitted = set(config.unsupported_options)
    omitted |= set() if config.photos else {"photos_per_tuple"}
    omitted |= set() if config.panoramas else {"panorama_views"}
    return {
        name: value for name, value in options.items() if name not in omitted and value is not None
    }


def _read_options(path: Path, has_model: bool) -> dict[str, Any]:
    path = path / RECORD_FILE_NAME if path.is_dir() else path
    table = read_table(path)
    if not {"settings", "recipe"} <= table.keys():
        return normalize_keys(table, path)
    record = RunRecord.parse(table, path)
    if is_factory_name(record.settings.model) and not has_model:
        raise ConfigError(
            f"{path} is a run of {record.settings.model}. A run's files never cause an import: "
            "pass that name as `model` if you trust it."
        )
    return list_resolved_options(record.settings, record.recipe)
