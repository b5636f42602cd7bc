"""The training and inference steps of the GPU benchmark. Models have random weights.

The reference implementation's method runs the full-size SIDNet in float32 on whole frames.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.gpu.node import Node, report_check
from benchmarks.training_cost import create_trainer, measure_reference, measure_trainer
from harmonize.data.batch import Batch
from harmonize.data.dataset import TrainingDataset
from harmonize.data.loader import open_data_loader
from harmonize.devices import select_device
from harmonize.inference import Harmonizer
from harmonize.models.base import ModelInput
from harmonize.models.config import MODEL_CONFIGS, PAPER_SIZE_CONFIG, DirectSIDNetConfig
from harmonize.models.registry import build_model
from harmonize.photos.photo import Composite
from harmonize.photos.pipeline import PhotoPipeline
from harmonize.preprocessing import to_array, to_tensor
from harmonize.training.config import TrainConfig
from shadeforge_core.imaging.transforms import resize_image
from shadeforge_core.resources import get_cpu_count

MIN_AGREEMENT_DB, MIN_INFERENCE_SPEEDUP = 45, 3
MIN_LOADER_FRACTION = 0.9
"""Of the step rate on a batch that is already on the device."""


def get_torch_device(node: Node) -> torch.device:
    return select_device("cpu" if node.device == "cpu" else "cuda")


def measure_median_ms(function: Callable[[], object], device: torch.device) -> float:
    """On a CPU, which only tests this script, the function runs once."""
    warmup_count, repeat_count = (5, 40) if device.type == "cuda" else (0, 1)
    durations_s = []
    for _ in range(warmup_count + repeat_count):
        start_time = time.perf_counter()
        function()
        if device.type == "cuda":
            torch.cuda.synchronize()
        durations_s.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations_s[warmup_count:])


def check_training(node: Node) -> bool:
    """Compare a composed batch with the CPU's, and time steps with and without the loader."""
    device = get_torch_device(node)
    trainer = create_trainer(TrainConfig(), device, use_compile=False)
    batch_size = trainer.hyperparameters.batch
    dataset = TrainingDataset(
        node.training_dataset, trainer.model.config, trainer.hyperparameters, seed=0
    )
    batch = dataset.load_batch(range(batch_size), device)
    error = (batch.target.cpu() - dataset.load_batch(range(batch_size)).target).square().mean()
    agreement_db = -10 * np.log10(error.item() + 1e-12)

    def run_step(get_batch: Callable[[], Batch]) -> None:
        trainer.compute_gradients(get_batch())
        trainer.optimizer.step([0.0, 0.0])

    resident_ms = measure_median_ms(partial(run_step, lambda: batch), device)
    with open_data_loader(
        dataset,
        batch_size=batch_size,
        first_step=0,
        device=device,
        worker_count=get_cpu_count() - 1,
    ) as batches:
        loaded_ms = measure_median_ms(partial(run_step, partial(next, batches)), device)
    print(f"A step of {batch_size}: {loaded_ms:.1f} ms, and {resident_ms:.1f} ms without loading")
    return all(
        [
            report_check("Batch against the CPU's", agreement_db, MIN_AGREEMENT_DB, " dB"),
            report_check(
                "Step rate", 100 * resident_ms / loaded_ms, 100 * MIN_LOADER_FRACTION, "%"
            ),
        ]
    )


def time_training(node: Node) -> bool:
    """Time a training example of the full-size SIDNet against the reference's method."""
    device = get_torch_device(node)
    config = TrainConfig(model="sidnet", preset="paper", batch=4)
    reference_ms = measure_reference(config, device, step_count=5).total_ms
    actual_ms = measure_trainer(config, device, step_count=10, use_compile=False).total_ms
    print(f"An example: {actual_ms:.1f} ms against {reference_ms:.1f} ms")
    return report_check("Training against the reference", reference_ms / actual_ms, 1, "x")


def time_inference(node: Node) -> bool:
    """Time one 640x480 frame with a figure 410 px tall, from arrays in host memory to an array."""
    device = get_torch_device(node)
    frame = np.random.default_rng(0).random((480, 640, 3), np.float32)
    mask = np.zeros((480, 640), np.float32)
    mask[35:445, 250:390] = 1
    config = DirectSIDNetConfig.from_sizes(PAPER_SIZE_CONFIG)
    reference_model = build_model(config).to(device, memory_format=torch.contiguous_format).eval()

    @torch.inference_mode()
    def harmonize_whole_frame() -> np.ndarray:
        background = resize_image(frame, config.background_px, config.background_px)
        images = (to_tensor(image)[None].contiguous() for image in (frame, mask, background, mask))
        model_input = ModelInput(*(image.to(device) for image in images))
        return to_array(reference_model(model_input).image[0])

    reference_ms = measure_median_ms(harmonize_whole_frame, device)
    print(f"reference: {reference_ms:.1f} ms")
    composite, speedups = Composite.from_arrays(frame, mask), {}
    for name, model_config in MODEL_CONFIGS.items():
        pipeline = PhotoPipeline(Harmonizer(build_model(model_config), device.type))
        duration_ms = measure_median_ms(partial(pipeline.harmonize, composite), device)
        speedups[name] = reference_ms / duration_ms
        print(f"{name}: {duration_ms:.1f} ms, {speedups[name]:.1f}x")
    return report_check("Full-size SIDNet", speedups["sidnet"], MIN_INFERENCE_SPEEDUP, "x")
