"""How rendering scales with lightings per pose, and with cores.

    python -m benchmarks.scaling lightings|cores ASSETS

`cores` compares wall time, so it needs an idle machine.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Measurement, measure_command

MODEL_FILE_NAME = "valid_black_m_2_busi_walk.glb"


def measure_pose(
    library_directory: Path, dataset_directory: Path, lighting_count: int, *options: object
) -> Measurement:
    options = ("--poses", 1, "--lightings", lighting_count, "--engine", "transport", *options)
    measure_command("plan", library_directory, dataset_directory, *options)
    return measure_command("render", dataset_directory, "--device", "cpu", "--workers", 1)


def create_library(work_directory: Path, assets_directory: Path) -> Path:
    """Add one person and all panoramas, and render once to fill the kernel caches."""
    library_directory = work_directory / "library"
    paths = (assets_directory / "models" / MODEL_FILE_NAME, assets_directory / "panoramas")
    measure_command("assets", "add", library_directory, *paths, "--split", "train")
    measure_pose(library_directory, work_directory / "warmup", 2, "--size", "32x32")
    return library_directory


def benchmark_lightings(work_directory: Path, assets_directory: Path) -> None:
    library_directory, previous = create_library(work_directory, assets_directory), None
    print("| Lightings | CPU, s | Per extra lighting, ms | Peak of a worker, MB |")
    for count in (2, 20, 200, 2000):
        dataset_directory = work_directory / str(count)
        result = measure_pose(library_directory, dataset_directory, count, "--turn-step-deg", 5)
        marginal_ms = ""
        if previous:
            marginal_ms = f"{1000 * (result.cpu_s - previous[1]) / (count - previous[0]):.0f}"
        print(f"| {count} | {result.cpu_s:.1f} | {marginal_ms} | {result.peak_mb:.0f} |")
        previous = count, result.cpu_s
    peaks_mb = [round(quarter.max()) for quarter in np.array_split(result.worker_mb, 4)]
    print("A worker's peak in each quarter of the last run, MB:", peaks_mb)


def benchmark_cores(work_directory: Path, assets_directory: Path) -> None:
    dataset_directory, wall_times_s = work_directory / "data", []
    library_directory = create_library(work_directory, assets_directory)
    measure_command("plan", library_directory, dataset_directory, "--poses", 6)
    for count in (1, 2):
        shutil.rmtree(dataset_directory / "shards", ignore_errors=True)
        cpus = set(sorted(os.sched_getaffinity(0))[:count])
        result = measure_command("render", dataset_directory, "--device", "cpu", cpus=cpus)
        wall_times_s.append(result.wall_s)
        speedup = wall_times_s[0] / result.wall_s
        print(f"cores {count}: {result.wall_s:.1f} s ({result.cpu_s:.1f} of CPU), {speedup:.2f}x")


BENCHMARKS = {"lightings": benchmark_lightings, "cores": benchmark_cores}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        BENCHMARKS[sys.argv[1]](Path(temp_directory), *map(Path, sys.argv[2:]))
