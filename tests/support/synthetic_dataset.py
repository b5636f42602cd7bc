"""A dataset with analytic renders, for tests that need no Blender.

Each figure is a box with a head to one side, so that mirroring is visible. Each panorama encodes
the azimuth in its red and green channels, and gives the figure a constant shading.
"""

import hashlib

import numpy as np

from assets_manifest.schema import Ground, GroundPolygon, Model, Panorama
from datagen.dataset.config import DatasetSettings
from datagen.dataset.manifest import DatasetManifest, GroundAnnotations, ModelEntry, PanoramaEntry
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.plan import Plan
from datagen.dataset.plan_builder import extend_plan
from datagen.dataset.planner import merge_entries
from datagen.dataset.shard import Passes, write_shard
from datagen.geometry.equirect import compute_pixel_angles

FIGURE_VERTICES_M = np.array([[-0.35, 0, 0], [0.35, 0, 0], [0, 0, 1.8]])
GROUND = Ground(
    state="accepted",
    polygons=(GroundPolygon(outline=((-180, -2), (180, -2), (180, -60), (-180, -60))),),
)
GROUNDLESS_PANORAMA_ID = "train_panorama_0"
GLOSS = 0.05


def make_azimuth_panorama(width):
    azimuth = np.radians(compute_pixel_angles(width)[0]).repeat(width // 2, 0)
    return (np.dstack([np.cos(azimuth), np.sin(azimuth), 0 * azimuth]) / 4 + 0.5).astype("float32")


def decode_azimuth_deg(color):
    """Invert `make_azimuth_panorama` for one linear RGB value, at any exposure."""
    red, green, blue = map(float, color)
    return np.degrees(np.arctan2(green - blue, red - blue))


def compute_angle_difference_deg(first_deg, second_deg):
    return (first_deg - second_deg + 180) % 360 - 180


def compute_shading(panorama_id, yaw_deg):
    """Return the constant shading of a figure under one lighting."""
    return 0.3 + 0.04 * int(panorama_id.rpartition("_")[2]) + yaw_deg / 3600


def compute_albedo(model_id):
    """Return the RGB albedo of a figure's lower half. The upper half is 25% darker."""
    return np.array([0.1, 0.2 + 0.03 * int(model_id.rpartition("_")[2]), 0.6], np.float32)


def write_synthetic_dataset(directory, model_count=3, panorama_count=3, **overrides):
    """Write that many training assets, one test model and two test panoramas."""
    defaults = {"size": "320x240", "poses": 1, "lightings": max(6, panorama_count)}
    models = [
        ModelEntry(asset=Model(**fields, height_m=1.8))
        for fields in _generate_asset_fields("model", model_count, 1)
    ]
    panoramas = [
        PanoramaEntry(asset=Panorama(**fields, lighting="sunny", width_px=512))
        for fields in _generate_asset_fields("panorama", panorama_count, 2)
    ]
    manifest = DatasetManifest(
        settings=DatasetSettings(**defaults | overrides),
        library="library",
        models=merge_entries((), models),
        panoramas=merge_entries((), panoramas),
    )
    plan = extend_plan(Plan(), manifest)
    metadata = DatasetMetadata(directory, manifest.replace(test_shards=len(plan.shards)), plan)
    metadata.manifest.save(metadata.paths.manifest_path)
    plan.save(metadata.paths.plan_path)
    grounds = {entry.asset.id: GROUND for entry in panoramas}
    del grounds[GROUNDLESS_PANORAMA_ID]
    GroundAnnotations(panoramas=grounds).save(metadata.paths.ground_path)
    for index in range(len(panoramas)):
        files = metadata.get_panorama_files(index)
        files.directory.mkdir(parents=True)
        np.save(files.backdrop_path, make_azimuth_panorama(512)[64:192])
        np.save(files.illumination_path, make_azimuth_panorama(128))
    for shard in range(metadata.shard_count):
        _write_analytic_shard(metadata.get_shard_spec(shard))
    return directory


def _generate_asset_fields(kind, train_count, test_count):
    for split, count in (("train", train_count), ("test", test_count)):
        for index in range(count):
            name = f"{split}_{kind}_{index}"
            sha256 = hashlib.sha256(name.encode()).hexdigest()
            yield {"id": name, "file": name, "sha256": sha256, "split": split, "group": name}


def _write_analytic_shard(spec):
    camera = spec.fit_camera(FIGURE_VERTICES_M)
    width, height = camera.size_px
    mask = np.zeros((height, width), np.float32)
    mask[height // 4 : -2, 2:-2] = mask[2 : height // 4, 2 : width // 2] = 1
    albedo = mask[..., None] * compute_albedo(spec.model.id)
    albedo[: height // 2] *= 0.75

    def make_passes(panorama_id, yaw_deg):
        shading = np.full_like(albedo, compute_shading(panorama_id, yaw_deg))
        is_glossy = spec.settings.materials == "keep"
        image = albedo * shading + GLOSS * mask[..., None] if is_glossy else None
        return Passes(mask, albedo, shading, image)

    info = spec.create_shard_info(camera, "cpu", {})
    write_shard(spec.path, info, (make_passes(*lighting) for lighting in info.lightings))
