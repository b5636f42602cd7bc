"""Drawing, reviewing and viewing on the annotation page, in headless Chromium."""

import io
import re

import numpy as np
import pytest
import requests
import shapely
from PIL import Image
from playwright.sync_api import expect

import shadeforge
from annotate.proposals import propose_missing_ground
from assets_manifest.library import Library
from datagen.geometry.ground import build_ground_shape
from datagen.ingest.builtin import add_figures
from tests.support.annotation import (
    FIRST_ID,
    encode_yard_panorama,
    make_box,
    sample_ground,
    save_ground,
)

BOX = make_box(-40, 40)
# The far edge has a peak on the seam, between two vertices at -20 degrees.
SURROUNDING_RING = ((-180, -6), (-150, -20), (150, -20), (180, -6), (180, -45), (-180, -45))
GREEN_LEVEL_JS = (
    "document.getElementById('image').getContext('2d').getImageData(9, 300, 1, 1).data[1]"
)


def compute_ground_area(library):
    shape = build_ground_shape(library.load_ground(FIRST_ID).polygons)
    return shape.intersection(shapely.box(-180, -90, 180, 90)).area


def load_lighting(library):
    return Library(library.directory).panoramas[FIRST_ID].lighting


@pytest.fixture
def window(window_factory, url):
    return window_factory(url)


@pytest.fixture
def box_window(window_factory, url, library):
    save_ground(library, BOX)
    return window_factory(url)


@pytest.mark.usefixtures("require_blender")
def test_tuples_stand_on_ground_drawn_across_seam(window, library, run_cli, tmp_path):
    window.pan_to_seam()
    window.draw_outline("a", make_box(120, 240, -10, -35))
    window.draw_outline("a", make_box(60, 110, -10, -35))
    window.press_keys("Control+z")
    window.draw_outline("c", make_box(125, 145, -12, -33))
    window.wait_until_saved(state="Edited")
    window.page.reload()
    window.wait_until_saved(state="Edited")
    (polygon,) = library.load_ground(FIRST_ID).polygons
    assert np.ptp(polygon.outline, axis=0) == pytest.approx([120, 25], abs=1)
    assert sample_ground(library, (179, -20), (-179, -20), (135, -20), (90, -20)) == [1, 1, 0, 0]

    add_figures(library, 1)
    dataset = tmp_path / "dataset"
    options = ("--size", "64x48", "--samples", 1, "--poses", 1, "--engine", "cycles")
    assert run_cli("plan", library.directory, dataset, *options).exit_code == 0
    assert run_cli("render", dataset, "--device", "cpu", "--workers", 1).exit_code == 0
    tuples = shadeforge.open_dataset(dataset).tuples("train")
    samples = [tuples[index % len(tuples)] for index in range(24)]
    assert {sample.panorama for sample in samples} == {FIRST_ID}
    assert {round(sample.foot_azimuth_deg) % 360 for sample in samples} == {180, 225}
    assert all(-35 < sample.foot_elevation_deg < -10 for sample in samples)


def test_review_keys_advance_and_undo_returns(window_factory, url, library):
    propose_missing_ground(library, method="colour")
    proposal = library.load_ground(FIRST_ID)
    window = window_factory(url)
    window.press_keys("Enter")
    window.wait_until_saved("beach_1k")
    window.press_keys("n")
    window.wait_until_saved("court_1k")
    expect(window.page.locator("#count")).to_have_text("2 of 3 reviewed")
    assert library.load_ground(FIRST_ID) == proposal.replace(state="accepted")
    assert library.load_ground("beach_1k").polygons == ()
    window.press_keys("Control+z")
    window.wait_until_saved("beach_1k", "Proposed")
    assert library.load_ground("beach_1k").polygons
    window.press_keys("Control+Shift+z")
    window.wait_until_saved("beach_1k", "No ground")


def test_lasso_adds_ground_and_undo_removes_annotation(window, library):
    window.press_keys("a")
    window.drag_pointer(*BOX)
    window.wait_until_saved(state="Edited")
    assert sample_ground(library, (0, -20), (50, -20)) == [1, 0]
    window.press_keys("Control+z")
    window.wait_until_saved(state="Not marked")
    assert library.load_ground(FIRST_ID) is None


def test_drag_moves_vertex_and_splits_edge(box_window, library):
    box_window.drag_pointer((40, -40), (90, -40))
    box_window.drag_pointer((-40, -24), (-90, -24))
    box_window.wait_until_saved()
    assert sample_ground(library, (70, -37), (-70, -24), (-70, -10)) == [1, 1, 0]


def test_delete_removes_polygon_under_pointer_but_ignores_edge_handle(box_window, library):
    box_window.move_pointer((0, -9))
    box_window.press_keys("Delete")
    box_window.wait_until_saved()
    assert library.load_ground(FIRST_ID).polygons[0].outline == BOX
    box_window.move_pointer((0, -20))
    box_window.press_keys("Delete")
    box_window.wait_until_saved()
    assert library.load_ground(FIRST_ID).polygons == ()


def test_propose_key_stores_proposal(window, library):
    window.press_keys("p")
    window.wait_until_saved(state="Proposed")
    assert sample_ground(library, (-90, -15), (60, -15)) == [1, 0]


def test_camera_height_changes_distances_and_keeps_review_state(window_factory, url, library):
    accepted = save_ground(library, BOX, state="accepted")
    window = window_factory(f"{url}#{FIRST_ID}")
    window.press_keys(".")
    window.wait_until_saved()
    assert library.load_ground(FIRST_ID) == accepted.replace(camera_height_m=1.5)
    window.move_pointer((0, -20))
    expect(window.page.locator("figcaption").first).to_contain_text("4.1 m")  # 1.5 / tan 20°


def test_digit_key_sets_lighting_class(window, library):
    window.press_keys("4")
    window.wait_until_saved()
    assert load_lighting(library) == "night"


def test_shortcuts_work_after_escape_closes_lighting_list(box_window, library):
    box_window.page.click("#lighting")
    box_window.press_keys("Escape", "n")
    box_window.wait_until_saved("beach_1k")
    assert load_lighting(library) == "cloudy"
    assert library.load_ground(FIRST_ID).polygons == ()


def test_deleting_seam_vertex_removes_only_its_triangle(window_factory, url, library):
    save_ground(library, SURROUNDING_RING)
    window = window_factory(url)
    window.pan_to_seam()
    window.move_pointer((180, -6))
    window.press_keys("Delete")
    window.wait_until_saved()
    assert compute_ground_area(library) == pytest.approx(360 * 25)


def test_deleting_seam_vertex_of_band_keeps_ground(window_factory, url, library):
    save_ground(library, make_box(-180, 180))
    window = window_factory(url)
    window.pan_to_seam()
    window.move_pointer((180, -40))
    window.press_keys("Delete")
    window.wait_until_saved()
    assert compute_ground_area(library) == pytest.approx(360 * 32)


@pytest.mark.parametrize("azimuth", [165, 195])
def test_dragging_seam_vertex_moves_only_its_triangle(window_factory, url, library, azimuth):
    save_ground(library, SURROUNDING_RING)
    window = window_factory(url)
    window.pan_to_seam()
    window.drag_pointer((180, -6), (azimuth, 0))
    window.wait_until_saved()
    assert compute_ground_area(library) == pytest.approx(360 * 25 + 60 * 20 / 2, abs=20)
    assert sample_ground(library, (azimuth, -2), (360 - azimuth, -10)) == [1, 0]


def test_clicks_on_both_sides_of_seam_join_across_it(window, library):
    window.draw_outline("a", make_box(165, -165))
    window.wait_until_saved(state="Edited")
    assert compute_ground_area(library) == pytest.approx(30 * 32, rel=0.05)
    assert sample_ground(library, (180, -20)) == [1]


def test_enter_after_lasso_does_not_accept_until_second_press(window, library):
    window.press_keys("a")
    window.drag_pointer(*BOX)
    window.press_keys("Enter")
    window.wait_until_saved()
    assert library.load_ground(FIRST_ID).state == "edited"
    window.press_keys("Enter")
    window.wait_until_saved("beach_1k")
    assert library.load_ground(FIRST_ID).state == "accepted"


def test_navigation_keeps_unfinished_outline(window, library):
    window.press_keys("a")
    window.click_points(*BOX[:2])
    window.press_keys("ArrowRight", "n", "v", "Enter")
    window.page.click("a[title=court_1k]")
    expect(window.save_status).to_have_text("Editing…")
    window.click_points(*BOX[2:])
    window.press_keys("Enter")
    window.wait_until_saved(state="Edited")
    assert compute_ground_area(library) == pytest.approx(80 * 32, rel=0.05)


def test_arrow_key_on_slider_changes_only_exposure(window):
    window.page.focus("#exposure")
    window.press_keys("ArrowRight")
    expect(window.page.locator("#exposure-value")).to_have_text("+0.5")
    assert window.page.url.endswith(FIRST_ID)


def test_exposure_brightens_preview_and_is_remembered(window):
    expect(window.page.locator("label:has(#exposure)")).to_contain_text("preview only")
    initial_level = window.page.evaluate(GREEN_LEVEL_JS)
    window.press_keys("]", "]")
    window.page.wait_for_function(f"level => {GREEN_LEVEL_JS} > 1.15 * level", arg=initial_level)
    window.press_keys("ArrowRight")
    window.wait_until_saved("beach_1k")
    window.page.reload()
    window.wait_until_saved("beach_1k")
    expect(window.page.locator("#exposure-value")).to_have_text("+1")


def test_figures_stand_on_ground_that_starts_far_away(window_factory, url, library):
    far_deg, near_deg = -np.degrees(np.arctan2(1.4, [11, 5.8]))
    save_ground(library, make_box(-60, 20, far_deg, near_deg))
    captions = window_factory(url).page.locator("figcaption").all_text_contents()
    assert all(re.fullmatch(r"\d · (5\.[89]|[67]\.\d) m", caption) for caption in captions[1:])


def test_figure_is_drawn_at_true_height(window):
    window.move_pointer((-90, -np.degrees(np.arctan(1.4 / 4))))
    expect(window.page.locator("figcaption").first).to_contain_text("4.0 m · not marked")
    width, pixels = window.page.locator("#views canvas").first.evaluate(
        "view => [view.width, "
        "[...view.getContext('2d').getImageData(view.width / 2 - 15, 0, 30, view.height).data]]"
    )
    red, green = np.reshape(pixels, (-1, 30, 4)).transpose(2, 0, 1)[:2]
    focal_px = width / 2 / np.tan(np.radians(30))
    assert (red - green > 60).any(axis=1).sum() == pytest.approx(focal_px * 1.75 / 4, abs=4)


def test_zoom_keeps_pointer_azimuth_and_loads_detail(window_factory, url, library):
    panorama = library.panoramas[FIRST_ID]
    library.get_source_path(panorama).write_bytes(encode_yard_panorama(0, 2400))
    library.save_assets([panorama.replace(width_px=2400, sha256="0" * 64)])
    window = window_factory(url)
    window.move_pointer((-90, -20))
    with window.page.expect_response("**/detail.jpg") as detail:
        window.page.mouse.wheel(0, -600)
    assert Image.open(io.BytesIO(requests.get(detail.value.url).content)).width == 2400
    expect(window.page.locator("#pointer")).to_contain_text(re.compile(r"-(90\.[0-4]|89\.[6-9])°"))


def test_missing_file_is_reported_as_text_and_cannot_be_reviewed(window_factory, url, library):
    library.save_assets([library.panoramas[FIRST_ID].replace(file="<b>gone.exr", sha256="0" * 64)])
    window = window_factory(url)
    expect(window.page.locator("#error")).to_contain_text("<b>gone.exr")
    window.press_keys("n", "ArrowRight")
    window.wait_until_saved("beach_1k", "Not marked")
    assert library.load_ground(FIRST_ID) is None
