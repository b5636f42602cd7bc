"""Training the shadow network on a dataset with shadows. It takes minutes on one CPU core."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datagen.dataset.reader import Sample, Tuples, open_dataset
from harmonize.config import Device
from harmonize.devices import select_device
from harmonize.shadows.light import UNKNOWN_LIGHT, GroundLight
from harmonize.shadows.network import (
    GRID_U,
    GRID_V,
    WEIGHTS_FILE_NAME,
    ShadowNetwork,
    sample_grid,
    save_shadow_network,
)
from harmonize.shadows.prediction import MAX_SHADOW, FigureShadow, casts_shadow
from shadeforge_core.atomic_io import check_writable
from shadeforge_core.errors import InvalidArgumentError, OutputPathError
from shadeforge_core.imaging.color import DISPLAY_GAMMA, compute_luminance
from shadeforge_core.progress import track_progress

DEFAULT_STEP_COUNT = 1500
BATCH_SIZE = 8
LEARNING_RATE = 6e-3
WARMUP_FRACTION = 0.05
MAX_TUPLE_COUNT = 2048
"""The examples are computed once and kept in memory, at about 130 kB for a tuple."""
MAX_PLACEMENT_COUNT = 2
CELL_AREAS = np.outer(np.gradient(GRID_V[:, 0]), np.gradient(GRID_U[0]))
AREA_EXPONENT = 0.8
"""Below 1, the small cells at the feet weigh more than their area: that is where viewers look."""


class ShadowTrainingResult(NamedTuple):
    weights_path: Path
    step_count: int
    tuple_count: int


def train_shadow_network(
    dataset: Path,
    run: Path,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    device: Device = "auto",
) -> ShadowTrainingResult:
    """Train until `steps` or `minutes` are exhausted, and write the weights into `run`."""
    weights_path = run / WEIGHTS_FILE_NAME
    if weights_path.exists():
        raise OutputPathError(f"{weights_path} exists. Delete it, or choose another run directory.")
    torch_device = select_device(device)
    tuples = open_dataset(dataset).tuples("train", seed, shadow="target")
    tuples.check_not_empty()
    check_writable(weights_path)
    steps = steps or (None if minutes else DEFAULT_STEP_COUNT)
    tuple_count = min(
        MAX_PLACEMENT_COUNT * len(tuples), MAX_TUPLE_COUNT, BATCH_SIZE * (steps or MAX_TUPLE_COUNT)
    )
    examples = _build_examples(tuples, tuple_count).to(torch_device)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = ShadowNetwork().to(torch_device)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.05)
    rng, start_time, step_count, progress = np.random.default_rng(seed), time.monotonic(), 0, 0.0
    with track_progress("Training (percent)", 100) as advance:
        while progress < 1:
            warmup = min(progress / WARMUP_FRACTION + 0.1, 1)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * warmup * (1 - progress)
            batch = examples[rng.integers(len(examples), size=BATCH_SIZE).tolist()].float()
            optimizer.zero_grad()
            _compute_loss(network, batch.flip(3) if step_count % 2 else batch).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            step_count += 1
            elapsed_minutes = (time.monotonic() - start_time) / 60
            previous_percent = int(100 * progress)
            progress = max(
                step_count / (steps or math.inf), elapsed_minutes / (minutes or math.inf)
            )
            advance(min(int(100 * progress), 100) - previous_percent)
    save_shadow_network(weights_path, network)
    return ShadowTrainingResult(weights_path, step_count, len(examples) // 2)


def _build_examples(tuples: Tuples, tuple_count: int) -> Tensor:
    examples = []
    with track_progress("Reading tuples", tuple_count) as advance:
        for index in range(tuple_count):
            if casts_shadow((sample := tuples.draw(index)).mask):
                lights = GroundLight.from_panorama(sample.illumination), UNKNOWN_LIGHT
                examples += [_build_example(sample, light) for light in lights]
            advance(1)
    if not examples:
        raise InvalidArgumentError(
            f"{tuples.metadata.directory} has no tuple with the figure's feet in the frame. "
            "Plan a dataset with full framing."
        )
    return torch.from_numpy(np.stack(examples))


def _build_example(sample: Sample, light: GroundLight) -> np.ndarray:
    """Return the features, followed by the gray target and by the loss weights."""
    figure = FigureShadow(sample.mask, light)
    target = sample_grid(compute_luminance(sample.shadow), figure.view).clip(0, MAX_SHADOW)
    weights = sample_grid(1 - sample.mask, figure.view) * CELL_AREAS**AREA_EXPONENT
    # Otherwise the few tuples in full sun would determine the loss.
    weights /= np.sqrt((weights * target**2).sum() + 1e-3)
    return np.concatenate([figure.build_features(), [target, 100 * weights]]).astype(np.float16)


def _compute_loss(network: ShadowNetwork, batch: Tensor) -> Tensor:
    """Return the weighted squared error of white ground, in display values."""
    features, target, weights = batch[:, :-2], batch[:, -2], batch[:, -1]
    cast_gain, soft_shadow = network(features).unbind(1)
    shadow = (cast_gain * features[:, 0] + soft_shadow).clamp(max=MAX_SHADOW)
    predicted, expected = ((1 - layer) ** (1 / DISPLAY_GAMMA) for layer in (shadow, target))
    return (weights * (predicted - expected) ** 2).sum() / len(batch)
