"""Importing each supported file format, with workarounds for Blender's importers."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import bpy

from datagen.blender.importing.obj import import_obj
from datagen.blender.importing.ply import import_ply
from datagen.blender.importing.textures import get_absolute_path
from datagen.blender.importing.usd import import_usd
from datagen.ingest.gltf import GLTF_PARSE_ERRORS, GltfDocument
from shadeforge_core.errors import CorruptFileError, InvalidFileError, MissingFileError

NEWER_FORMAT_PATTERN = re.compile(r"newer version|^Extension ")
MAX_SUBDIVISION_LEVELS = 2


@dataclass
class ImportResult:
    sidecar_paths: list[Path] = field(default_factory=list)
    """The other files that were read, excluding textures."""
    license: str = "unknown"
    credit: str = ""
    warnings: list[str] = field(default_factory=list)


def import_model_file(path: Path, temp_directory: Path) -> ImportResult:
    """Import `path` into the current scene, which must be empty."""
    suffix = path.suffix.lower()
    result, status = ImportResult(), {"FINISHED"}
    try:
        match suffix:
            case ".glb" | ".gltf":
                result = _import_gltf(path, temp_directory)
            case ".blend":
                result = _import_blend(path)
            case ".obj":
                result.sidecar_paths = import_obj(path, temp_directory, result.warnings)
            case ".ply":
                import_ply(path)
            case ".fbx":  # Meshes are validated after their two-sided faces are merged.
                status = bpy.ops.wm.fbx_import(
                    filepath=str(path), use_anim=False, validate_meshes=False
                )
            case ".stl":
                status = bpy.ops.wm.stl_import(filepath=str(path))
            case _:
                result.sidecar_paths = import_usd(path, result.warnings)
    except RuntimeError as error:
        raise _create_import_error(error) from None
    if "FINISHED" not in status:
        raise _create_import_error(f"it is not a complete {suffix} file")
    return result


def _create_import_error(cause: object) -> InvalidFileError:
    """Classify an importer's error by the last line of its message."""
    lines = [line for line in str(cause).strip().splitlines() if not line.startswith("Location:")]
    reason = lines[-1].removeprefix("Error: ").rstrip(".")
    if NEWER_FORMAT_PATTERN.search(reason):
        return InvalidFileError(
            f"this Blender does not support the file's version or extensions ({reason}). "
            "Export it as glTF 2.0 without extensions."
        )
    return CorruptFileError(
        f"the file is truncated or damaged ({reason}). Download or export it again."
    )


def _import_gltf(path: Path, temp_directory: Path) -> ImportResult:
    try:
        document = GltfDocument(path)
        uncompressed_path = document.write_uncompressed(temp_directory)
    except GLTF_PARSE_ERRORS as error:
        cause = error if type(error) is ValueError else "it is not valid glTF"
        raise _create_import_error(cause) from None
    bpy.ops.import_scene.gltf(
        filepath=str(uncompressed_path),
        disable_bone_shape=True,  # The default shape is a 2 m sphere, which changes the bounds.
        guess_original_bind_pose=False,  # Quantized meshes store their scale in the bind pose.
        import_pack_images=False,
    )
    return ImportResult(document.sidecars, document.license, document.credit)


def _import_blend(path: Path) -> ImportResult:
    """Open `path` with its render visibility, without running its scripts or Python drivers."""
    warnings = _open_without_disk_simulations(path)
    library_paths = [
        get_absolute_path(library) for library in bpy.data.libraries if not library.packed_file
    ]
    for library_path in library_paths:
        if not library_path.is_file():
            raise MissingFileError(
                f"the model links to {library_path}, which is missing. Restore it, or pack the "
                "linked libraries."
            )
    if bpy.context.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")
    if bpy.data.libraries:  # Linked data would not be stored in the prepared file.
        bpy.ops.object.make_local(type="ALL")
    for data_block in (*bpy.data.objects, *bpy.data.collections):
        data_block.hide_viewport = data_block.hide_render
        for modifier in getattr(data_block, "modifiers", ()):
            modifier.show_viewport = modifier.show_render
            if modifier.type == "SUBSURF":
                modifier.levels = min(modifier.render_levels, MAX_SUBDIVISION_LEVELS)
    return ImportResult(library_paths, warnings=warnings)


def _open_without_disk_simulations(path: Path) -> list[str]:
    """Open a .blend file, and return a warning if it had modifiers that write to disk."""
    warnings: list[str] = []

    # Loading ends by evaluating the scene. Only a load_post handler runs before that.
    @bpy.app.handlers.persistent
    def disable_simulations(*_: object) -> None:
        for scene_object in bpy.data.objects:
            for modifier in filter(_writes_to_disk, scene_object.modifiers):
                modifier.show_viewport = modifier.show_render = False
                warnings[:] = ["a simulation with a disk cache was disabled."]

    bpy.app.handlers.load_post.append(disable_simulations)
    try:
        bpy.ops.wm.open_mainfile(filepath=str(path), load_ui=False, use_scripts=False)
    finally:
        bpy.app.handlers.load_post.remove(disable_simulations)
    return warnings


def _writes_to_disk(modifier: bpy.types.Modifier) -> bool:
    """Return whether evaluating `modifier` changes files in a directory that the .blend names."""
    cache = getattr(getattr(modifier, "particle_system", modifier), "point_cache", None)
    has_disk_cache = cache is not None and (cache.use_disk_cache or cache.use_external)
    return has_disk_cache or modifier.type in ("FLUID", "DYNAMIC_PAINT")
