import pytest

from assets_manifest.library import Library
from datagen.blender_client.ingest import render_model_preview
from tests.support.rendering import blender_worker  # noqa: F401


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path / "library", create=True)


@pytest.fixture(scope="module")
def inspect_model(blender_worker):  # noqa: F811
    """A function that returns a model's mesh and materials as the renderer loads them."""
    return lambda library, model, pose_seed=None: blender_worker.call(
        "tests.support.blender_probes:inspect_figure",
        library.get_prepared_path(model),
        model,
        pose_seed,
    )


@pytest.fixture(scope="module")
def render_preview(blender_worker):  # noqa: F811
    """A function that renders a model at 100x100 pixels in its original pose."""
    return lambda library, model, color_seed=None: render_model_preview(
        blender_worker, library.get_prepared_path(model), model, (100, 100), None, color_seed
    )
