"""CPU time of a first `plan` on many panoramas, relative to another checkout in the same run.

    python -m benchmarks.plan_panoramas PANORAMAS BASELINE_CHECKOUT

PANORAMAS is a directory. The library has one built-in figure, which is prepared before timing.
"""

import shutil
import tempfile
from pathlib import Path

import tyro

from benchmarks.harness import measure_command


def main(panoramas: Path, baseline: Path, /, count: int = 200) -> None:
    """Measure both checkouts.

    Args:
        panoramas: A directory of .hdr or .exr files.
        baseline: The root directory of another version of shadeforge.
        count: Number of panoramas.
    """
    paths = sorted(path for path in panoramas.iterdir() if path.suffix in (".hdr", ".exr"))[:count]
    checkouts = {"baseline": baseline, "current": None}
    with tempfile.TemporaryDirectory() as temp_directory:
        library, dataset = Path(temp_directory, "library"), Path(temp_directory, "dataset")
        figure_options = "--count", 1, "--split", "train", "--no-panoramas"
        measure_command("assets", "figures", library, *figure_options, checkout=baseline)
        measure_command("assets", "add", library, paths[0], "--split", "train", checkout=baseline)
        for checkout in checkouts.values():
            measure_command("plan", library, dataset, checkout=checkout)
            shutil.rmtree(dataset)
        measure_command("assets", "add", library, *paths, "--split", "train", checkout=baseline)
        cpu_times_s = {}
        for name, checkout in checkouts.items():
            cpu_times_s[name] = measure_command("plan", library, dataset, checkout=checkout).cpu_s
            size_mb = sum(path.stat().st_size for path in dataset.rglob("*")) / 1e6
            print(f"{name}: {cpu_times_s[name]:.1f} CPU s, {size_mb:,.0f} MB")
            shutil.rmtree(dataset)
    speedup = cpu_times_s["baseline"] / cpu_times_s["current"]
    print(f"{len(paths)} panoramas: {speedup:.2f}x as fast")


if __name__ == "__main__":
    tyro.cli(main)
