"""A humanoid skeleton reduced to the joints that poses rotate, and its skinning weights.

A figure faces -Y, so its left side is +X.
"""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shadeforge_core.imaging.color import Float64Array

SIDE_SIGNS = {"left": 1.0, "right": -1.0}
# The parent of each joint, in topological order. Prepared files store joints in this order,
# followed by any finger joints.
JOINT_PARENTS = {
    "hips": "hips",
    "spine": "hips",
    "chest": "spine",
    "neck": "chest",
    "head": "neck",
} | {
    f"{side} {joint}": parent
    for side in SIDE_SIGNS
    for joint, parent in (
        ("collar", "chest"),
        ("arm", f"{side} collar"),
        ("forearm", f"{side} arm"),
        ("hand", f"{side} forearm"),
        ("thigh", "hips"),
        ("shin", f"{side} thigh"),
        ("foot", f"{side} shin"),
    )
}
JOINT_INDEX = {name: index for index, name in enumerate(JOINT_PARENTS)}
PARENT_INDICES = [JOINT_INDEX[parent] for parent in JOINT_PARENTS.values()]
MAX_JOINTS_PER_VERTEX = 4
RIG_PROPERTY = "rig"
"""The custom property of a prepared mesh that stores `Rig.to_bytes()`."""


@dataclass(frozen=True)
class Rig:
    """Field names are keys in prepared files."""

    joints: Float64Array
    """(j, 3): rest positions."""
    parents: NDArray[np.int64]
    """(j,): parent indices."""
    bones: NDArray[np.int16]
    """(v, 4): the indices of the joints that influence each vertex, by decreasing weight."""
    weights: NDArray[np.float32]
    """(v, 4): the weights of `bones`, which sum to 1."""

    @classmethod
    def from_dense_weights(
        cls, joints: Float64Array, parents: list[int], weights: NDArray[np.floating]
    ) -> Self:
        """Keep and normalize the MAX_JOINTS_PER_VERTEX largest of `weights` (v, j)."""
        bones = np.argsort(-weights, axis=1, kind="stable")[:, :MAX_JOINTS_PER_VERTEX]
        top_weights = np.take_along_axis(weights, bones, 1).astype(np.float32)
        top_weights /= top_weights.sum(1)[:, None]
        return cls(joints, np.array(parents), bones.astype(np.int16), top_weights)

    @classmethod
    def from_bytes(cls, payload: bytes) -> Self:
        return cls(**np.load(io.BytesIO(payload)))

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        np.savez(stream, **vars(self))
        return stream.getvalue()

    def get_joint_position(self, name: str) -> Float64Array:
        return self.joints[JOINT_INDEX[name]]

    def select_vertices(self, *joint_names: str) -> NDArray[np.bool_]:
        """Return a mask of the vertices whose largest weight belongs to one of `joint_names`."""
        return np.isin(self.bones[:, 0], [JOINT_INDEX[name] for name in joint_names])

    def compute_joint_positions(self, rotations: Float64Array) -> Float64Array:
        """Apply forward kinematics with world-space `rotations` (j, 3, 3) and fixed hips."""
        positions = self.joints.copy()
        for joint, parent in enumerate(self.parents[1:], 1):
            offset = self.joints[joint] - self.joints[parent]
            positions[joint] = positions[parent] + rotations[parent] @ offset
        return positions

    def skin_vertices(self, vertices: Float64Array, rotations: Float64Array) -> Float64Array:
        """Apply linear blend skinning to the rest-pose `vertices`."""
        rotated_joints = np.einsum("jab,jb->ja", rotations, self.joints)
        translations = self.compute_joint_positions(rotations) - rotated_joints
        skinned = np.zeros_like(vertices)
        for bones, weights in zip(self.bones.T, self.weights.T, strict=True):
            transformed = np.einsum("vab,vb->va", rotations[bones], vertices) + translations[bones]
            skinned += weights[:, None] * transformed
        return skinned
