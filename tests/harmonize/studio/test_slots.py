"""Which slot each of the studio's files fills, and what the page says about the others."""

import numpy as np
import pytest
from playwright.sync_api import expect

from harmonize.photos.segmentation import Segmenter
from harmonize.studio.server import create_studio_app
from shadeforge_core.imaging.exr_io import encode_exr
from tests.support.browser import serve_app
from tests.support.photo_scenes import FIGURE_BOX, make_composite, make_cutout, make_texture
from tests.support.studio_page import (
    choose_file,
    download_pixels,
    drop_files,
    encode_pixels,
    get_file_name,
    get_placement,
    wait_for_preview,
)

COMPOSITE, MASK = make_composite((40, 50, 60))
BACKGROUND = make_texture(color=(20, 20, 90), seed=1)


@pytest.fixture
def page(empty_page):
    drop_files(
        empty_page, {"a.png": encode_pixels(BACKGROUND), "b.png": encode_pixels(make_cutout())}
    )
    wait_for_preview(empty_page)
    return empty_page


def find_changed_pixels(page, original):
    page.uncheck("#shadow")
    wait_for_preview(page)
    return (download_pixels(page) != original).any(2)


@pytest.mark.parametrize("mask_role", [None, "mask", "cutout"])
def test_composite_with_mask_is_relit_in_place(empty_page, mask_role):
    drop_files(empty_page, {"composite.png": encode_pixels(COMPOSITE)})
    expect(get_file_name(empty_page, "background")).to_have_text("composite.png")
    if mask_role:
        choose_file(empty_page, mask_role, encode_pixels(MASK))
    else:
        drop_files(empty_page, {"mask.png": encode_pixels(MASK)})
    np.testing.assert_array_equal(find_changed_pixels(empty_page, COMPOSITE), MASK > 0)


def test_jpeg_with_mask_is_pasted_on_background(page):
    drop_files(page, {"m.png": encode_pixels(MASK), "photo.jpg": encode_pixels(COMPOSITE, "JPEG")})
    expect(get_file_name(page, "mask")).to_have_text("m.png")
    np.testing.assert_array_equal(find_changed_pixels(page, BACKGROUND), MASK > 0)


def test_cutout_of_background_size_starts_in_place(page):
    choose_file(page, "cutout", encode_pixels(np.dstack([COMPOSITE, MASK])), "layer.png")
    expect(get_file_name(page, "cutout")).to_have_text("layer.png")
    wait_for_preview(page)
    assert get_placement(page) == [FIGURE_BOX[1].start, FIGURE_BOX[0].start, 100]


@pytest.mark.parametrize("role", ["background", "cutout"])
def test_panorama_goes_to_light_slot(page, role):
    choose_file(page, role, encode_exr(np.ones((8, 16, 3), np.float32)), "sky.exr")
    expect(get_file_name(page, "panorama")).to_have_text("sky.exr")


def test_each_dropped_file_is_handled_by_itself(empty_page):
    cutout, background = (encode_pixels(image, "TIFF") for image in (make_cutout(), BACKGROUND))
    drop_files(empty_page, {"<b>notes.png": b"123", "figure.tif": cutout, "view.tif": background})
    wait_for_preview(empty_page)
    expect(get_file_name(empty_page, "cutout")).to_have_text("figure.tif")
    expect(empty_page.locator("#error")).to_contain_text("<b>notes.png")


def test_dropped_directory_is_named(empty_page, tmp_path):
    session = empty_page.context.new_cdp_session(empty_page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send(
            "Input.dispatchDragEvent", {"type": event_type, "x": 99, "y": 99, "data": data}
        )
    expect(empty_page.locator("#error")).to_contain_text(f"{tmp_path.name} is a directory")


def test_slow_upload_shows_progress_and_loses_to_later_one(page):
    held_routes = []
    page.route("**/uploads?name=slow.png", lambda route: held_routes.append(route))
    choose_file(page, "background", encode_pixels(make_texture(50, 60)), "slow.png")
    expect(page.locator("#tasks progress")).to_be_visible()
    drop_files(page, {"fast.png": encode_pixels(make_texture(70, 80))})
    expect(get_file_name(page, "background")).to_have_text("fast.png")
    held_routes[0].continue_()
    wait_for_preview(page)
    assert download_pixels(page).shape == (70, 80, 3)


def test_download_is_named_after_scene_at_click(page):
    held_routes = []
    page.route("**/download?*", lambda route: held_routes.append(route))
    page.click("#download")
    choose_file(page, "background", encode_pixels(make_texture()), "next.png")
    expect(get_file_name(page, "background")).to_have_text("next.png")
    with page.expect_download() as download:
        held_routes[0].continue_()
    assert download.value.suggested_filename == "a-harmonized.png"


def test_restarted_server_asks_for_files_and_keeps_settings(browser_context, harmonizer):
    page = browser_context.new_page()
    files = {"a.png": encode_pixels(BACKGROUND), "b.png": encode_pixels(make_cutout())}
    with serve_app(create_studio_app(harmonizer, Segmenter())) as url:
        page.goto(url)
        drop_files(page, files)
        wait_for_preview(page)
        page.press("#box", "Shift+ArrowLeft")
        wait_for_preview(page)
        placement = get_placement(page)
    with serve_app(create_studio_app(harmonizer, Segmenter()), int(url.split(":")[2].strip("/"))):
        page.reload()
        expect(page.locator("#error")).to_contain_text("no longer has a.png, b.png")
        drop_files(page, files)
        wait_for_preview(page)
        assert get_placement(page) == placement
