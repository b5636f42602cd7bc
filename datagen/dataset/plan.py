"""The plan: a table of shards and a table of lightings, which store every random choice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.config import FRAMINGS, Engine
from datagen.dataset.digests import DIGEST_BYTES
from datagen.dataset.errors import CorruptPlanError
from shadeforge_core.archives import (
    check_invariants,
    load_arrays,
    save_arrays,
    translate_read_errors,
)

ENGINES: tuple[Engine, ...] = ("cycles", "transport")
SHARD_DTYPE = np.dtype(
    [
        ("digest", f"S{2 * DIGEST_BYTES}"),
        ("model", "<u4"),  # index into the manifest's models
        ("pose", "<u4"),
        ("pose_seed", "<u4"),
        ("yaw_deg", "<f4"),
        ("distance_m", "<f4"),
        ("engine", "u1"),  # index into ENGINES
        ("count", "<u2"),
    ]
)
# The fields of a `Shot`, besides the distance.
SHOT_COLUMNS = ["cut_fraction", "fill", "camera_height_m", "fov_x_deg"]
FRAMED_SHARD_DTYPE = np.dtype(
    [*SHARD_DTYPE.descr, ("framing", "u1"), *((name, "<f4") for name in SHOT_COLUMNS)]
)
"""The shard table of a framed dataset. "framing" is an index into FRAMINGS."""
LIGHTING_DTYPE = np.dtype([("panorama", "<u4"), ("yaw_deg", "<u2")])

type ShardSelection = NDArray[np.integer] | NDArray[np.bool_]
"""Shard indices, or a mask with one element for each shard."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Each shard owns the next `count` rows of `lightings`. Both tables are append-only.

    A row of `lightings` identifies one render.
    """

    shards: NDArray[np.void] = field(default_factory=lambda: np.empty(0, SHARD_DTYPE))
    lightings: NDArray[np.void] = field(default_factory=lambda: np.empty(0, LIGHTING_DTYPE))

    @property
    def is_framed(self) -> bool:
        return self.shards.dtype == FRAMED_SHARD_DTYPE

    @cached_property
    def row_offsets(self) -> NDArray[np.int64]:
        """Each shard's first row, followed by the total row count."""
        return np.concatenate([[0], np.cumsum(self.shards["count"], dtype=np.int64)])

    def get_lightings(self, shard_index: int) -> NDArray[np.void]:
        return self.lightings[self.row_offsets[shard_index] : self.row_offsets[shard_index + 1]]

    def get_row(self, shard_index: int, lighting_index: int) -> int:
        return int(self.row_offsets[shard_index]) + lighting_index

    def locate_row(self, row: int) -> tuple[int, int]:
        """Return the shard index and the lighting index of `row`. The inverse of `get_row`."""
        shard_index = int(self.get_shard_indices(row))
        return shard_index, int(row - self.row_offsets[shard_index])

    def get_rows(self, shard_indices: NDArray[np.integer]) -> NDArray[np.int64]:
        """Return all rows of the shards, in the order of `shard_indices`."""
        counts = self.shards["count"][shard_indices].astype(np.int64)
        shifts = self.row_offsets[shard_indices] - (np.cumsum(counts) - counts)
        return np.repeat(shifts, counts) + np.arange(counts.sum())

    def get_shard_indices(self, rows: NDArray[np.integer] | int) -> NDArray[np.intp]:
        return np.asarray(self.row_offsets.searchsorted(rows, side="right") - 1)

    def get_pose_keys(self, shard_indices: NDArray[np.integer]) -> NDArray[np.int64]:
        """Return integers that are equal for shards of the same model and pose."""
        model_indices = self.shards["model"][shard_indices].astype(np.int64)
        return model_indices << 32 | self.shards["pose"][shard_indices]

    def count_renders(self, shards: ShardSelection) -> int:
        return int(self.shards["count"][shards].sum())

    @classmethod
    def concatenate(cls, plans: Sequence[Self]) -> Self:
        plans = [plan for plan in plans if len(plan.shards)] or plans  # Plan() is not framed
        return cls(
            np.concatenate([plan.shards for plan in plans]),
            np.concatenate([plan.lightings for plan in plans]),
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        with translate_read_errors(path, CorruptPlanError):
            shards, lightings = load_arrays(path, "shards", "lightings")
            check_invariants(
                shards.dtype in (SHARD_DTYPE, FRAMED_SHARD_DTYPE), lightings.dtype == LIGHTING_DTYPE
            )
            check_invariants(shards.ndim == lightings.ndim == 1)
            check_invariants(
                len(shards) > 0,
                shards["count"] > 0,
                shards["count"].sum() == len(lightings),
                shards["engine"] < len(ENGINES),
                np.isfinite(shards["yaw_deg"]),
                np.isfinite(shards["distance_m"]),
                shards["distance_m"] > 0,
                lightings["yaw_deg"] < 360,
                # Digests become file names, so they may hold hexadecimal digits only.
                not shards["digest"].tobytes().translate(None, b"0123456789abcdef"),
            )
            if shards.dtype == FRAMED_SHARD_DTYPE:
                check_invariants(
                    shards["framing"] < len(FRAMINGS),
                    (shards["cut_fraction"] >= 0) & (shards["cut_fraction"] < 1),
                    (shards["fill"] > 0) & (shards["fill"] <= 1),
                    (shards["camera_height_m"] > 0) & np.isfinite(shards["camera_height_m"]),
                    (shards["fov_x_deg"] > 0) & (shards["fov_x_deg"] < 180),
                )
        return cls(shards, lightings)

    def save(self, path: Path) -> None:
        save_arrays(path, shards=self.shards, lightings=self.lightings)
