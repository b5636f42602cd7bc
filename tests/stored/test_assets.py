"""Values that digests, seeds and caches of format 1 depend on."""

import json
import shutil
from pathlib import Path

import pytest

from assets_manifest.groups import infer_asset_name, infer_location_group, infer_person_group
from assets_manifest.hashing import HashCache
from assets_manifest.library import Library
from assets_manifest.schema import GroundPolygon
from assets_manifest.splits import assign_splits


@pytest.fixture
def expected(stored_directory):
    return json.loads((stored_directory / "assets/expected.json").read_text())


@pytest.fixture
def library(stored_directory, tmp_path):
    return Library(shutil.copytree(stored_directory / "library", tmp_path / "library"))


def test_model_appearance_repr_is_stable(library, expected):
    assert repr(library.models["figure_0_000"].get_appearance_key()) == expected["appearance"]


def test_ground_polygon_repr_is_stable(expected):
    polygon = GroundPolygon(outline=((0, -10), (10, -10), (10, -20)))
    assert repr(polygon) == expected["ground_polygon"]


def test_cache_paths_are_stable(library, expected):
    model = library.models["figure_0_000"]
    assert [
        library.get_prepared_path(model),
        library.get_palette_path(model.sha256),
        library.get_thumbnail_path(model.sha256),
    ] == [library.directory / path for path in expected["cache_paths"]]


def test_hash_with_sidecars_is_stable(library, expected, tmp_path):
    sidecars = ["model.mtl", "textures/skin.png"]
    (tmp_path / "textures").mkdir()
    for name in ("model.obj", *sidecars):
        (tmp_path / name).write_text(name)
    digest = HashCache(library).hash_source(tmp_path / "model.obj", sidecars)
    assert digest == expected["source_hash"]


def test_ids_and_groups_are_stable(expected):
    actual = {}
    for file in expected["names"]:
        name = infer_asset_name(Path("/downloads", file))
        actual[file] = [name, infer_location_group(name), infer_person_group(name)]
    assert actual == expected["names"]


def test_split_assignment_is_stable(expected):
    splits = assign_splits([], {f"group{index}": str(index % 3) for index in range(30)})
    assert sorted(group for group in splits if splits[group] == "test") == expected["test_groups"]


def test_saving_unchanged_assets_preserves_manifest_bytes(library):
    original = library.manifest_path.read_bytes()
    library.save_assets(library.assets)
    assert library.manifest_path.read_bytes() == original
