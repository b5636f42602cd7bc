import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datagen.geometry.equirect import compute_pixel_angles
from datagen.ingest.add import add_assets
from datagen.ingest.duplicates import match_views
from datagen.ingest.lighting_classifier import classify_lighting
from datagen.ingest.panorama_analysis import (
    compute_view_signature,
    estimate_exposure_ev,
)
from shadeforge_core.imaging.hdr_io import read_panorama
from tests.support.panorama_files import make_random_panorama, write_panorama

BLUE = (0.2, 0.35, 0.7)
GRAY = (1.0, 1.0, 1.1)


def make_scene(sky_color, sun_elevation_deg=50, sun_radiance=0.0, ground_radiance=0.1):
    _, elevation_deg = compute_pixel_angles(512)
    column = np.where(elevation_deg[..., None] > 0, sky_color, ground_radiance)
    pixels = column * np.ones((1, 512, 1))
    pixels[np.argmin(abs(elevation_deg - sun_elevation_deg)), 100] += sun_radiance
    return pixels.astype(np.float32)


def make_sunny_scene():
    return make_scene(BLUE, 45, 5e4)


def make_night_scene():
    pixels = make_scene((0.01, 0.01, 0.012), 10, 300)
    pixels[112, ::40] = 250  # street lamps
    return pixels


def make_indoor_scene():
    pixels = make_scene((0.6, 0.5, 0.35), ground_radiance=0.4)
    pixels[100:130, 50:90] = 8  # a window
    return pixels


SCENE_FACTORIES = {
    "sunny": make_sunny_scene,
    "sunrise_sunset": lambda: make_scene(BLUE, 5, 5e3),
    "cloudy": lambda: make_scene(GRAY, 50, 2),
    "night": make_night_scene,
    "indoor": make_indoor_scene,
}


@pytest.mark.parametrize("lighting", SCENE_FACTORIES)
@pytest.mark.parametrize("gain", [1e-3, 1, 1e4])
def test_lighting_class_is_exposure_invariant(lighting, gain):
    assert classify_lighting(SCENE_FACTORIES[lighting]() * gain) == lighting


@pytest.mark.parametrize(
    ("name", "expected_lighting"),
    [
        ("moonlit_golf_4k", "night"),
        ("knight_partly_cloudy", "sunny"),
        ("NightEnvironmentHDRI001", "night"),
    ],
)
def test_only_whole_keywords_override_pixels(name, expected_lighting):
    assert classify_lighting(make_sunny_scene(), name) == expected_lighting


def test_physical_units_are_normalized_to_display_range(library, tmp_path):
    path = write_panorama(tmp_path / "lux.exr", make_scene(GRAY) * 8000)
    (panorama,) = add_assets(library, [path]).added
    assert 0.3 < read_panorama(path, 64, panorama.exposure_ev).mean() < 1.2


def test_exposure_correction_has_no_step():
    luminances = np.geomspace(1e-4, 1e4, 300, dtype=np.float32)  # 0.09 stops apart
    corrections_ev = [estimate_exposure_ev(np.full((8, 16, 3), value)) for value in luminances]
    assert abs(np.diff(corrections_ev)).max() < 0.45


def test_black_rows_log_warning(library, tmp_path, caplog):
    add_assets(library, [write_panorama(tmp_path / "sky.exr", make_scene(BLUE, ground_radiance=0))])
    assert "50% of the rows are black" in caplog.text


def test_clipped_panorama_logs_warning(library, tmp_path, caplog):
    add_assets(library, [write_panorama(tmp_path / "ldr.exr", make_scene(GRAY).clip(0, 1))])
    assert "clipped at 1" in caplog.text


@given(st.integers(0, 999), st.integers(0, 511), st.floats(0.01, 100))
def test_view_matches_at_any_size_yaw_and_exposure(seed, shift_px, gain):
    original = make_random_panorama(seed).repeat(2, 0).repeat(2, 1)
    transformed = np.roll(original, shift_px, 1)[::2, ::2] * gain
    panoramas = [original, make_random_panorama(seed + 1), transformed]
    assert list(match_views(list(map(compute_view_signature, panoramas)))) == [(0, 2)]


def test_featureless_views_do_not_match():
    panoramas = [make_sunny_scene(), np.roll(make_sunny_scene(), 99, 1)]
    assert not list(match_views(list(map(compute_view_signature, panoramas))))


def test_real_panoramas_are_classified_and_stratified(reference_data_directory, library, caplog):
    with (reference_data_directory / "assets/SOURCES.tsv").open() as stream:
        rows = csv.DictReader(stream, delimiter="\t")
        labels = {Path(row["file"]).name: row["label"] for row in rows}
    report = add_assets(library, [reference_data_directory / "assets/panoramas"])
    assert not report.errors
    assert not caplog.records
    is_correct = [asset.lighting == labels[Path(asset.file).name] for asset in report.added]
    assert np.mean(is_correct) > 0.9
    assert len({asset.lighting for asset in report.added if asset.split == "test"}) == 5


def test_real_city_by_day_is_not_night(reference_data_directory):
    path = reference_data_directory / "training/panoramas/train/modern_buildings.exr"
    assert classify_lighting(read_panorama(path, 512), path.stem) != "night"
