"""The people and locations that weights were trained on. Importing this module needs no torch."""

from collections.abc import Iterable
from typing import Self

from assets_manifest.groups import infer_subject
from assets_manifest.schema import Asset, Model, Panorama
from shadeforge_core.config import FrozenModel

HASH_PREFIX_LENGTH = 16


class AssetIdentities(FrozenModel):
    """What identifies assets of one kind in any library."""

    hashes: tuple[str, ...] = ()
    """Prefixes of the files' SHA-256."""
    names: tuple[str, ...] = ()
    """Group keys, and the subjects that the file names state."""

    @classmethod
    def from_keys(cls, hashes: Iterable[str], names: Iterable[str]) -> Self:
        prefixes = {sha256[:HASH_PREFIX_LENGTH] for sha256 in hashes}
        return cls(hashes=tuple(sorted(prefixes)), names=tuple(sorted(set(names))))

    @classmethod
    def from_assets(cls, assets: Iterable[Asset]) -> Self:
        assets = list(assets)
        names = (name for asset in assets for name in _list_names(asset))
        return cls.from_keys((asset.sha256 for asset in assets), names)

    def merge(self, other: Self) -> Self:
        return self.from_keys(self.hashes + other.hashes, self.names + other.names)

    def matches_asset(self, asset: Asset) -> bool:
        return asset.sha256[:HASH_PREFIX_LENGTH] in self.hashes or any(
            name in self.names for name in _list_names(asset)
        )


class TrainingAssets(FrozenModel):
    models: AssetIdentities = AssetIdentities()
    panoramas: AssetIdentities = AssetIdentities()
    is_complete: bool = True
    """False if some of the training is not recorded."""

    def merge(self, other: Self) -> Self:
        return type(self)(
            models=self.models.merge(other.models),
            panoramas=self.panoramas.merge(other.panoramas),
            is_complete=self.is_complete and other.is_complete,
        )

    def matches_asset(self, asset: Model | Panorama) -> bool:
        return (self.models if isinstance(asset, Model) else self.panoramas).matches_asset(asset)


UNKNOWN_ASSETS = TrainingAssets(is_complete=False)


def _list_names(asset: Asset) -> tuple[str, str]:
    return asset.group_key, infer_subject(asset)
