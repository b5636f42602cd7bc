"""Placing and adjusting a cut-out in the studio, in headless Chromium."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from harmonize.studio.uploads import UploadCache
from shadeforge_core.errors import MissingFileError
from shadeforge_core.imaging.exr_io import encode_exr
from tests.support.browser import serve_command
from tests.support.photo_scenes import compute_max_error, make_cutout, make_texture
from tests.support.studio_page import (
    choose_file,
    download_pixels,
    drag_element,
    encode_pixels,
    get_placement,
    wait_for_preview,
)

CUTOUT_COLOR = (150, 100, 70)
BACKGROUND = make_texture(900, 1200, (50, 60, 70))


def find_changed_box(pixels):
    """Return the left, top, width and height of the pixels that differ from BACKGROUND."""
    rows, columns = np.nonzero((pixels != BACKGROUND).any(2))
    return columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)


def download_figure_color(page):
    pixels = download_pixels(page)
    left, top, width, height = find_changed_box(pixels)
    return pixels[top + 5 : top + height - 5, left + 5 : left + width - 5].mean((0, 1))


def capture_figure_color(page):
    x, y, width, height = map(
        page.locator("#box").bounding_box().get, ("x", "y", "width", "height")
    )
    clip = {"x": x + 9, "y": y + 9, "width": width - 18, "height": height - 18}
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=clip))))[..., :3].mean((0, 1))


@pytest.fixture
def page(empty_page):
    choose_file(empty_page, "background", encode_pixels(BACKGROUND))
    choose_file(empty_page, "cutout", encode_pixels(make_cutout(400, 100)))
    empty_page.uncheck("#shadow")
    wait_for_preview(empty_page)
    return empty_page


def test_download_has_dragged_position_and_size(page):
    initial = page.locator("#box").bounding_box()
    drag_element(page, "#box", -200, -60)
    drag_element(page, '[data-corner="1 1"]', -initial["width"] / 4, -initial["height"] / 4)
    stage, box = (page.locator(selector).bounding_box() for selector in ("#stage", "#box"))
    expected = [initial["x"] - 200, initial["y"] - 60, 0.75 * initial["height"]]
    assert [box["x"], box["y"], box["height"]] == pytest.approx(expected, abs=1.5)
    on_stage = np.array([box["x"] - stage["x"], box["y"] - stage["y"], box["width"], box["height"]])
    actual = find_changed_box(download_pixels(page))
    assert actual == pytest.approx(on_stage * 1200 / stage["width"], abs=3)


def test_preview_matches_download_and_compare_shows_input(page):
    color = download_figure_color(page)
    assert compute_max_error(color, CUTOUT_COLOR) > 10
    assert compute_max_error(capture_figure_color(page), color) < 3
    page.check("#compare")
    drag_element(page, "#divider", 300, 0)
    assert compute_max_error(capture_figure_color(page), CUTOUT_COLOR) < 3


def test_curve_changes_only_its_channel_on_figure_until_reset(page):
    initial_pixels, initial_color = download_pixels(page), download_figure_color(page)
    page.click("summary")
    page.select_option("#channel", "blue")
    drag_element(page, "#curves circle >> nth=1", 0, -30)
    change = download_figure_color(page) - initial_color
    assert change[2] > 15
    assert compute_max_error(change[:2], 0) < 0.1
    assert np.array_equal(download_pixels(page)[:200], BACKGROUND[:200])
    page.click("#reset-curves")
    assert np.array_equal(download_pixels(page), initial_pixels)


def test_sun_handle_rotates_light(page):
    initial_pixels = download_pixels(page)
    drag_element(page, "#sun-dial", 40, 0)
    expect(page.locator("#light-rotation")).to_have_value("90")
    assert compute_max_error(download_pixels(page), initial_pixels) > 2


def test_shadow_falls_away_from_sun_handle(page):
    left, _, width, _ = find_changed_box(download_pixels(page))
    page.check("#shadow")
    drag_element(page, "#sun-dial", 25, 0)
    darkening = (BACKGROUND.astype(int) - download_pixels(page)).sum((0, 2))
    assert darkening[:left].sum() > 3 * darkening[left + width + 1 :].sum() + 1000


def test_sun_handle_starts_at_sun_of_panorama(page):
    panorama = np.ones((8, 16, 3), np.float32)
    panorama[2, 3:5] = 500  # azimuth -90
    choose_file(page, "panorama", encode_exr(panorama), "sun.exr")
    expect(page.locator("#remove-panorama")).to_be_visible()
    assert float(page.get_attribute("#sun", "cx")) == pytest.approx(-38, abs=1)


def test_red_panorama_tints_figure_until_strength_is_zero(page):
    initial_red, initial_green, _ = download_figure_color(page)
    choose_file(page, "panorama", encode_exr(np.full((8, 16, 3), (4, 1, 1), np.float32)), "red.exr")
    expect(page.locator("#remove-panorama")).to_be_visible()
    red, green, _ = download_figure_color(page)
    assert red / green > 1.3 * initial_red / initial_green
    page.fill("#strength", "0")
    assert compute_max_error(download_figure_color(page), CUTOUT_COLOR) < 1.5


def test_number_fields_set_exact_placement(page):
    for name, value in (("#scale", "100"), ("#position-x", "300"), ("#position-y", "41")):
        page.fill(name, value)
        page.press(name, "Enter")
    assert find_changed_box(download_pixels(page)) == (300, 41, 99, 399)


def test_cutout_moves_under_divider_and_hints_are_visible(page):
    page.check("#compare")
    initial_x = get_placement(page)[0]
    drag_element(page, "#box", 80, 0)  # the divider starts at the center of the box
    assert get_placement(page)[0] > initial_x + 80
    expect(page.locator("#status")).to_contain_text("arrow keys")
    expect(page.locator("#status")).to_contain_text("wheel")


def test_reset_restores_all_adjustments_and_can_be_undone(page):
    page.check("#shadow")
    initial_pixels = download_pixels(page)
    page.fill("#strength", "0.5")
    page.click("summary")
    drag_element(page, "#curves circle >> nth=2", 0, -30)
    adjusted_pixels = download_pixels(page)
    page.click("#reset-adjustments")
    assert np.array_equal(download_pixels(page), initial_pixels)
    page.click("#undo")
    expect(page.locator("#strength")).to_have_value("0.5")
    assert np.array_equal(download_pixels(page), adjusted_pixels)


def test_scene_returns_after_navigating_back(page, url):
    drag_element(page, "#box", -100, 0)
    placement = get_placement(page)
    page.goto(f"{url}example/CREDITS.txt")
    page.go_back()
    wait_for_preview(page)
    assert get_placement(page) == placement


def test_command_serves_example_in_one_click(browser_context):
    with serve_command("studio") as (_, url):
        page = browser_context.new_page()
        page.goto(url)
        page.click("#example")
        wait_for_preview(page)
        expect(page.locator("#shadow")).to_be_checked()
        assert download_pixels(page).shape == (600, 900, 3)


def test_upload_cache_evicts_least_recently_used():
    cache = UploadCache("image", 4)
    keys = [cache.add(index) for index in range(4)]
    assert cache[keys[0]] == 0
    cache.add("newest")
    assert cache[keys[0]] == 0
    with pytest.raises(MissingFileError):
        cache[keys[1]]
