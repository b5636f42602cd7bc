"""The state that a run starts from: random weights, given weights, or its checkpoint."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harmonize.data.dataset import TrainingDataset
from harmonize.models.image_model import NetworkFactory
from harmonize.models.registry import build_model
from harmonize.training.checkpoint import RunDirectory
from harmonize.training.config import TrainConfig
from harmonize.training.data_audit import audit_training_data, collect_training_assets
from harmonize.training.distributed import DistributedContext
from harmonize.training.objectives import OBJECTIVES
from harmonize.training.record import V1_DIGEST_PREFIX, RunRecord
from harmonize.training_assets import UNKNOWN_ASSETS, TrainingAssets
from harmonize.weights import load_model
from shadeforge_core.errors import InvalidArgumentError, UserError


class InitialState(NamedTuple):
    """What rank 0 reads from disk and broadcasts."""

    record: RunRecord
    shards: NDArray[np.integer]
    """The shards that were rendered when the run began. Empty for a directory of images."""
    checkpoint: dict[str, Any] | None = None
    weights: dict[str, Tensor] | None = None


@contextmanager
def open_run(
    dataset_directory: Path,
    run_directory: RunDirectory,
    config: TrainConfig,
    context: DistributedContext,
    factory: NetworkFactory | None = None,
) -> Iterator[tuple[InitialState, TrainingDataset]]:
    """Lock `run_directory` on rank 0, and give every rank the same initial state and data.

    An error on rank 0 is raised on all ranks.
    """
    with ExitStack() as stack:
        result: InitialState | Exception | None = None
        if context.is_main_process:
            try:
                # Invalid data or weights are rejected before the directory is created.
                if not run_directory.checkpoint_path.exists():
                    result, dataset = _create_run(dataset_directory, config, factory)
                stack.enter_context(run_directory.acquire_lock())
                if record := run_directory.load_previous_run(config):
                    result, dataset = _resume_run(dataset_directory, run_directory, record)
                assert isinstance(result, InitialState)
                result = result._replace(record=_describe_data(result.record, dataset))
                result.record.save(run_directory.record_path)
            except (UserError, OSError) as error:
                result = error
        result = context.broadcast_object(result)
        if isinstance(result, Exception):
            raise result
        assert result is not None
        if not context.is_main_process:
            dataset = _open_dataset(dataset_directory, result.record, result.shards)
        yield result, dataset


def _create_run(
    dataset_directory: Path, config: TrainConfig, factory: NetworkFactory | None
) -> tuple[InitialState, TrainingDataset]:
    model_config, weights, assets = config.resolve_model_config(), None, TrainingAssets()
    if config.init:
        model = load_model(config.init, factory)
        model_config, weights = config.adapt_model_config(model.config), model.state_dict()
        assets = model.training_assets
    record = RunRecord(
        settings=config, recipe=config.resolve_hyperparameters(), network=model_config, data=""
    )
    dataset = _open_dataset(dataset_directory, record)
    record = record.replace(data=dataset.compute_digest(), training_assets=assets)
    if weights is None:
        torch.manual_seed(config.seed)
        model = build_model(model_config, factory)
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InvalidArgumentError(f"`model` {config.model} has no trainable parameters.")
        model.load_pretrained_weights()
        weights = model.state_dict()
    return InitialState(record, dataset.shards, weights=weights), dataset


def _resume_run(
    dataset_directory: Path, run_directory: RunDirectory, record: RunRecord
) -> tuple[InitialState, TrainingDataset]:
    checkpoint = run_directory.load_checkpoint()
    with run_directory.translate_checkpoint_errors():
        shards = checkpoint.pop("shards").numpy().astype(np.uint32)
    dataset = _open_dataset(dataset_directory, record, shards)
    digest = dataset.compute_digest()
    if record.data != digest and record.data != V1_DIGEST_PREFIX + dataset.compute_v1_digest():
        raise InvalidArgumentError(
            f"{run_directory.path} was trained on other data than {dataset_directory}: the "
            "shards, ground, images, `photos` or `panoramas` differ. Restore them to resume the "
            "run, or use a new directory."
        )
    return InitialState(record.replace(data=digest), shards, checkpoint), dataset


def _describe_data(record: RunRecord, dataset: TrainingDataset) -> RunRecord:
    # A record from before `training_assets` existed does not say what `init` was trained on.
    known = record.training_assets or (UNKNOWN_ASSETS if record.settings.init else TrainingAssets())
    return record.replace(
        missing_tuples=audit_training_data(dataset),
        training_assets=known.merge(collect_training_assets(dataset)),
    )


def _open_dataset(
    directory: Path, record: RunRecord, shards: NDArray[np.integer] | None = None
) -> TrainingDataset:
    return TrainingDataset(
        directory,
        record.network,
        record.recipe,
        seed=record.settings.seed,
        shards=shards if shards is not None and len(shards) else None,
        panorama_directory=record.settings.panoramas,
        photo_directory=record.settings.photos,
        unpaired_directory=record.settings.unpaired,
        adversarial=OBJECTIVES[record.network.family].uses_adversarial_batches,
    )
