"""Validation and TensorBoard logging, which run on rank 0 only."""

import functools
import statistics
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter

from harmonize.data.batch import PairBatch, RenderedBatch, to_device
from harmonize.data.dataset import TrainingDataset
from harmonize.devices import autocast_bfloat16
from harmonize.metrics import compute_masked_mean, compute_psnr
from harmonize.models.base import HarmonizationModel, ModelOutput
from harmonize.training.history import HistoryEntry

VALIDATION_BATCH_SIZE = 8

SupervisedBatch = RenderedBatch | PairBatch


class TrainingMonitor:
    def __init__(
        self,
        log_directory: Path,
        first_step: int,
        dataset: TrainingDataset,
        device: torch.device,
        use_bfloat16: bool,
    ) -> None:
        # purge_step hides the events that a killed run logged after its last checkpoint.
        self._writer = SummaryWriter(str(log_directory), purge_step=first_step + 1)
        self._dataset, self._device, self._use_bfloat16 = dataset, device, use_bfloat16

    def close(self) -> None:
        self._writer.close()

    @functools.cached_property
    def _validation_batches(self) -> list[SupervisedBatch]:
        return list(self._dataset.load_validation_batches(VALIDATION_BATCH_SIZE))

    @property
    def validation_size(self) -> int:
        return sum(len(batch.target) for batch in self._validation_batches)

    def compute_validation_fpsnr(self, model: HarmonizationModel) -> float | None:
        """Return the mean fPSNR of the validation crops under estimated light, if there are any."""
        scores = []
        for batch in self._validation_batches:
            batch = to_device(batch, self._device)
            image = self._run_model(model, batch).apply_confidence(batch.model_input)
            error = image.clamp(0, 1) - batch.target
            scores += compute_psnr(compute_masked_mean(error**2, batch.model_input.mask)).tolist()
        return statistics.fmean(scores) if scores else None

    def log_entry(self, entry: HistoryEntry, learning_rate: float) -> None:
        scalars = {f"loss/{name}": value for name, value in entry.losses.items()}
        scalars |= {f"loss/stage_{entry.stage}": entry.total_loss, "learning_rate": learning_rate}
        if entry.validation_fpsnr is not None:
            scalars["validation/fpsnr"] = entry.validation_fpsnr
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, entry.step)

    def log_images(
        self, model: HarmonizationModel, training_batch: SupervisedBatch, step: int
    ) -> None:
        """Log a grid with the rows input, output, target, and each layer above its target.

        It shows the first validation batch, or `training_batch` if there is none.
        """
        batch = to_device(next(iter(self._validation_batches), training_batch), self._device)
        output = self._run_model(model, batch)
        rows = [batch.model_input.foreground, output.image, batch.target]
        for name in ("albedo", "shading"):
            if (layer := getattr(output, name)) is not None:
                rows += [layer, getattr(batch, name)] if hasattr(batch, name) else [layer]
        masked_rows = [(row * batch.model_input.mask)[:VALIDATION_BATCH_SIZE] for row in rows]
        grid = torch.cat([torch.cat(list(row), 2) for row in masked_rows], 1)
        self._writer.add_image("figures", grid.nan_to_num().clamp(0, 1), step)

    @torch.no_grad()
    def _run_model(self, model: HarmonizationModel, batch: SupervisedBatch) -> ModelOutput:
        with autocast_bfloat16(self._device, self._use_bfloat16):
            return model(batch.model_input)
