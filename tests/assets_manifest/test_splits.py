from hypothesis import given
from hypothesis import strategies as st

from assets_manifest.schema import Asset
from assets_manifest.splits import assign_splits, find_split_leaks


def make_asset(asset_id, group, split):
    return Asset(id=asset_id, file=asset_id, sha256="0" * 64, group=group, split=split)


@given(st.integers(2, 200), st.integers(1, 5))
def test_each_stratum_has_the_test_fraction(group_count, stratum_count):
    strata = {f"group{index}": str(index % stratum_count) for index in range(group_count)}
    splits = assign_splits([], strata)
    assert set(splits.values()) == {"train", "test"}
    for stratum in set(strata.values()):
        is_test = [splits[group] == "test" for group in strata if strata[group] == stratum]
        assert abs(sum(is_test) - 0.22 * len(is_test)) < 1.6


def test_existing_group_keeps_its_split_in_any_letter_case():
    assert assign_splits([make_asset("a", "Park", "test")], {"PARK": ""}) == {"PARK": "test"}


def test_leak_names_the_assets_in_both_splits():
    assets = [("a", "Park", "train"), ("b", "park", "test"), ("c", "beach", "test")]
    (leak,) = find_split_leaks(make_asset(*fields) for fields in assets)
    assert "park is in train (a) and in test (b)" in leak
