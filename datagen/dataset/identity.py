"""The digest that identifies a set of tuples."""

import hashlib
from collections.abc import Iterable

import numpy as np

from assets_manifest.schema import Ground
from datagen.dataset.digests import DigestRecord
from datagen.dataset.manifest import ImportOrigin
from datagen.dataset.reader import Tuples


def compute_tuple_set_digest(tuple_sets: Iterable[Tuples]) -> str:
    """Return a SHA-256 digest of the shards, ground and view settings of the tuples.

    It excludes the seed and the shadow mode, which callers choose and store themselves. Exports and
    training runs store the digest, so its value must never change for existing datasets.
    """
    hasher = hashlib.sha256()
    for tuples in tuple_sets:
        metadata, index, view_config = tuples.metadata, tuples.tuple_index, tuples.view_config
        panorama_indices = np.unique(metadata.get_lightings(index.target_rows)["panorama"])
        header = (
            tuples.split,
            (view_config.camera.fov_x_deg, view_config.placement, view_config.background),
            [_serialize_ground(metadata.get_ground(panorama)) for panorama in panorama_indices],
            _serialize_origin(metadata.manifest.imported),
        )
        hasher.update(repr(header).encode())
        hasher.update((view_config.sensor or "").encode())
        hasher.update(metadata.plan.shards["digest"][tuples.shards].tobytes())
        hasher.update(index.rows.tobytes())
        hasher.update(index.target_positions.tobytes())
    return hasher.hexdigest()


def _serialize_ground(ground: Ground | None) -> tuple[tuple[DigestRecord, ...], float] | None:
    if ground is None:
        return None
    polygons = tuple(
        DigestRecord("GroundPolygon", outline=polygon.outline, holes=polygon.holes)
        for polygon in ground.polygons
    )
    return polygons, ground.camera_height_m


def _serialize_origin(origin: ImportOrigin | None) -> DigestRecord | None:
    if origin is None:
        return None
    return DigestRecord("Origin", layout=origin.layout, lists=origin.lists)
