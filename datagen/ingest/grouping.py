"""Assigning new assets to groups, by their names, their content and their publisher's sites."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from assets_manifest.groups import (
    get_asset_source_name,
    infer_location_prefixes,
    infer_subject,
    strip_resolution,
)
from assets_manifest.schema import AnyAsset, Panorama, Split, normalize_group
from shadeforge_core.text import format_names

logger = logging.getLogger(__name__)

# A first word that most of this many new panoramas share may name a project, not a location.
MIN_SUSPICIOUS_GROUP_SIZE = 8


@dataclass(eq=False)
class _Cluster:
    """Assets of one person or location."""

    members: list[AnyAsset]
    group: str | None
    """The name, if the library already has the group."""
    split: Split | None
    site: str | None
    """The site by the publisher's coordinates, if they are known."""


def assign_groups(
    existing_assets: Sequence[AnyAsset],
    new_assets: Sequence[AnyAsset],
    duplicate_pairs: Iterable[tuple[AnyAsset, AnyAsset]],
    *,
    split: Split | None = None,
    sites: Mapping[str, str] | None = None,
) -> list[AnyAsset]:
    """Return `new_assets` with their groups. All assets have one type; existing ones never change.

    Strong evidence always joins assets: one subject in their names, one site, or one view. Weak
    evidence, a common name prefix or a model's colors, yields to different splits or sites.

    Args:
        duplicate_pairs: Near-duplicates by content.
        split: The split that the user chose for all of `new_assets`.
        sites: The publisher's site of each panorama name.
    """
    # Sorting makes the result independent of the order of the files.
    assets = sorted([*existing_assets, *new_assets], key=lambda asset: asset.id)
    clustering = _Clustering(existing_assets, new_assets, split, sites or {})
    clustering.join_by_keys(
        ((infer_subject(asset).replace("_", ""), asset) for asset in assets), is_weak=False
    )
    clustering.join_by_keys(
        ((site, asset) for asset in assets if (site := clustering.get_site(asset))), is_weak=False
    )
    for original, duplicate in duplicate_pairs:
        if not clustering.are_joined(original, duplicate):
            is_joined = clustering.join(
                original, duplicate, is_weak=not isinstance(original, Panorama)
            )
            outcome = "shares its group" if is_joined else "is in another group or split"
            logger.warning(
                "%s is a near-duplicate of %s, and %s.", duplicate.id, original.id, outcome
            )
    prefixes = [(prefix, asset) for asset in assets for prefix in _list_prefixes(asset)]
    # The longest common prefix decides between existing groups.
    prefixes.sort(key=lambda item: -item[0].count("_"))
    clustering.join_by_keys(prefixes, is_weak=True)
    # A user may have named a group after a subject whose files have other names.
    clustering.join_by_keys(
        [
            *((asset.group_key, asset) for asset in existing_assets),
            *((infer_subject(asset), asset) for asset in new_assets),
        ],
        is_weak=True,
    )
    grouped_assets = clustering.apply_group_names()
    _warn_about_prefixes(existing_assets, grouped_assets, split, clustering)
    return grouped_assets


class _Clustering:
    """A partition of assets, which begins with the existing groups and singletons."""

    def __init__(
        self,
        existing_assets: Sequence[AnyAsset],
        new_assets: Sequence[AnyAsset],
        split: Split | None,
        sites: Mapping[str, str],
    ) -> None:
        self._new_assets = new_assets
        self._sites = sites
        self._clusters = {
            asset.id: _Cluster([asset], None, split, self.get_site(asset)) for asset in new_assets
        }
        self._existing_groups: dict[str, _Cluster] = {}
        for asset in existing_assets:
            cluster = self._existing_groups.setdefault(
                asset.group_key, _Cluster([], asset.group, asset.split, None)
            )
            cluster.members.append(asset)
            cluster.site = cluster.site or self.get_site(asset)
            self._clusters[asset.id] = cluster

    def get_site(self, asset: AnyAsset) -> str | None:
        return self._sites.get(strip_resolution(asset.id))

    def are_joined(self, first: AnyAsset, second: AnyAsset) -> bool:
        return self._clusters[first.id] is self._clusters[second.id]

    def join(self, first: AnyAsset, second: AnyAsset, *, is_weak: bool) -> bool:
        """Merge the clusters of both assets if that is allowed, and return whether they are one."""
        kept, merged = self._clusters[first.id], self._clusters[second.id]
        if kept is merged:
            return True
        if kept.group is not None and merged.group is not None:
            return False
        if is_weak and (_conflict(kept.split, merged.split) or _conflict(kept.site, merged.site)):
            return False
        if merged.group is not None:
            kept, merged = merged, kept
        kept.members += merged.members
        kept.split, kept.site = kept.split or merged.split, kept.site or merged.site
        self._clusters.update((member.id, kept) for member in merged.members)
        return True

    def join_by_keys(self, keyed_assets: Iterable[tuple[str, AnyAsset]], *, is_weak: bool) -> None:
        """Join each asset to the first earlier one with its key that accepts it."""
        representatives: dict[str, list[AnyAsset]] = defaultdict(list)
        for key, asset in keyed_assets:
            if not any(self.join(other, asset, is_weak=is_weak) for other in representatives[key]):
                representatives[key].append(asset)

    def apply_group_names(self) -> list[AnyAsset]:
        """Give each new cluster a name that no other has, and return the new assets."""
        used_names = set(self._existing_groups)
        for asset in sorted(self._new_assets, key=lambda asset: asset.id):
            if (cluster := self._clusters[asset.id]).group is None:
                candidates = _generate_group_names(asset, cluster.site)
                cluster.group = next(name for name in candidates if name not in used_names)
                used_names.add(normalize_group(cluster.group))
        return [asset.replace(group=self._clusters[asset.id].group) for asset in self._new_assets]


def _conflict(first: str | None, second: str | None) -> bool:
    return first is not None and second is not None and first != second


def _list_prefixes(asset: AnyAsset) -> list[str]:
    if not isinstance(asset, Panorama):
        return []  # people share first words, as in "business_male" and "business_female"
    return infer_location_prefixes(get_asset_source_name(asset))


def _generate_group_names(asset: AnyAsset, site: str | None) -> Iterator[str]:
    """Yield names for the asset's group, from the most general to one that is unique."""
    yield from [site] if site else _list_prefixes(asset)[:1]
    yield from (infer_subject(asset), asset.id, f"{asset.id}-{asset.sha256}")


def _warn_about_prefixes(
    existing_assets: Sequence[AnyAsset],
    new_assets: Sequence[AnyAsset],
    split: Split | None,
    clustering: _Clustering,
) -> None:
    """Report where the first word of a name may have joined too few or too many panoramas."""
    new_assets = [
        asset for asset in new_assets if _list_prefixes(asset) and not clustering.get_site(asset)
    ]
    if split:
        other_words = {
            word
            for asset in existing_assets
            if asset.split != split
            for word in _list_prefixes(asset)[:1]
        }
        if ids := [asset.id for asset in new_assets if _list_prefixes(asset)[0] in other_words]:
            logger.warning(
                "Named like a panorama of the other split: %s. Check that the locations differ.",
                format_names(ids),
            )
        return
    for group, size in Counter(asset.group for asset in new_assets).most_common(1):
        if size >= max(MIN_SUSPICIOUS_GROUP_SIZE, len(new_assets) / 2):
            logger.warning(
                "%d panoramas are in the group %s, and so in one split. If they show several "
                "locations, edit their group and split in the manifest.",
                size,
                group,
            )
