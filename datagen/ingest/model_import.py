"""Converting model files to the prepared .blend files that the renderer loads."""

import shutil
import tempfile
import threading
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from assets_manifest.hashing import HashCache
from assets_manifest.library import PREPARED_DIRECTORY, Library
from assets_manifest.schema import Model
from datagen.blender_client.ingest import PreparedModel, prepare_model
from datagen.ingest.array_cache import save_cached_array
from datagen.ingest.duplicates import EMPTY_PALETTE
from datagen.ingest.errors import prefix_errors
from datagen.ingest.mesh_limits import check_import_size, read_declared_triangle_count
from shadeforge_core.atomic_io import open_atomic
from shadeforge_core.errors import DiskFullError, InvalidFileError
from shadeforge_core.workers.pool import collect_worker_results
from shadeforge_core.workers.worker import Worker, WorkerError

MIN_TEMP_SPACE_BYTES = 16 * 2**20
LARGE_FILE_BYTES = 20_000_000  # a binary PLY file of a million triangles

# Concurrent imports would each count on the same available memory.
_large_import_lock = threading.Lock()


def import_model(worker: Worker, source_path: Path) -> PreparedModel:
    """Import `source_path` in `worker`. Errors that the file causes start with its path."""
    _check_temp_space(source_path)
    is_large = source_path.stat().st_size > LARGE_FILE_BYTES
    with prefix_errors(source_path), _large_import_lock if is_large else nullcontext():
        check_import_size(read_declared_triangle_count(source_path))
        try:
            return prepare_model(worker, source_path)
        except WorkerError as error:
            raise InvalidFileError(
                f"the import failed ({error}). Export the model again, preferably as .glb."
            ) from None


def is_prepared(library: Library, model: Model) -> bool:
    return (
        library.get_prepared_path(model).is_file()
        and library.get_palette_path(model.sha256).is_file()
    )


def save_prepared_model(library: Library, model: Model, prepared: PreparedModel) -> None:
    """Copy the .blend file and the palette into the library."""
    palette = EMPTY_PALETTE if prepared.palette is None else prepared.palette
    save_cached_array(library.get_palette_path(model.sha256), palette)
    with (
        prepared.blend_path.open("rb") as source,
        open_atomic(library.get_prepared_path(model)) as destination,
    ):
        shutil.copyfileobj(source, destination)


def prepare_missing_models(library: Library, models: Iterable[Model]) -> None:
    """Import the `models` that have no prepared file, as in a new clone of a library."""
    models_by_path = {library.get_prepared_path(model): model for model in models}
    missing_models = [model for path, model in models_by_path.items() if not path.is_file()]
    if not missing_models:
        return
    library.get_writable_directory(PREPARED_DIRECTORY)
    hash_cache = HashCache(library)

    def import_and_save(worker: Worker, model: Model) -> None:
        hash_cache.verify_asset(model)
        save_prepared_model(library, model, import_model(worker, library.get_source_path(model)))

    with hash_cache:
        collect_worker_results("Preparing models", import_and_save, missing_models)


def _check_temp_space(source_path: Path) -> None:
    """Blender aborts on a full disk, which would be misreported as a corrupt model."""
    temp_directory = tempfile.gettempdir()
    required_bytes = MIN_TEMP_SPACE_BYTES + 2 * source_path.stat().st_size
    if shutil.disk_usage(temp_directory).free < required_bytes:
        raise DiskFullError(
            f"{temp_directory} has too little free space to import {source_path}. "
            "Set TMPDIR to another directory."
        )
