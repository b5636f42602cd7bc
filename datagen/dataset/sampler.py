"""Which tuples a split has, and the random choices of each. No render is decoded here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.errors import CorruptShardError
from datagen.dataset.manifest import ModelEntry, PanoramaEntry
from datagen.dataset.metadata import DatasetMetadata, ViewConfig
from datagen.dataset.sensor import CaptureSpec, sample_capture_spec
from datagen.dataset.shard import PLAN_MISMATCH_REASON, read_shard_info
from datagen.geometry.camera import RenderCamera
from datagen.geometry.placement import (
    Placement,
    PlacementSampler,
    compute_allowed_distance_bins,
    compute_depression_bins,
    find_ground_depression_bins,
    sample_framed_placement,
)

TupleSplit = Literal["train", "val", "test"]

RENDER_CAMERA_CACHE_SIZE = 8192  # shards; about 1 kB each


class RenderRef(NamedTuple):
    """A shard's index in the plan, and a lighting's index in that shard."""

    shard: int
    lighting: int


@dataclass(frozen=True, eq=False)
class TupleSpec:
    """Every random choice of one tuple. With the stored layers, it determines the pixels."""

    index: int
    name: str
    target: RenderRef
    source: RenderRef
    """The same pose as `target` under another lighting: the foreground of the composite."""
    panorama: int
    """The index of the panorama that lights `target` and provides the backdrop."""
    yaw_deg: int
    """The azimuth of that panorama behind the figure."""
    render_camera: RenderCamera
    placement: Placement
    capture: CaptureSpec | None = None
    """The camera model. None: clipping at white, and a plain gamma."""

    def use_target_as_source(self) -> Self:
        """Return the spec of a tuple whose input already equals its target."""
        capture = self.capture and replace(self.capture, source=None)
        return replace(self, source=self.target, capture=capture)


class EpochSampler:
    """An endless stream of indices. Each epoch is a permutation, seeded by (seed, epoch)."""

    def __init__(self, item_count: int, seed: int) -> None:
        self._item_count = item_count
        self._seed = seed
        self._cached_permutation = (-1, np.empty(0, np.int64))

    def get_permutation(self, epoch: int) -> NDArray[np.int64]:
        cached_epoch, permutation = self._cached_permutation
        if cached_epoch != epoch:
            permutation = np.random.default_rng([self._seed, epoch]).permutation(self._item_count)
            self._cached_permutation = epoch, permutation
        return permutation

    def locate_item(self, stream_index: int) -> tuple[int, int]:
        """Return the item index at `stream_index`, and its epoch."""
        epoch, offset = divmod(stream_index, self._item_count)
        return int(self.get_permutation(epoch)[offset]), epoch


class TupleIndex:
    """The renders that a split uses, and which of them are targets.

    A render is identified by its row in the plan's lighting table.
    """

    rows: NDArray[np.int64]
    """Every render that can be a source, sorted by pose."""
    target_positions: NDArray[np.intp]
    """For each tuple, the position of its target in `rows`."""

    def __init__(
        self,
        metadata: DatasetMetadata,
        split: TupleSplit,
        shards: NDArray[np.integer],
        view_config: ViewConfig | None = None,
    ) -> None:
        if split not in get_args(TupleSplit):
            raise ValueError(f"split is {split!r}, expected one of {get_args(TupleSplit)}")
        self.metadata = metadata
        self.view_config = view_config or metadata.view_config
        plan = metadata.plan
        target_panoramas = source_panoramas = _select_assets(metadata.panoramas, split)
        if split == "val":
            source_panoramas = target_panoramas | _select_assets(metadata.panoramas, "train")

        shards = _select_shards(metadata, split, shards)
        shards = shards[np.argsort(plan.get_pose_keys(shards), kind="stable")]
        rows = plan.get_rows(shards)
        is_source = source_panoramas[plan.lightings["panorama"][rows]]
        self.rows = rows[is_source]

        def expand_to_rows(shard_values: NDArray[Any]) -> NDArray[Any]:
            return np.repeat(shard_values, plan.shards["count"][shards])[is_source]

        pose_keys = expand_to_rows(plan.get_pose_keys(shards))
        self._pose_offsets = np.flatnonzero(np.diff(pose_keys, prepend=-1, append=-1))
        pose_sizes = np.diff(self._pose_offsets)
        allowed_bins = self._compute_allowed_bins(plan.shards[shards])
        has_ground = self._test_ground(
            target_panoramas, plan.lightings[self.rows], expand_to_rows(allowed_bins)
        )
        if plan.is_framed:  # a figure that the frame cuts needs no ground
            is_cut = expand_to_rows(plan.shards["cut_fraction"][shards] > 0)
            has_ground |= is_cut & target_panoramas[plan.lightings["panorama"][self.rows]]
        self.target_positions = np.flatnonzero(has_ground & np.repeat(pose_sizes > 1, pose_sizes))

    def __len__(self) -> int:
        return len(self.target_positions)

    @property
    def target_rows(self) -> NDArray[np.int64]:
        return self.rows[self.target_positions]

    def get_target(self, index: int) -> RenderRef:
        return self._get_render(self.target_positions[index])

    def is_target(self, render: RenderRef) -> bool:
        """Return whether `render` is the target of a tuple, rather than only a source."""
        return bool(self._target_row_mask[self.metadata.plan.get_row(*render)])

    @cached_property
    def _target_row_mask(self) -> NDArray[np.bool_]:
        mask = np.zeros(len(self.metadata.plan.lightings), bool)
        mask[self.target_rows] = True
        return mask

    def sample_source(self, index: int, rng: np.random.Generator) -> RenderRef:
        """Draw another lighting of the pose of tuple `index`."""
        target_position = int(self.target_positions[index])
        pose = self._pose_offsets.searchsorted(target_position, side="right") - 1
        position = int(rng.integers(self._pose_offsets[pose], self._pose_offsets[pose + 1] - 1))
        return self._get_render(position + (position >= target_position))

    def _get_render(self, position: int) -> RenderRef:
        return RenderRef(*self.metadata.plan.locate_row(self.rows[position]))

    def _compute_allowed_bins(self, shard_table: NDArray[np.void]) -> NDArray[np.uint64]:
        if self.metadata.plan.is_framed:
            return compute_depression_bins(
                shard_table["camera_height_m"], shard_table["distance_m"]
            )
        return compute_allowed_distance_bins(shard_table["distance_m"], self.view_config.placement)

    def _test_ground(
        self,
        panorama_mask: NDArray[np.bool_],
        lightings: NDArray[np.void],
        allowed_bins: NDArray[np.uint64],
    ) -> NDArray[np.bool_]:
        """Return whether each lighting is in `panorama_mask` and has ground in an allowed bin."""
        ground_bins = find_ground_distance_bins(self.metadata, panorama_mask, self.view_config)
        yaw_steps = lightings["yaw_deg"] // self.metadata.settings.turn_step_deg
        return (ground_bins[lightings["panorama"], yaw_steps] & allowed_bins) > 0


class TupleSampler:
    """Draws the `TupleSpec` of each tuple in a `TupleIndex`."""

    def __init__(self, tuple_index: TupleIndex) -> None:
        self.tuple_index = tuple_index
        self.metadata = tuple_index.metadata
        self._placement_samplers: dict[int, PlacementSampler | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Drop the caches: unpickled shapely geometry is no longer prepared.
        state: dict[str, Any] = vars(self) | {"_placement_samplers": {}}
        state.pop("_get_render_camera", None)
        return state

    def sample_tuple_spec(self, seed: int, index: int, epoch: int = 0) -> TupleSpec:
        """Return the spec of tuple `index`, as a pure function of the arguments.

        The order of the draws defines the frozen test tuples: append any new draw at the end.
        """
        index = range(len(self.tuple_index))[index]
        target = self.tuple_index.get_target(index)
        shard_name = self.metadata.get_shard_name(target.shard)
        panorama, yaw_deg = self.metadata.plan.get_lightings(target.shard)[target.lighting].tolist()
        render_camera = self._get_render_camera(target.shard)

        rng = np.random.default_rng([seed, epoch, int(shard_name, 16), target.lighting])
        source = self.tuple_index.sample_source(index, rng)
        placement = self._sample_placement(index, panorama, yaw_deg, render_camera, rng)
        if placement is None:
            shard_path = self.metadata.get_shard_path(target.shard)
            raise CorruptShardError(shard_path, PLAN_MISMATCH_REASON)
        capture = None
        if sensor_mode := self.tuple_index.view_config.sensor:
            panorama_width_px = self.metadata.get_panorama(panorama).width_px
            capture = sample_capture_spec(sensor_mode, placement, panorama_width_px, rng)
        return TupleSpec(
            index=index,
            name=self._format_name(index, target),
            target=target,
            source=source,
            panorama=panorama,
            yaw_deg=yaw_deg,
            render_camera=render_camera,
            placement=placement,
            capture=capture,
        )

    @cached_property
    def _get_render_camera(self) -> Callable[[int], RenderCamera]:
        metadata = self.metadata
        return lru_cache(RENDER_CAMERA_CACHE_SIZE)(
            lambda shard: read_shard_info(metadata.get_shard_path(shard)).framing
        )

    def _format_name(self, index: int, target: RenderRef) -> str:
        model_id = self.metadata.get_model(target.shard).id
        return f"{model_id}-{self.metadata.get_shard_name(target.shard)[:12]}-{target.lighting}"

    def _sample_placement(
        self,
        index: int,
        panorama: int,
        yaw_deg: int,
        render_camera: RenderCamera,
        rng: np.random.Generator,
    ) -> Placement | None:
        if view := render_camera.view:
            frame_px = self.metadata.settings.frame_px
            return sample_framed_placement(render_camera, view, frame_px, yaw_deg, rng)
        if panorama not in self._placement_samplers:
            self._placement_samplers[panorama] = _create_placement_sampler(
                self.metadata, panorama, self.tuple_index.view_config
            )
        sampler = self._placement_samplers[panorama]
        return sampler.sample_placement(render_camera, yaw_deg, rng) if sampler else None


def find_ground_distance_bins(
    metadata: DatasetMetadata,
    panorama_mask: NDArray[np.bool_],
    view_config: ViewConfig | None = None,
) -> NDArray[np.uint64]:
    """Return the bit masks of distance bins with ground, with shape (panorama, yaw step).

    The rows of panoramas outside `panorama_mask` are 0. A framed dataset has depression bins.
    """
    view_config = view_config or metadata.view_config
    yaws_deg = np.arange(0, 360, metadata.settings.turn_step_deg)
    distance_bins = np.zeros((len(panorama_mask), len(yaws_deg)), np.uint64)
    for panorama in np.flatnonzero(panorama_mask).tolist():
        if metadata.settings.is_framed:
            if ground := metadata.get_ground(panorama):
                distance_bins[panorama] = find_ground_depression_bins(ground, yaws_deg)
        elif sampler := _create_placement_sampler(metadata, panorama, view_config):
            distance_bins[panorama] = sampler.find_ground_distance_bins(yaws_deg)
    return distance_bins


def _create_placement_sampler(
    metadata: DatasetMetadata, panorama: int, view_config: ViewConfig
) -> PlacementSampler | None:
    ground = metadata.get_ground(panorama)
    return PlacementSampler(ground, view_config.camera, view_config.placement) if ground else None


def _select_shards(
    metadata: DatasetMetadata, split: TupleSplit, shards: NDArray[np.integer]
) -> NDArray[np.integer]:
    """Return the elements of `shards` that belong to `split`."""
    entries = (*metadata.models, *metadata.panoramas)
    if split == "val" and not any(entry.validation for entry in entries):
        return shards[:0]
    if split == "test":
        shards = shards[shards < metadata.test_shard_count]
    model_indices = metadata.plan.shards["model"][shards]
    is_selected = _select_assets(metadata.models, split)[model_indices]
    return shards[is_selected]


def _select_assets(
    entries: Sequence[ModelEntry | PanoramaEntry], split: TupleSplit
) -> NDArray[np.bool_]:
    """Return the mask of the active `entries` that belong to `split`."""
    asset_split = "test" if split == "test" else "train"
    is_member = np.array(
        [entry.asset.split == asset_split and not entry.retired for entry in entries], bool
    )
    is_held_out = is_member & np.array([entry.validation for entry in entries], bool)
    if split == "val":
        # A kind of asset with too few groups to hold one out is shared with training.
        return is_held_out if is_held_out.any() else is_member
    return is_member & ~is_held_out
