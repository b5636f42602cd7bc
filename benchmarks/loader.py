"""Tuples and augmented training examples per second on one core, at three dataset sizes.

    python -m benchmarks.loader DATASET [--baseline CHECKOUT]

DATASET is a rendered 640x480 dataset. The measured datasets consist of links to its shards, each
link a new pose, so the index, the directories and the cache hit rates have their real sizes while
the files stay in the page cache. CHECKOUT is a copy of another version of this repository, which
is measured by its own copy of this script, in alternating rounds.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
import tyro

from datagen.dataset.digests import compute_digest
from datagen.dataset.metadata import DatasetMetadata, DatasetPaths
from datagen.dataset.plan import Plan
from datagen.dataset.reader import Dataset, open_dataset
from harmonize.data.config import AugmentConfig
from harmonize.data.dataset import TrainingDataset
from harmonize.data.paired_sampler import BLOCK_SIZE
from harmonize.models.config import MODEL_CONFIGS
from shadeforge_core.resources import retain_freed_memory

RENDER_COUNTS = (1_000, 22_800, 1_000_000)
BATCH_SIZE = 8
# Version 0.1.0 of this script calls the function `measure`, and leaves the set-up to its caller.
MEASURE_PROGRAM = """
import json, pathlib, runpy, sys
script = runpy.run_path("benchmarks/loader.py")
if "measure" in script:
    script["cv2"].setNumThreads(1)
    script["reuse_freed_memory"]()
measure = script.get("measure") or script["measure_loader"]
print(json.dumps(measure(pathlib.Path(sys.argv[1]), int(sys.argv[2]))))
"""


def create_linked_dataset(source: Dataset, render_count: int, directory: Path) -> None:
    """Write a dataset of at least `render_count` renders whose shards link to those of `source`."""
    metadata, paths = source.metadata, DatasetPaths(directory)
    training_shards = source.shards[metadata.get_split_mask("train")[source.shards]]
    shard_count = -(-render_count // int(metadata.plan.shards["count"][training_shards].mean()))
    source_shards = np.resize(np.random.default_rng(0).permutation(training_shards), shard_count)
    shards = metadata.plan.shards[source_shards]
    shards["pose"] = np.arange(shard_count)
    shards["digest"] = [compute_digest(index) for index in range(shard_count)]
    Plan(shards, metadata.get_lightings(metadata.plan.get_rows(source_shards))).save(
        paths.plan_path
    )
    shutil.copy(metadata.paths.manifest_path, directory)
    paths.ground_path.parent.symlink_to(metadata.paths.ground_path.parent)
    linked_metadata = DatasetMetadata.load(directory)
    for shard, source_shard in enumerate(source_shards.tolist()):
        link_path = linked_metadata.get_shard_path(shard)
        link_path.parent.mkdir(parents=True, exist_ok=True)
        link_path.symlink_to(metadata.get_shard_path(source_shard))


def measure_cpu_s(function: Callable[[int], object], indices: range) -> float:
    """Return the mean CPU time of `function` over `indices`."""
    start_s = time.process_time()
    for index in indices:
        function(index)
    return (time.process_time() - start_s) / len(indices)


def measure_loader(directory: Path, count: int) -> tuple[float, float, float]:
    """Return the CPU seconds to open, per full-frame tuple, and per augmented training example."""
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    retain_freed_memory()  # as `train` does
    start_s = time.process_time()
    dataset = TrainingDataset(directory, MODEL_CONFIGS["sidnet-small"], AugmentConfig(), seed=0)
    open_s = time.process_time() - start_s

    def load_batch(start: int) -> None:
        dataset.load_batch(range(start, start + BATCH_SIZE))

    draw_tuple = open_dataset(directory).tuples("train", shadow="off").draw
    measure_cpu_s(draw_tuple, range(count))  # warm-up
    tuple_s = measure_cpu_s(draw_tuple, range(count, 2 * count))
    # The first examples of a block decode its surfaces, so only whole blocks are representative.
    measure_cpu_s(load_batch, range(0, 2 * BLOCK_SIZE, BATCH_SIZE))  # fills the caches
    batch_s = measure_cpu_s(load_batch, range(2 * BLOCK_SIZE, 3 * BLOCK_SIZE, BATCH_SIZE))
    return open_s, tuple_s, batch_s / BATCH_SIZE


def measure_checkout(checkout: Path, directory: Path, count: int) -> list[float]:
    """Run the `measure_loader` of `checkout` in a new process."""
    output = subprocess.check_output(
        [sys.executable, "-c", MEASURE_PROGRAM, directory, str(count)],
        cwd=checkout,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    return json.loads(output)


def main(
    dataset: Path,
    /,
    baseline: Path | None = None,
    draws: int = 200,
    rounds: int = 3,
    render_counts: tuple[int, ...] = RENDER_COUNTS,
) -> None:
    """Report the median of `rounds` measurements of `draws` tuples each."""
    source = open_dataset(dataset)
    checkouts = {"current": Path(__file__).parents[1]}
    if baseline:
        checkouts = {"baseline": baseline} | checkouts
    print(f"frames of {source.settings.size}")
    print("  renders  version   opening, s  tuples/s  examples/s  speedup")
    for render_count in render_counts:
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            create_linked_dataset(source, render_count, directory)
            timings = [
                [measure_checkout(checkout, directory, draws) for checkout in checkouts.values()]
                for _ in range(rounds)
            ]
        medians = np.median(timings, axis=0)
        for name, (open_s, tuple_s, example_s) in zip(checkouts, medians, strict=True):
            print(
                f"{render_count:>9,}  {name:<8}  {open_s:>10.2f}  {1 / tuple_s:>8.1f}  "
                f"{1 / example_s:>10.1f}  {medians[0, 2] / example_s:>7.2f}"
            )


if __name__ == "__main__":
    tyro.cli(main)
