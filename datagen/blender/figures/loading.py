"""Loading a prepared model as one static mesh, ready to render."""

from pathlib import Path

import bpy
import numpy as np
from mathutils import Euler

from assets_manifest.schema import Model
from datagen.blender.figures.garments import recolor_garments
from datagen.blender.figures.poses import apply_random_pose
from datagen.blender.figures.retargeting import apply_motion_pose
from datagen.blender.figures.rig import RIG_PROPERTY, Rig
from datagen.blender.meshes import add_object, compute_base_center, get_vertices, set_vertices
from datagen.dataset.motion import MotionPoses
from shadeforge_core.errors import CorruptFileError


def load_figure(
    prepared_path: Path,
    model: Model,
    *,
    pose_seed: int | None,
    color_seed: int | None,
    motion_path: Path | None = None,
) -> bpy.types.Object:
    """Add `model` to the scene in meters, standing on the origin and facing -Y.

    `pose_seed` poses a posable model, as one of the poses in `motion_path` if that has any.
    `color_seed` recolors its garments.
    """
    mesh = _load_mesh(prepared_path, model)
    rotation = np.array(Euler(np.radians(model.rotation_deg)).to_matrix())
    vertices = get_vertices(mesh)
    scale = model.height_m / np.ptp(vertices @ rotation[2])
    if model.posable and pose_seed is not None and RIG_PROPERTY in mesh:
        rig = Rig.from_bytes(mesh[RIG_PROPERTY])
        if motion_path and (poses := MotionPoses.load(motion_path)).pose_count:
            vertices = apply_motion_pose(rig, vertices, poses, pose_seed)
        else:
            vertices = apply_random_pose(rig, vertices, pose_seed)
    vertices = vertices @ rotation.T * scale
    set_vertices(mesh, vertices - compute_base_center(vertices))
    if color_seed is not None:
        recolor_garments(mesh, color_seed)
    return add_object(mesh, model.id)


def _load_mesh(prepared_path: Path, model: Model) -> bpy.types.Mesh:
    existing_objects = set(bpy.data.objects)
    try:
        with bpy.data.libraries.load(str(prepared_path.absolute())) as (available, loaded):
            loaded.meshes = available.meshes
        (mesh,) = loaded.meshes
    except (OSError, ValueError):
        raise CorruptFileError(
            f"{prepared_path} is missing or corrupt. Delete it and add {model.file} again."
        ) from None
    # Prepared files have no objects. One in an untrusted file could run a simulation that
    # writes to disk.
    bpy.data.batch_remove(set(bpy.data.objects) - existing_objects)
    mesh.use_fake_user = False
    return mesh
