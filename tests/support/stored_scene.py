"""A captured scene with converged Cycles renders of it, for transport tests without Blender.

`python -m tests.support.stored_scene` writes the file again, with Blender.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from assets_manifest.library import Library
from datagen.dataset.planner import plan_dataset
from datagen.dataset.shard import Passes
from datagen.geometry.camera import RenderCamera
from datagen.geometry.shadow_map import ShadowMap
from datagen.ingest.add import add_assets
from datagen.transport.atlas import Atlas
from datagen.transport.scene import CapturedScene, MaterialSamples
from datagen.transport.sky import Lighting, Sky
from shadeforge_core.imaging.exr_io import encode_exr
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.worker import Worker
from tests.support import skies

REPOSITORY_DIRECTORY = Path(__file__).parents[2]
SCENE_PATH = REPOSITORY_DIRECTORY / "tests/stored/2/transport_scene.npz"
FRAME_PX = (80, 60)
PANORAMAS = {
    "night": skies.make_night_sky(),
    "overcast": skies.add_ground(skies.make_uniform_sky(0.7), (0.3, 0.2, 0.1)),
    "sunny": skies.add_sun(
        skies.add_ground(skies.make_uniform_sky(0.15), (0.1, 0.3, 0.05)), 30, 25
    ),
}
SCENE_FIELDS = (
    "sample_indices sample_depths_m sample_normals triangles_m texel_opacity filtered_color"
)
HALF_PRECISION_PREFIXES = ("sample_normals", "sample_materials", "texel", "reference")


class StoredScene(NamedTuple):
    captured: CapturedScene
    shadow_map: ShadowMap
    lightings: list[Lighting]
    """In the order of PANORAMAS."""
    references: list[Passes]


def load_scene():
    with np.load(SCENE_PATH) as stored:
        arrays = {name: stored[name] for name in stored}
    arrays |= {name: x.astype(np.float32) for name, x in arrays.items() if x.dtype == np.float16}

    def load_group(prefix):
        return [array for name, array in arrays.items() if name.startswith(f"{prefix}.")]

    captured = CapturedScene(
        camera=RenderCamera.model_validate_json(str(arrays["camera"])),
        sample_materials=MaterialSamples(*load_group("sample_materials")),
        texel_materials=MaterialSamples(*load_group("texel_materials")),
        atlas=Atlas(*load_group("atlas")),
        **{name: arrays[name] for name in SCENE_FIELDS.split()},
    )
    lightings = [
        Lighting(
            Sky(*load_group(f"sky_{name}")), int(arrays[f"yaw_{name}"]), arrays[f"floor_{name}"]
        )
        for name in PANORAMAS
    ]
    references = [Passes(*load_group(f"reference_{name}")) for name in PANORAMAS]
    return StoredScene(
        captured, ShadowMap.from_camera(captured.camera, FRAME_PX), lightings, references
    )


def save_scene():
    config = WorkerConfig(environment={"PYTHONPATH": str(REPOSITORY_DIRECTORY)})
    with tempfile.TemporaryDirectory() as directory, Worker(config) as worker:
        paths = [Path(directory, "glossy.blend")]
        worker.call("tests.support.blender_models:save_model", "glossy", paths[0])
        for name, pixels in PANORAMAS.items():
            paths.append(Path(directory, f"{name}.exr"))
            paths[-1].write_bytes(encode_exr(pixels.astype(np.float32), half=False))
        library = Library(Path(directory, "library"), create=True)
        add_assets(library, paths, split="train", height_m=1.8)
        settings = {"size": "{}x{}".format(*FRAME_PX), "poses": 1, "lightings": len(PANORAMAS)}
        settings |= {"engine": "cycles", "samples": 1024, "materials": "keep", "shadows": True}
        spec = plan_dataset(library, Path(directory, "dataset"), settings).metadata.get_shard_spec(
            0
        )
        job_name = "tests.support.stored_scene:render_arrays"
        arrays = worker.call(job_name, spec, library.get_prepared_path(spec.model), timeout_s=3600)
    for name in [name for name in arrays if name.startswith(HALF_PRECISION_PREFIXES)]:
        arrays[name] = arrays[name].astype(np.float16)
    SCENE_PATH.parent.mkdir(exist_ok=True)
    np.savez_compressed(SCENE_PATH, **arrays)


def render_arrays(spec, prepared_path):
    from datagen.blender.capture import capture_scene
    from datagen.blender.path_tracing import path_trace_lightings
    from datagen.blender.scene import BlenderScene

    captured = capture_scene(BlenderScene(spec, prepared_path, WorkerConfig()), glossy=True)
    arrays = {name: getattr(captured, name) for name in SCENE_FIELDS.split()}
    arrays["camera"] = np.array(captured.camera.model_dump_json())
    groups = {
        "sample_materials": captured.sample_materials,
        "texel_materials": captured.texel_materials,
        "atlas": vars(captured.atlas).values(),
    }
    for lighting in spec.lightings:
        name, single_spec = lighting.panorama_id, replace(spec, lightings=(lighting,))
        scene = BlenderScene(single_spec, prepared_path, WorkerConfig())
        groups[f"reference_{name}"] = vars(next(path_trace_lightings(scene, single_spec))).values()
        groups[f"sky_{name}"] = lighting.files.read_sky()
        arrays[f"yaw_{name}"] = np.array(lighting.yaw_deg)
        arrays[f"floor_{name}"] = spec.read_floor_albedo(lighting)
    for prefix, group in groups.items():
        arrays |= {f"{prefix}.{index}": array for index, array in enumerate(group)}
    return arrays


if __name__ == "__main__":
    save_scene()
