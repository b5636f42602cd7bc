"""Importing OBJ files through a normalized copy."""

import codecs
import re
from pathlib import Path

import bpy
import numpy as np

from datagen.blender.importing.vertex_colors import normalize_colors
from datagen.ingest.mesh_limits import check_import_size
from datagen.ingest.texture_search import find_referenced_file, get_base_name
from shadeforge_core.errors import InvalidFileError, MissingFileError

MTLLIB_PATTERN = re.compile(rb"^[ \t]*mtllib[ \t]+([^\r\n]*)", re.MULTILINE)
COLORED_VERTEX_PATTERN = re.compile(
    rb"^([ \t]*v(?:[ \t]++\S++){3})((?:[ \t]++(?:[-+.\deE]++|-?nan)){3})", re.MULTILINE
)


def import_obj(path: Path, temp_directory: Path, warnings: list[str]) -> list[Path]:
    """Import `path`, and return its .mtl files.

    Blender skips the line after a BOM, ignores a missing .mtl file, and drops all vertex colors
    of an object if one is negative.
    """
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidFileError("the file is UTF-16 text. Save it as UTF-8.")
    check_import_size(content.count(b"\nf "))
    mtl_paths = _find_mtl_files(path, content)
    has_vertex_colors = bool(COLORED_VERTEX_PATTERN.search(content))
    if has_vertex_colors:
        content = _normalize_vertex_colors(content)
    copy_path = temp_directory / "model.obj"
    copy_path.write_bytes(b"mtllib model.mtl\n" + MTLLIB_PATTERN.sub(b"", content) + b"\n")
    del content
    mtl_contents = (mtl_path.read_bytes().removeprefix(codecs.BOM_UTF8) for mtl_path in mtl_paths)
    copy_path.with_suffix(".mtl").write_bytes(b"\n".join(mtl_contents))
    # Validation would keep the first copy of a two-sided face, which may be the inner one.
    bpy.ops.wm.obj_import(filepath=str(copy_path), validate_meshes=False)
    for image in bpy.data.images:
        image.filepath = str(mtl_paths[0].parent / image.filepath.replace("\\", "/"))
    if not mtl_paths:  # The importer creates a white material for each undefined name.
        for mesh in bpy.data.meshes:
            mesh.materials.clear()
    if has_vertex_colors and not any(mesh.color_attributes for mesh in bpy.data.meshes):
        warnings.append("the vertex colors are ignored, because some vertices have none.")
    return mtl_paths


def _normalize_vertex_colors(content: bytes) -> bytes:
    fields = (vertex[2] for vertex in COLORED_VERTEX_PATTERN.finditer(content))
    try:
        colors = np.loadtxt(fields, np.float32, ndmin=2)
    except ValueError:
        raise RuntimeError("a vertex color is not a number") from None
    normalized_colors = normalize_colors(colors)
    if np.array_equal(colors, normalized_colors):
        return content
    rows = iter(normalized_colors)
    return COLORED_VERTEX_PATTERN.sub(
        lambda vertex: vertex[1] + b" %.5f %.5f %.5f" % tuple(next(rows)), content
    )


def _find_mtl_files(obj_path: Path, content: bytes) -> list[Path]:
    """Resolve each name in the `mtllib` lines, falling back to the stem of `obj_path`."""
    mtl_paths = []
    for line in dict.fromkeys(MTLLIB_PATTERN.findall(content)):
        for quoted_name in re.split(r'(?i)(?<=\.mtl)"?\s+', line.decode(errors="replace").strip()):
            name = quoted_name.strip('"')
            mtl_path = find_referenced_file(obj_path, name)
            if mtl_path := mtl_path or find_referenced_file(obj_path, f"{obj_path.stem}.mtl"):
                mtl_paths.append(mtl_path)
            elif b"usemtl" in content:
                raise MissingFileError(
                    f"the model needs {get_base_name(name)} for its materials, which is missing. "
                    "Put it in the model's directory, or delete the mtllib line to render in gray."
                )
    return mtl_paths
