"""The paper's rendering procedure, as the baseline for the engines' speed.

It renders the full frame with a visible floor at 256 samples: once for the image, and once with a
white figure for the shading. All other settings are our Cycles engine's, to keep the error equal.
"""

import time
from dataclasses import replace
from pathlib import Path

from datagen.dataset.shard_spec import ShardSpec
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.worker import Worker


def render_paper_baseline(
    spec: ShardSpec, prepared_path: Path, config: WorkerConfig | None = None
) -> tuple[float, FloatArray]:
    """Return the time for the first lighting, without loading, and the cropped image.

    The time is in CPU seconds, or in wall seconds if `config` has a GPU.
    """
    config = config or WorkerConfig()
    environment = {**config.environment, "PYTHONPATH": str(Path(__file__).parents[1])}
    with Worker(replace(config, environment=environment)) as worker:
        job = "benchmarks.paper_baseline:_render_in_worker"
        return worker.call(job, spec, prepared_path, config, timeout_s=3600)


def _render_in_worker(
    spec: ShardSpec, prepared_path: Path, config: WorkerConfig
) -> tuple[float, FloatArray]:
    from datagen.blender.nodes import remove_links
    from datagen.blender.scene import BlenderScene

    scene = BlenderScene(spec, prepared_path, config)
    camera, lighting = scene.render_camera, spec.lightings[0]
    (width_px, height_px), (left, top) = spec.settings.frame_px, camera.corner_px
    axis_px = (camera.axis_px[0] + left, camera.axis_px[1] + top)
    scene.set_camera(camera.replace(width_px=width_px, height_px=height_px, axis_px=axis_px))
    scene.floor.visible_camera = True
    scene.scene.render.use_persistent_data = False
    scene.set_lighting(
        lighting.files.light_path, lighting.yaw_deg, spec.read_floor_albedo(lighting)
    )

    read_clock = time.monotonic if config.gpu else time.process_time
    start_s = read_clock()
    image = scene.render_passes()["Combined"]
    for material in scene.figure.data.materials:
        for node in material.node_tree.nodes:
            if node.type == "BSDF_DIFFUSE":
                remove_links(node.inputs["Color"])
                node.inputs["Color"].default_value = (1, 1, 1, 1)
    scene.render_passes()
    crop = image[top : top + camera.height_px, left : left + camera.width_px, :3]
    return read_clock() - start_s, crop
