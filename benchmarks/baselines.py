"""Table II: train every method for the same CPU time on one core, and compare them.

    python -m benchmarks.baselines TRAIN_DATASET OUTPUT_DIRECTORY --tune --minutes 0.75
    python -m benchmarks.baselines TRAIN_DATASET OUTPUT_DIRECTORY --test TEST_DATASET --minutes 3

The first command prints the validation score of each baseline's candidate settings. The second
trains the models of RUNS, and writes table.md, table.json and gallery.html. Both resume.
"""

import argparse
import contextlib
import time
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import torch

import shadeforge
from harmonize.training.history import load_history
from shadeforge.cli import main as run_command

RUNS: dict[str, dict[str, Any]] = {
    "SIDNet": {"model": "sidnet-small"},
    "SIDNet-photo": {"model": "sidnet-photo"},
    "SIDNet-paper": {"model": "sidnet-small", "preset": "paper"},
    "DoveNet": {"model": "dovenet", "width": 8},
    "RainNet": {"model": "rainnet", "width": 8},
    "parametric": {"model": "parametric"},
}
CANDIDATE_OPTIONS: list[dict[str, Any]] = [
    {"width": 16, "learning_rate": 2e-3},
    {"width": 8, "learning_rate": 2e-3},
    {"width": 8, "learning_rate": 6e-3},
    {"width": 16, "learning_rate": 6e-4},
    {"width": 16, "learning_rate": 2e-4, "optimizer": "adam", "adversarial_weight": 0.01},
]
"""The last has the papers' optimizer, learning rate and losses."""


def train_for_cpu_minutes(dataset: Path, run: Path, minutes: float, options: dict) -> None:
    """The trainer's clock is replaced, so that other processes do not change the result."""
    with mock.patch("harmonize.training.trainer.monotonic", time.process_time):
        shadeforge.train(dataset, run, minutes=minutes, device="cpu", workers=0, **options)
    entries = load_history(run).points
    best_fpsnr = max(entry.validation_fpsnr or 0 for entry in entries)
    print(f"{run.name}: {entries[-1].step} steps, validation {best_fpsnr:.2f} dB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--test", type=Path, help="the dataset to score on")
    parser.add_argument("--limit", default="600", help="the number of test tuples")
    args = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    runs = RUNS
    if args.tune:
        runs = {
            "-".join(["tuning", model, *map(str, options.values())]): {"model": model, **options}
            for model in ("dovenet", "rainnet")
            for options in CANDIDATE_OPTIONS
        }
    for name, options in runs.items():
        train_for_cpu_minutes(args.dataset, args.output_directory / name, args.minutes, options)
    if args.tune or not args.test:
        return
    directory = args.output_directory
    command = ["compare", args.test, *(directory / name for name in runs), "--limit", args.limit]
    command += ["--no-restraint", "--lpips", "off", "--json", "--markdown", directory / "table.md"]
    with (directory / "table.json").open("w") as stream, contextlib.redirect_stdout(stream):
        run_command(list(map(str, [*command, "--html", directory / "gallery.html"])))
    print((directory / "table.md").read_text())


if __name__ == "__main__":
    main()
