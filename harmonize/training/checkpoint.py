"""The files of a run directory.

No checkpoint or result is ever deleted: a run is either resumed or refused.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import torch

from harmonize.torch_files import load_tensor_file
from harmonize.training.config import TrainConfig
from harmonize.training.errors import InvalidCheckpointError, RunLockedError
from harmonize.training.history import HISTORY_FILE_NAME
from harmonize.training.record import RECORD_FILE_NAME, RunRecord
from harmonize.weights import LATEST_FILE_NAME, WEIGHTS_FILE_NAME
from shadeforge_core.atomic_io import TEMP_SUFFIX, open_atomic
from shadeforge_core.errors import OutputPathError

BUDGET_OPTIONS = ("steps", "minutes")


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_path = path / RECORD_FILE_NAME
        self.checkpoint_path = path / "checkpoint.pt"
        self.history_path = path / HISTORY_FILE_NAME
        self.latest_path = path / LATEST_FILE_NAME
        self.weights_path = path / WEIGHTS_FILE_NAME
        self.tensorboard_directory = path / "tensorboard"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory and exclude other trainers. A killed process releases the lock."""
        if self.path.is_file():
            raise OutputPathError(f"{self.path} is a file, expected a directory for the run.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise RunLockedError(
                f"Another process is training in {self.path}. Wait for it, or use another "
                "directory."
            ) from None
        try:
            for path in (self.checkpoint_path, self.latest_path):
                for temp_path in self.path.glob(f".{path.name}.*{TEMP_SUFFIX}"):
                    temp_path.unlink()
            yield
        finally:
            lock.release()

    def load_previous_run(self, config: TrainConfig) -> RunRecord | None:
        """Return the run to resume, or None if a new run would overwrite nothing.

        If `config` has a budget, it replaces the stored one. All its other options must equal
        the stored ones.
        """
        if not (self.checkpoint_path.exists() and self.record_path.exists()):
            self._check_no_results()
            return None
        record = RunRecord.load(self.record_path)
        resolved_values = record.network.model_dump() | record.recipe.model_dump()
        for name, stored_value in record.settings:
            accepted_values = (stored_value, resolved_values.get(name, stored_value))
            if name not in BUDGET_OPTIONS and getattr(config, name) not in accepted_values:
                description = "omitted" if stored_value is None else stored_value
                raise OutputPathError(
                    f"{self.path} holds a run with `{name}` {description}. "
                    "Repeat its options to resume it, or use a new directory."
                )
        budget = {name: getattr(config, name) for name in BUDGET_OPTIONS}
        if not any(budget.values()):
            return record
        return record.replace(settings=record.settings.replace(**budget))

    def load_checkpoint(self) -> dict[str, Any]:
        return load_tensor_file(self.checkpoint_path, InvalidCheckpointError)

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        with open_atomic(self.checkpoint_path) as stream:
            try:
                torch.save(checkpoint, stream)
            except RuntimeError as error:  # torch wraps the OSError of a full disk
                raise error.__context__ or error from None

    @contextmanager
    def translate_checkpoint_errors(self) -> Iterator[None]:
        """Raise InvalidCheckpointError if the block finds unexpected keys, types or shapes."""
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except (KeyError, TypeError, ValueError, RuntimeError, AttributeError):
            raise InvalidCheckpointError(
                f"{self.checkpoint_path} does not belong to {self.record_path}."
            ) from None

    def _check_no_results(self) -> None:
        for path in (self.weights_path, self.latest_path, self.checkpoint_path, self.history_path):
            if path.exists():
                raise OutputPathError(
                    f"{self.path} holds {path.name} but no run that can be resumed. "
                    "Use a new directory."
                )
        if self.record_path.exists():
            RunRecord.load(self.record_path)  # raises for another program's run.json
