import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from assets_manifest.groups import (
    infer_asset_name,
    infer_location_group,
    infer_person_group,
    slugify,
)


@given(st.text())
def test_slug_is_a_valid_id(text):
    assert re.fullmatch(r"[a-z0-9][a-z0-9_]{0,89}", slugify(text))


def test_non_latin_names_have_distinct_slugs():
    assert slugify("東京") != slugify("大阪")


def test_generic_file_name_falls_back_to_directory_name():
    assert infer_asset_name(Path("/downloads/Old Man (2)/source/scene.gltf")) == "old_man_2"


@pytest.mark.parametrize(
    ("name", "expected_group"),
    [
        ("kloofendal_43d_clear_puresky_4k", "kloofendal"),
        ("kloofendal_overcast_1k", "kloofendal"),
        ("img_01", "img_01"),
    ],
)
def test_location_group(name, expected_group):
    assert infer_location_group(name) == expected_group


@pytest.mark.parametrize(
    ("name", "expected_group"),
    [
        ("asian_f_1_casual", "asian_f_1"),
        ("asian_f_2_busi", "asian_f_2"),
        ("anna_walking_lod1", "anna"),
        ("anna_t_pose", "anna"),
    ],
)
def test_person_group(name, expected_group):
    assert infer_person_group(name) == expected_group
