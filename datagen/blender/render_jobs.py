"""The worker jobs that render shards, with either engine."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from datagen.blender.capture import capture_scene
from datagen.blender.path_tracing import path_trace_lightings, render_geometry
from datagen.blender.scene import BlenderScene
from datagen.dataset.panorama_files import PanoramaFiles
from datagen.dataset.shard import Passes, write_shard
from datagen.dataset.shard_spec import ShardSpec
from datagen.geometry.camera import RenderCamera
from datagen.transport.scene import ENGINE_VERSION
from datagen.transport.sky import Lighting
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.progress import report_progress
from shadeforge_core.resources import retain_freed_memory
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.threads import consume_in_thread

if TYPE_CHECKING:
    from datagen.transport.relight import Relighter

WRITE_QUEUE_LENGTH = 32


class _CapturedPose(NamedTuple):
    render_camera: RenderCamera
    geometry: FloatArray | None
    relighter: "Relighter"


# Holds only the most recent pose: consecutive shards usually differ only in their lightings.
_pose_cache: dict[ShardSpec, _CapturedPose] = {}


def render_shard(spec: ShardSpec, prepared_path: Path, worker_config: WorkerConfig) -> None:
    """Render all lightings of `spec` and write the shard to `spec.path`."""
    versions = {name: version(name) for name in ("shadeforge", "bpy")}
    if spec.engine == "cycles":
        scene = BlenderScene(spec, prepared_path, worker_config)
        render_camera = scene.render_camera
        geometry = render_geometry(scene, spec.settings.samples) if spec.settings.geometry else None
        lightings = path_trace_lightings(scene, spec)
    else:
        render_camera, geometry, relighter = _capture_pose(spec, prepared_path, worker_config)
        lightings = _relight_pose(relighter, spec)
        versions |= {"mitsuba": version("mitsuba"), "transport": ENGINE_VERSION}
    info = spec.create_shard_info(render_camera, worker_config.device_name, versions)
    write_lightings = partial(write_shard, spec.path, info, geometry=geometry)
    if worker_config.gpu:  # compress and write while the GPU works on the next lightings
        consume_in_thread(write_lightings, _report_each_lighting(lightings), WRITE_QUEUE_LENGTH)
    else:
        write_lightings(_report_each_lighting(lightings))


def path_trace_first_lighting(
    spec: ShardSpec, prepared_path: Path, worker_config: WorkerConfig
) -> Passes:
    """Render `spec.lightings[0]` with Cycles, regardless of `spec.engine`."""
    return next(path_trace_lightings(BlenderScene(spec, prepared_path, worker_config), spec))


def _capture_pose(
    spec: ShardSpec, prepared_path: Path, worker_config: WorkerConfig
) -> _CapturedPose:
    # Imported here, so that the Cycles engine needs neither Mitsuba nor LLVM.
    from datagen.transport.backend import activate_backend
    from datagen.transport.relight import Relighter

    cache_key = replace(spec, path=Path(), lightings=())
    if cache_key not in _pose_cache:
        _pose_cache.clear()  # before capturing, so that only one pose is in memory
        retain_freed_memory()
        activate_backend(use_gpu=bool(worker_config.gpu), thread_count=worker_config.thread_count)
        # The capture is too short to repay Cycles' start-up and memory on a GPU.
        cpu_config = WorkerConfig(thread_count=worker_config.thread_count)
        scene = BlenderScene(spec, prepared_path, cpu_config)
        captured = capture_scene(scene, glossy=spec.settings.materials == "keep")
        relighter = Relighter(captured, spec.pose_seed, spec.create_shadow_map(captured.camera))
        geometry = relighter.compute_geometry() if spec.settings.geometry else None
        _pose_cache[cache_key] = _CapturedPose(captured.camera, geometry, relighter)
    return _pose_cache[cache_key]


def _relight_pose(relighter: "Relighter", spec: ShardSpec) -> Iterator[Passes]:
    read_sky = cache(PanoramaFiles.read_sky)
    lightings = [
        Lighting(read_sky(lighting.files), lighting.yaw_deg, spec.read_floor_albedo(lighting))
        for lighting in spec.lightings
    ]
    for shading, glossy_image, shadow in relighter.relight(lightings):
        yield Passes(relighter.mask, relighter.albedo, shading, glossy_image, shadow)


def _report_each_lighting(lightings: Iterator[Passes]) -> Iterator[Passes]:
    for passes in lightings:
        yield passes
        report_progress(1)
