"""Assigning groups to the train and test splits."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from assets_manifest.schema import Asset, Split, normalize_group
from shadeforge_core.errors import InvalidArgumentError

TEST_FRACTION = 0.22


def assign_splits(
    existing_assets: Iterable[Asset], stratum_by_group: Mapping[str, str]
) -> dict[str, Split]:
    """Return the split of each group in `stratum_by_group`.

    Groups of `existing_assets` keep their split. New groups are assigned stratum by stratum, so
    that each stratum has about TEST_FRACTION in test and any two groups cover both splits.
    """
    splits: dict[str, Split] = {}
    for asset in existing_assets:
        splits.setdefault(asset.group_key, asset.split)
    keys = {group: normalize_group(group) for group in stratum_by_group}
    test_count = sum(split == "test" for split in splits.values())

    def get_sort_key(group: str) -> tuple[str, bytes]:
        return stratum_by_group[group], hashlib.sha256(keys[group].encode()).digest()

    for group in sorted(stratum_by_group, key=get_sort_key):
        if keys[group] not in splits:
            group_count = len(splits) + 1
            target_count = min(group_count - 1, max(1, round(TEST_FRACTION * group_count)))
            is_test = test_count < target_count
            splits[keys[group]] = "test" if is_test else "train"
            test_count += is_test
    return {group: splits[keys[group]] for group in stratum_by_group}


def find_split_leaks(assets: Iterable[Asset]) -> Iterator[str]:
    """Yield a message for each group that has assets in both splits."""
    ids_by_group: dict[str, dict[Split, str]] = {}
    for asset in assets:
        ids_by_group.setdefault(asset.group_key, {}).setdefault(asset.split, asset.id)
    for group, ids in ids_by_group.items():
        if len(ids) > 1:
            yield (
                f"the group {group} is in train ({ids['train']}) and in test ({ids['test']}). "
                "Assign them to one split, or to two groups if they are unrelated."
            )


def reassign_splits[AssetT: Asset](
    assets: Sequence[AssetT], splits_by_id: Mapping[str, Split], others: Split | None
) -> list[AssetT]:
    """Return the changed records of `assets`, which are of one kind. A group moves as a whole.

    Groups without an id in `splits_by_id` get the split `others`, or keep theirs if it is None.
    """
    listed = [
        asset.replace(split=splits_by_id[asset.id]) for asset in assets if asset.id in splits_by_id
    ]
    if leak := next(find_split_leaks(listed), None):
        raise InvalidArgumentError(leak)
    splits = {asset.group_key: asset.split for asset in listed}
    return [
        asset.replace(split=split)
        for asset in assets
        if (split := splits.get(asset.group_key, others or asset.split)) != asset.split
    ]
