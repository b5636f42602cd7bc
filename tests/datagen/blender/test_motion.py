"""Poses from animation clips, from the file to the rendered silhouette."""

import shutil

import numpy as np
import pytest

from datagen.blender_client import call_blender
from datagen.dataset.planner import plan_dataset
from shadeforge_core.errors import CorruptFileError, InvalidArgumentError
from tests.support.motion_clips import write_motion_library

SETTINGS = {"engine": "cycles", "samples": 4, "lightings": 2, "geometry": True}
LEFT_ARM = 6  # the joint's index in stored poses


@pytest.fixture(scope="module")
def clips_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "clips.gltf"
    return write_motion_library(path, "raise_left_arm", "sit")


@pytest.fixture(scope="module")
def posed_dataset(figure_library, dataset_factory, clips_path):
    return dataset_factory(figure_library, **SETTINGS, motion=str(clips_path))


def extract_poses(worker, path):
    return call_blender(worker, "importing.motion:extract_motion_poses", path)


def test_figure_raises_the_arm_that_the_clip_raises(posed_dataset):
    render = next(posed_dataset.renders())
    rows, columns = np.nonzero(render.mask > 0.5)
    camera, depth_m = render.framing, render.depth_m[rows, columns]
    x, down = (np.stack([columns, rows], 1) + 0.5 - camera.axis_px).T * depth_m / camera.focal_px
    yaw = np.radians(render.model_yaw_deg)
    left_m = x * np.cos(yaw) + (depth_m - camera.distance_m) * np.sin(yaw)
    is_above_head = 1.4 - down > 1.05 * posed_dataset.metadata.get_model(0).height_m
    assert left_m[is_above_head].mean() > 0.1


@pytest.mark.parametrize("suffix", [".gltf", ".fbx", ".blend"])
def test_only_the_standing_clip_is_sampled(blender_worker, clips_path, suffix):
    path = clips_path.with_suffix(suffix)
    if not path.exists():
        blender_worker.call("tests.support.motion_clips:convert_motion_library", clips_path, path)
    arm_directions = extract_poses(blender_worker, path).rotations[:, LEFT_ARM] @ (1, 0, 0)
    np.testing.assert_allclose(arm_directions, [(0, 0, 1)] * 16, atol=0.01)


def test_truncated_file_is_refused(blender_worker, clips_path, tmp_path):
    (tmp_path / "clips.gltf").write_bytes(clips_path.read_bytes()[:200])
    with pytest.raises(CorruptFileError, match="truncated"):
        extract_poses(blender_worker, tmp_path / "clips.gltf")


def test_moved_clips_are_the_same_setting(posed_dataset, figure_library, clips_path, tmp_path):
    shutil.copy(clips_path, tmp_path / "renamed.gltf")
    result = plan_dataset(
        figure_library, posed_dataset.metadata.directory, {"motion": str(tmp_path)}
    )
    assert result.metadata.shard_count == result.previous_shard_count


def test_other_clips_cannot_extend_a_dataset(posed_dataset, figure_library, tmp_path):
    path = write_motion_library(tmp_path / "clips.gltf", "raise_left_arm")
    with pytest.raises(InvalidArgumentError, match="`motion`"):
        plan_dataset(figure_library, posed_dataset.metadata.directory, {"motion": str(path)})


def test_missing_clips_are_refused(figure_library, tmp_path):
    with pytest.raises(InvalidArgumentError, match="an existing file or directory"):
        plan_dataset(figure_library, tmp_path, {"motion": str(tmp_path / "missing.glb")})


def test_library_without_a_standing_pose_is_refused(figure_library, tmp_path):
    path = write_motion_library(tmp_path / "chair.gltf", "sit")
    with pytest.raises(InvalidArgumentError, match=r"standing pose in chair\.gltf"):
        plan_dataset(figure_library, tmp_path / "dataset", {"motion": str(path)})


def test_model_without_own_clips_is_named(figure_library, tmp_path, caplog):
    plan_dataset(figure_library, tmp_path, {"motion": "own"})
    assert f"get generated poses: {next(iter(figure_library.models))}." in caplog.text
