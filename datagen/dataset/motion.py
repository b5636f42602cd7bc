"""Body poses from animation clips, which `plan` extracts and stores in the dataset."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from datagen.dataset.errors import CorruptPlanError
from shadeforge_core.archives import (
    check_invariants,
    load_arrays,
    save_arrays,
    translate_read_errors,
)
from shadeforge_core.imaging.color import FloatArray

JOINT_COUNT = 19


class MotionPoses(NamedTuple):
    """Frames of a humanoid that faces -Y. The field names are the keys of the stored file."""

    rest_joints: FloatArray = np.empty((0, JOINT_COUNT, 3), np.float32)
    """(pose, joint, 3): the rest positions of the skeleton that each pose is from."""
    rotations: FloatArray = np.empty((0, JOINT_COUNT, 3, 3), np.float32)
    """(pose, joint, 3, 3): world-space rotations from that rest pose."""

    @property
    def pose_count(self) -> int:
        return len(self.rotations)

    @classmethod
    def concatenate(cls, collections: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(cls(), *collections, strict=True)))

    @classmethod
    def load(cls, path: Path) -> Self:
        with translate_read_errors(path, CorruptPlanError):
            poses = cls(*load_arrays(path, *cls._fields))
            shape = poses.pose_count, JOINT_COUNT, 3
            check_invariants(poses.rest_joints.shape == shape, poses.rotations.shape == (*shape, 3))
            check_invariants(*map(np.isfinite, poses))
        return poses

    def save(self, path: Path) -> None:
        save_arrays(path, **self._asdict())
