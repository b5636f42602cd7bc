"""`shadeforge assets split`."""

from pathlib import Path

from assets_manifest.schema import Split
from shadeforge_core.errors import InvalidArgumentError
from shadeforge_core.text import format_count, format_names


def run_assets_split(
    library: Path,
    /,
    test: Path | None = None,
    train: Path | None = None,
    others: Split | None = None,
) -> None:
    """Set the splits of models and panoramas from lists of ids. A group moves as a whole.

    Args:
        library: A directory created by `assets add`.
        test: A text file with the id of one test asset per line.
        train: The same for training assets.
        others: The split of all groups that are not listed. By default they keep theirs.
    """
    from assets_manifest.library import Library
    from assets_manifest.split_lists import apply_split_lists

    paths: dict[Split, Path | None] = {"test": test, "train": train}
    if not (list_paths := {split: path for split, path in paths.items() if path}):
        raise InvalidArgumentError("expected `test`, `train` or both.")
    changed = apply_split_lists(Library(library), list_paths, others)
    for split in paths:
        asset_ids = [asset.id for asset in changed if asset.split == split]
        listing = f": {format_names(asset_ids)}" if asset_ids else ""
        print(f"Moved {format_count(len(asset_ids), 'asset')} to {split}{listing}.")
