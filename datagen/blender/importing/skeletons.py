"""Recognizing a humanoid armature by the bone names of common tools."""

import re
from dataclasses import dataclass

import bpy
import numpy as np
from scipy.spatial import KDTree

from datagen.blender.figures.rig import JOINT_INDEX, PARENT_INDICES, SIDE_SIGNS, Rig
from datagen.blender.meshes import get_vertices
from shadeforge_core.imaging.color import Float64Array

# Mixamo and VALID, 3ds Max Biped (Rocketbox), Unreal, VRM, Character Creator, Daz and SMPL.
LIMB_NAME_PATTERNS = {
    "arm": "arm|upperarm|uparm|shldr(bend)?",
    "forearm": "forearm(bend)?|lowerarm|elbow",
    "hand": "hand|wrist",
    "thigh": "upleg|thigh(bend)?|upperleg|hip",
    "shin": "leg|calf|shin|lowerleg|knee",
    "foot": "foot|ankle",
}
PREFIX_PATTERN = re.compile(
    r"^.*[:|]|^(mixamorig\d*|bip\d+|cc_base|j_bip(_c)?|def|valvebiped\.bip\d+)", re.IGNORECASE
)
WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Bones of the thumb and the palm, which do not curl with the fingers.
RIGID_HAND_BONE_PATTERN = re.compile(
    r"thumb|finger0\d?(_\d+)?$|fingerbase|carpal|palm|twist", re.IGNORECASE
)
MAX_LIMB_BEND_DEG = 60

type JointBones = dict[str, bpy.types.Bone]
"""The armature's bone for each name in JOINT_INDEX."""


@dataclass
class Skeleton:
    joints: Float64Array
    parents: list[int]
    joint_index_by_bone: dict[str, int]
    """The joint that each of the armature's bones is merged into."""

    def create_rig(self, mesh_object: bpy.types.Object) -> Rig | None:
        """Sum the vertex groups by joint. Return None if a limb has no skinned vertices."""
        mesh = mesh_object.data
        group_joints = [
            self.joint_index_by_bone.get(group.name) for group in mesh_object.vertex_groups
        ]
        weights = np.zeros((len(mesh.vertices), len(self.joints)), np.float32)
        for vertex_weights, vertex in zip(weights, mesh.vertices, strict=True):
            for element in vertex.groups:
                if element.group < len(group_joints) and group_joints[element.group] is not None:
                    vertex_weights[group_joints[element.group]] += element.weight
        required_joints = [
            JOINT_INDEX[f"{side} {limb}"]
            for side in SIDE_SIGNS
            for limb in ("forearm", "shin", "foot")
        ]
        if not np.isin(required_joints, weights.argmax(1)).all():
            return None
        if (is_unskinned := weights.sum(1) <= 0).any():
            vertices = get_vertices(mesh)
            _, nearest_indices = KDTree(vertices[~is_unskinned]).query(vertices[is_unskinned])
            weights[is_unskinned] = weights[~is_unskinned][nearest_indices]
        return Rig.from_dense_weights(self.joints, self.parents, weights)


def find_humanoid_skeleton() -> Skeleton | None:
    """If the scene has exactly one standing humanoid, put it in its rest pose and return it."""
    humanoids = [
        (scene_object, joint_bones)
        for scene_object in bpy.context.scene.objects
        if scene_object.type == "ARMATURE"
        and (joint_bones := match_humanoid_bones(scene_object.data))
    ]
    if len(humanoids) != 1:
        return None
    ((armature, joint_bones),) = humanoids
    skeleton = _build_skeleton(armature, joint_bones)
    if not _has_straight_limbs(skeleton.joints):
        return None
    armature.data.pose_position = "REST"
    return skeleton


def _build_skeleton(armature: bpy.types.Object, joint_bones: JointBones) -> Skeleton:
    """Add a joint for each finger bone, and merge each other bone into its parent's joint."""
    bones, parents = [joint_bones[name] for name in JOINT_INDEX], list(PARENT_INDICES)
    # A rig without collar bones lists its arm bones twice, and the arm takes precedence.
    matched_indices = {
        bone.name: JOINT_INDEX[name] for name, bone in joint_bones.items() if "collar" not in name
    }
    for name in ("left collar", "right collar"):
        matched_indices.setdefault(joint_bones[name].name, JOINT_INDEX[name])
    joint_index_by_bone: dict[str, int] = {}
    hand_indices = {JOINT_INDEX[f"{side} hand"] for side in SIDE_SIGNS}
    for bone in _sort_bones_by_depth(armature.data):
        index = joint_index_by_bone[bone.parent.name] if bone.parent else JOINT_INDEX["hips"]
        is_in_hand = index in hand_indices or index >= len(JOINT_INDEX)
        if is_in_hand and not RIGID_HAND_BONE_PATTERN.search(bone.name):
            bones.append(bone)
            parents.append(index)
            index = len(bones) - 1
        joint_index_by_bone[bone.name] = matched_indices.get(bone.name, index)
    joints = np.array([armature.matrix_world @ bone.head_local for bone in bones])
    return Skeleton(joints, parents, joint_index_by_bone)


def _sort_bones_by_depth(armature: bpy.types.Armature) -> list[bpy.types.Bone]:
    return sorted(armature.bones, key=lambda bone: len(bone.parent_recursive))


def match_humanoid_bones(armature: bpy.types.Armature) -> JointBones | None:
    """Return None unless `armature` has a bone for every joint."""
    bones_by_name: dict[tuple[str, str], bpy.types.Bone] = {}
    for bone in _sort_bones_by_depth(armature):
        if bone.use_deform:
            bones_by_name.setdefault(_parse_bone_name(bone.name), bone)
    joint_bones: JointBones = {}
    for side in SIDE_SIGNS:
        for limb, pattern in LIMB_NAME_PATTERNS.items():
            for (bone_side, body_part), bone in bones_by_name.items():
                if bone_side == side and re.fullmatch(pattern, body_part):
                    joint_bones.setdefault(f"{side} {limb}", bone)
        if f"{side} arm" not in joint_bones and (side, "shoulder") in bones_by_name:  # SMPL
            joint_bones[f"{side} arm"] = bones_by_name[side, "shoulder"]
    head = bones_by_name.get(("", "head"))
    if len(joint_bones) < 2 * len(LIMB_NAME_PATTERNS) or not head:
        return None

    torso = _find_torso_chain(head)
    neck = next((bone for bone in torso if "neck" in bone.name.lower()), None)
    spine = torso[1 : torso.index(neck)] if neck else []
    if not spine:
        return None
    joint_bones.update(hips=torso[0], spine=spine[0], chest=spine[-1], neck=neck, head=head)
    for side in SIDE_SIGNS:
        arm = joint_bones[f"{side} arm"]
        joint_bones[f"{side} collar"] = (
            arm.parent if arm.parent and arm.parent not in torso else arm
        )
    return joint_bones


def _find_torso_chain(head: bpy.types.Bone) -> list[bpy.types.Bone]:
    """Return the ancestors of `head`, starting at the last pelvis bone or else at the root."""
    ancestors = head.parent_recursive[::-1]
    pelvis_indices = [
        index
        for index, bone in enumerate(ancestors)
        if re.fullmatch("hips?|pelvis", _parse_bone_name(bone.name)[1])
    ]
    return ancestors[max(pelvis_indices, default=0) :]


def _parse_bone_name(name: str) -> tuple[str, str]:
    """Return the side and the body part: "mixamorig:LeftUpLeg_055" gives ("left", "upleg")."""
    words = [word.lower() for word in WORD_PATTERN.findall(PREFIX_PATTERN.sub("", name))]
    for side in SIDE_SIGNS:
        part_words = [word for word in words if word not in (side, side[0])]
        if 0 < len(part_words) < len(words):
            return side, "".join(part_words)
    return "", "".join(words)


def _has_straight_limbs(joints: Float64Array) -> bool:
    """Check hips, knees and elbows against MAX_LIMB_BEND_DEG, to reject sitting and animal rigs."""
    torso = joints[JOINT_INDEX["neck"]] - joints[JOINT_INDEX["hips"]]
    min_cosine = np.cos(np.radians(MAX_LIMB_BEND_DEG))
    bone_pairs = []
    for side in SIDE_SIGNS:
        thigh, shin = -np.diff(joints[JOINT_INDEX[f"{side} thigh"] :][:3], axis=0)
        arm, forearm = -np.diff(joints[JOINT_INDEX[f"{side} arm"] :][:3], axis=0)
        bone_pairs += [(thigh, torso), (thigh, shin), (arm, forearm)]
    return all(
        first @ second > min_cosine * np.linalg.norm(first) * np.linalg.norm(second)
        for first, second in bone_pairs
    )
