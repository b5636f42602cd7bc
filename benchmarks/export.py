"""Speed and memory of `export` in each format and of `import`, at two dataset sizes.

    python -m benchmarks.export DATASET

DATASET is a rendered 640x480 dataset; one pose is enough. The exported datasets consist of links
to its training shards, each link a new pose. Each row measures the whole command on two cores.
"""

import json
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tyro

from benchmarks.harness import Measurement, measure_command

WORKER_COUNT = 2


def create_dataset(source_directory: Path, render_count: int, directory: Path) -> None:
    """Run this in a subprocess, because a child's peak memory starts at its parent's."""
    from benchmarks.loader import create_linked_dataset
    from datagen.dataset.reader import open_dataset

    create_linked_dataset(open_dataset(source_directory), render_count, directory)


def print_row(name: str, tuple_count: int, measurement: Measurement, directory: Path) -> None:
    kilobytes = sum(path.stat().st_size for path in directory.rglob("*")) / 1000
    print(
        f"{name:<14}{tuple_count:>8,}{tuple_count / measurement.wall_s:>10.1f}"
        f"{1000 * measurement.cpu_s / tuple_count:>13.1f}"
        f"{max([measurement.peak_mb, *measurement.worker_mb]):>9.0f}"
        f"{kilobytes / tuple_count:>9.0f}",
        flush=True,
    )


def measure_formats(dataset_directory: Path, cpus: set[int]) -> None:
    """Export in each format beside `dataset_directory`, and import the last export."""
    export_directory = dataset_directory.with_name("exported")
    import_directory = dataset_directory.with_name("imported")
    for name in ("iharmony4", "webdataset", "illumharmony"):
        shutil.rmtree(export_directory, ignore_errors=True)
        options = "--format", name, "--workers", WORKER_COUNT, "--allow-restricted"
        measurement = measure_command(
            "export", dataset_directory, export_directory, *options, cpus=cpus
        )
        card = json.loads((export_directory / "card.json").read_text())
        tuple_count = sum(counts["all"] for counts in card["tuples"].values())
        print_row(name, tuple_count, measurement, export_directory)
    measurement = measure_command(
        "import", export_directory, import_directory, "--workers", WORKER_COUNT, cpus=cpus
    )
    print_row("import", tuple_count, measurement, import_directory)


def main(dataset: Path, /, renders: tuple[int, ...] = (320, 1280)) -> None:
    """Measure a dataset of each size in `renders`."""
    cpus = set(sorted(os.sched_getaffinity(0))[:WORKER_COUNT])
    print(f"{WORKER_COUNT} workers on {len(cpus)} core(s)")
    print("format          tuples  tuples/s  CPU ms each  peak MB  kB each")
    for render_count in renders:
        with tempfile.TemporaryDirectory() as temp_directory:
            directory = Path(temp_directory, "data")
            with ProcessPoolExecutor(1) as executor:
                executor.submit(
                    create_dataset, dataset.absolute(), render_count, directory
                ).result()
            measure_formats(directory, cpus)


if __name__ == "__main__":
    tyro.cli(main)
