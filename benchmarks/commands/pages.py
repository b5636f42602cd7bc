"""Times the actions of the annotation page and the studio in headless Chromium.

An action lasts from the start of its input until the page has shown and saved the result. That
includes Playwright's own latency, which the first row of each page shows.
"""

import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

Timings = Iterator[tuple[str, float]]
"""Each action's name and duration in milliseconds."""

TIMEOUT_MS = 300_000
REPEAT_COUNT, DRAG_STEP_COUNT = 3, 20
ANNOTATION_IDLE_JS = """document.body?.dataset.drawn === (location.hash.slice(1) || null)
    && /^(Saved|Editing)/.test(document.getElementById("save-status").textContent)
    && !document.getElementById("toast").textContent.startsWith("Looking")"""
STUDIO_IDLE_JS = """!document.querySelector('#tasks > *, [aria-busy="true"]')
    && [...document.images].every((image) => image.complete)"""


class ActionTimer:
    def __init__(self, page: Page, idle_js: str) -> None:
        self.page, self._idle_js = page, idle_js

    def measure_ms(self, action: Callable[[], object], condition_js: str = "true") -> float:
        """Run `action`, and wait until `condition_js` holds and the page is idle."""
        start_s = time.perf_counter()
        action()
        self.page.wait_for_function(f"() => ({condition_js}) && ({self._idle_js})")
        duration_ms = 1000 * (time.perf_counter() - start_s)
        if self.page.is_visible("#error"):
            raise SystemExit(self.page.inner_text("#error"))
        return duration_ms

    def measure_median_ms(self, action: Callable[[], object], count: int = REPEAT_COUNT) -> float:
        return median(self.measure_ms(action) for _ in range(count))

    def measure_key_ms(self, key: str) -> float:
        return self.measure_median_ms(lambda: self.page.keyboard.press(key))

    def measure_click_ms(self, selector: str, x: float = 0.5, y: float = 0.5) -> float:
        position = self.locate_point(selector, x, y)
        return self.measure_ms(lambda: self.page.mouse.click(*position))

    def measure_drag_ms(self, selector: str, x: float = 0.5, y: float = 0.5) -> float:
        """Return the median time from one step of the pointer to its result."""
        left, top = self.locate_point(selector, x, y)
        self.measure_ms(lambda: (self.page.mouse.move(left, top), self.page.mouse.down()))
        offsets = cycle((4, 8, 12, 16, 12, 8))
        duration_ms = self.measure_median_ms(
            lambda: self.page.mouse.move(left + next(offsets), top), DRAG_STEP_COUNT
        )
        self.measure_ms(self.page.mouse.up)
        return duration_ms

    def locate_point(self, selector: str, x: float, y: float) -> tuple[float, float]:
        """Return the page coordinates of the fractions `x` and `y` of an element."""
        element = self.page.locator(selector).first
        element.scroll_into_view_if_needed()
        box = element.bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]


@contextmanager
def open_page(idle_js: str, *args: object) -> Iterator[tuple[ActionTimer, str]]:
    """Start the command `args`, and yield a timer on a blank page and the server's address."""
    command = [sys.executable, "-m", "shadeforge", *map(str, args), "--port", "0", "--no-browser"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-gpu"]
            )
            page = browser.new_page(viewport={"width": 1440, "height": 860})
            page.set_default_timeout(TIMEOUT_MS)
            yield ActionTimer(page, idle_js), url
        finally:
            server.send_signal(signal.SIGINT)


def measure_annotation_page(directory: Path) -> Timings:
    """Review the library of `directory`, whose ground and previews `annotate --auto` wrote."""
    shutil.rmtree(library := directory / "reviewed", ignore_errors=True)
    shutil.copytree(directory / "library", library, ignore=shutil.ignore_patterns("prepared"))
    with open_page(ANNOTATION_IDLE_JS, "annotate", library) as (timer, url):
        page = timer.page
        open_ms = timer.measure_ms(lambda: page.goto(url))
        yield "a key without effect", timer.measure_key_ms("q")
        yield "open", open_ms
        yield "reload", timer.measure_ms(page.reload)
        yield "propose, the first time", timer.measure_ms(lambda: page.keyboard.press("p"))
        for name, key in {
            "propose": "p",
            "next": "ArrowRight",
            "accept": "Enter",
            "camera height": ".",
            "undo": "Control+z",
            "redo": "Control+y",
            "exposure": "]",
            "zoom": "+",
            "fit": "f",
        }.items():
            yield name, timer.measure_key_ms(key)
        yield "lighting class", max(timer.measure_key_ms(key) for key in "12")
        for name, key in (("add", "a"), ("cut", "c")):
            page.keyboard.press(key)
            for corner in ((0.3, 0.7), (0.5, 0.7), (0.4, 0.8)):
                corner_ms = timer.measure_click_ms("#overlay", *corner)
            yield f"{name} a corner", corner_ms
            yield f"{name} an outline", timer.measure_ms(lambda: page.keyboard.press("Enter"))
        page.keyboard.press("v")
        yield "drag", timer.measure_drag_ms("#overlay", 0.3, 0.7)
        yield "no ground", timer.measure_key_ms("n")
        yield "search", timer.measure_ms(lambda: page.fill("#search", "b"))


def measure_studio(directory: Path) -> Timings:
    """Move the person of the photo in `directory` onto a background of the same size."""
    photo_path, panorama_path = directory / "photo/photo.jpg", directory / "wide/wide.hdr"
    with open_page(STUDIO_IDLE_JS, "studio") as (timer, url):
        page = timer.page

        def measure_upload_ms(selector: str, path: Path) -> float:
            is_stored_js = f"!document.getElementById('remove-{selector[1:]}').hidden"
            return timer.measure_ms(lambda: page.set_input_files(selector, path), is_stored_js)

        def undo_change() -> None:
            with page.expect_response("**/preview"):  # the page is briefly idle before that
                page.click("#undo")

        def download_result() -> None:
            with page.expect_download():
                page.click("#download")

        open_ms = timer.measure_ms(lambda: page.goto(url))
        yield "a key without effect", timer.measure_key_ms("q")
        yield "open", open_ms
        yield "add a background", measure_upload_ms("#background", photo_path)
        yield "add a photo, and cut out its person", measure_upload_ms("#cutout", photo_path)
        timer.measure_ms(lambda: (page.fill("#scale", "70"), page.keyboard.press("Enter")))
        yield "drag, with the shadow", timer.measure_drag_ms("#box")
        yield "scale", timer.measure_drag_ms("#box [data-corner]")
        yield "move the sun", timer.measure_drag_ms("#sun")
        yield "strength", timer.measure_click_ms("#strength", 0.7)
        yield "shadow darkness", timer.measure_click_ms("#shadow-density", 0.8)
        yield "restraint", timer.measure_click_ms("#restraint")
        yield "compare", timer.measure_click_ms("#compare")
        page.click("summary")
        yield "drag a curve", timer.measure_drag_ms("#curves circle >> nth=2")
        yield "undo", timer.measure_ms(undo_change)
        yield "add a panorama", measure_upload_ms("#panorama", panorama_path)
        timer.measure_click_ms("#compare")
        yield "drag, with a panorama", timer.measure_drag_ms("#box")
        for extension in ("jpg", "png"):
            page.select_option("#format", extension)
            yield f"download a .{extension}", timer.measure_ms(download_result)
        is_restored_js = "!document.getElementById('result').hidden"
        yield "reload", timer.measure_ms(page.reload, is_restored_js)
        yield "open the selection", timer.measure_click_ms("#edit-selection")
        clicks_ms = [timer.measure_click_ms("#selection-canvas", x) for x in (0.8, 0.1, 0.43)]
        yield "click a subject", median(clicks_ms)
        yield "accept the selection", timer.measure_click_ms("#accept-selection")


PAGES = {
    "annotation page": ("8 panoramas; 500", measure_annotation_page),
    "studio": ("0.3 megapixels and a 1k panorama; 120 and 16k", measure_studio),
}
"""By name: the small and the large input, and the function that measures the page."""
