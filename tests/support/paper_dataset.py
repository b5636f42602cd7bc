"""Fixtures of a small `--preset paper` dataset with known lighting. Import them in a conftest."""

import shutil

import numpy as np
import pytest

from assets_manifest.library import Library
from assets_manifest.schema import Ground, GroundPolygon
from datagen.dataset.config import PRESETS
from datagen.dataset.planner import plan_dataset
from datagen.ingest.add import add_assets
from datagen.rendering.renderer import render_dataset
from shadeforge_core.imaging.exr_io import encode_exr
from tests.support import skies

# With a gap, so that a view's ground mask reveals its yaw.
GROUND_POLYGON = GroundPolygon(outline=((-170, 0), (150, 0), (150, -90), (-170, -90)))
SUN_COLUMN = 80  # halfway between two of the eight yaw steps


def make_compass_panorama(sun_irradiance):
    """Red and green encode the azimuth. The sun is blue, and bright enough to clip."""
    azimuth = 2 * np.pi * (np.arange(skies.WIDTH_PX) + 0.5) / skies.WIDTH_PX
    colors = 0.1 * np.dstack([1.1 + np.cos(azimuth), 1.1 + np.sin(azimuth), 0 * azimuth])
    panorama = skies.make_uniform_sky(0.0) + colors
    return skies.add_sun(panorama, SUN_COLUMN, 44, (0, 0, sun_irradiance)).astype(np.float32)


def format_ellipsoid_obj(radius_m, step_count=24):
    polar, azimuth = np.meshgrid(*(np.linspace(0, end * np.pi, step_count) for end in (1, 2)))
    radii = radius_m * np.sin(polar)
    vertices = np.dstack([radii * np.cos(azimuth), 0.9 * np.cos(polar), radii * np.sin(azimuth)])
    corners = (1 + np.arange(step_count**2).reshape(step_count, step_count))[:-1, :-1].ravel()
    return "".join(
        [f"v {x} {y} {z}\n" for x, y, z in vertices.reshape(-1, 3)]
        + [f"f {i} {i + step_count} {i + step_count + 1} {i + 1}\n" for i in corners]
    )


def build_paper_dataset(directory):
    library = Library(directory / "library", create=True)
    for split, sun_irradiance, radius_m in (("train", 2.5, 0.6), ("test", 7, 0.5)):
        model_path = directory / f"egg_{split}.obj"
        model_path.write_text(format_ellipsoid_obj(radius_m))
        panorama_path = directory / f"compass_{split}.exr"
        panorama_path.write_bytes(encode_exr(make_compass_panorama(sun_irradiance)))
        paths = [model_path, panorama_path]
        # Both panoramas show one view, which would put them in one group.
        add_assets(library, paths, split=split, group=split, lighting="sunny", licence="CC0-1.0")
        ground = Ground(state="accepted", polygons=(GROUND_POLYGON,))
        ground.save(library.get_ground_path(panorama_path.stem))
    overrides = {"size": "160x120", "engine": "transport", "poses": 1, "turns": 8, "shadows": True}
    plan_dataset(library, directory / "data", PRESETS["paper"] | overrides)
    render_dataset(directory / "data", "cpu")


@pytest.fixture(scope="session")
def paper_dataset(build_once, require_blender):
    """One ellipsoid for each split, under all eight yaws of one sun, with shadows. Read-only."""
    return build_once("paper", build_paper_dataset) / "data"


@pytest.fixture
def paper_dataset_copy(paper_dataset, tmp_path):
    """A writable copy at tmp_path/data, with its library at tmp_path/library."""
    for name in ("library", "data"):
        shutil.copytree(paper_dataset.with_name(name), tmp_path / name)
    return tmp_path / "data"
