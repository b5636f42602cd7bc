import pytest

from annotate.server import create_annotation_app
from assets_manifest.library import Library
from datagen.ingest.add import add_assets
from tests.support.annotation import AnnotationWindow, encode_yard_panorama
from tests.support.browser import (  # noqa: F401
    browser,
    browser_context,
    loopback_without_proxy,
    serve_app,
)


@pytest.fixture
def library(tmp_path):
    """Three panoramas without annotations."""
    paths = [tmp_path / f"{name}.exr" for name in ("alley_1k", "beach_1k", "court_1k")]
    for seed, path in enumerate(paths):
        path.write_bytes(encode_yard_panorama(seed))
    library = Library(tmp_path / "library", create=True)
    add_assets(library, paths, split="train", lighting="cloudy")
    return library


@pytest.fixture
def server_factory(library):
    """`with server_factory(port) as url` serves the library."""
    return lambda port=0: serve_app(
        create_annotation_app(Library(library.directory), "colour"), port
    )


@pytest.fixture
def url(server_factory):
    with server_factory() as server_url:
        yield server_url


@pytest.fixture
def window_factory(browser_context):  # noqa: F811
    return lambda url: AnnotationWindow(browser_context.new_page(), url)
