"""What the steps of the GPU benchmark share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from annotate.proposals import propose_missing_ground
from assets_manifest.library import Library
from datagen.dataset.planner import plan_dataset
from datagen.ingest.builtin import add_builtin_panoramas, add_figures
from datagen.rendering.config import Device
from datagen.rendering.renderer import render_dataset


@dataclass
class Node:
    work_directory: Path
    device: Device
    size: str
    library_directory: Path | None = None
    dataset_directory: Path | None = None

    @cached_property
    def library(self) -> Library:
        if self.library_directory:
            return Library(self.library_directory)
        library = Library(self.work_directory / "library", create=True)
        add_figures(library, 2, split="train")
        add_builtin_panoramas(library)
        return library

    @cached_property
    def training_dataset(self) -> Path:
        if self.dataset_directory:
            return self.dataset_directory
        directory = self.work_directory / "training"
        propose_missing_ground(self.library, method="colour")
        plan_dataset(self.library, directory, {"size": self.size, "turn_step_deg": 5})
        render_dataset(directory, self.device)
        return directory


def report_check(name: str, value: float, minimum: float, unit: str) -> bool:
    has_passed = value >= minimum
    verdict = "ok" if has_passed else "BELOW"
    print(f"{name}: {value:.1f}{unit} ({verdict}, expected {minimum:g}{unit} or more)", flush=True)
    return has_passed
