"""Seeded standing poses: a torso rotation, a stance, and a gesture for each arm.

Ankles and wrists are targets for two-bone inverse kinematics. A pose therefore fits any
proportions and any rest pose, and both feet touch the ground.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from datagen.blender.figures.rig import JOINT_INDEX, SIDE_SIGNS, Rig
from shadeforge_core.imaging.color import Float64Array

X_AXIS, Y_AXIS, Z_AXIS = np.eye(3)
# A fraction of the limb's length. At 1, the bend direction of the knee or elbow is undefined.
MAX_EXTENSION = 0.998


class FootTarget(NamedTuple):
    """Offsets are from the hip, in leg lengths."""

    outward_offset: float
    backward_offset: float
    toe_out_deg: float
    heel_lift_deg: float = 0.0


class Stance(NamedTuple):
    leading_foot: FootTarget
    trailing_foot: FootTarget
    hip_drop_deg: float = 0.0
    """Pelvic tilt toward `trailing_foot`."""
    arm_swing: float = 0.0
    """Displacement of a hanging wrist along Y, in arm lengths."""


class Gesture(NamedTuple):
    """Vector components are (outward, backward, upward)."""

    wrist_offset: tuple[float, float, float]
    """From the shoulder, in arm lengths."""
    elbow_direction: tuple[float, float, float] = (0.3, 1.0, 0.0)
    pronation_deg: float = 0.0
    finger_curl_deg: float = 18.0
    is_beside_body: bool = False
    """Whether the outward offset is measured from the side of the body instead."""
    wrist_extension_deg: float = 0.0


STANCES = (
    Stance(FootTarget(0.01, 0, 8), FootTarget(0.01, 0, 8)),
    Stance(FootTarget(0.09, 0, 14), FootTarget(0.09, 0, 14)),
    Stance(FootTarget(-0.06, 0.02, 8), FootTarget(0.13, -0.1, 24), 4),
    Stance(FootTarget(-0.05, 0, 6), FootTarget(0.05, 0.16, 14, 22), 3),
    Stance(FootTarget(0, -0.17, 6), FootTarget(0, 0.24, 6, 12), 1, 0.16),
    Stance(FootTarget(-0.01, -0.3, 5, -12), FootTarget(-0.01, 0.34, 5, 24), 1, 0.3),
)
HANGING_ARM = Gesture((0.07, -0.07, -0.98), pronation_deg=15, is_beside_body=True)
GESTURES = (
    Gesture((0.06, 0.0, -0.68), (1, 0.5, 0), 0, 10, True, 30),  # hand on hip
    Gesture((0.12, -0.5, -0.5), (0.3, 0.6, -1), -35, 12),  # explaining
    Gesture((-0.14, -0.5, -0.28), (0.6, 0.2, -1), -30, 28),  # holding a phone
    Gesture((-0.1, -0.46, -0.62), (0.8, 0.6, -0.3), 10, 32),  # carrying
    Gesture((0.26, -0.26, -0.86), (0.3, 1, -0.3), -45, 8),  # open hand
    Gesture((0.46, -0.3, 0.24), (0.4, -0.1, -1), 70, 4),  # waving
    Gesture((0.3, -0.9, -0.1), (0.6, 0.2, -1), 40, 25),  # reaching
)
GESTURE_PROBABILITIES = np.array([3, 3, 2, 2, 2, 1, 1]) / 14


def apply_random_pose(rig: Rig, vertices: Float64Array, seed: int) -> Float64Array:
    """Return the rest-pose `vertices` in the pose that `seed` determines."""
    sampler = _PoseSampler(rig, vertices, seed)
    sampler.pose_torso()
    sampler.pose_legs()
    for side in SIDE_SIGNS:
        sampler.pose_arm(side)
    return rig.skin_vertices(vertices, sampler.rotations)


def curl_fingers(rig: Rig, rotations: Float64Array, side: str, curl_deg: float) -> None:
    """Set each finger joint of one hand to its parent's rotation, bent by `curl_deg`."""
    curl = _make_rotation(Y_AXIS, SIDE_SIGNS[side] * curl_deg)
    hand_joints = {JOINT_INDEX[f"{side} hand"]}
    for joint, parent in enumerate(rig.parents):
        if parent in hand_joints:
            rotations[joint] = rotations[parent] @ curl
            hand_joints.add(joint)


class _PoseSampler:
    """Fills `rotations` (j, 3, 3) with the world-space rotation of each joint."""

    def __init__(self, rig: Rig, vertices: Float64Array, seed: int) -> None:
        self._rig, self._vertices = rig, vertices
        self._rng = np.random.default_rng([seed, 1])
        self._stance = STANCES[self._rng.integers(len(STANCES))]
        self._leading_sign = 1.0 if self._rng.integers(2) == 0 else -1.0
        self.rotations = np.tile(np.eye(3), (len(rig.joints), 1, 1))

    def pose_torso(self) -> None:
        """Rotate the hips, counter-rotate the chest and orient the head. Angles are in degrees."""
        rng = self._rng
        hip_roll = -self._leading_sign * self._stance.hip_drop_deg
        hip_yaw = -self._leading_sign * self._stance.arm_swing * 20
        chest_pitch, head_yaw = rng.uniform(-2, 4), rng.normal(0, 16)
        chest_roll = rng.normal(-0.6 * hip_roll, 1.2)
        chest = np.array([chest_pitch, chest_roll, rng.normal(0.25 * head_yaw - hip_yaw, 3)])
        head = np.array([rng.normal(2, 5), rng.normal(0, 3), np.clip(head_yaw, -40, 40)])
        hips = np.array([0, hip_roll, hip_yaw])
        euler_angles = [hips, (hips + 2 * chest) / 3, chest, (chest + head) / 2, head]
        self.rotations[:5] = Rotation.from_euler("xyz", euler_angles, degrees=True).as_matrix()

    def pose_legs(self) -> None:
        """Position both soles on the ground, lowering the hips until both legs reach it."""
        rig, rng, stance = self._rig, self._rng, self._stance
        positions = rig.compute_joint_positions(self.rotations)
        ankles, knee_directions, hip_drops = {}, {}, []
        for side, sign in SIDE_SIGNS.items():
            foot = stance.leading_foot if sign == self._leading_sign else stance.trailing_foot
            foot_name = f"{side} foot"
            hip = positions[JOINT_INDEX[f"{side} thigh"]]
            leg_length = sum(self._get_bone_lengths(side, "thigh"))
            foot_vertices = self._vertices[rig.select_vertices(foot_name)]
            foot_vertices = foot_vertices - rig.get_joint_position(foot_name)
            foot_yaw = _make_rotation(Z_AXIS, sign * rng.normal(foot.toe_out_deg, 3))
            foot_rotation = foot_yaw @ _make_rotation(X_AXIS, foot.heel_lift_deg)
            self.rotations[JOINT_INDEX[foot_name]] = foot_rotation
            offset = np.array([sign * foot.outward_offset, foot.backward_offset])
            offset = (offset + rng.normal(0, 0.012, 2)) * leg_length
            ankle_z = self._vertices[:, 2].min() - (foot_vertices @ foot_rotation[2]).min()
            ankles[side] = np.array([*hip[:2] + offset, ankle_z])
            knee_directions[side] = foot_yaw @ -Y_AXIS
            max_height = np.sqrt((MAX_EXTENSION * leg_length) ** 2 - offset @ offset)
            hip_drops.append(hip[2] - ankle_z - max_height)
        for side in SIDE_SIGNS:
            hip = positions[JOINT_INDEX[f"{side} thigh"]]
            target = ankles[side] + max(hip_drops) * Z_AXIS - hip
            self._solve_two_bone_ik(side, "thigh", target, knee_directions[side])

    def pose_arm(self, side: str) -> None:
        rig, rotations, gesture = self._rig, self.rotations, self._sample_gesture(side)
        chest_rotation = rotations[JOINT_INDEX["chest"]]
        mirror = np.array([SIDE_SIGNS[side], 1, 1])
        arm_length = sum(self._get_bone_lengths(side, "arm"))
        jitter = self._rng.normal(0, (0.008, 0.03, 0.008) if gesture.is_beside_body else 0.04, 3)
        target = (gesture.wrist_offset + jitter) * mirror * arm_length
        arm_index = JOINT_INDEX[f"{side} arm"]
        rest_bone = rig.get_joint_position(f"{side} forearm") - rig.joints[arm_index]
        collar_rotation = Rotation.align_vectors(target, rest_bone)[0] ** 0.16
        rotations[JOINT_INDEX[f"{side} collar"]] = chest_rotation @ collar_rotation.as_matrix()
        if gesture.is_beside_body:
            target[0] += self._measure_body_clearance(side, target[2], arm_length)
        else:
            target = chest_rotation @ target
        pole = chest_rotation @ (gesture.elbow_direction * mirror)
        forearm_axis = self._solve_two_bone_ik(side, "arm", target, pole)

        # Skinning collapses a twisted shoulder, so 45% of the twist is moved to the elbow.
        arm_rotation = rotations[arm_index]
        swing = Rotation.align_vectors(arm_rotation @ rest_bone, chest_rotation @ rest_bone)[0]
        candidates = Rotation.from_matrix([arm_rotation, swing.as_matrix() @ chest_rotation])
        rotations[arm_index] = candidates.mean([0.55, 0.45]).as_matrix()
        self._pose_hand(side, gesture, forearm_axis)

    def _sample_gesture(self, side: str) -> Gesture:
        if self._rng.random() < (0.2 if self._stance.arm_swing else 0.5):
            return GESTURES[self._rng.choice(len(GESTURES), p=GESTURE_PROBABILITIES)]
        outward, backward, upward = HANGING_ARM.wrist_offset
        swing = SIDE_SIGNS[side] * self._leading_sign * self._stance.arm_swing
        wrist_offset = (outward, backward + swing, upward + 0.3 * max(0, -swing))
        return HANGING_ARM._replace(wrist_offset=wrist_offset)

    def _measure_body_clearance(self, side: str, wrist_offset_z: float, arm_length: float) -> float:
        """Return the X offset from the shoulder to the side of the body at the hand's height."""
        rig, sign, rest_z = self._rig, SIDE_SIGNS[side], self._vertices[:, 2]
        wrist_z = rig.get_joint_position(f"{side} arm")[2] + wrist_offset_z
        is_near = (rest_z < wrist_z + 0.05 * arm_length) & (rest_z > wrist_z - 0.3 * arm_length)
        is_body = rig.select_vertices("hips", "spine", "chest", "left thigh", "right thigh")
        body_x = sign * rig.skin_vertices(self._vertices, self.rotations)[is_body & is_near, 0]
        positions = rig.compute_joint_positions(self.rotations)
        shoulder_x = sign * positions[JOINT_INDEX[f"{side} arm"], 0]
        return sign * (body_x.max(initial=shoulder_x - 0.1 * arm_length) - shoulder_x)

    def _pose_hand(self, side: str, gesture: Gesture, forearm_axis: Float64Array) -> None:
        sign, rotations = SIDE_SIGNS[side], self.rotations
        forearm, hand = JOINT_INDEX[f"{side} forearm"], JOINT_INDEX[f"{side} hand"]
        roll_deg = sign * self._rng.normal(gesture.pronation_deg, 8)
        # In the rest pose the palm faces down or inward, so wrist and fingers rotate about Y.
        extension = _make_rotation(Y_AXIS, -sign * gesture.wrist_extension_deg)
        rotations[hand] = _make_rotation(forearm_axis, roll_deg) @ rotations[forearm] @ extension
        rotations[forearm] = _make_rotation(forearm_axis, roll_deg / 2) @ rotations[forearm]
        curl_deg = gesture.finger_curl_deg * self._rng.uniform(0.7, 1.3)
        curl_fingers(self._rig, rotations, side, curl_deg)

    def _solve_two_bone_ik(
        self, side: str, limb: str, target: Float64Array, pole: Float64Array
    ) -> Float64Array:
        """Extend a limb by the offset `target`, bending toward `pole`. Return the lower bone."""
        upper_length, lower_length = self._get_bone_lengths(side, limb)
        distance = np.clip(
            np.linalg.norm(target),
            abs(upper_length - lower_length) * 1.01,
            MAX_EXTENSION * (upper_length + lower_length),
        )
        limb_axis, hinge_axis, pole_axis = _make_basis(target, pole).T
        axial_offset = (distance**2 + upper_length**2 - lower_length**2) / (2 * distance)
        radial_offset = np.sqrt(max(0, upper_length**2 - axial_offset**2))
        upper_bone = axial_offset * limb_axis + radial_offset * pole_axis
        lower_bone = distance * limb_axis - upper_bone
        joints, rest_pole = self._rig.joints, Y_AXIS if limb == "arm" else -Y_AXIS
        for index, bone in enumerate((upper_bone, lower_bone), JOINT_INDEX[f"{side} {limb}"]):
            rest_basis = _make_basis(joints[index + 1] - joints[index], rest_pole)
            self.rotations[index] = _make_basis(bone, np.cross(bone, hinge_axis)) @ rest_basis.T
        return lower_bone

    def _get_bone_lengths(self, side: str, limb: str) -> Float64Array:
        """Return the lengths of the two bones from the joint `limb`, "arm" or "thigh"."""
        start = JOINT_INDEX[f"{side} {limb}"]
        return np.linalg.norm(np.diff(self._rig.joints[start : start + 3], axis=0), axis=1)


def _make_basis(bone: Float64Array, pole: Float64Array) -> Float64Array:
    """Return orthonormal columns: along `bone`, along its hinge axis, and toward `pole`."""
    bone_axis = bone / np.linalg.norm(bone)
    hinge_axis = np.cross(pole, bone_axis)
    hinge_axis /= np.linalg.norm(hinge_axis)
    return np.column_stack([bone_axis, hinge_axis, np.cross(bone_axis, hinge_axis)])


def _make_rotation(axis: ArrayLike, angle_deg: float) -> Float64Array:
    rotation_vector = np.asarray(axis) / np.linalg.norm(axis) * angle_deg
    return Rotation.from_rotvec(rotation_vector, degrees=True).as_matrix()
