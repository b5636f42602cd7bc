"""CPU time per image of the whole `render` command, for one pose of each of MODEL_NAMES.

    python -m benchmarks.engine_speed ASSETS WORK [--baseline CHECKOUT] [--cycles] [--paper]

The transport engine renders 190 lightings from all of ASSETS/panoramas. `--baseline` also times
another checkout of this project. `--cycles` adds the Cycles engine. `--paper` adds the paper's
recipe for the first model, which takes several CPU minutes; fewer `--paper-samples` shorten it.
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from benchmarks.harness import measure_command
from benchmarks.paper_baseline import render_paper_baseline
from datagen.dataset.metadata import DatasetMetadata
from datagen.rendering.renderer import open_library
from shadeforge_core.imaging.color import Float64Array

MODEL_NAMES = ("valid_aian_m_2_util_hips.glb", "valid_black_m_2_busi_walk.glb")
TRANSPORT_LIGHTINGS, CYCLES_LIGHTINGS = 190, 4
PAPER_SAMPLES = 256


def plan_once(
    library: Path, directory: Path, *options: object, checkout: Path | None = None
) -> Path:
    if not directory.exists():
        measure_command("plan", library, directory, "--poses", 1, *options, checkout=checkout)
    return directory


def measure_render(directory: Path, checkout: Path | None = None) -> Float64Array:
    """Return the CPU seconds per image. Each model is a command of its own, with its start-up."""
    metadata, cpu_s = DatasetMetadata.load(directory), []
    shutil.rmtree(directory / "shards", ignore_errors=True)
    for part in range(1, metadata.shard_count + 1):
        options = "--device", "cpu", "--part", f"{part}/{metadata.shard_count}"
        cpu_s.append(measure_command("render", directory, *options, checkout=checkout).cpu_s)
    return np.array(cpu_s) / metadata.plan.shards["count"]


def measure_paper_recipe(directory: Path, sample_count: int) -> float:
    """Return the CPU seconds for the first lighting of the first model, at 256 samples.

    Sampling is not adaptive, so a smaller `sample_count` is extrapolated along the line through
    its time and that of one sample.
    """
    metadata = DatasetMetadata.load(directory)
    spec = metadata.get_shard_spec(0)
    prepared_path = open_library(metadata).get_prepared_path(spec.model)
    one_sample_s, measured_s = (
        render_paper_baseline(
            replace(spec, settings=spec.settings.replace(samples=count)), prepared_path
        )[0]
        for count in (1, sample_count)
    )
    return one_sample_s + (measured_s - one_sample_s) * (PAPER_SAMPLES - 1) / (sample_count - 1)


def main(
    assets: Path,
    work: Path,
    /,
    baseline: Path | None = None,
    cycles: bool = False,
    paper: bool = False,
    paper_samples: int = PAPER_SAMPLES,
) -> None:
    # The baseline creates the library and the matte plan, so that both checkouts can read them.
    library = work / "library"
    if not library.exists():
        paths = [assets / "panoramas", *(assets / "models" / name for name in MODEL_NAMES)]
        measure_command("assets", "add", library, *paths, "--split", "train", checkout=baseline)
    if not (warm_up_library := work / "warm-up-library").exists():
        paths = [assets / "models" / min(MODEL_NAMES), min((assets / "panoramas").iterdir())]
        measure_command(
            "assets", "add", warm_up_library, *paths, "--split", "train", checkout=baseline
        )
    lightings = "--lightings", TRANSPORT_LIGHTINGS
    matte = plan_once(library, work / "matte", *lightings, checkout=baseline)
    glossy = plan_once(library, work / "glossy", *lightings, "--materials", "keep")
    runs = {"baseline": (matte, baseline)} if baseline else {}
    runs |= {"transport": (matte, None), "transport, kept materials": (glossy, None)}
    columns = {}
    for name, (directory, checkout) in runs.items():
        # Kernels are compiled once per installation, so a small run comes first.
        materials = DatasetMetadata.load(directory).settings.materials
        options = "--size", "32x24", "--engine", "transport", "--materials", materials
        warm_up = plan_once(
            warm_up_library, work / f"warm-up-{materials}", *options, checkout=checkout
        )
        measure_render(warm_up, checkout)
        columns[name] = measure_render(directory, checkout)
        print(f"{name}: {columns[name].round(4)}", file=sys.stderr)
    if cycles:
        options = "--lightings", CYCLES_LIGHTINGS, "--engine", "cycles"
        columns["cycles"] = measure_render(plan_once(library, work / "cycles", *options))
    print(
        "| Run |", " | ".join(Path(name).stem for name in sorted(MODEL_NAMES)), "| Mean | Ratio |"
    )
    for name, seconds in columns.items():
        cells = " | ".join(f"{value:.3f}" for value in (*seconds, seconds.mean()))
        print(f"| {name} | {cells} | {seconds.mean() / columns['transport'].mean():,.2f} |")
    if paper:
        seconds = measure_paper_recipe(matte, paper_samples)
        ratio = seconds / columns["transport"][0]
        print(f"The paper's recipe: {seconds:.0f} s, {ratio:,.0f} times the transport engine's")


if __name__ == "__main__":
    tyro.cli(main)
