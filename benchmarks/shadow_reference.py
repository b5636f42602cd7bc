"""The reference for projected shadows: Cycles' shadow catcher, rendered in the tuple's camera."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from datagen.dataset.reader import Sample, Tuples
from datagen.dataset.render_error import compute_psnr_db
from datagen.dataset.shard_spec import ShardSpec
from datagen.geometry.placement import Placement
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.worker import Worker

SHADOW_THRESHOLD = 0.02


def render_reference_shadow(
    worker: Worker, tuples: Tuples, index: int, prepared_path: Path, sample_count: int
) -> FloatArray:
    """Render the shadow of tuple `index` in `worker`, which must be able to import this module."""
    tuple_spec, metadata = tuples.get_spec(index), tuples.metadata
    spec = metadata.get_shard_spec(tuple_spec.target.shard)
    spec = replace(spec, lightings=spec.lightings[tuple_spec.target.lighting :])
    ground = metadata.get_ground(metadata.get_render_info(tuple_spec.target).panorama_index)
    args = spec, prepared_path, tuple_spec.placement, ground.camera_height_m, sample_count
    return worker.call("benchmarks.shadow_reference:_render_in_worker", *args, timeout_s=3600)


def compute_shadow_psnr_db(sample: Sample, reference: FloatArray) -> tuple[float, float]:
    """Return the PSNR on white ground: over the frame, and where either shadow exceeds 2%."""
    ground, reference_ground, weights = 1 - sample.shadow, 1 - reference, 1 - sample.mask
    is_shadowed = np.maximum(sample.shadow, reference).max(axis=2) > SHADOW_THRESHOLD
    return (
        compute_psnr_db(ground, reference_ground, weights),
        compute_psnr_db(ground, reference_ground, weights * is_shadowed),
    )


def _render_in_worker(
    spec: ShardSpec,
    prepared_path: Path,
    placement: Placement,
    camera_height_m: float,
    sample_count: int,
) -> FloatArray:
    """Derive the camera from the foot's angles, independently of the product's homographies."""
    from datagen.blender.path_tracing import render_shadow
    from datagen.blender.scene import BlenderScene

    scene = BlenderScene(spec, prepared_path, WorkerConfig())
    lighting, camera = spec.lightings[0], placement.camera
    scene.set_lighting(
        lighting.files.light_path, lighting.yaw_deg, spec.read_floor_albedo(lighting)
    )
    scene.set_camera(
        scene.render_camera.replace(
            width_px=camera.width_px,
            height_px=camera.height_px,
            focal_px=camera.focal_px,
            axis_px=(camera.width_px / 2, camera.height_px / 2),
        )
    )
    distance_m = camera_height_m / math.tan(math.radians(-placement.foot_elevation_deg))
    azimuth = math.radians(placement.foot_azimuth_deg - lighting.yaw_deg)
    x, y = -distance_m * math.sin(azimuth), -distance_m * math.cos(azimuth)
    scene.camera.location = (x, y, camera_height_m)
    euler_angles_deg = (90 + camera.pitch_deg, 0, lighting.yaw_deg - camera.yaw_deg)
    scene.camera.rotation_euler = tuple(map(math.radians, euler_angles_deg))
    with scene.override_samples(sample_count):
        return render_shadow(scene)
