"""Fixtures that render the models of `blender_models` with the real Blender."""

import hashlib
from unittest import mock

import pytest

from assets_manifest.hashing import HashCache
from assets_manifest.library import Library
from assets_manifest.schema import Ground, GroundPolygon
from datagen.blender_client import call_blender
from datagen.dataset.planner import plan_dataset
from datagen.dataset.reader import Dataset
from datagen.ingest.add import add_assets
from shadeforge_core.imaging.exr_io import encode_exr
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.worker import Worker

LOWER_HEMISPHERE = GroundPolygon(outline=((-181, 0), (181, 0), (181, -90), (-181, -90)))
DEFAULT_SETTINGS = {"size": "96x72", "poses": 1, "lightings": 8, "samples": 64}
ENGINES = ["cycles", "transport"]

parametrize_engines = pytest.mark.parametrize("engine", ENGINES)


@pytest.fixture(scope="session")
def blender_worker(require_blender):
    with Worker() as worker:
        yield worker


@pytest.fixture(scope="session")
def library_factory(blender_worker, tmp_path_factory):
    """Creates a library of one test model, and of panoramas that are ground below the horizon."""

    def create_library(model_name, **panoramas):
        directory = tmp_path_factory.mktemp(model_name)
        paths = [directory / f"{model_name}.blend"]
        blender_worker.call("tests.support.blender_models:save_model", model_name, paths[0])
        for name, pixels in panoramas.items():
            paths.append(directory / f"{name}.exr")
            paths[-1].write_bytes(encode_exr(pixels.astype("float32"), half=False))
        library = Library(directory / "library", create=True)
        # A .blend file's bytes differ on every save, and a model's hash seeds its tuples.
        model_hash = hashlib.sha256(model_name.encode()).hexdigest()
        with mock.patch.object(HashCache, "hash_source", return_value=model_hash):
            assert not add_assets(library, paths, split="train", height_m=1.8).errors
        ground = Ground(state="accepted", polygons=(LOWER_HEMISPHERE,))
        for name in panoramas:
            ground.save(library.get_ground_path(name))
        return library

    return create_library


@pytest.fixture(scope="session")
def dataset_factory(blender_worker, tmp_path_factory):
    """Plans one pose, and renders its first shard in `blender_worker`."""

    def create_dataset(library, **settings):
        directory = tmp_path_factory.mktemp("dataset")
        metadata = plan_dataset(library, directory, DEFAULT_SETTINGS | settings).metadata
        spec = metadata.get_shard_spec(0)
        args = spec, library.get_prepared_path(spec.model), WorkerConfig(thread_count=2)
        call_blender(blender_worker, "render_jobs:render_shard", *args)
        return Dataset(metadata)

    return create_dataset
