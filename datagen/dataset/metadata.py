"""The paths of a dataset's files, and everything that is known about it without reading pixels."""

import os
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from assets_manifest.schema import Ground, Model, Panorama
from datagen.dataset.config import (
    MANIFEST_FILE_NAME,
    OWN_MOTION,
    DatasetSettings,
    Engine,
    SensorMode,
)
from datagen.dataset.digests import compute_digest
from datagen.dataset.errors import ImportedDatasetError, NotADatasetError
from datagen.dataset.manifest import DatasetManifest, GroundAnnotations, ModelEntry, PanoramaEntry
from datagen.dataset.panorama_files import PanoramaFiles
from datagen.dataset.plan import ENGINES, Plan, ShardSelection
from datagen.dataset.shard_spec import LightingSpec, ShardSpec
from datagen.dataset.shot_sampler import create_backdrop_camera, get_shot
from datagen.geometry.camera import Camera
from shadeforge_core.errors import CorruptFileError, OutputPathError

PANORAMAS_DIRECTORY_NAME = "panoramas"
MOTIONS_DIRECTORY_NAME = "motions"
SHARD_SUFFIX = ".zip"


@dataclass(frozen=True)
class DatasetPaths:
    """The directory layout of docs/formats.md."""

    directory: Path

    @property
    def manifest_path(self) -> Path:
        return self.directory / MANIFEST_FILE_NAME

    @property
    def plan_path(self) -> Path:
        return self.directory / "plan/plan.npz"

    @property
    def imported_lists_path(self) -> Path:
        return self.directory / "plan/imported.npz"

    @property
    def ground_path(self) -> Path:
        return self.directory / PANORAMAS_DIRECTORY_NAME / "ground.json"

    @property
    def shards_directory(self) -> Path:
        return self.directory / "shards"

    @property
    def quarantine_directory(self) -> Path:
        return self.directory / "set-aside"

    @property
    def log_directory(self) -> Path:
        return self.directory / "logs"

    def get_panorama_directory(self, entry: PanoramaEntry) -> Path:
        return self.directory / PANORAMAS_DIRECTORY_NAME / f"{entry.asset.id}-{entry.key[:8]}"

    def get_shard_path(self, model: Model, shard_name: str) -> Path:
        return self.shards_directory.joinpath(model.split, model.id, shard_name + SHARD_SUFFIX)

    def get_failure_path(self, shard_name: str) -> Path:
        return self.directory / "failures" / f"{shard_name}.log"


class ViewConfig(NamedTuple):
    """The settings that affect how tuples are composed, but not the stored renders."""

    camera: Camera
    """In a framed dataset, where each pose has its own camera, it only sizes the backdrops."""
    placement: Literal["turned", "free"]
    background: Literal["masked", "clean"]
    sensor: SensorMode | None = None

    @classmethod
    def from_settings(cls, settings: DatasetSettings) -> Self:
        camera = create_backdrop_camera(settings)
        return cls(camera, settings.placement, settings.background, settings.sensor)


class RenderInfo(NamedTuple):
    """One render: where it is stored, and what it shows."""

    shard_index: int
    lighting_index: int
    model: Model
    panorama_index: int
    panorama: Panorama
    light_yaw_deg: int
    """The panorama's azimuth behind the figure."""


class DatasetMetadata:
    """The manifest, plan and ground of a dataset. Every mask has one element for each shard."""

    def __init__(self, directory: Path, manifest: DatasetManifest, plan: Plan) -> None:
        self.directory = directory
        self.paths = DatasetPaths(directory)
        self.manifest = manifest
        self.plan = plan
        self.settings = manifest.settings
        self.models = manifest.models
        self.panoramas = manifest.panoramas
        self.view_config = ViewConfig.from_settings(manifest.settings)
        self.camera = self.view_config.camera

    @classmethod
    def load(cls, directory: Path, *, allow_missing_plan: bool = False) -> Self:
        paths = DatasetPaths(directory)
        if not paths.manifest_path.is_file():
            raise NotADatasetError(f"{directory} is not a dataset (no {MANIFEST_FILE_NAME}).")
        is_unplanned = allow_missing_plan and not paths.plan_path.exists()
        try:
            plan = Plan() if is_unplanned else Plan.load(paths.plan_path)
        finally:
            # The manifest is written first and read last, so it lists every asset of the plan even
            # during a concurrent write. Its errors, such as a newer format, take precedence.
            manifest = DatasetManifest.load(paths.manifest_path)
        if (plan.shards["model"] >= len(manifest.models)).any() or (
            plan.lightings["panorama"] >= len(manifest.panoramas)
        ).any():
            raise CorruptFileError(
                f"{paths.manifest_path} lacks assets that the plan refers to. Restore it."
            )
        if len(plan.shards) and plan.is_framed != manifest.settings.is_framed:
            raise CorruptFileError(
                f"{paths.manifest_path} and the plan disagree about `framing`. Restore both."
            )
        return cls(directory.absolute(), manifest, plan)

    @property
    def is_imported(self) -> bool:
        return self.manifest.imported is not None

    @property
    def shard_count(self) -> int:
        return len(self.plan.shards)

    @property
    def render_count(self) -> int:
        """The number of plan rows, including those of retired assets."""
        return len(self.plan.lightings)

    @property
    def test_shard_count(self) -> int:
        """Test tuples use only shards with an index below this."""
        return self.manifest.test_shards

    @property
    def library_directory(self) -> Path:
        """Where the library was when the dataset was last planned."""
        return Path(os.path.normpath(self.directory.resolve() / self.manifest.library))

    def check_not_imported(self) -> None:
        if self.is_imported:
            raise ImportedDatasetError(
                f"{self.directory} was imported, so it has no models to plan or render."
            )

    def check_writable(self) -> None:
        if not os.access(self.directory, os.W_OK):
            raise OutputPathError(
                f"{self.directory} is read-only. Make it writable, or work on a copy."
            )

    # Panoramas

    @cached_property
    def ground_annotations(self) -> GroundAnnotations:
        path = self.paths.ground_path
        return GroundAnnotations.load(path) if path.exists() else GroundAnnotations()

    def get_ground(self, panorama_index: int) -> Ground | None:
        return self.ground_annotations.panoramas.get(self.get_panorama(panorama_index).id)

    def get_panorama(self, panorama_index: int) -> Panorama:
        return self.panoramas[panorama_index].asset

    def get_panorama_files(self, panorama_index: int) -> PanoramaFiles:
        return PanoramaFiles(self.paths.get_panorama_directory(self.panoramas[panorama_index]))

    def list_active_panorama_indices(self) -> list[int]:
        return [index for index, entry in enumerate(self.panoramas) if not entry.retired]

    def find_panorama_index(self, panorama_id: str) -> int:
        """Return the index of the active entry with this id, or raise KeyError."""
        for index in reversed(self.list_active_panorama_indices()):
            if self.get_panorama(index).id == panorama_id:
                return index
        raise KeyError(panorama_id)

    # Sets of shards

    @cached_property
    def active_shard_mask(self) -> NDArray[np.bool_]:
        """The shards whose model is not retired."""
        return self._expand_model_mask([not entry.retired for entry in self.models])

    def get_split_mask(self, split: str) -> NDArray[np.bool_]:
        """Return the active shards of the "train" or "test" split."""
        model_mask = [entry.asset.split == split for entry in self.models]
        return self.active_shard_mask & self._expand_model_mask(model_mask)

    def get_model_mask(self, model_id: str) -> NDArray[np.bool_]:
        return self._expand_model_mask([entry.asset.id == model_id for entry in self.models])

    def get_engine_mask(self, engine: Engine) -> NDArray[np.bool_]:
        return self.plan.shards["engine"] == ENGINES.index(engine)

    def get_name_mask(self, shard_names: Container[str]) -> NDArray[np.bool_]:
        digests = self.plan.shards["digest"].tolist()
        return np.array([digest.decode() in shard_names for digest in digests], bool)

    def scan_shard_files(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yield each finished shard file, preceded by its directory as "<split>/<model id>"."""
        for directory in self.paths.shards_directory.glob("*/*/"):
            key = f"{directory.parent.name}/{directory.name}"
            with os.scandir(directory) as entries:
                yield from ((key, entry) for entry in entries if entry.name.endswith(SHARD_SUFFIX))

    def find_rendered_mask(self) -> NDArray[np.bool_]:
        """Return the active shards whose file exists now."""
        existing = {
            (key, entry.name.removesuffix(SHARD_SUFFIX).encode(errors="replace"))
            for key, entry in self.scan_shard_files()
        }
        keys = [f"{entry.asset.split}/{entry.asset.id}" for entry in self.models]
        planned = self.plan.shards[["model", "digest"]].tolist()
        exists = [(keys[model_index], digest) in existing for model_index, digest in planned]
        return self.active_shard_mask & np.array(exists, bool)

    def find_missing_mask(self) -> NDArray[np.bool_]:
        """Return the active shards that are still to be rendered."""
        return self.active_shard_mask & ~self.find_rendered_mask()

    def count_renders(self, shards: ShardSelection) -> int:
        return self.plan.count_renders(shards)

    def get_models(self, shards: ShardSelection) -> list[Model]:
        """Return the distinct models of `shards`."""
        return [self.models[index].asset for index in np.unique(self.plan.shards["model"][shards])]

    def _expand_model_mask(self, model_mask: list[bool]) -> NDArray[np.bool_]:
        return np.array(model_mask, bool)[self.plan.shards["model"]]

    # One shard

    def get_model_entry(self, shard_index: int) -> ModelEntry:
        return self.models[self.plan.shards["model"][shard_index]]

    def get_model(self, shard_index: int) -> Model:
        return self.get_model_entry(shard_index).asset

    def get_shard_name(self, shard_index: int) -> str:
        return str(self.plan.shards["digest"][shard_index].decode())

    def get_shard_path(self, shard_index: int) -> Path:
        model = self.get_model(shard_index)
        return self.paths.get_shard_path(model, self.get_shard_name(shard_index))

    def get_failure_path(self, shard_index: int) -> Path:
        return self.paths.get_failure_path(self.get_shard_name(shard_index))

    def get_motion_path(self, model: Model) -> Path | None:
        """Return the file of the poses that `model` takes, or None if they are generated."""
        if not (motion := self.settings.motion):
            return None
        name = compute_digest(model.sha256 if motion == OWN_MOTION else motion)
        return self.directory / MOTIONS_DIRECTORY_NAME / f"{name}.npz"

    def get_shard_spec(self, shard_index: int) -> ShardSpec:
        shard = self.plan.shards[shard_index]
        return ShardSpec(
            path=self.get_shard_path(shard_index),
            engine=ENGINES[shard["engine"]],
            settings=self.settings,
            model=self.get_model(shard_index),
            pose_seed=int(shard["pose_seed"]),
            model_yaw_deg=float(shard["yaw_deg"]),
            distance_m=float(shard["distance_m"]),
            lightings=tuple(
                LightingSpec(self.get_panorama(index).id, self.get_panorama_files(index), yaw_deg)
                for index, yaw_deg in self.plan.get_lightings(shard_index).tolist()
            ),
            shot=get_shot(shard, self.get_model(shard_index), self.settings),
            motion_path=self.get_motion_path(self.get_model(shard_index)),
        )

    # Renders

    def get_lightings(self, rows: NDArray[np.integer]) -> NDArray[np.void]:
        """Return the "panorama" index and the "yaw_deg" of each plan row."""
        return self.plan.lightings[rows]

    def get_render_info(self, render: int | tuple[int, int]) -> RenderInfo:
        """Describe a render, given as a plan row or as (shard index, lighting index)."""
        shard_index, lighting_index = (
            render if isinstance(render, tuple) else self.plan.locate_row(render)
        )
        panorama_index, yaw_deg = self.plan.get_lightings(shard_index)[lighting_index].tolist()
        return RenderInfo(
            shard_index=shard_index,
            lighting_index=lighting_index,
            model=self.get_model(shard_index),
            panorama_index=panorama_index,
            panorama=self.get_panorama(panorama_index),
            light_yaw_deg=yaw_deg,
        )
