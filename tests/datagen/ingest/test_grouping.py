"""Groups are real locations and people, whatever the order in which files are added."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from assets_manifest.groups import slugify
from assets_manifest.schema import Model, Panorama
from assets_manifest.sites import cluster_sites
from assets_manifest.splits import find_split_leaks
from datagen.ingest.add import add_assets
from datagen.ingest.grouping import assign_groups
from datagen.ingest.validation import validate_library
from tests.support.panorama_files import make_random_panorama, write_panorama, write_random_panorama

SITES = (
    ("qwantani_noon", "qwantani_mid_morning_4k", "QwantaniDusk"),
    ("quadrangle", "quadrangle_sunny"),
    ("zwartkops_curve", "zwartkops_start"),
    ("kiara_7_late-afternoon", "kiara_8_sunset", "kiara_9_dusk", "kiara_interior"),
    ("sunny_vondelpark", "cloudy_vondelpark"),
    ("東京_01", "東京_夜"),
    ("IMG_0041", "IMG_0041_night"),
    ("IMG_0042",),
    ("NightEnvironmentHDRI001_2K-HDR",),
    ("NightEnvironmentHDRI002_2K-HDR",),
)
NAMES = [name for site in SITES for name in site]


def make_panorama(name, split="train", group="placeholder"):
    fields = {"id": slugify(name), "file": f"/hdri/{name}.hdr", "sha256": "0" * 64}
    return Panorama(**fields, split=split, group=group, lighting="sunny", width_px=2)


def get_partition(assets):
    names_by_group = defaultdict(set)
    for asset in assets:
        names_by_group[asset.group_key].add(Path(asset.file).stem)
    return set(map(frozenset, names_by_group.values()))


@given(st.permutations(NAMES), st.integers(1, len(NAMES)))
def test_groups_are_sites_in_any_order_and_batch_size(names, batch_size):
    assets = []
    for start in range(0, len(names), batch_size):
        assets += assign_groups(assets, list(map(make_panorama, names[start:][:batch_size])), ())
    assert get_partition(assets) == set(map(frozenset, SITES))


def test_pixel_match_does_not_separate_a_later_file_from_its_site(library, tmp_path):
    pixels = make_random_panorama(1)
    paths = [
        write_panorama(tmp_path / "kiara_7_late-afternoon.exr", pixels),
        write_panorama(tmp_path / "kiara_8_sunset.exr", np.roll(pixels, 9, 1)),
    ]
    add_assets(library, paths)
    add_assets(library, [write_random_panorama(tmp_path / "kiara_9_dusk.exr", 2)])
    assert {(asset.group, asset.split) for asset in library.assets} == {("kiara", "train")}


def test_new_file_joins_the_existing_group_with_the_longest_common_prefix():
    existing = [
        make_panorama("bloem_hill_01", "train", "Hill"),
        make_panorama("bloem_train_track", "test", "Track"),
    ]
    (asset,) = assign_groups(existing, [make_panorama("bloem_train_station")], ())
    assert asset.group == "Track"


def test_chosen_split_overrides_a_common_first_word(caplog):
    existing = assign_groups([], [make_panorama("abandoned_church")], (), split="train")
    new = assign_groups(existing, [make_panorama("abandoned_parking", "test")], (), split="test")
    assert not list(find_split_leaks(existing + new))
    assert "other split: abandoned_parking" in caplog.text


def test_chosen_split_does_not_hide_a_leak_of_one_location():
    existing = assign_groups([], [make_panorama("qwantani_noon")], (), split="train")
    new = assign_groups(existing, [make_panorama("qwantani_mid_morning", "test")], (), split="test")
    assert len(list(find_split_leaks(existing + new))) == 1


def test_coordinates_override_a_common_first_word():
    names = "abandoned_church", "abandoned_parking"
    sites = cluster_sites(dict(zip(names, [(0, 179.999), (10, -179.999)], strict=True)))
    assets = assign_groups([], list(map(make_panorama, names)), (), sites=sites)
    assert tuple(asset.group for asset in assets) == names


def test_dominant_first_word_is_reported(caplog):
    assign_groups([], [make_panorama(f"acme_{letter * 3}") for letter in "abcdefgh"], ())
    assert "8 panoramas are in the group acme" in caplog.text


def test_people_are_grouped_by_whole_names():
    names = "AnnaWalking", "anna_LOD1", "Business_Male_01", "Business_Female_01"
    models = [
        Model(
            id=slugify(name),
            file=f"{name}.glb",
            sha256="0" * 64,
            split="train",
            group="",
            height_m=1,
        )
        for name in names
    ]
    expected = {frozenset(names[:2]), frozenset(names[2:3]), frozenset(names[3:])}
    assert get_partition(assign_groups([], models, ())) == expected


def test_existing_records_keep_their_groups_and_check_warns(library, tmp_path):
    for seed, (name, split) in enumerate([("quadrangle", "train"), ("quadrangle_sunny", "test")]):
        path = write_random_panorama(tmp_path / f"input/{name}.hdr", seed)
        add_assets(library, [path], group=name, split=split)
    expected = library.assets
    write_random_panorama(tmp_path / "input/quadrangle_night.hdr", 3)
    add_assets(library, [tmp_path / "input"])
    assert library.assets[:2] == expected
    assert "both are named after quadrangle" in str(validate_library(library).warnings)


@pytest.mark.parametrize("split", ["train", "test"])
def test_real_sites_with_one_first_word_stay_together(reference_data_directory, split):
    with (reference_data_directory / "training/panoramas.tsv").open() as stream:
        rows = [row for row in csv.DictReader(stream, delimiter="\t") if row["split"] == split]
    assets = assign_groups([], [make_panorama(Path(row["file"]).stem) for row in rows], ())
    groups_by_site = defaultdict(set)
    for row, asset in zip(rows, assets, strict=True):
        groups_by_site[row["site"], asset.id.split("_")[0]].add(asset.group)
    assert {key for key, groups in groups_by_site.items() if len(groups) > 1} == set()
    assert len({asset.group for asset in assets}) > 0.6 * len(rows)
