"""Short training runs. They use the stored dataset, so they need no Blender."""

import signal
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from harmonize.data.batch import AdversarialBatch, PairBatch, RenderedBatch
from harmonize.models.base import ModelInput
from harmonize.training.config import RuntimeConfig, TrainConfig
from harmonize.training.trainer import train_model
from shadeforge_core.imaging.exr_io import encode_exr
from shadeforge_core.progress import use_progress_handler

STORED_DATASET = Path(__file__).parents[1] / "stored" / "1" / "dataset"
SMALL_RUN_ARGS = ["--batch", "2", "--crop-px", "64", "--device", "cpu"]
IN_PROCESS_ARGS = [*SMALL_RUN_ARGS, "--workers", "0"]
IN_PROCESS_RUNTIME = RuntimeConfig(device="cpu", workers=0)


def train_small_model(run_directory, dataset_directory=STORED_DATASET, **options):
    config = TrainConfig(**{"batch": 2, "crop_px": 64} | options)
    return train_model(dataset_directory, run_directory, config, IN_PROCESS_RUNTIME)


def send_sigterm_after_step(step):
    """Return a context in which a new run receives SIGTERM between `step` and the next one."""
    steps = iter(range(1 << 30))  # the first report precedes step 1

    def advance(_):
        if next(steps) == step:
            signal.raise_signal(signal.SIGTERM)

    return use_progress_handler(lambda label, total: nullcontext(advance))


def load_run_weights(run_directory):
    return safetensors.torch.load_file(run_directory / "weights.safetensors")


def compute_max_weight_difference(run_directory, other_directory):
    weights, other_weights = load_run_weights(run_directory), load_run_weights(other_directory)
    return max(float((weights[name] - other_weights[name]).abs().max()) for name in weights)


def encode_random_panorama(seed, scale=1.0):
    return encode_exr(scale * np.random.default_rng(seed).random((64, 128, 3), np.float32))


def make_synthetic_batch(model_config, indices):
    """Return noise that depends only on `indices`. Stored runs pin it: do not change it."""
    rngs = [np.random.default_rng(index) for index in indices]
    crop = model_config.crop_height_px, model_config.crop_width_px
    scene = model_config.background_px, model_config.background_px
    shapes = [(3, *crop), (1, *crop), (3, *scene), (1, *scene), *[(3, *crop)] * 3, (3, 64, 128)]

    def sample_layers():
        foreground, mask, background, hole, *targets = (
            torch.from_numpy(np.stack([rng.random(shape, np.float32) for rng in rngs]))
            for shape in shapes
        )
        return ModelInput(foreground, mask, background, (hole > 0.8).float()), *targets

    if model_config.family == "parametric":
        return AdversarialBatch(*(PairBatch(*sample_layers()[:2]) for _ in range(3)))
    use_true_light = torch.tensor([float(index % 2) for index in indices])
    return RenderedBatch(*sample_layers(), use_true_light, None)
