"""Matching files to records, with panoramas, which need no Blender."""

import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from assets_manifest.library import Library
from assets_manifest.schema import Ground, GroundPolygon
from datagen.ingest.add import add_assets
from shadeforge_core.progress import use_progress_handler
from tests.support.panorama_files import make_random_panorama, write_panorama, write_random_panorama


@pytest.fixture
def park_path(tmp_path):
    return write_random_panorama(tmp_path / "input/park.hdr", 1)


def test_changed_file_keeps_its_settings(library, park_path):
    (original,) = add_assets(library, [park_path], lighting="night", split="test").added
    write_random_panorama(park_path, 2)
    (updated,) = add_assets(library, [park_path]).added
    assert updated.sha256 != original.sha256
    assert updated.replace(sha256=original.sha256) == original


def test_changed_file_gets_a_new_exposure(library, tmp_path):
    path = write_panorama(tmp_path / "park.exr", make_random_panorama(1) * 8000)
    (original,) = add_assets(library, [path]).added
    (updated,) = add_assets(library, [write_random_panorama(path, 1)]).added
    assert original.exposure_ev < -10
    assert updated.exposure_ev == 0


@pytest.mark.parametrize("is_record_deleted", [False, True])
def test_ground_of_replaced_panorama_is_kept_for_review(
    library, park_path, caplog, is_record_deleted
):
    add_assets(library, [park_path])
    polygon = GroundPolygon(outline=((0, -5), (50, -5), (50, -40)))
    ground = Ground(state="accepted", polygons=(polygon,), camera_height_m=2)
    ground.save(library.get_ground_path("park"))
    add_assets(library, [park_path])
    assert library.load_ground("park") == ground
    if is_record_deleted:
        library.manifest_path.write_text("format = 1")
    add_assets(library, [write_random_panorama(park_path, 2)])
    assert library.load_ground("park") == ground.replace(state="proposed")
    assert "needs review" in caplog.text


def test_directory_options_apply_only_to_new_files(library, park_path, caplog):
    (park,) = add_assets(library, [park_path], licence="All rights reserved", split="test").added
    write_random_panorama(park_path.with_name("pier.hdr"), 2)
    add_assets(library, [park_path.parent], licence="CC0-1.0", split="train")
    assert library.panoramas["park"] == park
    assert library.panoramas["pier"].licence == "CC0-1.0"
    assert "keep their records: park." in caplog.text


def test_changes_to_a_named_file_are_listed(library, park_path, caplog):
    add_assets(library, [park_path], licence="MIT", split="test")
    add_assets(library, [park_path], licence="CC0-1.0", split="train")
    expected = "park: changed split from 'test' to 'train', licence from 'MIT' to 'CC0-1.0'."
    assert caplog.messages == [expected]


def test_unchanged_file_keeps_an_edited_exposure(library, park_path):
    (park,) = add_assets(library, [park_path]).added
    library.save_assets([park.replace(exposure_ev=2)])
    add_assets(library, [park_path], credit="Ann")
    assert library.assets == [park.replace(exposure_ev=2, credit="Ann")]


def test_moved_file_keeps_its_record(library, park_path, tmp_path):
    (park,) = add_assets(library, [park_path], lighting="night").added
    moved_directory = park_path.parent.rename(tmp_path / "moved")
    add_assets(library, [moved_directory])
    assert library.assets == [park.replace(file=str(moved_directory / "park.hdr"))]


def test_file_recorded_with_windows_separators_is_recognized(library, caplog):
    path = write_random_panorama(library.directory / "hdri/park.hdr", 1)
    (park,) = add_assets(library, [path]).added
    library.save_assets([park.replace(file=r"hdri\park.hdr")])
    assert len(add_assets(library, [library.directory]).unchanged) == 1
    assert not caplog.records


def test_changed_file_and_its_backup_both_get_a_record(library, park_path):
    add_assets(library, [park_path])
    shutil.copy(park_path, park_path.with_name("park_backup.hdr"))
    write_random_panorama(park_path, 2)
    add_assets(library, [park_path.parent])
    assert [Path(asset.file).name for asset in library.assets] == ["park.hdr", "park_backup.hdr"]


def test_exact_copy_is_skipped(library, park_path, caplog):
    add_assets(library, [park_path, shutil.copy(park_path, park_path.with_name("copy.hdr"))])
    assert list(library.panoramas) == ["park"]
    assert "copy.hdr is a copy of park" in caplog.text


def test_rotated_copy_joins_the_original_group_and_split(library, park_path, tmp_path):
    add_assets(library, [park_path], split="test")
    path = write_panorama(tmp_path / "unrelated.exr", np.roll(make_random_panorama(1), 50, 1))
    (rotated,) = add_assets(library, [path]).added
    assert rotated.group == "park"
    assert rotated.split == "test"


def test_concurrent_adds_keep_all_records(library, tmp_path):
    paths = [write_random_panorama(tmp_path / f"{seed}/park.hdr", seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda path: add_assets(Library(library.directory), [path]), paths))
    assert len(Library(library.directory).panoramas) == 4


def test_interrupt_keeps_finished_records_and_their_warnings(library, park_path, tmp_path, caplog):
    def raise_interrupt(_count):
        raise KeyboardInterrupt

    bright_path = write_panorama(tmp_path / "bright.exr", make_random_panorama(2) * 8000)
    with (
        use_progress_handler(lambda *_: nullcontext(raise_interrupt)),
        pytest.raises(KeyboardInterrupt),
    ):
        add_assets(library, [bright_path, park_path])
    assert list(Library(library.directory).panoramas) == ["bright"]
    assert "exposure_ev" in caplog.text


def test_datasets_and_prepared_files_are_skipped(library, stored_directory, tmp_path):
    shutil.copytree(stored_directory / "dataset", tmp_path / "dataset")
    (library.directory / "prepared").mkdir()
    (library.directory / "prepared/a.blend").touch()
    report = add_assets(library, [tmp_path])
    assert not report.added
    assert "contains no models or panoramas" in str(report.errors[tmp_path])


def write_truncated_panorama(path):
    path.write_bytes(write_random_panorama(path, 2).read_bytes()[:-2000])


@pytest.mark.parametrize(
    ("name", "write_file", "expected_message"),
    [
        ("a.exr", lambda path: write_panorama(path, np.ones((8, 8, 3))), "is 8x8"),
        ("a.exr", lambda path: write_panorama(path, np.zeros((8, 16, 3))), "is black"),
        ("a.exr", lambda path: write_panorama(path, np.full((8, 16, 3), np.inf)), "infinite"),
        (
            "a.exr",
            lambda path: write_panorama(path, np.ones((8, 16, 3)), chromaticities=(0.0,) * 8),
            "primaries",
        ),
        ("a.exr", write_truncated_panorama, "is truncated"),
        ("a.hdr", write_truncated_panorama, "is truncated"),
        ("a.hdr", lambda path: Image.new("RGB", (16, 8), "blue").save(path, "PNG"), "png"),
    ],
)
def test_invalid_panorama_is_rejected(library, tmp_path, name, write_file, expected_message):
    path = tmp_path / name
    write_file(path)
    message = str(add_assets(library, [path]).errors[path])
    assert message.count(str(path)) == 1
    assert expected_message in message


@pytest.mark.parametrize(
    ("name", "header", "size_bytes", "expected_message"),
    [
        ("a.stl", bytes(80) + struct.pack("<I", 21_000_000), 84 + 50 * 21_000_000, "triangles"),
        ("a.ply", b"ply\nelement face 20000001\nend_header\n", 99, "triangles"),
        ("a.obj", b"v 0 0 0\n", 5 * 10**9, "larger than 4 GB"),
    ],
    ids=["stl", "ply", "obj"],
)
def test_oversized_model_is_rejected_before_hashing(
    library, tmp_path, monkeypatch, name, header, size_bytes, expected_message
):
    monkeypatch.setattr("assets_manifest.hashing.HashCache.hash_file", None)
    path = tmp_path / name
    path.write_bytes(header)
    os.truncate(path, size_bytes)  # creates a sparse file
    assert expected_message in str(add_assets(library, [path]).errors[path])


@pytest.mark.parametrize(("split", "is_logged"), [(None, True), ("train", False)])
def test_file_of_test_directory_in_train_split_is_logged(
    library, tmp_path, caplog, split, is_logged
):
    paths = [
        write_random_panorama(tmp_path / "test" / f"{name}.hdr", seed)
        for seed, name in enumerate(("park", "harbor", "meadow"))
    ]
    add_assets(library, paths, split=split)
    assert ("name does not set the split" in caplog.text) == is_logged


def test_models_and_panoramas_have_separate_progress(library, park_path, tmp_path):
    totals = {}

    def record_total(label, total):
        totals[label] = total
        return nullcontext(lambda count: None)

    (model_path := tmp_path / "corrupt.glb").write_bytes(b"not a model")
    with use_progress_handler(record_total):
        add_assets(library, [park_path, model_path])
    assert totals == {"Adding models": 1, "Adding panoramas": 1}
