"""Keeping the license terms in dataset.json up to date with the library."""

import logging
from contextlib import suppress

from assets_manifest.library import MANIFEST_NAME
from datagen.dataset.manifest import DatasetManifest
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.statistics import LibraryTerms
from shadeforge_core.locking import lock_directory

logger = logging.getLogger(__name__)


def update_stored_terms(metadata: DatasetMetadata) -> None:
    """Copy the library's current terms to dataset.json, so that they apply after a move too."""
    if metadata.is_imported:
        return
    if not (metadata.library_directory / MANIFEST_NAME).is_file():
        logger.warning(
            f"The library is not at {metadata.library_directory}, so the license terms are those "
            "stored in the dataset. A restriction that was recorded since is not known."
        )
        return
    terms = LibraryTerms(metadata)
    if _apply_terms(metadata.manifest, terms) != metadata.manifest:
        path = metadata.paths.manifest_path
        # A read-only dataset can still be exported.
        with suppress(OSError), lock_directory(metadata.directory):
            _apply_terms(DatasetManifest.load(path), terms).save(path)


def _apply_terms(manifest: DatasetManifest, terms: LibraryTerms) -> DatasetManifest:
    return manifest.replace(
        models=[entry.replace(asset=terms.apply_to(entry.asset)) for entry in manifest.models],
        panoramas=[
            entry.replace(asset=terms.apply_to(entry.asset)) for entry in manifest.panoramas
        ],
    )
