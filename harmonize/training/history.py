"""The losses and validation scores of a run, as stored in history.json."""

from pathlib import Path
from typing import Literal

from shadeforge_core.config import FrozenModel

HISTORY_FILE_NAME = "history.json"


class HistoryEntry(FrozenModel):
    step: int
    """The number of completed steps."""
    stage: int
    losses: dict[str, float]
    """The mean of each loss term over the steps since the previous entry."""
    validation_fpsnr: float | None = None

    @property
    def total_loss(self) -> float:
        return sum(self.losses.values())


class History(FrozenModel):
    format: Literal[1] = 1
    points: list[HistoryEntry]
    seconds: float
    best_step: int | None = None
    """The step whose weights validated best and were kept."""


def load_history(run_directory: Path) -> History:
    return History.load(run_directory / HISTORY_FILE_NAME)
