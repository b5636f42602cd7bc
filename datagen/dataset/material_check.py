"""Finding the models whose kept materials only Cycles can render."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from assets_manifest.library import Library
from assets_manifest.schema import Model
from datagen.blender_client.materials import inspect_materials
from datagen.dataset.config import DatasetSettings
from datagen.ingest.array_cache import load_cached_array, save_cached_array
from datagen.ingest.model_import import prepare_missing_models
from datagen.transport.materials import UNSUPPORTED_MATERIALS, name_unsupported_material
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.text import format_count, format_names
from shadeforge_core.workers.pool import collect_worker_results
from shadeforge_core.workers.worker import Worker

CACHE_SUFFIX = ".materials-1.npy"

logger = logging.getLogger(__name__)


def find_cycles_models(library: Library, settings: DatasetSettings) -> set[str]:
    """Return the ids of the models that need Cycles for their materials, and log why."""
    if settings.materials == "matte" or settings.engine == "cycles":
        return set()
    materials = _find_unsupported_materials(library, list(library.models.values()))
    for name in UNSUPPORTED_MATERIALS:
        if model_ids := [model_id for model_id, cause in materials.items() if cause == name]:
            logger.warning(
                "Cycles renders %s, since the transport engine does not support %s: %s. "
                "`materials` matte is over 100 times as fast.",
                format_count(len(model_ids), "model"),
                name,
                format_names(model_ids),
            )
    return set(materials)


def _find_unsupported_materials(library: Library, models: Sequence[Model]) -> dict[str, str]:
    """Return, by model id, a material that the transport engine cannot render.

    Blender inspects each model once, and the library caches the result.
    """

    def get_cache_path(model: Model) -> Path:
        return library.get_prepared_path(model).with_suffix(CACHE_SUFFIX)

    def inspect_and_cache(worker: Worker, model: Model) -> FloatArray:
        fractions = inspect_materials(worker, library.get_prepared_path(model), model)
        with suppress(OSError):  # the library may be read-only
            save_cached_array(get_cache_path(model), fractions)
        return fractions

    shape, fractions_by_id, new_models = (len(UNSUPPORTED_MATERIALS),), {}, []
    for model in models:
        if (fractions := load_cached_array(get_cache_path(model), shape)) is None:
            new_models.append(model)
        else:
            fractions_by_id[model.id] = fractions
    if new_models:
        prepare_missing_models(library, new_models)
        results = collect_worker_results("Inspecting materials", inspect_and_cache, new_models)
        fractions_by_id.update(zip((model.id for model in new_models), results, strict=True))
    names = {model.id: name_unsupported_material(fractions_by_id[model.id]) for model in models}
    return {model_id: name for model_id, name in names.items() if name}
