"""The rendering steps of the GPU benchmark. All times are wall times of whole commands."""

import math
import shutil
import sys
from typing import Any

import numpy as np

from benchmarks.gpu.node import Node, report_check
from benchmarks.harness import Measurement, measure_command
from benchmarks.paper_baseline import render_paper_baseline
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.planner import plan_dataset
from datagen.dataset.render_error import measure_render_error
from datagen.dataset.shard import Passes, ShardReader
from datagen.rendering.config import Device
from datagen.rendering.devices import create_worker_configs
from shadeforge_core.resources import get_cpu_count

MIN_AGREEMENT_DB, MIN_SPEEDUP = 45, 5
PAPER_IMAGE_COUNT, PAPER_GOAL_S = 165_000, 300
POSES_PER_CORE = 6
ALL_PASSES = {"materials": "keep", "shadows": True, "geometry": True}


def plan_variant(node: Node, name: str, **settings: object) -> DatasetMetadata:
    settings = {"size": node.size, "poses": 1, "turn_step_deg": 5} | settings
    return plan_dataset(node.library, node.work_directory / name, settings).metadata


def render_from_scratch(
    metadata: DatasetMetadata, device: Device, part: str = "1/1"
) -> Measurement:
    shutil.rmtree(metadata.directory / "shards", ignore_errors=True)
    try:
        return measure_command("render", metadata.directory, "--device", device, "--part", part)
    finally:
        for path in sorted(metadata.paths.log_directory.glob("*"))[:1]:
            print(path.read_text(errors="replace")[-3000:], file=sys.stderr)


def read_first_shard(metadata: DatasetMetadata) -> tuple[list[Passes], tuple[Any, Any]]:
    """Return the passes of each lighting, and the normals and depth if they are stored."""
    shard = int(metadata.find_rendered_mask().argmax())
    with ShardReader(metadata.get_shard_path(shard)) as reader:
        print(f"Rendered on {reader.info.device}")
        passes = [reader.read_passes(index) for index in range(len(reader.info.lightings))]
        return passes, reader.read_geometry()


def compute_linear_psnr_db(actual: np.ndarray, expected: np.ndarray) -> float:
    return -10 * math.log10(max(np.square(actual - expected).mean(), 1e-12))


def compare_devices(node: Node, metadata: DatasetMetadata) -> bool:
    """Report the lowest PSNR of each pass between the CPU's shard and the GPU's."""
    results = []
    for device in ("cpu", node.device):
        measurement = render_from_scratch(metadata, device, f"1/{metadata.shard_count}")
        print(f"{device}: {measurement.wall_s:.1f} s, with start-up and compilation")
        results.append(read_first_shard(metadata))
    (cpu_passes, cpu_geometry), (gpu_passes, gpu_geometry) = results
    pairs = list(zip(gpu_passes, cpu_passes, strict=True))
    errors = [measure_render_error(*pair) for pair in pairs]
    decibels = {
        "image": min(error.image_db for error in errors),
        "shading": min(error.shading_db for error in errors),
    }
    for name in ("mask", "albedo", *["shadow"] * metadata.settings.shadows):
        decibels[name] = min(
            compute_linear_psnr_db(getattr(gpu, name), getattr(cpu, name)) for gpu, cpu in pairs
        )
    if metadata.settings.geometry:
        is_opaque = cpu_passes[0].mask > 0.5
        for name, gpu, cpu in zip(("normals", "depth"), gpu_geometry, cpu_geometry, strict=True):
            decibels[name] = compute_linear_psnr_db(gpu[is_opaque], cpu[is_opaque])
    return all([report_check(name, db, MIN_AGREEMENT_DB, " dB") for name, db in decibels.items()])  # noqa: C419


def check_transport_pixels(node: Node) -> bool:
    """The shadows and the indirect light depend on the baked textures, so they check the bake."""
    variants = {"transport-matte": {}, "transport-all": ALL_PASSES}
    results = [
        compare_devices(
            node, plan_variant(node, name, engine="transport", lightings=12, **settings)
        )
        for name, settings in variants.items()
    ]
    return all(results)


def check_cycles_pixels(node: Node) -> bool:
    metadata = plan_variant(node, "cycles-all", engine="cycles", lightings=2, **ALL_PASSES)
    return compare_devices(node, metadata)


def time_transport(node: Node) -> bool:
    pose_count = math.ceil(POSES_PER_CORE * get_cpu_count() / len(node.library.models))
    metadata = plan_variant(node, "transport-speed", engine="transport", poses=pose_count)
    rates = {}
    for name, device in (("CPU", "cpu"), ("GPU", node.device)):
        render_from_scratch(metadata, device, f"1/{metadata.shard_count}")  # compiles the kernels
        measurement = render_from_scratch(metadata, device)
        rates[name] = metadata.render_count / measurement.wall_s
        print(
            f"{name}: {metadata.render_count} images in {measurement.wall_s:.1f} s, "
            f"{rates[name]:.0f} per second, "
            f"{1000 * measurement.cpu_s / metadata.render_count:.1f} CPU ms each",
            flush=True,
        )
    duration_s = PAPER_IMAGE_COUNT / rates["GPU"]
    print(
        f"{PAPER_IMAGE_COUNT:,} images would take {duration_s:.0f} s; the goal is {PAPER_GOAL_S} s"
    )
    return report_check("GPU against all cores", rates["GPU"] / rates["CPU"], MIN_SPEEDUP, "x")


def time_cycles(node: Node) -> bool:
    pose_count = math.ceil(2 / len(node.library.models))
    metadata = plan_variant(node, "cycles-speed", engine="cycles", poses=pose_count, lightings=32)
    spec, (config,) = metadata.get_shard_spec(0), create_worker_configs(node.device, 1)
    prepared_path = node.library.get_prepared_path(spec.model)
    # The first run may compile kernels.
    recipe_s = min(render_paper_baseline(spec, prepared_path, config)[0] for _ in range(2))
    engine_s = render_from_scratch(metadata, node.device).wall_s / metadata.render_count
    print(f"Seconds per image: the paper's recipe {recipe_s:.2f}, the Cycles engine {engine_s:.3f}")
    return report_check("Cycles engine against the recipe", recipe_s / engine_s, MIN_SPEEDUP, "x")
