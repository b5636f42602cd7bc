import pytest

from assets_manifest.library import Library
from assets_manifest.schema import Ground
from datagen.ingest.add import add_assets
from datagen.ingest.builtin import add_figures
from shadeforge_core.imaging.exr_io import encode_exr
from tests.support import skies
from tests.support.rendering import (
    LOWER_HEMISPHERE,
    blender_worker,
    dataset_factory,
    library_factory,
)

__all__ = ["blender_worker", "dataset_factory", "library_factory"]


@pytest.fixture(scope="session")
def figure_library(require_blender, tmp_path_factory):
    """One built-in figure in uniform light."""
    directory = tmp_path_factory.mktemp("figure")
    (directory / "sky.exr").write_bytes(encode_exr(skies.make_uniform_sky().astype("float32")))
    library = Library(directory / "library", create=True)
    add_figures(library, 1)
    (model,) = library.models.values()
    add_assets(library, [directory / "sky.exr"], split=model.split)
    Ground(state="accepted", polygons=(LOWER_HEMISPHERE,)).save(library.get_ground_path("sky"))
    return library
