"""Synthetic panoramas and ground, and a driver for the annotation page."""

import numpy as np
from playwright.sync_api import expect

from assets_manifest.schema import Ground, GroundPolygon
from datagen.geometry.equirect import compute_pixel_angles
from datagen.geometry.ground import build_ground_shape, is_on_ground
from shadeforge_core.imaging.exr_io import encode_exr

FIRST_ID = "alley_1k"


def encode_yard_panorama(seed, width=512):
    """Return the EXR of a gravel yard, with a red wall 3 m away from azimuth 30 to 90."""
    azimuth, elevation = compute_pixel_angles(width)
    noise = np.random.default_rng(seed).uniform(0.8, 1.2, (width // 2, width, 1))
    pixels = np.where(elevation[..., None] < 0, noise * [0.2, 0.19, 0.17], [0.6, 0.8, 1.2])
    pixels[(abs(azimuth - 60) < 30) & (abs(elevation) < 25)] = [0.4, 0.06, 0.04]
    return encode_exr(pixels.astype(np.float32))


def make_box(left, right, top=-8, bottom=-40):
    return ((left, top), (right, top), (right, bottom), (left, bottom))


def save_ground(library, *outlines, state="edited"):
    polygons = tuple(GroundPolygon(outline=outline) for outline in outlines)
    ground = Ground(state=state, polygons=polygons)
    ground.save(library.get_ground_path(FIRST_ID))
    return ground


def sample_ground(library, *points):
    """Return whether each (azimuth, elevation) is on the stored ground of the first panorama."""
    shape = build_ground_shape(library.load_ground(FIRST_ID).polygons)
    return is_on_ground(shape, *np.transpose(points)).tolist()


class AnnotationWindow:
    """Points are (azimuth, elevation) in degrees."""

    def __init__(self, page, url):
        self.page = page
        self.center_azimuth_deg = 0
        self.save_status = page.locator("#save-status")
        self.failure_banner = page.locator("#failure")
        page.goto(url)
        self.wait_until_saved()
        self._stage_box = page.locator("#overlay").bounding_box()

    def wait_until_saved(self, panorama_id=FIRST_ID, state=None):
        expect(self.page.locator("body")).to_have_attribute("data-drawn", panorama_id)
        if state:
            expect(self.page.locator("#state")).to_have_text(state)
        expect(self.save_status).to_have_text("Saved")

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def move_pointer(self, point):
        self.page.mouse.move(*self._to_pixels(*point))

    def click_points(self, *points):
        for point in points:
            self.page.mouse.click(*self._to_pixels(*point))

    def drag_pointer(self, start, *points):
        self.move_pointer(start)
        self.page.mouse.down()
        for point in points:
            self.move_pointer(point)
        self.page.mouse.up()

    def pan_to_seam(self):
        self.drag_pointer((90, 20), (-90, 20))
        self.center_azimuth_deg = 180

    def draw_outline(self, tool_key, vertices):
        self.press_keys(tool_key)
        self.click_points(*vertices)
        self.press_keys("Enter")

    def _to_pixels(self, azimuth, elevation):
        box = self._stage_box
        scale = box["width"] / 360
        x = box["x"] + (azimuth - self.center_azimuth_deg + 180) * scale
        return x, box["y"] + box["height"] / 2 - elevation * scale
