"""The worker job that converts a model file into one upright mesh in a self-contained .blend.

Errors and warnings of this package omit the model's path, which the caller prepends.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import bpy
import numpy as np
from mathutils import Matrix

from datagen.blender.figures.body import build_figure
from datagen.blender.figures.garments import detect_garments
from datagen.blender.figures.rig import RIG_PROPERTY, Rig
from datagen.blender.importing.appearance import Appearance, check_appearance, render_appearance
from datagen.blender.importing.file_formats import import_model_file
from datagen.blender.importing.flatten import (
    compute_bounds,
    extract_parts,
    join_parts,
    require_faces,
)
from datagen.blender.importing.mesh_repair import remove_duplicate_faces, validate_mesh
from datagen.blender.importing.shaders import ensure_materials_visible, simplify_material
from datagen.blender.importing.skeletons import find_humanoid_skeleton
from datagen.blender.importing.textures import (
    LoadedTextures,
    compute_face_colors,
    load_textures,
    pack_textures,
    resolve_alpha,
)
from datagen.blender.importing.vertex_colors import link_unused_vertex_colors
from datagen.blender.materials import FigureMaterial
from datagen.blender.meshes import (
    add_object,
    compute_base_center,
    get_face_areas,
    get_triangles,
    get_vertices,
    reset_scene,
    set_vertices,
)
from datagen.blender_client.ingest import PreparedModel
from datagen.ingest.config import FIGURE_SUFFIX
from datagen.ingest.duplicates import compute_palette
from datagen.ingest.orientation import (
    Orientation,
    compute_upright_rotation,
    estimate_height_m,
    estimate_orientation,
    estimate_roll_deg,
    sample_surface_points,
)
from datagen.procedural.figure_spec import FigureSpec
from shadeforge_core.errors import InvalidFileError
from shadeforge_core.imaging.color import Float64Array

SUFFIXES_WITHOUT_SMOOTHING = (".stl", ".ply")
SUFFIXES_WITHOUT_UP_AXIS = (".stl", ".ply", ".obj")
# Viewers show the vertex colors of these formats whatever the material.
SUFFIXES_WITH_IMPLICIT_VERTEX_COLORS = (".obj", ".fbx")


def prepare_model(source_path: Path) -> PreparedModel:
    """Write the prepared file into the worker's temporary directory. The next job replaces it."""
    blend_path = Path(tempfile.gettempdir()) / "prepared.blend"
    reset_scene()
    if source_path.suffix.lower() != FIGURE_SUFFIX:
        return _prepare_imported_model(source_path, blend_path)
    spec = FigureSpec.load(source_path)
    _write_prepared_file(*build_figure(spec), blend_path)
    return PreparedModel(blend_path, spec.height_m, posable=True)


def _prepare_imported_model(source_path: Path, blend_path: Path) -> PreparedModel:
    imported = import_model_file(source_path, blend_path.parent)
    warnings = imported.warnings
    skeleton = find_humanoid_skeleton()
    if not skeleton and bpy.data.armatures:
        warnings.append("the rig is not a single known humanoid, so the file's pose is kept.")
    suffix = source_path.suffix.lower()
    parts = extract_parts(warnings)
    textures = _repair_parts(parts, source_path, warnings)
    bounds = compute_bounds(parts)
    if not np.isfinite(bounds).all():
        raise InvalidFileError("the model has non-finite vertex coordinates. Export it again.")
    source_appearance = render_appearance(bounds)

    mesh_object = join_parts(parts, warnings, shade_smooth=suffix in SUFFIXES_WITHOUT_SMOOTHING)
    mesh, materials = mesh_object.data, list(mesh_object.data.materials)
    for material in materials:
        simplify_material(material, textures.errors)
    texture_paths = pack_textures(materials, textures, warnings)
    is_recolored = ensure_materials_visible(materials, warnings)
    rig = skeleton.create_rig(mesh_object) if skeleton else None
    mesh_object.vertex_groups.clear()
    face_colors = compute_face_colors(mesh)
    palette = compute_palette(face_colors, get_face_areas(mesh))

    orientation = _estimate_orientation(mesh, rig)
    if orientation.rotation[2, 2] < 1:
        warnings.append("the model was rotated upright. If that is wrong, set its rotation_deg.")
    roll_deg = 0
    if orientation.warning:
        warnings.append(orientation.warning)
    elif suffix in SUFFIXES_WITHOUT_UP_AXIS and not orientation.has_person_proportions:
        roll_deg = estimate_roll_deg(bounds)
    transform, height_m, height_warning = _normalize_transform(mesh, orientation)
    if roll_deg:  # in the record, where the user can undo it, and not in the prepared file
        height_m, height_warning = estimate_height_m(float(np.ptp(bounds[:, 1])), is_person=False)
    if rig:
        rig = replace(rig, joints=rig.joints @ transform[:3, :3].T + transform[:3, 3])
    if orientation.is_person:
        detect_garments(mesh, face_colors)
    _write_prepared_file(mesh, rig, blend_path)
    if not is_recolored:
        prepared_appearance = _render_prepared_file(blend_path, np.linalg.inv(transform), bounds)
        warnings += check_appearance(source_appearance, prepared_appearance)

    sidecars = _list_sidecars(imported.sidecar_paths + texture_paths, source_path, warnings)
    return PreparedModel(
        blend_path,
        height_m,
        posable=rig is not None,
        sidecars=sidecars,
        license=imported.license,
        credit=imported.credit,
        warnings=warnings,
        height_warning=height_warning,
        palette=palette,
        rotation_deg=(roll_deg, 0, 0),
    )


def _repair_parts(
    parts: list[bpy.types.Object], source_path: Path, warnings: list[str]
) -> LoadedTextures:
    """Make Cycles show `parts` as a viewer of their file format does."""
    meshes, suffix = [part.data for part in parts], source_path.suffix.lower()
    textures = load_textures(meshes, source_path)
    resolve_alpha(meshes, suffix, warnings)
    is_color = suffix in SUFFIXES_WITH_IMPLICIT_VERTEX_COLORS
    for mesh in meshes:
        link_unused_vertex_colors(mesh, warnings, is_color=is_color)
        remove_duplicate_faces(mesh, warnings)
        validate_mesh(mesh)
    require_faces(parts)
    return textures


def _render_prepared_file(
    blend_path: Path, to_source: Float64Array, bounds: Float64Array
) -> Appearance:
    """Load the file as the renderer does, and render it in the coordinates of its source."""
    reset_scene()
    with bpy.data.libraries.load(str(blend_path)) as (available, loaded):
        loaded.meshes = available.meshes
    (mesh,) = loaded.meshes
    add_object(mesh, "prepared").matrix_world = Matrix(to_source)
    for material in mesh.materials:
        FigureMaterial(material).use_diffuse_shader()
    return render_appearance(bounds)


def _estimate_orientation(mesh: bpy.types.Mesh, rig: Rig | None) -> Orientation:
    vertices = get_vertices(mesh)
    corners = vertices[get_triangles(mesh)]
    if not np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).any():
        raise InvalidFileError("every face has zero area. Export the model again.")
    if rig is None:
        return estimate_orientation(sample_surface_points(corners))
    left = rig.get_joint_position("left thigh") - rig.get_joint_position("right thigh")
    up = rig.get_joint_position("neck") - rig.get_joint_position("left foot") + left / 2
    return Orientation(
        compute_upright_rotation(up, left), is_person=True, has_person_proportions=True
    )


def _normalize_transform(
    mesh: bpy.types.Mesh, orientation: Orientation
) -> tuple[Float64Array, float, str | None]:
    """Rotate `mesh`, scale it to meters and put it on the origin.

    Return the transform (4, 4), the height in meters, and a warning if that is a guess.
    """
    vertices = get_vertices(mesh) @ orientation.rotation.T
    extent = np.ptp(vertices, axis=0)
    if extent[2] < 1e-3 * extent.max():
        raise InvalidFileError(
            "the model is flat on the ground, so its renders would be empty. Export it upright."
        )
    height_m, height_warning = estimate_height_m(
        float(extent[2]), orientation.has_person_proportions
    )
    origin, scale = compute_base_center(vertices), height_m / extent[2]
    set_vertices(mesh, (vertices - origin) * scale)
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = orientation.rotation * scale, -origin * scale
    return transform, height_m, height_warning


def _list_sidecars(paths: list[Path], source_path: Path, warnings: list[str]) -> tuple[str, ...]:
    """Return `paths` relative to the directory of `source_path`, sorted and without duplicates."""
    # Directories are resolved because `..` in a symlinked directory refers to its real parent.
    directory = source_path.parent.resolve()
    names = sorted(
        {os.path.relpath(path.parent.resolve() / path.name, directory) for path in paths}
    )
    if distant_names := [name for name in names if name.startswith("../../")]:
        warnings.append(
            f"the model uses {(directory / distant_names[0]).resolve()}, which is far from its "
            "directory. Check that this is intended."
        )
    return tuple(names)


def _write_prepared_file(mesh: bpy.types.Mesh, rig: Rig | None, blend_path: Path) -> None:
    if rig:
        mesh[RIG_PROPERTY] = rig.to_bytes()
    bpy.data.libraries.write(str(blend_path), {mesh}, fake_user=True, compress=True)
