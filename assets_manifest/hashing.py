"""SHA-256 hashes of source files, cached by file size and timestamps."""

import errno
import hashlib
import json
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from assets_manifest.errors import AssetSourceError
from assets_manifest.library import Library
from assets_manifest.schema import Asset, Model, Sha256
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.hashing import compute_file_sha256

CACHE_NAME = ".hashes.json"
# Maps an absolute path to its stat signature and its hash.
CACHE_SCHEMA = TypeAdapter(dict[str, tuple[str, Sha256]])
# The coarsest timestamp resolution of common file systems. A younger file could change again
# without a new timestamp, so its hash is not cached.
MIN_FILE_AGE_NS = 2_000_000_000


class HashCache:
    """A context manager that saves new hashes on exit. `reread` ignores the saved ones."""

    def __init__(self, library: Library, *, reread: bool = False) -> None:
        self._library = library
        self._cache_path = library.directory / CACHE_NAME
        self._entries: dict[str, tuple[str, str]] = {}
        self._is_modified = False
        if not reread:
            with suppress(OSError, ValueError):
                self._entries = CACHE_SCHEMA.validate_json(self._cache_path.read_bytes())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_modified:
            with suppress(OSError):  # a read-only library works without a cache
                write_bytes_atomic(self._cache_path, json.dumps(self._entries).encode())

    def hash_file(self, path: Path) -> str:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # reading a device or a FIFO may block forever
            raise OSError(errno.EINVAL, "not a regular file", str(path))
        signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        key = str(path.absolute())
        cached_signature, digest = self._entries.get(key, ("", ""))
        if cached_signature == signature:
            return digest
        digest = compute_file_sha256(path)
        if time.time_ns() - status.st_ctime_ns > MIN_FILE_AGE_NS:
            self._entries[key] = (signature, digest)
            self._is_modified = True
        return digest

    def hash_source(self, path: Path, sidecars: Sequence[str] = ()) -> str:
        """Return the `sha256` value of an asset: the hash of `path` and its `sidecars`."""
        file_digest = self.hash_file(path)
        if not sidecars:
            return file_digest
        sidecar_digests = sorted(
            self.hash_file(path.parent / name) + Path(name).name for name in sidecars
        )
        return hashlib.sha256(json.dumps([file_digest, *sidecar_digests]).encode()).hexdigest()

    def verify_asset(self, asset: Asset) -> None:
        """Raise AssetSourceError unless the asset's files match its `sha256`."""
        path = self._library.get_source_path(asset)
        sidecars = asset.sidecars if isinstance(asset, Model) else ()
        try:
            digest = self.hash_source(path, sidecars)
        except FileNotFoundError as error:
            raise AssetSourceError(f"{error.filename} is missing. Restore it.") from None
        except OSError as error:
            raise AssetSourceError(
                f"{error.filename} cannot be read ({error.strerror}). Repair or remove it."
            ) from None
        if digest != asset.sha256:
            subject = f"{path} or one of its sidecars" if sidecars else path
            raise AssetSourceError(f"{subject} has changed since it was added. Restore it.")

    def is_asset_intact(self, asset: Asset) -> bool:
        try:
            self.verify_asset(asset)
        except AssetSourceError:
            return False
        return True
