"""The Blender job that inspects a model's materials."""

from pathlib import Path

from assets_manifest.schema import Model
from datagen.blender_client import call_blender
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.workers.worker import Worker


def inspect_materials(worker: Worker, prepared_path: Path, model: Model) -> FloatArray:
    return call_blender(worker, "material_values:inspect_materials", prepared_path, model)
