"""Exporting a dataset: naming its renders, and writing the lists."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import batched, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from assets_manifest.schema import Split
from datagen.dataset.manifest import ModelEntry, PanoramaEntry
from datagen.dataset.metadata import DatasetMetadata, ViewConfig
from datagen.dataset.plan import Plan
from datagen.dataset.reader import Tuples
from datagen.dataset.sampler import TupleSpec, TupleSplit
from datagen.dataset.shard import read_shard_info
from datagen.dataset.statistics import LibraryTerms, RenderSelection
from datagen.formats.exporter import Exporter, encode_lines
from datagen.formats.illumharmony.layout import (
    EXTRAS_PATH,
    FOV_X_DEG,
    LABEL_PATHS,
    ExactPlacement,
    Extras,
    ListedTuple,
    PoseKey,
    RenderKey,
    ViewKey,
    convert_yaw,
    get_list_name,
)
from datagen.formats.illumharmony.split_writer import SplitWriter
from datagen.geometry.equirect import angles_to_direction
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.errors import InvalidArgumentError

UPSTREAM_FRAME_SIZE = "640x480"
MAX_PANORAMA_WIDTH_PX = 512
RENDER_BATCH_SIZE = 32


@dataclass(frozen=True)
class RendersJob:
    shard_index: int
    lighting_indices: tuple[int, ...]


@dataclass(frozen=True)
class PanoramaJob:
    panorama_index: int
    yaws_deg: tuple[int, ...]


class IllumHarmonyExporter(Exporter[RendersJob | PanoramaJob]):
    description = """\
The layout of the IllumHarmony dataset, in `train/` and `test/`. Its loaders compose the tuples.

| Path | Content |
|---|---|
| `train_list.txt`, `val_list.txt` | A target render on each line |
| `test_list.txt` | Input, target and `<row>_<column>` of the foot |
| `objects/<human>/` | `images`, `shading`, `albedo` and `mask_foreground` |
| `background_imgs/`, `placement_binary_masks/` | Level 90-degree views, and their ground |
| `illum_maps/`, `illum_label/` | The panoramas, linear and not rotated, and their classes |
| `shadeforge/` | For `shadeforge import`: licenses, unrounded placements and clipped highlights |

A view with angle theta is centered 180 - theta degrees to the right of its panorama's center."""

    def __init__(self, output_directory: Path, splits: Mapping[TupleSplit, Tuples]) -> None:
        super().__init__(output_directory, splits)
        metadata, plan = self.metadata, self.metadata.plan
        target_rows = dict(self.selection.target_rows)
        if "train" in target_rows:
            target_rows["train"] = _drop_unpaired_targets(plan, target_rows["train"])
        test_source_rows = [plan.get_row(*spec.source) for spec in self._sample_test_specs()]
        used_rows = np.unique(
            np.concatenate([np.array(test_source_rows, np.int64), *target_rows.values()])
        )
        self.selection = RenderSelection(target_rows, used_rows)

        shard_indices = np.unique(plan.get_shard_indices(used_rows)).tolist()
        self._pose_keys = _assign_pose_keys(metadata, shard_indices)
        panorama_indices = np.unique(metadata.get_lightings(used_rows)["panorama"]).tolist()
        panoramas = {index: metadata.get_panorama(index) for index in panorama_indices}
        self._panorama_names = assign_panorama_names(
            {index: panorama.id for index, panorama in panoramas.items()}
        )
        # The authors' loader stacks panoramas without resizing, so all need one width.
        widths_px = [panorama.width_px for panorama in panoramas.values()]
        self._panorama_width_px = max(2, min([MAX_PANORAMA_WIDTH_PX, *widths_px]))

    @classmethod
    def get_view_config(cls, metadata: DatasetMetadata) -> ViewConfig:
        if metadata.settings.is_framed:
            raise InvalidArgumentError(
                f"{metadata.directory} has a framing, and illumharmony stores only whole figures "
                "that can be placed anywhere. Choose another `format`."
            )
        camera = replace(metadata.camera, fov_x_deg=FOV_X_DEG)
        return ViewConfig(camera, placement="free", background="clean")

    def get_notes(self) -> list[str]:
        notes = []
        if (size := self.metadata.settings.size) != UPSTREAM_FRAME_SIZE:
            notes.append(
                f"The frames are {size}, and the authors' own code assumes {UPSTREAM_FRAME_SIZE}."
            )
        if self.view_config != self.metadata.view_config:
            notes.append("Views and placements were recomputed as this format defines them.")
        return notes

    def create_jobs(self) -> dict[RendersJob | PanoramaJob, int]:
        target_rows, used_rows = self.selection
        views = self.metadata.get_lightings(np.concatenate(list(target_rows.values())))
        yaws_by_panorama: dict[int, list[int]] = {index: [] for index in self._panorama_names}
        for panorama_index, yaw_deg in np.unique(views).tolist():
            yaws_by_panorama[panorama_index].append(yaw_deg)
        jobs: dict[RendersJob | PanoramaJob, int] = {
            PanoramaJob(index, tuple(yaws_deg)): len(yaws_deg)
            for index, yaws_deg in yaws_by_panorama.items()
        }
        for shard_index in self._pose_keys:
            row_range = self.metadata.plan.row_offsets[shard_index : shard_index + 2]
            start, end = used_rows.searchsorted(row_range)
            lighting_indices = (used_rows[start:end] - row_range[0]).tolist()
            for batch in batched(lighting_indices, RENDER_BATCH_SIZE):
                jobs[RendersJob(shard_index, batch)] = len(batch)
        return jobs

    def write_job(self, job: RendersJob | PanoramaJob) -> bool:
        if isinstance(job, PanoramaJob):
            index = job.panorama_index
            writer = self._create_writer(self.metadata.get_panorama(index).split)
            return writer.write_panorama(
                index, self._panorama_names[index], job.yaws_deg, self._panorama_width_px
            )
        renders = {
            index: self._get_render_key((job.shard_index, index)) for index in job.lighting_indices
        }
        writer = self._create_writer(self.metadata.get_model(job.shard_index).split)
        return writer.write_renders(job.shard_index, renders)

    def write_lists(self) -> None:
        test_lines = [self._format_test_line(spec) for spec in self._sample_test_specs()]
        terms = LibraryTerms(self.metadata)
        for split in sorted({self.metadata.get_model(index).split for index in self._pose_keys}):
            extras = self._create_extras(split, terms, dict(test_lines if split == "test" else ()))
            extras.save(self.output_directory / split / EXTRAS_PATH)
            self._write_labels(split, extras.panoramas)
        for tuple_split, rows in self.selection.target_rows.items():
            if tuple_split == "test":
                directory_name, lines = "test", [line for line, _ in test_lines]
            else:
                directory_name, lines = "train", [str(self._get_render_key(row)) for row in rows]
            path = self.output_directory / directory_name / get_list_name(tuple_split)
            write_bytes_atomic(path, encode_lines(lines))

    def _create_writer(self, split: Split) -> SplitWriter:
        directory = self.output_directory / split
        return SplitWriter(directory, split, self.metadata, self.view_config.camera)

    def _sample_test_specs(self) -> Iterator[TupleSpec]:
        if tuples := self.splits.get("test"):
            yield from map(tuples.get_spec, range(len(tuples)))

    def _get_render_key(self, render: int | tuple[int, int]) -> RenderKey:
        info = self.metadata.get_render_info(render)
        view = ViewKey(self._panorama_names[info.panorama_index], convert_yaw(info.light_yaw_deg))
        return RenderKey(self._pose_keys[info.shard_index], view)

    def _format_test_line(self, spec: TupleSpec) -> tuple[str, ExactPlacement]:
        """Return a test tuple's line, and the unrounded placement that the line approximates."""
        placement = spec.placement
        direction = angles_to_direction(placement.foot_azimuth_deg, placement.foot_elevation_deg)
        x, y = placement.camera.project(direction)
        source, target = self._get_render_key(spec.source), self._get_render_key(spec.target)
        line = str(ListedTuple(source, target, math.floor(y), math.floor(x)))
        # In a level view that faces the figure, the homography is a scale and a translation.
        (scale, _, left), (_, _, top), _ = placement.homography / placement.homography[2, 2]
        return line, (scale, left, top, x, y)

    def _create_extras(
        self, split: Split, terms: LibraryTerms, placements: dict[str, ExactPlacement]
    ) -> Extras:
        metadata = self.metadata
        shards_by_pose = {
            pose: shard_index
            for shard_index, pose in self._pose_keys.items()
            if metadata.get_model(shard_index).split == split
        }
        return Extras(
            models={
                pose.human: _make_public_entry(metadata.get_model_entry(shard_index), terms)
                for pose, shard_index in shards_by_pose.items()
            },
            panoramas={
                name: _make_public_entry(metadata.panoramas[index], terms)
                for index, name in self._panorama_names.items()
                if metadata.get_panorama(index).split == split
            },
            framings={
                str(pose): read_shard_info(metadata.get_shard_path(shard_index)).framing
                for pose, shard_index in shards_by_pose.items()
            },
            placements=placements,
        )

    def _write_labels(self, split: Split, panoramas: Mapping[str, PanoramaEntry]) -> None:
        for lighting, label_path in LABEL_PATHS.items():
            names = [name for name, entry in panoramas.items() if entry.asset.lighting == lighting]
            if names or lighting != "indoor":  # the authors' code opens the other four files
                write_bytes_atomic(self.output_directory / split / label_path, encode_lines(names))


def assign_panorama_names(panorama_ids: Mapping[int, str]) -> dict[int, str]:
    """Append "+" to each id that is a prefix of another, since the loader matches by prefix."""
    sorted_ids = sorted(set(panorama_ids.values()))
    prefixes = {name for name, successor in pairwise(sorted_ids) if successor.startswith(name)}
    return {index: f"{name}+" if name in prefixes else name for index, name in panorama_ids.items()}


def _drop_unpaired_targets(plan: Plan, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Remove poses with one target: the loader draws a target's input from the same list."""
    pose_keys = plan.get_pose_keys(plan.get_shard_indices(rows))
    _, pose_indices, counts = np.unique(pose_keys, return_inverse=True, return_counts=True)
    return rows[counts[pose_indices] > 1]


def _assign_pose_keys(metadata: DatasetMetadata, shard_indices: list[int]) -> dict[int, PoseKey]:
    """Name each shard's pose. A human has one pose per yaw, so further ones become new humans."""
    poses = metadata.plan.shards[["model", "pose", "yaw_deg"]][shard_indices].tolist()
    keys: dict[tuple[int, int, float], PoseKey] = {}
    pose_counts: Counter[tuple[int, int]] = Counter()
    for pose in sorted(set(poses)):
        model_index, _, exact_yaw_deg = pose
        yaw_deg = round(exact_yaw_deg) % 360
        pose_counts[model_index, yaw_deg] += 1
        count = pose_counts[model_index, yaw_deg]
        suffix = f".{count}" if count > 1 else ""  # ids have no dot, so this is unique
        keys[pose] = PoseKey(metadata.models[model_index].asset.id + suffix, yaw_deg)
    return {index: keys[pose] for index, pose in zip(shard_indices, poses, strict=True)}


def _make_public_entry[Entry: (ModelEntry, PanoramaEntry)](
    entry: Entry, terms: LibraryTerms
) -> Entry:
    """Return `entry` with current license terms, and without local paths."""
    sidecars: dict[str, object] = {"sidecars": ()} if isinstance(entry, ModelEntry) else {}
    return entry.replace(asset=terms.apply_to(entry.asset).replace(file="", **sidecars))
