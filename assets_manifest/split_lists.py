"""Setting a library's splits from files that list asset ids."""

from collections.abc import Mapping
from pathlib import Path

from assets_manifest.library import Library
from assets_manifest.schema import AnyAsset, Split
from assets_manifest.splits import reassign_splits
from shadeforge_core.errors import InvalidArgumentError, InvalidFileError
from shadeforge_core.text import format_names


def apply_split_lists(
    library: Library, list_paths: Mapping[Split, Path], others: Split | None = None
) -> list[AnyAsset]:
    """Move the groups of the listed assets, and return the changed records.

    Nothing is saved if an id is unknown, or if the lists divide a group.
    """
    with library.lock_for_adding():
        known_ids = {asset.id for asset in library.assets}
        splits_by_id: dict[str, Split] = {}
        for split, path in list_paths.items():
            asset_ids = _read_ids(path)
            if unknown_ids := [name for name in asset_ids if name not in known_ids]:
                raise InvalidArgumentError(
                    f"{path} lists ids that the library lacks: {format_names(unknown_ids)}."
                )
            if repeated_ids := [name for name in asset_ids if name in splits_by_id]:
                raise InvalidArgumentError(f"Both lists have {format_names(repeated_ids)}.")
            splits_by_id |= dict.fromkeys(asset_ids, split)
        changed: list[AnyAsset] = [
            *reassign_splits(list(library.models.values()), splits_by_id, others),
            *reassign_splits(list(library.panoramas.values()), splits_by_id, others),
        ]
        library.save_assets(changed)
    return changed


def _read_ids(path: Path) -> list[str]:
    """Return one id per line, without blank lines and comments that start with "#"."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InvalidFileError(f"{path} is not UTF-8 text with one id per line.") from None
    asset_ids = [name for line in lines if (name := line.partition("#")[0].strip())]
    if not asset_ids:
        raise InvalidFileError(f"{path} lists no id.")
    return asset_ids
