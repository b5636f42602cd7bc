"""The transport engine with the real Blender, against Cycles."""

import re

import pytest

from datagen.blender_client import call_blender
from datagen.dataset.planner import plan_dataset
from datagen.dataset.render_error import measure_render_error
from shadeforge_core.workers.config import WorkerConfig
from tests.support import skies

SUNNY = skies.add_sun(skies.add_ground(skies.make_uniform_sky(0.15), (0.1, 0.3, 0.05)), 30, 25)


@pytest.mark.parametrize("model_name", ["veiled", "dimpled"])
def test_alpha_normal_maps_and_vertex_colors_match_cycles(
    library_factory, dataset_factory, model_name
):
    library = library_factory(model_name, sunny=SUNNY, night=skies.make_night_sky())
    settings = {"lightings": 2, "turn_step_deg": 5, "size": "128x96"}
    references = dataset_factory(library, engine="cycles", samples=512, **settings).renders()
    renders = dataset_factory(library, engine="transport", **settings).renders()
    for render, reference in zip(renders, references, strict=True):
        error = measure_render_error(render, reference)
        assert error.image_db > 42
        assert error.shading_db > 42
        assert abs(error.image_brightness) < 0.01


def test_cached_capture_gives_identical_shard(library_factory, dataset_factory, blender_worker):
    library = library_factory("checker", sunny=SUNNY)
    metadata = dataset_factory(library, size="32x24", turn_step_deg=1, lightings=300).metadata
    spec = metadata.get_shard_spec(1)
    args = spec, library.get_prepared_path(spec.model), WorkerConfig()
    call_blender(blender_worker, "render_jobs:render_shard", *args)
    from_cache = spec.path.read_bytes()
    blender_worker.stop()
    call_blender(blender_worker, "render_jobs:render_shard", *args)
    assert spec.path.read_bytes() == from_cache


@pytest.mark.parametrize(
    ("model_name", "expected_cause"),
    [("mirror", "mirror-like gloss"), ("glass", "glass"), ("velvet", "sheen")],
)
def test_plan_gives_unsupported_material_to_cycles(
    library_factory, tmp_path, caplog, model_name, expected_cause
):
    library = library_factory(model_name, sunny=SUNNY)
    settings = {"engine": "transport", "materials": "keep", "size": "32x24"}
    metadata = plan_dataset(library, tmp_path, settings).metadata
    assert metadata.get_engine_mask("cycles").all()
    assert re.search(f"Cycles renders 1 model, .*{expected_cause}.*: {model_name}", caplog.text)


def test_rough_materials_are_rendered_by_transport(library_factory, dataset_factory):
    library = library_factory("glossy", sunny=SUNNY)
    settings = {"lightings": 2, "size": "80x60", "materials": "keep"}
    dataset = dataset_factory(library, engine="transport", **settings)
    reference = next(dataset_factory(library, engine="cycles", samples=512, **settings).renders())
    assert dataset.metadata.get_engine_mask("transport").all()
    assert measure_render_error(next(dataset.renders()), reference).image_db > 37
