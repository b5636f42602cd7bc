"""Applying a pose of one humanoid skeleton to another, with other proportions and rest pose."""

import numpy as np
from scipy.spatial.transform import Rotation

from datagen.blender.figures.poses import HANGING_ARM, curl_fingers
from datagen.blender.figures.rig import JOINT_INDEX, SIDE_SIGNS, Rig
from datagen.dataset.motion import MotionPoses
from shadeforge_core.imaging.color import Float64Array

# For each joint, the two joints whose direction must match the source's. The others, such as the
# head and the feet, have about the same orientation in any rest pose.
ALIGNED_DIRECTIONS = {
    "hips": ("right thigh", "left thigh"),
    "chest": ("right arm", "left arm"),
} | {
    f"{side} {joint}": (f"{side} {start}", f"{side} {end}")
    for side in SIDE_SIGNS
    for joint, start, end in (
        ("arm", "arm", "forearm"),
        ("forearm", "forearm", "hand"),
        ("hand", "forearm", "hand"),
        ("thigh", "thigh", "shin"),
        ("shin", "shin", "foot"),
    )
}


def apply_motion_pose(
    rig: Rig, vertices: Float64Array, poses: MotionPoses, seed: int
) -> Float64Array:
    """Return the rest-pose `vertices` in the one of `poses` that `seed` determines."""
    index = np.random.default_rng([seed, 2]).integers(poses.pose_count)
    return rig.skin_vertices(vertices, retarget_pose(rig, poses, int(index)))


def retarget_pose(rig: Rig, poses: MotionPoses, index: int) -> Float64Array:
    """Return the world-space rotation of each joint of `rig`."""
    rotations = np.tile(np.eye(3), (len(rig.joints), 1, 1))
    rotations[: len(JOINT_INDEX)] = poses.rotations[index]
    for joint, endpoints in ALIGNED_DIRECTIONS.items():
        start, end = (JOINT_INDEX[name] for name in endpoints)
        source, target = (
            joints[end] - joints[start] for joints in (poses.rest_joints[index], rig.joints)
        )
        rotations[JOINT_INDEX[joint]] @= Rotation.align_vectors(source, target)[0].as_matrix()
    for side in SIDE_SIGNS:
        curl_fingers(rig, rotations, side, HANGING_ARM.finger_curl_deg)
    return rotations
