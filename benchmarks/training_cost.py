"""The cost of one training example: the reference implementation's method against ours.

    python -m benchmarks.training_cost [--device cuda] [--compile]

Both train the full-size SIDNet on Eq. 7 with a figure 410 px tall. The reference uses float32 on
whole 640x480 frames, in torch's default memory format. Ours is `train --model sidnet --preset paper
--crop-px 432 --precision auto`. The cost does not depend on the pixel values, so they are random.
"""

import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import tyro

from harmonize.config import Device
from harmonize.data.batch import RenderedBatch, to_device
from harmonize.devices import select_device
from harmonize.models.base import ModelInput
from harmonize.training.checkpoint import RunDirectory, RunRecord
from harmonize.training.config import RuntimeConfig, TrainConfig
from harmonize.training.distributed import DistributedContext
from harmonize.training.initialization import InitialState
from harmonize.training.trainer import Trainer
from shadeforge_core.resources import retain_freed_memory

FRAME_SHAPE = (480, 640)
LEARNING_RATES = (1e-6, 1e-6)


class Cost(NamedTuple):
    """Median milliseconds per example."""

    total_ms: float
    user_ms: float
    """Without the time spent in the operating system's kernel."""


def create_trainer(config: TrainConfig, device: torch.device, use_compile: bool) -> Trainer:
    hyperparameters, model_config = config.resolve_hyperparameters(), config.resolve_model_config()
    record = RunRecord(settings=config, recipe=hyperparameters, network=model_config, data="")
    return Trainer(
        InitialState(record, shards=np.empty(0, np.uint32)),
        RunDirectory(Path("unused")),
        RuntimeConfig(compile="on" if use_compile else "off"),
        DistributedContext(device),
    )


def make_random_batch(trainer: Trainer, image_shape: tuple[int, int]) -> RenderedBatch:
    size, side_px = trainer.hyperparameters.batch, trainer.model.config.background_px
    foreground, target, albedo, shading = torch.rand(4, size, 3, *image_shape)
    mask = torch.rand(size, 1, *image_shape)
    background, hole = (torch.rand(size, channels, side_px, side_px) for channels in (3, 1))
    model_input = ModelInput(foreground, mask, background, hole)
    panorama = torch.rand(size, 3, 64, 128)
    batch = RenderedBatch(model_input, target, albedo, shading, panorama, torch.ones(size), None)
    return to_device(batch, trainer.context.device)


def measure_steps(trainer: Trainer, run_step: Callable[[], None], step_count: int) -> Cost:
    def read_clocks() -> np.ndarray:
        if trainer.context.device.type == "cuda":
            torch.cuda.synchronize()
            return np.full(2, time.perf_counter())
        return np.array([time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_utime])

    run_step()  # warm-up
    durations_ms = []
    for _ in range(step_count):
        start_times = read_clocks()
        run_step()
        durations_ms.append(1000 * (read_clocks() - start_times) / trainer.hyperparameters.batch)
    return Cost(*map(statistics.median, zip(*durations_ms, strict=True)))


def measure_reference(config: TrainConfig, device: torch.device, step_count: int) -> Cost:
    trainer = create_trainer(config, device, use_compile=False)
    trainer.model.to(memory_format=torch.contiguous_format)
    batch = make_random_batch(trainer, FRAME_SHAPE)

    def run_step() -> None:
        trainer.objective.zero_grad()
        torch.stack(list(trainer.objective(batch, 1).values())).sum().backward()
        trainer.optimizer.step(LEARNING_RATES)

    return measure_steps(trainer, run_step, step_count)


def measure_trainer(
    config: TrainConfig, device: torch.device, step_count: int, use_compile: bool
) -> Cost:
    trainer = create_trainer(config.replace(crop_px=432, precision="auto"), device, use_compile)
    model_config = trainer.model.config
    batch = make_random_batch(trainer, (model_config.crop_height_px, model_config.crop_width_px))

    def run_step() -> None:
        trainer.compute_gradients(batch)
        trainer.optimizer.step(LEARNING_RATES)
        trainer.average.update_weights(0)

    return measure_steps(trainer, run_step, step_count)


def main(device: Device = "auto", steps: int = 3, compile: bool = False) -> None:
    """Time `steps` steps of the reference and twice as many of ours. A CPU uses one thread."""
    torch.set_num_threads(1)
    torch_device = select_device(device)
    batch_size = 4 if torch_device.type == "cuda" else 1
    config = TrainConfig(model="sidnet", preset="paper", batch=batch_size)
    reference = measure_reference(config, torch_device, steps)
    retain_freed_memory()
    ours = measure_trainer(config, torch_device, 2 * steps, compile)
    for label, cost in (("reference", reference), ("ours", ours)):
        print(f"{label:9}  {cost.total_ms:,.1f} ms per example ({cost.user_ms:,.1f} in user mode)")
    total_ratio, user_ratio = np.divide(reference, ours)
    print(f"{'ratio':9}  {total_ratio:.1f} ({user_ratio:.1f} in user mode)")


if __name__ == "__main__":
    tyro.cli(main)
