"""The description of one shard's render job, independent of Blender."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from assets_manifest.schema import Model
from datagen.dataset.config import DatasetSettings, Engine
from datagen.dataset.panorama_files import PanoramaFiles
from datagen.dataset.shard import ShardInfo
from datagen.geometry.camera import RenderCamera, fit_render_camera
from datagen.geometry.shadow_map import ShadowMap
from datagen.geometry.shot import Shot, fit_shot_camera
from shadeforge_core.imaging.color import FloatArray

GRAY_FLOOR_ALBEDO = 0.8  # Blender's default material, which the SIDNet paper's floor has


@dataclass(frozen=True)
class LightingSpec:
    panorama_id: str
    files: PanoramaFiles
    yaw_deg: int
    """The panorama's azimuth behind the figure."""


@dataclass(frozen=True)
class ShardSpec:
    path: Path
    engine: Engine
    settings: DatasetSettings
    model: Model
    pose_seed: int
    model_yaw_deg: float
    """The figure's rotation, counterclockwise from above. At 0 it faces the camera."""
    distance_m: float
    lightings: tuple[LightingSpec, ...]
    shot: Shot | None = None
    """Set in a framed dataset."""
    motion_path: Path | None = None
    """The `MotionPoses` that `pose_seed` selects from, if the dataset has a `motion`."""

    @property
    def lighting_keys(self) -> tuple[tuple[str, int], ...]:
        """The lightings in the form of `ShardInfo.lightings`."""
        return tuple((lighting.panorama_id, lighting.yaw_deg) for lighting in self.lightings)

    def fit_camera(self, vertices_m: FloatArray) -> RenderCamera:
        """Return the camera that renders the posed and rotated figure."""
        if self.shot:
            return fit_shot_camera(vertices_m, self.shot, self.settings.frame_px)
        return fit_render_camera(vertices_m, self.distance_m, self.settings.frame_px)

    def create_shard_info(
        self, render_camera: RenderCamera, device: str, versions: dict[str, str]
    ) -> ShardInfo:
        return ShardInfo(
            format=2 if render_camera.view else 1,
            model=self.model.id,
            model_yaw_deg=self.model_yaw_deg,
            lightings=self.lighting_keys,
            framing=render_camera,
            engine=self.engine,
            device=device,
            versions=versions,
        )

    def create_shadow_map(self, render_camera: RenderCamera) -> ShadowMap | None:
        """Return None if the dataset stores no shadows."""
        if not self.settings.shadows:
            return None
        return ShadowMap.from_camera(render_camera, self.settings.frame_px)

    def read_floor_albedo(self, lighting: LightingSpec) -> FloatArray:
        if self.settings.floor == "grey":
            return np.full(3, GRAY_FLOOR_ALBEDO, np.float32)
        return lighting.files.read_ground_albedo()
