import pytest

from harmonize.inference import Harmonizer
from harmonize.photos.segmentation import DRAFT_RESOLUTION, Segmenter
from harmonize.studio.server import create_studio_app
from tests.support.browser import browser, browser_context, serve_app  # noqa: F401
from tests.support.known_models import write_sidnet_weights


@pytest.fixture(scope="session")
def harmonizer(tmp_path_factory):
    """Its gain follows the light."""
    path = tmp_path_factory.mktemp("studio") / "weights.safetensors"
    return Harmonizer.load(write_sidnet_weights(path, ratio_weight=1.0), "cpu")


@pytest.fixture(scope="session")
def url(harmonizer):
    with serve_app(create_studio_app(harmonizer, Segmenter(None, "cpu", DRAFT_RESOLUTION))) as url:
        yield url


@pytest.fixture
def empty_page(browser_context, url):  # noqa: F811
    page = browser_context.new_page()
    page.goto(url)
    return page
