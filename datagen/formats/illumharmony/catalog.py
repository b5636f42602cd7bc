"""Deriving a dataset's assets, plan and import jobs from the format's lists."""

import hashlib
import logging
import re
from collections.abc import Container, Mapping, Sequence
from itertools import batched, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assets_manifest.groups import make_unique_id, slugify
from assets_manifest.schema import ID_PATTERN, Asset, Model, Panorama, Split
from datagen.dataset.digests import DigestRecord, compute_digest
from datagen.dataset.imported import FIGURE_HEIGHT_M, TEST_TUPLE_DTYPE
from datagen.dataset.manifest import DatasetManifest, ModelEntry, PanoramaEntry
from datagen.dataset.plan import ENGINES, LIGHTING_DTYPE, SHARD_DTYPE, Plan
from datagen.formats.illumharmony.import_jobs import (
    NOMINAL_DISTANCE_M,
    PanoramaImportJob,
    ShardImportJob,
)
from datagen.formats.illumharmony.layout import (
    PANORAMA_DIRECTORY_NAME,
    ListedTuple,
    RenderKey,
    convert_yaw,
)
from datagen.formats.illumharmony.split_reader import SplitReader
from datagen.geometry.camera import RenderCamera
from datagen.ingest.lighting_classifier import ANALYSIS_WIDTH_PX, classify_lighting
from shadeforge_core.hashing import compute_file_sha256
from shadeforge_core.imaging.hdr_io import read_panorama, read_panorama_width

logger = logging.getLogger(__name__)

MAX_RENDERS_PER_SHARD = 64
MAX_ID_LENGTH = 90  # leaves space for the suffix of make_unique_id
UNKNOWN_PLACEMENT = (np.nan,) * 5


class ImportTerms:
    """The license terms of assets that extras.json does not describe."""

    def __init__(
        self, licence: str | None, credit: str | None, previous: DatasetManifest | None
    ) -> None:
        requested = {"licence": licence, "credit": credit}
        self._overrides = {name: value for name, value in requested.items() if value is not None}
        entries: list[ModelEntry | PanoramaEntry] = (
            [*previous.models, *previous.panoramas] if previous else []
        )
        self._previous_assets: dict[tuple[Split, str], Asset] = {
            (entry.asset.split, entry.asset.id): entry.asset for entry in entries
        }

    def get_fields(self, split: Split, asset_id: str) -> dict[str, Any]:
        """Return the requested values, or else those of the previous import, if there was one."""
        asset = self._previous_assets.get((split, asset_id))
        previous_fields = asset.model_dump(include={"licence", "credit"}) if asset else {}
        return previous_fields | self._overrides


class Catalog:
    """The contents of an imported dataset, determined without decoding a render."""

    def __init__(self, readers: Sequence[SplitReader], terms: ImportTerms) -> None:
        self.models: list[ModelEntry] = []
        self.panoramas: list[PanoramaEntry] = []
        self.panorama_jobs: list[PanoramaImportJob] = []
        self.shard_jobs: list[ShardImportJob] = []
        self._terms = terms
        self._labels = {
            name: lighting for reader in readers for name, lighting in reader.read_labels().items()
        }
        self._shards: list[tuple[Any, ...]] = []
        self._lightings: list[tuple[int, int]] = []
        self._test_tuples: list[tuple[Any, ...]] = []
        for reader in readers:
            file_sizes = reader.read_file_sizes()
            panorama_indices, model_indices = self._add_panoramas(reader), self._add_models(reader)
            self._add_shards(reader, model_indices, file_sizes)
            self._add_lightings(reader, panorama_indices)

    def build_plan(self) -> Plan:
        return Plan(np.array(self._shards, SHARD_DTYPE), np.array(self._lightings, LIGHTING_DTYPE))

    def build_test_table(self) -> NDArray[np.void]:
        return np.array(self._test_tuples, TEST_TUPLE_DTYPE)

    def _add_models(self, reader: SplitReader) -> dict[str, int]:
        """Return the model index of each human. An export may have split a model into several."""
        indices_by_human: dict[str, int] = {}
        indices_by_id: dict[str, int] = {}
        for human in sorted({render.pose.human for render in reader.renders}):
            if not (entry := reader.extras.models.get(human)):
                fields = self._create_asset_fields(human, reader.split, indices_by_id)
                sha256 = hashlib.sha256(human.encode()).hexdigest()
                model = Model(
                    **fields, file="", sha256=sha256, split=reader.split, height_m=FIGURE_HEIGHT_M
                )
                entry = ModelEntry(asset=model)
            if entry.asset.id not in indices_by_id:
                indices_by_id[entry.asset.id] = len(self.models)
                file = f"{reader.split}/objects/{human}"
                model = entry.asset.replace(file=file, split=reader.split)
                self.models.append(entry.replace(asset=model, retired=False))
            indices_by_human[human] = indices_by_id[entry.asset.id]
        return indices_by_human

    def _add_panoramas(self, reader: SplitReader) -> dict[str, int]:
        """Return the panorama index of each name."""
        indices: dict[str, int] = {}
        used_ids: set[str] = set()
        inferred_count = 0
        backdrop_views = {
            view
            for view in {render.view for render in reader.targets}
            if (reader.directory / view.background_path).exists()
        }
        all_views = sorted({render.view for render in reader.renders})
        for name, views in groupby(all_views, lambda view: view.panorama):
            path, entry = reader.find_panorama_path(name), reader.extras.panoramas.get(name)
            fields = (
                dict(entry.asset)
                if entry
                else self._create_asset_fields(name, reader.split, used_ids)
            )
            label = self._labels.get(name) or self._labels.get(path.stem)
            if not (lighting := label or fields.get("lighting")):
                lighting = classify_lighting(read_panorama(path, ANALYSIS_WIDTH_PX), name)
                inferred_count += 1
            fields |= {
                "file": f"{reader.split}/{PANORAMA_DIRECTORY_NAME}/{path.name}",
                "sha256": compute_file_sha256(path),
                "split": reader.split,
                "lighting": lighting,
                "width_px": read_panorama_width(path),
                "exposure_ev": 0.0,
            }
            panorama = Panorama(**fields)
            used_ids.add(panorama.id)
            indices[name] = len(self.panoramas)
            is_validation = bool(entry and entry.validation)
            self.panoramas.append(PanoramaEntry(asset=panorama, validation=is_validation))
            job_views = tuple(view for view in views if view in backdrop_views)
            self.panorama_jobs.append(
                PanoramaImportJob(reader.directory, indices[name], path, job_views)
            )
        if inferred_count:
            logger.warning(
                f"No label file names {inferred_count:,} of the {reader.split} panoramas, so their "
                "lighting classes are inferred."
            )
        return indices

    def _add_shards(
        self, reader: SplitReader, model_indices: Mapping[str, int], file_sizes: Mapping[str, int]
    ) -> None:
        """Group `reader.renders` into shards, in order."""
        poses = groupby(reader.renders, lambda render: render.pose)
        for pose_index, (pose, renders) in enumerate(poses):
            model_index = model_indices[pose.human]
            albedo_path = reader.find_albedo_path(pose)
            render_camera = reader.extras.framings.get(str(pose))
            # `rename_changed_shards` handles a change of content that keeps the file sizes.
            pose_values = (
                reader.split,
                file_sizes[pose.mask_path],
                albedo_path.stat().st_size,
                _serialize_render_camera(render_camera),
            )
            for batch in batched(renders, MAX_RENDERS_PER_SHARD):
                render_values = [
                    (key.image_path, file_sizes[key.image_path], file_sizes[key.shading_path])
                    for key in batch
                ]
                model_id = self.models[model_index].asset.id
                columns = {
                    "digest": compute_digest(pose_values, render_values, model_id),
                    "model": model_index,
                    "pose": pose_index,
                    "pose_seed": 0,
                    "yaw_deg": pose.yaw_deg,
                    "distance_m": NOMINAL_DISTANCE_M,
                    "engine": ENGINES.index("cycles"),
                    "count": len(batch),
                }
                job = ShardImportJob(
                    split_directory=reader.directory,
                    shard_index=len(self._shards),
                    renders=batch,
                    albedo_path=str(albedo_path.relative_to(reader.directory)),
                    render_camera=render_camera,
                )
                self.shard_jobs.append(job)
                self._shards.append(tuple(columns[name] for name in SHARD_DTYPE.names or ()))

    def _add_lightings(self, reader: SplitReader, panorama_indices: Mapping[str, int]) -> None:
        """Append a plan row for each render, and the test tuples, which refer to those rows."""
        rows = {render: row for row, render in enumerate(reader.renders, len(self._lightings))}
        self._lightings += [
            (panorama_indices[view.panorama], convert_yaw(view.theta_deg))
            for _, view in reader.renders
        ]
        for listed in reader.test_tuples:
            foot_px = listed.foot_column, listed.foot_row
            placement = reader.extras.placements.get(str(listed), UNKNOWN_PLACEMENT)
            self._test_tuples.append((rows[listed.target], rows[listed.source], foot_px, placement))

    def _create_asset_fields(
        self, name: str, split: Split, used_ids: Container[str]
    ) -> dict[str, Any]:
        """Return the id, group and license terms of an asset that extras.json does not describe."""
        slug = name if re.fullmatch(ID_PATTERN, name) else slugify(name)
        asset_id = make_unique_id(slug[:MAX_ID_LENGTH], compute_digest(name), used_ids)
        return {"id": asset_id, "group": asset_id, **self._terms.get_fields(split, asset_id)}


def compute_lists_digest(readers: Sequence[SplitReader]) -> str:
    """Return the digest by which a resumed import recognizes its source."""
    return compute_digest(
        [
            (
                list(map(_serialize_render_key, reader.renders)),
                list(map(_serialize_listed_tuple, reader.test_tuples)),
            )
            for reader in readers
        ]
    )


def _serialize_render_key(render: RenderKey) -> DigestRecord:
    return DigestRecord(
        "Shot",
        pose=DigestRecord("Pose", human=render.pose.human, yaw=render.pose.yaw_deg),
        view=DigestRecord("View", panorama=render.view.panorama, theta=render.view.theta_deg),
    )


def _serialize_listed_tuple(listed: ListedTuple) -> DigestRecord:
    return DigestRecord(
        "Line",
        source=_serialize_render_key(listed.source),
        target=_serialize_render_key(listed.target),
        row=listed.foot_row,
        column=listed.foot_column,
    )


def _serialize_render_camera(camera: RenderCamera | None) -> DigestRecord | None:
    if camera is None:
        return None
    return DigestRecord(
        "Framing",
        distance_m=camera.distance_m,
        focal_px=camera.focal_px,
        width_px=camera.width_px,
        height_px=camera.height_px,
        axis_px=camera.axis_px,
        corner_px=camera.corner_px,
    )
