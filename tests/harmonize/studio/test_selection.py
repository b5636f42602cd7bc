"""From two JPEGs to a download in the studio, with the real segmentation models."""

import numpy as np
import pytest
from playwright.sync_api import expect

from harmonize.photos.segmentation import Segmenter
from harmonize.studio.server import create_studio_app
from tests.support.browser import serve_app
from tests.support.person_photos import (
    compute_iou,
    find_torso_point,
    make_person_photo,
    require_segmentation_models,
)
from tests.support.photo_scenes import make_texture
from tests.support.studio_page import (
    choose_file,
    download_pixels,
    drop_files,
    encode_pixels,
    wait_for_preview,
)

PIXELS, (MAIN_MASK, SECOND_MASK) = make_person_photo()
BACKGROUND_COLOR = (20, 200, 20)


@pytest.fixture
def page(empty_page):
    """The two photos have the same size, so the subject starts where it is in its own photo."""
    require_segmentation_models()
    background = encode_pixels(make_texture(600, 900, BACKGROUND_COLOR), "JPEG")
    drop_files(empty_page, {"person.jpg": encode_pixels(PIXELS, "JPEG"), "view.jpg": background})
    wait_for_preview(empty_page)
    return empty_page


def find_subject_mask(pixels):
    return 255 * (np.abs(pixels - np.array(BACKGROUND_COLOR)).max(2) > 90)


def test_two_jpegs_become_download_that_survives_reload(page):
    page.fill("#strength", "0.2")
    pixels = download_pixels(page)
    assert compute_iou(find_subject_mask(pixels), MAIN_MASK) > 0.8
    page.reload()
    wait_for_preview(page)
    np.testing.assert_array_equal(download_pixels(page), pixels)


def test_click_selects_another_subject(page):
    page.fill("#strength", "0")
    page.click("#edit-selection")
    scale = page.locator("#selection-canvas").bounding_box()["width"] / PIXELS.shape[1]
    x, y = find_torso_point(SECOND_MASK)
    page.click("#selection-canvas", position={"x": scale * x, "y": scale * y})
    page.click("#accept-selection")
    wait_for_preview(page)
    assert compute_iou(find_subject_mask(download_pixels(page)), SECOND_MASK) > 0.7


def test_missing_models_are_reported_on_page(browser_context, harmonizer, tmp_path):
    with serve_app(create_studio_app(harmonizer, Segmenter(tmp_path))) as url:
        page = browser_context.new_page()
        page.goto(url)
        choose_file(page, "cutout", encode_pixels(make_texture(), "JPEG"))
        expect(page.locator("#error")).to_contain_text("detr-resnet-50")
