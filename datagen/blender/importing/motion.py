"""The worker job that samples self-supported poses from a file's animation clips."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import override

import bpy
import numpy as np
from scipy.spatial.transform import Rotation

from datagen.blender.figures.rig import JOINT_INDEX, SIDE_SIGNS
from datagen.blender.importing.file_formats import import_model_file
from datagen.blender.importing.skeletons import match_humanoid_bones
from datagen.blender.meshes import reset_scene
from datagen.dataset.motion import MotionPoses
from datagen.ingest.gltf import GLTF_PARSE_ERRORS, GltfDocument
from datagen.ingest.orientation import compute_upright_rotation
from shadeforge_core.errors import CorruptFileError
from shadeforge_core.imaging.color import Float64Array

FRAMES_PER_CLIP = 16
MAX_TORSO_TILT_DEG = 60
# In leg lengths. Beyond these, a figure sits on something or is in the air.
MAX_SUPPORT_DISTANCE, MAX_FOOT_HEIGHT_DIFFERENCE = 0.15, 0.3
THIGHS, SHINS, FEET = (
    [JOINT_INDEX[f"{side} {limb}"] for side in SIDE_SIGNS] for limb in ("thigh", "shin", "foot")
)


class _SkeletonDocument(GltfDocument):
    """A glTF file reduced to its animations, with all other nodes as the joints of one skin."""

    has_bind_pose = False

    @override
    def _remove_animation(self) -> None:
        nodes = self._json.get("nodes", [])
        joints = [index for index, node in enumerate(nodes) if "mesh" not in node]
        self.has_bind_pose = bool(self._json.get("skins"))
        # Blender creates bones only for the joints of a skin, which a motion library may lack.
        self._json["skins"] = [{"joints": joints}] if joints else []
        for key in ("meshes", "materials", "textures", "images"):
            self._json.pop(key, None)
        for node in nodes:
            for key in ("mesh", "skin", "weights"):
                node.pop(key, None)
        for animation in self._json.get("animations", ()):
            animation["channels"] = [
                channel
                for channel in animation["channels"]
                if channel["target"]["path"] != "weights"
            ]


def extract_motion_poses(path: Path) -> MotionPoses:
    """Return no poses if `path` has no animated humanoid."""
    reset_scene()
    has_bind_pose = _import_clips(path)
    for armature in bpy.context.scene.objects:
        if armature.type == "ARMATURE" and (bones := match_humanoid_bones(armature.data)):
            for side in SIDE_SIGNS:
                if bones[f"{side} collar"] == bones[f"{side} arm"]:  # the rig has no collar bone
                    bones[f"{side} collar"] = bones["chest"]
            names = [bones[joint].name for joint in JOINT_INDEX]
            return _sample_poses(armature, names, has_bind_pose=has_bind_pose)
    return MotionPoses()


def _import_clips(path: Path) -> bool:
    """Return whether the rest pose is one that a mesh was bound in."""
    directory = Path(tempfile.gettempdir())
    try:
        match path.suffix.lower():
            case ".glb" | ".gltf":
                document = _SkeletonDocument(path)
                bpy.ops.import_scene.gltf(
                    filepath=str(document.write_uncompressed(directory)),
                    disable_bone_shape=True,
                    guess_original_bind_pose=False,
                )
                return document.has_bind_pose
            case ".fbx":
                bpy.ops.wm.fbx_import(filepath=str(path), use_anim=True)
            case ".blend":
                import_model_file(path, directory)
    except (RuntimeError, *GLTF_PARSE_ERRORS):
        raise CorruptFileError("the file is truncated or damaged. Export it again.") from None
    return True


def _sample_poses(
    armature: bpy.types.Object, bone_names: list[str], *, has_bind_pose: bool
) -> MotionPoses:
    rest_joints, rest_rotations = _decompose(
        [armature.matrix_world @ armature.data.bones[name].matrix_local for name in bone_names]
    )
    left = rest_joints[THIGHS[0]] - rest_joints[THIGHS[1]]
    upright = compute_upright_rotation(
        rest_joints[JOINT_INDEX["neck"]] - rest_joints[THIGHS].mean(axis=0), left
    )
    rest_frame = _compute_heading_inverse(upright @ left) @ upright
    rest_joints, rest_rotations = rest_joints @ rest_frame.T, rest_frame @ rest_rotations
    if not has_bind_pose:  # the rest pose is an arbitrary frame, whose head may be turned
        head, axis_aligned = JOINT_INDEX["head"], Rotation.create_group("O").as_matrix()
        similarities = (axis_aligned * rest_rotations[head]).sum(axis=(1, 2))
        rest_rotations[head] = axis_aligned[similarities.argmax()]

    poses = []
    for _ in _iterate_frames(armature):
        joints, rotations = _decompose(
            [armature.matrix_world @ armature.pose.bones[name].matrix for name in bone_names]
        )
        joints = joints @ upright.T
        if np.isfinite(rotations).all() and _is_self_supported(joints):
            frame = _compute_heading_inverse(joints[THIGHS[0]] - joints[THIGHS[1]]) @ upright
            poses.append(frame @ rotations @ rest_rotations.mT)
    if not poses:
        return MotionPoses()
    repeated_joints = np.repeat(rest_joints[None], len(poses), axis=0)
    return MotionPoses(repeated_joints.astype(np.float32), np.array(poses, np.float32))


def _iterate_frames(armature: bpy.types.Object) -> Iterator[None]:
    """Evaluate the scene at evenly spaced frames of each action that animates bones."""
    animation = armature.animation_data_create()
    animation.use_nla, armature.data.pose_position = False, "POSE"
    for action in sorted(bpy.data.actions, key=lambda action: action.name):
        slots = [
            channelbag.slot
            for layer in action.layers
            for strip in layer.strips
            for channelbag in strip.channelbags
            if any(curve.data_path.startswith("pose.bones") for curve in channelbag.fcurves)
        ]
        if not slots:
            continue
        for bone in armature.pose.bones:  # a clip need not animate every bone
            bone.matrix_basis.identity()
        animation.action = action
        animation.action_slot = slots[0]
        start, end = action.frame_range
        for frame in start + (end - start) * (np.arange(FRAMES_PER_CLIP) + 0.5) / FRAMES_PER_CLIP:
            bpy.context.scene.frame_set(int(frame // 1), subframe=frame % 1)
            yield


def _decompose(matrices: list[object]) -> tuple[Float64Array, Float64Array]:
    """Return the translations and the rotations of 4x4 matrices that may scale."""
    transforms = np.nan_to_num(np.array(matrices, np.float64))
    left_vectors, _, right_vectors = np.linalg.svd(transforms[:, :3, :3])
    return transforms[:, :3, 3], left_vectors @ right_vectors


def _compute_heading_inverse(left: Float64Array) -> Float64Array:
    """Return the rotation about Z that turns `left` toward +X."""
    return Rotation.from_euler("z", -np.arctan2(left[1], left[0])).as_matrix()


def _is_self_supported(joints: Float64Array) -> bool:
    """Test for an upright torso, level feet, and hips above the line between the feet."""
    bones = joints[[SHINS[0], FEET[0]]] - joints[[THIGHS[0], SHINS[0]]]
    leg_length = np.linalg.norm(bones, axis=1).sum()
    hips, (first_foot, second_foot) = joints[THIGHS].mean(axis=0), joints[FEET]
    torso = joints[JOINT_INDEX["neck"]] - hips
    support = np.linspace(first_foot, second_foot, 17)[:, :2]
    support_distance = np.linalg.norm(support - hips[:2], axis=1).min()
    return bool(
        torso[2] > np.cos(np.radians(MAX_TORSO_TILT_DEG)) * np.linalg.norm(torso)
        and support_distance < MAX_SUPPORT_DISTANCE * leg_length
        and abs(first_foot[2] - second_foot[2]) < MAX_FOOT_HEIGHT_DIFFERENCE * leg_length
    )
