"""The format's file names and angle convention. Paths are relative to train/ or test/."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from assets_manifest.schema import LightingClass
from datagen.dataset.manifest import ModelEntry, PanoramaEntry
from datagen.geometry.camera import RenderCamera
from shadeforge_core.config import FrozenModel
from shadeforge_core.imaging.color import UInt8Image

FOV_X_DEG = 90.0
PANORAMA_DIRECTORY_NAME = "illum_maps"
EXTRAS_PATH = "shadeforge/extras.json"
LABEL_PATHS: dict[LightingClass, str] = {
    "sunny": "illum_label/sunny.txt",
    "sunrise_sunset": "illum_label/sunset_sunrise.txt",
    "cloudy": "illum_label/cloudy.txt",
    "night": "illum_label/night.txt",
    "indoor": "illum_label/indoor.txt",  # not in the authors' release
}

type ExactPlacement = tuple[PositiveFloat, float, float, float, float]
"""A render's scale, left and top, and the foot's x and y, in unrounded pixels."""


def get_list_name(split: str) -> str:
    return f"{split}_list.txt"


def convert_yaw(angle_deg: int) -> int:
    """Convert the format's theta to a light yaw, or back. Its camera faces the panorama's seam."""
    return (180 - angle_deg) % 360


class PoseKey(NamedTuple):
    human: str
    yaw_deg: int

    @property
    def mask_path(self) -> str:
        return f"objects/{self.human}/mask_foreground/image_{self.yaw_deg}.bmp"

    @property
    def albedo_path(self) -> str:
        """The exporter's name. In the authors' release, the part before the underscore varies."""
        return f"objects/{self.human}/albedo/albedo_{self.yaw_deg}.png"

    def __str__(self) -> str:
        return f"{self.human}/{self.yaw_deg}"


class ViewKey(NamedTuple):
    panorama: str
    theta_deg: int

    @property
    def background_path(self) -> str:
        return f"background_imgs/{self.panorama}_2.2_{self.theta_deg}_0_90.png"

    @property
    def ground_path(self) -> str:
        return f"placement_binary_masks/{self.panorama}/background_2.2_{self.theta_deg}_0_90.png"


class RenderKey(NamedTuple):
    pose: PoseKey
    view: ViewKey

    @property
    def image_path(self) -> str:
        return f"objects/{self}"

    @property
    def shading_path(self) -> str:
        return f"objects/{self._format_path('shading')}"

    def __str__(self) -> str:
        """The render's entry in the lists."""
        return self._format_path("images")

    def _format_path(self, layer: str) -> str:
        (human, yaw_deg), (panorama, theta_deg) = self
        return f"{human}/{layer}/{panorama}/image_{yaw_deg}_{theta_deg}.png"


class ListedTuple(NamedTuple):
    """One line of the test list."""

    source: RenderKey
    target: RenderKey
    foot_row: int
    foot_column: int

    def __str__(self) -> str:
        return f"{self.source} {self.target} {self.foot_row}_{self.foot_column}"


class Extras(FrozenModel):
    """The schema of extras.json: data that the format cannot hold. Only `import` reads it."""

    format: int = 1
    models: dict[str, ModelEntry] = Field(default_factory=dict)
    """By `PoseKey.human`."""
    panoramas: dict[str, PanoramaEntry] = Field(default_factory=dict)
    """By `ViewKey.panorama`."""
    framings: dict[str, RenderCamera] = Field(default_factory=dict)
    """By `str(PoseKey)`."""
    placements: dict[str, ExactPlacement] = Field(default_factory=dict)
    """By `str(ListedTuple)`."""


def get_highlights_path(split_directory: Path, image_path: str) -> Path:
    """Return the EXR file with an 8-bit image's radiance above 1, which affects resampling."""
    return (split_directory / "shadeforge" / "highlights" / image_path).with_suffix(".exr")


def crop_with_padding(
    pixels: UInt8Image, corner_px: Sequence[int], size: tuple[int, int]
) -> UInt8Image:
    """Return the region of `size` at `corner_px` (left, top), black where it leaves the image.

    The format stores full frames and shards store crops; this converts in both directions.
    """
    translation = np.array([[1.0, 0, -corner_px[0]], [0, 1, -corner_px[1]]])
    return np.asarray(cv2.warpAffine(pixels, translation, size, flags=cv2.INTER_NEAREST), np.uint8)
