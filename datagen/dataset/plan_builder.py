"""Sampling poses and lightings, and appending the shards that a plan lacks.

Every random choice is a hash of the seed and of asset ids, never of list indices. A model's poses
therefore stay the same when the library grows, and a larger request includes a smaller one.
"""

import math
from collections.abc import Container, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assets_manifest.schema import Model
from datagen.dataset.config import DatasetSettings, Engine
from datagen.dataset.cost_model import select_engines
from datagen.dataset.digests import (
    compute_bytes_digest,
    compute_digest,
    compute_hash64,
    splitmix64,
)
from datagen.dataset.manifest import DatasetManifest
from datagen.dataset.plan import (
    ENGINES,
    FRAMED_SHARD_DTYPE,
    LIGHTING_DTYPE,
    SHARD_DTYPE,
    SHOT_COLUMNS,
    Plan,
)
from datagen.dataset.shot_sampler import sample_shots
from datagen.geometry.camera import Camera

DISTANCE_RANGE_M = (4.2, 6.2)
# Within DISTANCE_RANGE_M, a figure of this height fits a view with this tan(vertical FOV / 2).
REFERENCE_HEIGHT_M, REFERENCE_TAN_HALF_FOV = 2.0, 0.43
MODEL_YAW_STEP_COUNT = 8
GOLDEN_RATIO_FRACTION = 0.618034

# A shard is minutes of work, so that a killed job loses little.
MAX_LIGHTINGS_PER_SHARD: dict[Engine, int] = {"cycles": 32, "transport": 256}
POSE_BATCH_SIZE = 1024

# A render key packs (pose, panorama index, yaw in degrees) into an int64 that sorts in that order.
YAW_BITS, PANORAMA_BITS = 9, 31
POSE_SHIFT = YAW_BITS + PANORAMA_BITS


def extend_plan(
    plan: Plan, manifest: DatasetManifest, cycles_model_ids: Container[str] = ()
) -> Plan:
    """Return `plan`, followed by shards for the renders that `manifest` requests and it lacks.

    The models of `cycles_model_ids` are rendered by Cycles, whatever the `engine` setting.
    """
    settings, panoramas = manifest.settings, manifest.panoramas
    key_hashes = np.array([compute_hash64(entry.key) for entry in panoramas], np.uint64)
    id_hashes = np.array([compute_hash64(entry.asset.id) for entry in panoramas], np.uint64)
    panoramas_by_split = {
        split: np.flatnonzero(
            [entry.asset.split == split and not entry.retired for entry in panoramas]
        )
        for split in ("train", "test")
    }
    order = np.argsort(plan.shards["model"], kind="stable")
    boundaries = plan.shards["model"][order].searchsorted(np.arange(1, len(manifest.models)))
    shards_by_model = np.split(order, boundaries)

    plans = [plan]
    for model_index, entry in enumerate(manifest.models):
        candidates = panoramas_by_split[entry.asset.split]
        if entry.retired or not len(candidates):
            continue
        planned_keys = _get_render_keys(plan, shards_by_model[model_index])
        poses = _sample_poses(entry.asset, settings)
        poses["model"] = model_index
        needs_cycles = entry.asset.id in cycles_model_ids
        shard_settings = settings.replace(engine="cycles") if needs_cycles else settings
        for start in range(0, len(poses), POSE_BATCH_SIZE):
            pose_indices = poses["pose"][start : start + POSE_BATCH_SIZE]
            choices, yaws_deg = _sample_lightings(
                entry.asset, pose_indices, id_hashes[candidates], settings
            )
            keys = _pack_render_keys(pose_indices[:, None], candidates[choices], yaws_deg)
            # Sorting makes the rotations of one panorama adjacent, so that it is loaded once.
            keys = np.sort(keys, axis=None)
            addition = _group_into_shards(poses, keys[~np.isin(keys, planned_keys)], shard_settings)
            addition.shards["digest"] = list(
                _compute_shard_digests(addition, entry.key, key_hashes, settings)
            )
            plans.append(addition)
    return Plan.concatenate(plans)


def count_lightings_per_pose(settings: DatasetSettings, panorama_count: int) -> int:
    rotation_count = min(settings.turns, 360 // settings.turn_step_deg)
    available_count = _count_panoramas_per_model(settings, panorama_count) * rotation_count
    return min(available_count, settings.lightings or available_count)


def _count_panoramas_per_model(settings: DatasetSettings, panorama_count: int) -> int:
    return math.ceil(settings.panorama_share * panorama_count)


def _sample_poses(model: Model, settings: DatasetSettings) -> NDArray[np.void]:
    """Return a row of the shard table for each pose, with only the pose columns set."""
    indices = np.arange(settings.poses)
    seeds = splitmix64(compute_hash64(settings.seed, model.id, "poses"), indices)
    yaw_state = compute_hash64(settings.seed, model.id, "yaw")
    yaw_order = np.argsort(splitmix64(yaw_state, range(MODEL_YAW_STEP_COUNT)))
    revolutions, steps = np.divmod(indices, MODEL_YAW_STEP_COUNT)
    # A rigid model would repeat after one revolution, so later ones are offset within a step.
    offsets = 0.0 if model.posable else (revolutions * GOLDEN_RATIO_FRACTION) % 1

    poses = np.zeros(settings.poses, FRAMED_SHARD_DTYPE if settings.is_framed else SHARD_DTYPE)
    poses["pose"] = indices
    poses["pose_seed"] = seeds >> 33
    poses["yaw_deg"] = (yaw_order[steps] + offsets) * 360 / MODEL_YAW_STEP_COUNT
    if not settings.is_framed:
        poses["distance_m"] = _sample_distances_m(model, seeds, settings)
        return poses
    sample_shots(poses, model, settings)
    if model.posable:  # in a photo, most people face the camera
        half_turns = (poses["yaw_deg"] + 180) % 360 / 180 - 1
        poses["yaw_deg"] = 180 * half_turns * np.abs(half_turns) % 360
    return poses


def _sample_distances_m(
    model: Model, seeds: NDArray[np.uint64], settings: DatasetSettings
) -> NDArray[np.float64]:
    camera = Camera(*settings.frame_px, settings.fov_x_deg)
    tan_half_fov = camera.height_px / 2 / camera.focal_px
    height_scale = max(1.0, model.height_m / REFERENCE_HEIGHT_M)
    distance_scale = max(1.0, height_scale * REFERENCE_TAN_HALF_FOV / tan_half_fov)
    return distance_scale * np.interp(splitmix64(seeds, 1) % 1001, (0, 1000), DISTANCE_RANGE_M)


def _sample_lightings(
    model: Model,
    pose_indices: NDArray[np.integer],
    panorama_hashes: NDArray[np.uint64],
    settings: DatasetSettings,
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Return indices into `panorama_hashes` and yaws in degrees, both of shape (pose, lighting).

    A pose uses every panorama once before any twice, and never one twice at the same yaw.
    """
    state = compute_hash64(settings.seed, model.id, "lightings")
    subset_size = _count_panoramas_per_model(settings, len(panorama_hashes))
    subset = np.argsort(splitmix64(state, panorama_hashes))[:subset_size]
    lighting_count = count_lightings_per_pose(settings, len(panorama_hashes))

    # Each pose takes the panoramas with the lowest priority values, and cycles through them.
    priorities = splitmix64(splitmix64(state, pose_indices)[:, None], panorama_hashes[subset])
    cycle_length = min(lighting_count, len(subset))
    cycle = np.argpartition(priorities, cycle_length - 1, axis=1)[:, :cycle_length]
    cycle = np.take_along_axis(cycle, np.take_along_axis(priorities, cycle, 1).argsort(axis=1), 1)
    repetitions, cycle_indices = np.divmod(np.arange(lighting_count), cycle_length)
    choices = cycle[:, cycle_indices]

    random_bits = splitmix64(np.take_along_axis(priorities, choices, 1), 1)
    step_count = 360 // settings.turn_step_deg
    # A stride that is coprime with step_count visits each yaw step once.
    strides = np.flatnonzero(np.gcd(np.arange(1, step_count + 1), step_count) == 1) + 1
    first_steps = (random_bits % step_count).astype(np.int64)
    steps: NDArray[Any] = first_steps + repetitions * strides[(random_bits >> 32) % len(strides)]
    return subset[choices], steps % step_count * settings.turn_step_deg


def _pack_render_keys(
    pose_indices: NDArray[np.integer],
    panorama_indices: NDArray[np.integer],
    yaws_deg: NDArray[np.integer],
) -> NDArray[np.int64]:
    pose_bits = pose_indices.astype(np.int64) << POSE_SHIFT
    return pose_bits | panorama_indices.astype(np.int64) << YAW_BITS | yaws_deg


def _get_render_keys(plan: Plan, shard_indices: NDArray[np.integer]) -> NDArray[np.int64]:
    shards, lightings = plan.shards[shard_indices], plan.lightings[plan.get_rows(shard_indices)]
    pose_indices = np.repeat(shards["pose"], shards["count"])
    return _pack_render_keys(pose_indices, lightings["panorama"], lightings["yaw_deg"])


def _group_into_shards(
    poses: NDArray[np.void], render_keys: NDArray[np.int64], settings: DatasetSettings
) -> Plan:
    """Split each pose's sorted `render_keys` into shards whose sizes differ by at most one."""
    lightings = np.empty(len(render_keys), LIGHTING_DTYPE)
    lightings["panorama"] = (render_keys >> YAW_BITS) & ((1 << PANORAMA_BITS) - 1)
    lightings["yaw_deg"] = render_keys & ((1 << YAW_BITS) - 1)

    pose_indices, lighting_counts = np.unique(render_keys >> POSE_SHIFT, return_counts=True)
    engines = select_engines(settings, lighting_counts)
    max_sizes = np.array([MAX_LIGHTINGS_PER_SHARD[engine] for engine in ENGINES])[engines]
    shard_counts = -(-lighting_counts // max_sizes)
    shard_to_pose = np.repeat(np.arange(len(pose_indices)), shard_counts)
    first_shards = np.cumsum(shard_counts) - shard_counts
    index_in_pose = np.arange(len(shard_to_pose)) - first_shards[shard_to_pose]

    shards = poses[pose_indices[shard_to_pose]]
    shards["engine"] = engines[shard_to_pose]
    divisors = shard_counts[shard_to_pose]
    shards["count"] = (lighting_counts[shard_to_pose] + index_in_pose) // divisors
    return Plan(shards, lightings)


def _compute_shard_digests(
    plan: Plan, model_key: str, panorama_key_hashes: NDArray[np.uint64], settings: DatasetSettings
) -> Iterator[str]:
    """Yield, for each shard, a digest of all inputs that determine its pixels."""
    model_digest = compute_digest(settings.get_render_key(), model_key)
    columns = [panorama_key_hashes[plan.lightings["panorama"]], plan.lightings["yaw_deg"]]
    lightings = np.stack(columns, axis=1).astype("<u8")
    shot_columns = SHOT_COLUMNS if plan.is_framed else []
    poses = plan.shards[["pose_seed", "yaw_deg", "distance_m", *shot_columns, "engine"]].tolist()
    row_ranges = pairwise(plan.row_offsets.tolist())
    for (*pose, engine_index), (start, end) in zip(poses, row_ranges, strict=True):
        header = repr((model_digest, pose, ENGINES[engine_index])).encode()
        yield compute_bytes_digest(header + lightings[start:end].tobytes())
