"""The Blender job that reads poses from animation clips."""

from pathlib import Path

from datagen.blender_client import call_blender
from datagen.dataset.motion import MotionPoses
from shadeforge_core.workers.worker import Worker


def extract_motion_poses(worker: Worker, path: Path) -> MotionPoses:
    return call_blender(worker, "importing.motion:extract_motion_poses", path.absolute())
