import json

import numpy as np
import pytest

from datagen.ingest.add import add_assets
from datagen.ingest.validation import validate_library
from tests.support.panorama_files import write_random_panorama


@pytest.fixture
def park(library, tmp_path):
    path = write_random_panorama(tmp_path / "park.hdr", 1)
    (park,) = add_assets(library, [path], licence="CC0-1.0", split="train").added
    return park


def get_single_error(library):
    (error,) = validate_library(library).errors
    return str(error)


def get_warnings(library):
    return "\n".join(map(str, validate_library(library).warnings))


def test_missing_source_is_an_error(library, park):
    library.get_source_path(park).unlink()
    assert "park.hdr is missing" in get_single_error(library)


def test_changed_source_is_an_error(library, park):
    write_random_panorama(library.get_source_path(park), 2)
    assert "park.hdr has changed" in get_single_error(library)


def test_invalid_ground_file_is_an_error(library, park):
    library.get_ground_path(park.id).parent.mkdir()
    library.get_ground_path(park.id).write_text("{")
    assert "park.json" in get_single_error(library)


def test_two_records_of_one_file_are_an_error(library, park):
    library.save_assets([park.replace(id="again")])
    assert "park, again are duplicates" in get_single_error(library)


def test_group_in_both_splits_is_an_error(library, park, tmp_path):
    add_assets(library, [write_random_panorama(tmp_path / "park_02.hdr", 2)], split="test")
    assert "park is in train (park) and in test (park_02)" in get_single_error(library)


def test_same_view_in_both_splits_is_an_error(library, park, tmp_path):
    path = write_random_panorama(tmp_path / "meadow.exr", 1)
    add_assets(library, [path], split="test", group="meadow")
    assert "park and meadow show the same view" in get_single_error(library)


def test_same_view_in_one_split_is_a_warning(library, park, tmp_path):
    add_assets(library, [write_random_panorama(tmp_path / "meadow.exr", 1)])
    assert "park and meadow show the same view" in get_warnings(library)


def test_unknown_license_is_a_warning(library, park, tmp_path):
    add_assets(library, [write_random_panorama(tmp_path / "meadow.hdr", 2)])
    assert "unknown license: meadow." in get_warnings(library)


def test_empty_split_is_a_warning(library, park):
    assert "no panorama is in test" in get_warnings(library)


def test_corrupt_caches_are_ignored(library, park):
    np.save(library.get_thumbnail_path(park.sha256), np.zeros(3))
    (library.directory / ".hashes.json").write_text(json.dumps({park.file: 1}))
    assert validate_library(library).valid_assets == [park]
