"""Extracting the poses that the setting `motion` names.

A path is stored as the digest of its files, so that shard names depend on the clips, and not on
where they are.
"""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from assets_manifest.hashing import HashCache
from assets_manifest.library import Library
from datagen.blender_client.motion import extract_motion_poses
from datagen.dataset.config import OWN_MOTION
from datagen.dataset.digests import DIGEST_BYTES, compute_digest
from datagen.dataset.errors import CorruptPlanError
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.motion import MotionPoses
from datagen.ingest.errors import prefix_errors
from shadeforge_core.errors import InvalidArgumentError
from shadeforge_core.hashing import compute_file_sha256
from shadeforge_core.text import format_names
from shadeforge_core.workers.pool import collect_worker_results
from shadeforge_core.workers.worker import Worker

logger = logging.getLogger(__name__)

CLIP_SUFFIXES = (".glb", ".gltf", ".fbx", ".blend")
STORED_VALUE_PATTERN = re.compile(f"{OWN_MOTION}|[0-9a-f]{{{2 * DIGEST_BYTES}}}")


def resolve_motion(overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `overrides` with a path in `motion` replaced by its digest."""
    if not (paths := _list_clip_files(overrides.get("motion"))):
        return overrides
    return {**overrides, "motion": compute_digest(sorted(map(_hash_clip_file, paths)))}


def write_missing_motions(library: Library, metadata: DatasetMetadata, motion: object) -> None:
    """Store the poses of each posable model. `motion` is the setting's value before resolution."""
    models = [entry.asset for entry in metadata.models if entry.asset.posable and not entry.retired]
    paths = {model: path for model in models if (path := metadata.get_motion_path(model))}
    missing = {model: path for model, path in paths.items() if not _is_readable(path)}
    if metadata.settings.motion != OWN_MOTION:
        for path in set(missing.values()):
            _extract_library(motion, path).save(path)
        return
    with HashCache(library) as hash_cache:
        for model in missing:
            hash_cache.verify_asset(model)
    extracted = _extract_poses([library.get_source_path(model) for model in missing])
    for path, poses in zip(missing.values(), extracted, strict=True):
        poses.save(path)
    if ids := [model.id for model, path in paths.items() if not MotionPoses.load(path).pose_count]:
        logger.warning(
            "No animation clip with a standing pose, so these models get generated poses: %s.",
            format_names(ids),
        )


def _extract_library(motion: object, stored_path: Path) -> MotionPoses:
    if not (paths := _list_clip_files(motion)):
        raise InvalidArgumentError(
            f"{stored_path} is missing or corrupt. Pass the path of its clips as `motion`."
        )
    paths.sort(key=_hash_clip_file)
    extracted = _extract_poses(paths)
    names = [
        path.name for path, poses in zip(paths, extracted, strict=True) if not poses.pose_count
    ]
    reason = f"no animation clip of a known humanoid with a standing pose in {format_names(names)}."
    if len(names) == len(paths):
        raise InvalidArgumentError(f"`motion`: {reason}")
    if names:
        logger.warning("`motion`: %s", reason)
    return MotionPoses.concatenate(extracted)


def _extract_poses(paths: list[Path]) -> list[MotionPoses]:
    def extract_file(worker: Worker, path: Path) -> MotionPoses:
        with prefix_errors(path):
            return extract_motion_poses(worker, path)

    return collect_worker_results("Reading animation clips", extract_file, paths)


def _list_clip_files(motion: object) -> list[Path]:
    """Return the files of a path, or nothing if `motion` is not a path."""
    if not isinstance(motion, str) or STORED_VALUE_PATTERN.fullmatch(motion):
        return []
    motion_path = Path(motion).expanduser()
    candidates = motion_path.rglob("*") if motion and motion_path.is_dir() else [motion_path]
    paths = [path for path in candidates if path.suffix.lower() in CLIP_SUFFIXES and path.is_file()]
    if not paths:
        raise InvalidArgumentError(
            f"`motion` is {motion!r}, expected {OWN_MOTION}, or an existing file or directory of "
            f"animation clips ({', '.join(CLIP_SUFFIXES)})."
        )
    return paths


def _hash_clip_file(path: Path) -> str:
    buffers = [path.with_suffix(".bin")] if path.suffix.lower() == ".gltf" else []
    return "".join(map(compute_file_sha256, filter(Path.is_file, [path, *buffers])))


def _is_readable(path: Path) -> bool:
    try:
        MotionPoses.load(path)
    except CorruptPlanError:
        return False
    return True
