"""The training loop, for every model family, both stages and any number of processes.

`train_model` sets a run up. `Trainer.run_training` is the loop, and the methods that it calls
follow in the order of their use.
"""

import copy
import logging
import math
import signal
import statistics
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harmonize.data.batch import Batch
from harmonize.data.dataset import TrainingDataset
from harmonize.data.loader import open_data_loader
from harmonize.devices import autocast_bfloat16, should_use_bfloat16
from harmonize.models.image_config import is_factory_name
from harmonize.models.image_model import NetworkFactory, import_factory
from harmonize.models.registry import build_model
from harmonize.training.checkpoint import RunDirectory
from harmonize.training.config import RuntimeConfig, TrainConfig
from harmonize.training.cuda_graph import CudaGraphFunction
from harmonize.training.distributed import DistributedContext, init_distributed
from harmonize.training.errors import NonFiniteLossError
from harmonize.training.history import History, HistoryEntry
from harmonize.training.initialization import InitialState, open_run
from harmonize.training.losses import Losses
from harmonize.training.memory import limit_activation_memory, translate_memory_errors
from harmonize.training.monitor import TrainingMonitor
from harmonize.training.objectives import OBJECTIVES
from harmonize.training.optimizer import (
    AVERAGE_WINDOW_FRACTION,
    CombinedOptimizer,
    MovingAverage,
    compute_learning_rate,
)
from harmonize.weights import save_weights
from shadeforge_core.errors import InvalidArgumentError
from shadeforge_core.progress import track_progress
from shadeforge_core.resources import get_available_memory_bytes, get_cpu_count, retain_freed_memory
from shadeforge_core.torch_threads import limit_torch_threads

logger = logging.getLogger(__name__)

MILESTONE_COUNT = 10
"""Images are logged, and validation is considered, this many times per run."""
MAX_GRADIENT_NORM = 2.0
MAX_LOADER_WORKER_COUNT = 16


class TrainingResult(NamedTuple):
    weights_path: Path
    history: History
    stop_signal: int | None
    """The signal that interrupted the run after a checkpoint, or None if it finished."""


def train_model(
    dataset_directory: Path,
    run_directory: Path,
    config: TrainConfig,
    runtime: RuntimeConfig | None = None,
    factory: NetworkFactory | None = None,
) -> TrainingResult:
    """Train through both stages, or resume the run in `run_directory`.

    `factory` builds a user's network. By default it is imported by the name in `config.model`.
    """
    runtime, run = runtime or RuntimeConfig(), RunDirectory(run_directory)
    config.check_options()
    if factory is None and is_factory_name(config.model):
        factory = import_factory(config.model)
    batch_size = config.resolve_hyperparameters().batch
    retain_freed_memory()
    with init_distributed(runtime.device) as context, torch.random.fork_rng(devices=[]):
        if batch_size % context.world_size:
            raise InvalidArgumentError(
                f"`batch` is {batch_size}, expected a multiple of the process count, "
                f"{context.world_size}."
            )
        with (
            translate_memory_errors(context.device, batch_size),
            open_run(dataset_directory, run, config, context, factory) as (initial_state, dataset),
        ):
            if context.is_main_process:  # this takes seconds, and has no progress of its own
                logger.info("Preparing the network and the validation examples.")
            return Trainer(initial_state, run, runtime, context, factory).run_training(dataset)


@dataclass
class TrainingProgress:
    """The loop's counters. The field names are keys in checkpoint.pt."""

    step: int = 0
    stage: int = 1
    seconds: float = 0.0
    unlogged: list[dict[str, float]] = field(default_factory=list)
    """The losses of each step since the last history entry."""
    best_step: int | None = None
    best_fpsnr: float | None = None
    best_weights: dict[str, Tensor] | None = None


class Trainer:
    """All state that changes during a run, and therefore the content of a checkpoint."""

    def __init__(
        self,
        initial_state: InitialState,
        run_directory: RunDirectory,
        runtime: RuntimeConfig,
        context: DistributedContext,
        factory: NetworkFactory | None = None,
    ) -> None:
        record = initial_state.record
        self.config, self.hyperparameters = record.settings, record.recipe
        self.run_directory, self.runtime, self.context = run_directory, runtime, context
        self.shards, self.training_assets = initial_state.shards, record.training_assets
        self._memory_checked_stage = 0
        self.use_bfloat16 = should_use_bfloat16(record.recipe.precision, context.device)

        torch.manual_seed(self.config.seed)
        self.model = build_model(record.network, factory)
        if initial_state.weights:
            self.model.load_state_dict(initial_state.weights)
        self.objective = OBJECTIVES[record.network.family](self.model, record.recipe)
        self.objective.to(context.device).train()
        if runtime.compile == "on":
            self.objective.compile(dynamic=False)
        self.optimizer = CombinedOptimizer(
            self.model, self.objective.discriminator, record.recipe, self.use_bfloat16
        )
        window_fraction = AVERAGE_WINDOW_FRACTION if record.recipe.scheduled else 0
        self.average = MovingAverage(self.model, window_fraction)
        self.progress = TrainingProgress()
        self.history_entries: list[HistoryEntry] = []
        self._forward_backward_graph = self._create_graph()
        if initial_state.checkpoint:
            with run_directory.translate_checkpoint_errors():
                self.load_state_dict(initial_state.checkpoint)

    def run_training(self, dataset: TrainingDataset) -> TrainingResult:
        """Train until the budget is exhausted, or until any rank receives SIGTERM or SIGINT."""
        progress, context = self.progress, self.context
        with ExitStack() as stack:
            signals = stack.enter_context(_defer_termination_signals())
            batches = stack.enter_context(self._open_data_loader(dataset))
            monitor = None
            if context.is_main_process:
                monitor = stack.enter_context(closing(self._start_monitor(dataset)))
                advance = stack.enter_context(track_progress("Training (percent)", 100))
                advance(reported_percent := int(100 * self.get_progress()))

            start_time = monotonic() - progress.seconds
            checkpoint_time = 0.0  # save the first step, to detect a full disk early
            should_stop = False
            while self.get_progress() < 1 and not should_stop:
                previous_progress = self.get_progress()
                self._begin_step()
                batch = next(batches)
                with self._check_memory():
                    losses, gradient_norm = self.compute_gradients(batch)
                mean_losses, seconds, should_stop = self._synchronize_step(
                    losses, gradient_norm, monotonic() - start_time, bool(signals)
                )
                learning_rate = self._step_optimizer(previous_progress)
                self.average.update_weights(progress.step)
                progress.step, progress.seconds = progress.step + 1, seconds
                if monitor is None:  # only rank 0 logs and saves
                    continue

                progress.unlogged.append(mean_losses)
                self._update_history(monitor, batch, learning_rate, previous_progress)
                percent = int(100 * self.get_progress())
                advance(percent - reported_percent)
                reported_percent = percent
                if should_stop or self.get_progress() == 1 or monotonic() >= checkpoint_time:
                    self._save_checkpoint()
                    checkpoint_time = monotonic() + 60 * self.runtime.checkpoint_minutes

            is_finished = self.get_progress() == 1
            if is_finished and context.is_main_process:
                weights = progress.best_weights or self.average.model.state_dict()
                self._save_weights(self.run_directory.weights_path, weights)
            context.wait_for_main_process()  # torchrun kills all ranks once one exits with an error
        stop_signal = None if is_finished else next(iter(signals), signal.SIGTERM)
        return TrainingResult(self.run_directory.weights_path, self.history, stop_signal)

    @contextmanager
    def _open_data_loader(self, dataset: TrainingDataset) -> Iterator[Iterator[Batch]]:
        """Start the loader, dividing this rank's CPUs between its workers and torch's threads."""
        context, worker_count = self.context, self.runtime.workers
        cpu_count = max(get_cpu_count() // context.local_world_size, 1)
        if worker_count is None:
            worker_count = cpu_count - 1 if context.device.type == "cuda" else (cpu_count + 1) // 3
            worker_count = min(worker_count, MAX_LOADER_WORKER_COUNT)
        with (
            limit_torch_threads(cpu_count - worker_count),
            open_data_loader(
                dataset,
                batch_size=self.hyperparameters.batch,
                first_step=self.progress.step,
                device=context.device,
                worker_count=worker_count,
                rank=context.rank,
                world_size=context.world_size,
            ) as batches,
        ):
            yield batches

    def _start_monitor(self, dataset: TrainingDataset) -> TrainingMonitor:
        step, device = self.progress.step, self.context.device
        logger.info(
            "%s: %s, on %d x %s in %s.",
            f"Continuing from step {step}" if step else "Training",
            dataset.describe(),
            self.context.world_size,
            device.type,
            "bfloat16" if self.use_bfloat16 else "float32",
        )
        log_directory = self.run_directory.tensorboard_directory
        return TrainingMonitor(log_directory, step, dataset, device, self.use_bfloat16)

    def get_progress(self, step_offset: float = 0.0) -> float:
        """Return the used fraction of the budget, `step_offset` steps from now."""
        step_fraction = (self.progress.step + step_offset) / (self.config.step_budget or math.inf)
        time_fraction = self.progress.seconds / 60 / (self.config.minutes or math.inf)
        return min(max(step_fraction, time_fraction), 1.0)

    def _begin_step(self) -> None:
        if (stage := self._get_next_stage()) != self.progress.stage:
            self.progress.stage = stage
            self._forward_backward_graph = self._create_graph()
        # Dropout is seeded per step, so that a checkpoint needs no generator state.
        entropy = np.random.SeedSequence([self.config.seed, self.progress.step, self.context.rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    def _create_graph(self) -> Callable[[Batch], Losses]:
        function = self._run_forward_backward
        return CudaGraphFunction(function) if self.model.supports_cuda_graph else function

    def _get_next_stage(self) -> int:
        # Evaluated at the middle of the step, so that a run of two steps has both stages.
        is_second = self.get_progress(step_offset=0.5) >= self.hyperparameters.first_stage_share
        return 2 if is_second else self.progress.stage

    def _check_memory(self) -> AbstractContextManager[None]:
        """Limit the first step of each stage on a CPU, where an allocation itself rarely fails."""
        is_checked = self._memory_checked_stage == self.progress.stage
        if is_checked or self.context.device.type != "cpu" or self.runtime.compile == "on":
            return nullcontext()
        self._memory_checked_stage = self.progress.stage
        return limit_activation_memory(get_available_memory_bytes() / self.context.local_world_size)

    def compute_gradients(self, batch: Batch) -> tuple[Losses, Tensor]:
        """Set the gradients, averaged over ranks and clipped. Return the losses and their norm."""
        losses = self._forward_backward_graph(batch)
        self.context.reduce_gradients(self.objective)
        max_norm = MAX_GRADIENT_NORM if self.hyperparameters.scheduled else math.inf
        norm = torch.zeros((), device=self.context.device)
        for network in self.objective.children():
            norm += nn.utils.clip_grad_norm_(list(network.parameters()), max_norm, foreach=True)
        return losses, norm

    def _run_forward_backward(self, batch: Batch) -> Losses:
        self.objective.zero_grad()
        with autocast_bfloat16(self.context.device, self.use_bfloat16):
            losses = self.objective(batch, self.progress.stage)
        torch.stack(list(losses.values())).sum().backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _synchronize_step(
        self, losses: Losses, gradient_norm: Tensor, seconds: float, has_signal: bool
    ) -> tuple[dict[str, float], float, bool]:
        """Return the mean losses, the mean `seconds`, and whether any rank has a signal.

        One all-reduce gives all ranks the same values, so that they take the same decisions.
        """
        local_values = torch.stack([*losses.values(), gradient_norm])
        local_values = torch.cat([local_values, local_values.new_tensor([seconds, has_signal])])
        means = self.context.reduce_mean(local_values).tolist()
        if not all(map(math.isfinite, means)):
            raise NonFiniteLossError(
                f"The loss or its gradient is not finite at step {self.progress.step + 1}. "
                "Training stopped, and the last checkpoint is unchanged."
            )
        *mean_losses, _, mean_seconds, signal_fraction = means
        return dict(zip(losses, mean_losses, strict=True)), mean_seconds, signal_fraction > 0

    def _step_optimizer(self, run_progress: float) -> float:
        """Update the weights at the scheduled learning rates, and return that of stage 1."""
        share = self.hyperparameters.first_stage_share
        learning_rates = [
            compute_learning_rate(self.hyperparameters, self.progress.step, fraction)
            for fraction in (run_progress, (run_progress - share) / (1 - share))
        ]
        self.optimizer.step(learning_rates)
        return learning_rates[0]

    def _update_history(
        self, monitor: TrainingMonitor, batch: Batch, learning_rate: float, previous_progress: float
    ) -> None:
        """Append a history entry if one is due. At a milestone, log images and validate."""
        progress = self.progress
        milestone = int(self.get_progress() * MILESTONE_COUNT)
        is_milestone = milestone > int(previous_progress * MILESTONE_COUNT)
        # The interval grows with the step count, and an entry never spans two stages.
        interval = min(progress.step // 20, max(10, progress.step // 200))
        is_stage_end = self._get_next_stage() != progress.stage
        if len(progress.unlogged) < interval and not is_milestone and not is_stage_end:
            return
        fpsnr = None
        if is_milestone:
            supervised_batch = self.objective.get_supervised_batch(batch)
            monitor.log_images(self.average.model, supervised_batch, progress.step)
            if self._should_validate(monitor.validation_size):
                fpsnr = monitor.compute_validation_fpsnr(self.average.model)
        if fpsnr is not None and self.hyperparameters.scheduled:
            self._update_best_weights(fpsnr)
        step_losses, progress.unlogged = progress.unlogged, []
        mean_losses = {
            name: statistics.fmean(losses[name] for losses in step_losses if name in losses)
            for name in step_losses[-1]
        }
        entry = HistoryEntry(
            step=progress.step, stage=progress.stage, losses=mean_losses, validation_fpsnr=fpsnr
        )
        self.history_entries.append(entry)
        monitor.log_entry(entry, learning_rate)

    def _should_validate(self, validation_size: int) -> bool:
        """Return True in stage 2: at the last step, or once `validation_size` examples were
        trained since the last validation. Otherwise validation would dominate a short run."""
        if self.progress.stage == 1:
            return False
        last_step = max(
            (entry.step for entry in self.history_entries if entry.validation_fpsnr is not None),
            default=0,
        )
        example_count = (self.progress.step - last_step) * self.hyperparameters.batch
        return self.get_progress() == 1 or example_count >= validation_size

    def _update_best_weights(self, fpsnr: float) -> None:
        progress = self.progress
        if progress.best_fpsnr is None or fpsnr > progress.best_fpsnr:
            progress.best_step, progress.best_fpsnr = progress.step, fpsnr
            progress.best_weights = copy.deepcopy(self.average.model.state_dict())

    def _save_checkpoint(self) -> None:
        run_directory = self.run_directory
        run_directory.save_checkpoint(self.state_dict())
        self._save_weights(run_directory.latest_path, self.average.model.state_dict())
        self.history.save(run_directory.history_path)

    def _save_weights(self, path: Path, weights: dict[str, Tensor]) -> None:
        save_weights(path, self.model.config, weights, self.training_assets, self.progress.step)

    @property
    def history(self) -> History:
        return History(
            points=self.history_entries,
            seconds=self.progress.seconds,
            best_step=self.progress.best_step,
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the content of checkpoint.pt: only tensors and plain values."""
        return {
            **{name: network.state_dict() for name, network in self.objective.named_children()},
            "average": self.average.model.state_dict(),
            "optimizers": self.optimizer.state_dict(),
            "tally": vars(self.progress),
            "points": [entry.model_dump() for entry in self.history_entries],
            "shards": torch.from_numpy(self.shards.astype(np.int64)),
        }

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        for name, network in self.objective.named_children():
            network.load_state_dict(checkpoint[name])
        self.average.model.load_state_dict(checkpoint["average"])
        self.optimizer.load_state_dict(checkpoint["optimizers"])
        self.progress = TrainingProgress(**checkpoint["tally"])
        self.history_entries = [HistoryEntry(**entry) for entry in checkpoint["points"]]


@contextmanager
def _defer_termination_signals() -> Iterator[list[int]]:
    """Collect SIGTERM and SIGINT in a list, so that the current step can finish and be saved."""
    received_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda value, _: received_signals.append(value))
        for signal_number in ((signal.SIGTERM, signal.SIGINT) if is_main_thread else ())
    }
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
