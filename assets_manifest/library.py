"""A library directory: the manifest, ground annotations, and files derived from the assets."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from assets_manifest.errors import NotALibraryError
from assets_manifest.schema import PREPARED_FORMAT, AnyAsset, Asset, Ground, Manifest, Model
from assets_manifest.toml_editor import TableUpdate, update_tables
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.config import read_table
from shadeforge_core.errors import ConfigError, OutputPathError, UserError
from shadeforge_core.locking import lock_directory

logger = logging.getLogger(__name__)

MANIFEST_NAME = "library.toml"
PREPARED_DIRECTORY = "prepared"
THUMBNAIL_FORMAT = 1
PALETTE_FORMAT = 1
INITIAL_FILES = {
    ".gitignore": b"# Regenerated on demand.\n/prepared/\n/.hashes.json\n*.lock\n*.partial\n",
    MANIFEST_NAME: b"format = 1\n",
}


class Library:
    """The assets in `directory`. `models` and `panoramas` are reloaded on every write."""

    def __init__(self, directory: Path, *, create: bool = False) -> None:
        self.directory = directory
        self.manifest_path = directory / MANIFEST_NAME
        self.is_new = not self.manifest_path.is_file()
        if self.is_new:
            if not create:
                raise NotALibraryError(f"{directory} is not a library: it has no {MANIFEST_NAME}.")
            self._create_files()
        self._load_manifest()

    @property
    def assets(self) -> list[AnyAsset]:
        return [*self.models.values(), *self.panoramas.values()]

    def save_assets(self, assets: Iterable[AnyAsset]) -> None:
        """Add or replace records, preserving the manifest's comments and order."""
        updates = [_create_table_update(asset) for asset in assets]
        if not updates:
            return
        with self.acquire_lock():
            self._load_manifest()  # reports an invalid edit made since the last load
            text = self.manifest_path.read_text(encoding="utf-8-sig")
            try:
                updated_text = update_tables(text, updates)
            except ValueError as error:
                raise ConfigError(
                    f"{self.manifest_path}: {error}. Give each asset its own [table]."
                ) from None
            write_bytes_atomic(self.manifest_path, updated_text.encode())
        self._load_manifest()

    def load_ground(self, panorama_id: str) -> Ground | None:
        """Return the panorama's annotation, or None if it has none."""
        path = self.get_ground_path(panorama_id)
        return Ground.load(path) if path.is_file() else None

    def get_ground_state(self, panorama_id: str) -> str | None:
        """Return the annotation's state, "damaged" if it is invalid, or None if there is none."""
        try:
            ground = self.load_ground(panorama_id)
        except UserError:
            return "damaged"
        return ground.state if ground else None

    def revoke_ground_review(self, panorama_id: str) -> None:
        """Keep the annotation of a panorama whose pixels may have changed, but as a proposal."""
        if self.get_ground_state(panorama_id) not in ("edited", "accepted"):
            return
        with self.acquire_lock("ground"):
            if ground := self.load_ground(panorama_id):
                ground.replace(state="proposed").save(self.get_ground_path(panorama_id))
        logger.warning(
            "The ground of %s was marked on an earlier file. It is kept, and needs review.",
            panorama_id,
        )

    def acquire_lock(
        self, subdirectory: str = "", lock_name: str = ".lock"
    ) -> AbstractContextManager[None]:
        return lock_directory(self.get_writable_directory(subdirectory), lock_name)

    @contextmanager
    def lock_for_adding(self) -> Iterator[None]:
        """Reload the manifest, and block other processes from assigning ids and splits."""
        with self.acquire_lock(lock_name=".adding.lock"):
            self._load_manifest()
            yield

    def get_writable_directory(self, subdirectory: str = "") -> Path:
        """Return the path of `subdirectory`, unless it is read-only or outside the library."""
        path = self.directory / subdirectory
        if not path.resolve().is_relative_to(self.directory.resolve()):
            raise OutputPathError(
                f"{path} resolves to {path.resolve()}, outside the library. "
                "Replace the symbolic link with a directory."
            )
        if not os.access(path if path.exists() else self.directory, os.W_OK):
            raise OutputPathError(f"{path} is read-only. Make it writable, or use a copy.")
        return path

    def to_manifest_path(self, path: Path) -> str:
        """Return the `file` value for `path`: relative if it is inside the library."""
        path = path.parent.resolve() / path.name
        directory = self.directory.resolve()
        return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()

    def get_source_path(self, asset: Asset) -> Path:
        path = self.directory / asset.file
        has_windows_separators = "\\" in asset.file and not path.exists()
        return self.directory / asset.file.replace("\\", "/") if has_windows_separators else path

    def get_prepared_path(self, model: Model) -> Path:
        """Return the path of the self-contained .blend file that the renderer loads."""
        return self._get_cache_path(model.sha256, f"{PREPARED_FORMAT}.blend")

    def get_thumbnail_path(self, sha256: str) -> Path:
        return self._get_cache_path(sha256, f"{THUMBNAIL_FORMAT}.npy")

    def get_palette_path(self, sha256: str) -> Path:
        return self._get_cache_path(sha256, f"palette-{PALETTE_FORMAT}.npy")

    def get_ground_path(self, panorama_id: str) -> Path:
        return self.directory / "ground" / f"{panorama_id}.json"

    def _get_cache_path(self, sha256: str, suffix: str) -> Path:
        return self.directory / PREPARED_DIRECTORY / f"{sha256[:32]}-{suffix}"

    def _create_files(self) -> None:
        if self.directory.is_file():
            raise OutputPathError(f"{self.directory} is a file, expected the library's directory.")
        self.directory.mkdir(parents=True, exist_ok=True)
        with self.acquire_lock():
            for name, content in INITIAL_FILES.items():
                if not (self.directory / name).exists():
                    write_bytes_atomic(self.directory / name, content)

    def _load_manifest(self) -> None:
        table = read_table(self.manifest_path)
        if not table:
            raise ConfigError(
                f"{self.manifest_path} is empty. Restore it, or delete it to start a new library."
            )
        # The file stores each id as the name of the asset's table.
        for section in ("models", "panoramas"):
            if isinstance(entries := table.get(section), dict):
                table[section] = {
                    asset_id: {**entry, "id": asset_id} if isinstance(entry, dict) else entry
                    for asset_id, entry in entries.items()
                }
        manifest = Manifest.parse(table, self.manifest_path)
        self.models = manifest.models
        self.panoramas = manifest.panoramas


def _create_table_update(asset: AnyAsset) -> TableUpdate:
    return TableUpdate(
        section="models" if isinstance(asset, Model) else "panoramas",
        name=asset.id,
        fields=asset.model_dump(mode="json", exclude={"id"}, exclude_none=True),
    )
