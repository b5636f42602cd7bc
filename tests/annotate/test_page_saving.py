"""The page with concurrent windows, outages and rejected edits, in headless Chromium."""

import random
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Error, expect

from tests.support.annotation import FIRST_ID, make_box, sample_ground, save_ground
from tests.support.browser import serve_command

BAND = make_box(-150, 150, -5, -50)
LEFT_HOLE, RIGHT_HOLE = make_box(-70, -50, -15, -30), make_box(50, 70, -15, -30)
LEFT_POINT, RIGHT_POINT = (-60, -20), (60, -20)


@pytest.fixture(autouse=True)
def initial_ground(library):
    return save_ground(library, BAND)


@pytest.fixture
def offline_window(window_factory, server_factory):
    with server_factory() as url:
        return window_factory(url)


@pytest.fixture
def conflicted_window(window_factory, url):
    """Another window has cut azimuths -70 to -50, and this one tries to cut -60 to -30."""
    first, second = window_factory(url), window_factory(url)
    first.draw_outline("c", LEFT_HOLE)
    first.wait_until_saved()
    second.draw_outline("c", make_box(-60, -30, -15, -30))
    expect(second.failure_banner).to_contain_text("changed elsewhere")
    return second


def get_port(window):
    return urlsplit(window.page.url).port


def test_drag_that_focuses_stale_window_keeps_other_edit(window_factory, url, library):
    first, second = window_factory(url), window_factory(url)
    second.draw_outline("c", LEFT_HOLE)
    second.wait_until_saved()
    first.move_pointer((150, -50))
    first.page.mouse.down()
    with first.page.expect_response(f"**/{FIRST_ID}") as refresh:
        first.page.evaluate("dispatchEvent(new Event('focus'))")
    refresh.value.body()
    first.move_pointer((175, -50))
    first.page.mouse.up()
    first.wait_until_saved()
    assert sample_ground(library, LEFT_POINT, (165, -47)) == [0, 1]


def test_undo_keeps_edit_of_other_window(window_factory, url, library):
    first, second = window_factory(url), window_factory(url)
    for window, hole in ((first, LEFT_HOLE), (second, RIGHT_HOLE)):
        window.draw_outline("c", hole)
        window.wait_until_saved()
    first.press_keys("Control+z")
    first.wait_until_saved()
    assert sample_ground(library, LEFT_POINT, RIGHT_POINT) == [1, 0]


def test_conflict_can_be_resolved_with_own_version(conflicted_window, library):
    expect(conflicted_window.save_status).to_have_text("Not saved")
    conflicted_window.page.click("#overwrite")
    conflicted_window.wait_until_saved()
    assert sample_ground(library, (-65, -20), (-40, -20)) == [1, 0]


def test_discarded_edit_can_be_restored_with_undo(conflicted_window, library):
    conflicted_window.page.click("#discard")
    conflicted_window.wait_until_saved()
    assert sample_ground(library, (-65, -20), (-40, -20)) == [0, 1]
    conflicted_window.press_keys("Control+z")
    conflicted_window.wait_until_saved()
    assert sample_ground(library, (-65, -20), (-40, -20)) == [1, 0]


def test_conflict_stays_visible_after_delay_and_navigation(conflicted_window):
    conflicted_window.page.clock.install()
    conflicted_window.press_keys("ArrowRight")
    expect(conflicted_window.page.locator("#name")).to_have_text("beach_1k")
    conflicted_window.page.clock.fast_forward(60_000)
    expect(conflicted_window.failure_banner).to_contain_text(FIRST_ID)
    expect(conflicted_window.failure_banner).to_be_visible()
    expect(conflicted_window.save_status).to_have_text("Not saved")


def test_rejected_edit_is_shown_until_it_can_be_saved(window_factory, url, library, initial_ground):
    window = window_factory(url)
    library.get_ground_path(FIRST_ID).write_text("<<<<<<< HEAD")
    window.draw_outline("c", LEFT_HOLE)
    expect(window.failure_banner).to_contain_text(f"{FIRST_ID}.json")
    expect(window.save_status).to_have_text("Not saved")
    initial_ground.save(library.get_ground_path(FIRST_ID))
    window.wait_until_saved()
    expect(window.failure_banner).to_be_hidden()
    assert sample_ground(library, LEFT_POINT) == [0]


def test_offline_edits_are_saved_when_server_returns(offline_window, server_factory, library):
    offline_window.draw_outline("c", LEFT_HOLE)
    offline_window.draw_outline("c", RIGHT_HOLE)
    offline_window.press_keys(".", "v")
    offline_window.drag_pointer((150, -50), (175, -50))
    offline_window.press_keys("Enter")
    expect(offline_window.save_status).to_contain_text("Not saved yet")
    with server_factory(get_port(offline_window)):
        offline_window.wait_until_saved("beach_1k")
    assert sample_ground(library, LEFT_POINT, (0, -20), RIGHT_POINT, (165, -47)) == [0, 1, 0, 1]
    assert library.load_ground(FIRST_ID).camera_height_m == 1.5
    assert library.load_ground(FIRST_ID).state == "accepted"


def test_unsaved_edit_survives_reload(window_factory, url, library):
    window = window_factory(url)
    window.page.route(f"**/{FIRST_ID}", lambda route: route.abort())
    window.page.on("dialog", lambda dialog: dialog.accept())
    window.draw_outline("c", LEFT_HOLE)
    window.page.reload()
    expect(window.save_status).to_contain_text("Not saved yet")
    window.page.unroute_all()
    window.wait_until_saved()
    assert sample_ground(library, LEFT_POINT) == [0]


def test_panorama_opened_offline_loads_when_server_returns(offline_window, server_factory):
    offline_window.press_keys("ArrowRight")
    expect(offline_window.page.locator("#error")).to_contain_text("No response")
    with server_factory(get_port(offline_window)):
        expect(offline_window.page.locator("#error")).to_be_hidden()
        expect(offline_window.page.locator("figcaption").first).to_be_visible()


def test_two_windows_lose_no_edit_when_server_is_killed(window_factory, library):
    """The server gets SIGKILL at random times, and some responses to stored edits are dropped."""
    rng, network_rng = random.Random(0), random.Random(1)
    edits = [(key, azimuth) for key in "ac" for azimuth in range(-125, 126, 36)]
    rng.shuffle(edits)
    elevations = {"a": 30, "c": -25}

    def drop_some_responses(route):
        try:
            response = route.fetch()
        except Error:
            return route.abort()
        is_dropped = route.request.method == "PUT" and network_rng.random() < 0.2
        return route.abort() if is_dropped else route.fulfill(response=response)

    with ExitStack() as stack:
        process, url = stack.enter_context(serve_command("annotate", library.directory))
        windows = [window_factory(url), window_factory(url)]
        for window in windows:
            window.page.route(f"**/{FIRST_ID}", drop_some_responses)
        for start in range(0, len(edits), 8):
            kill_timer = threading.Timer(rng.uniform(0, 1.5), process.kill)
            kill_timer.start()
            for key, azimuth in edits[start : start + 8]:
                window, elevation = rng.choice(windows), elevations[key]
                window.draw_outline(
                    key, make_box(azimuth - 8, azimuth + 8, elevation + 8, elevation - 8)
                )
                if window.save_status.text_content() == "Saved":
                    assert sample_ground(library, (azimuth, elevation)) == [key == "a"]
            kill_timer.join()
            process.wait()
            restarted = serve_command("annotate", library.directory, port=urlsplit(url).port)
            process, _ = stack.enter_context(restarted)
        for window in windows:
            window.wait_until_saved()
            window.page.unroute_all(behavior="wait")

    centers = [(azimuth, elevations[key]) for key, azimuth in edits]
    assert sample_ground(library, *centers) == [key == "a" for key, _ in edits]
    gaps = [(azimuth + 18, elevation) for azimuth, elevation in centers]
    assert sample_ground(library, *gaps) == [key == "c" for key, _ in edits]
