"""The stored records of a library: models, panoramas and ground annotations."""

import unicodedata
from typing import Annotated, Literal, get_args

from pydantic import Field, StringConstraints

from shadeforge_core.config import FrozenModel

Split = Literal["train", "test"]
LightingClass = Literal["sunny", "sunrise_sunset", "cloudy", "night", "indoor"]
LIGHTING_CLASSES: tuple[LightingClass, ...] = get_args(LightingClass)

# Ids become file names, so they contain no path separator and do not start with a dot.
ID_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,99}$"
AssetId = Annotated[str, Field(pattern=ID_PATTERN)]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]
FileName = Annotated[str, Field(pattern=r"^[^\x00]*$")]
# Any constraint makes pydantic reject lone surrogates, which UTF-8 cannot encode.
Utf8Text = Annotated[str, Field(min_length=0)]

# Azimuth continues past +-180 where an outline crosses the seam, so edges never wrap around.
Corner = tuple[Annotated[float, Field(ge=-720, le=720)], Annotated[float, Field(ge=-90, le=90)]]
Ring = Annotated[tuple[Corner, ...], Field(min_length=3)]

# Increment when a change to importing or posing alters the pixels rendered from the same source.
PREPARED_FORMAT = 2
MAX_HEIGHT_M = 100


def normalize_group(group: str) -> str:
    """Return the form in which groups are compared."""
    return unicodedata.normalize("NFC", group.strip().casefold())


class Asset(FrozenModel):
    """The fields that models and panoramas share."""

    id: AssetId
    """Name in the library and in datasets. Random choices are seeded from it."""
    file: FileName
    """Path of the source file, absolute or relative to the library."""
    sha256: Sha256
    """Hash of the source file and, for a model, of its sidecars."""
    split: Split
    group: Utf8Text
    """The person or location, compared case-insensitively. A group belongs to one split."""
    licence: Utf8Text = "unknown"
    credit: Utf8Text = ""
    redistributable: bool | None = None
    """Whether renders of the asset may be distributed. If None, `licence` decides."""

    @property
    def group_key(self) -> str:
        return normalize_group(self.group)


class Model(Asset):
    """A 3D model."""

    height_m: Annotated[float, Field(gt=0, le=MAX_HEIGHT_M)]
    """Real height in the pose of the source file."""
    posable: bool = False
    """Whether it has a humanoid rig, and so gets a new body pose for each planned pose."""
    rotation_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Correction of the estimated orientation: rotations about X, then Y, then Z."""
    sidecars: tuple[FileName, ...] = ()
    """Textures, buffers and material files, relative to the directory of `file`."""

    def get_appearance_key(self) -> tuple[str | float, ...]:
        """Return the values that affect rendered pixels. Shard digests hash their repr."""
        return (self.sha256, self.height_m, self.posable, *self.rotation_deg, PREPARED_FORMAT)


class Panorama(Asset):
    """An equirectangular HDR image."""

    lighting: LightingClass
    width_px: Annotated[int, Field(gt=0)]
    exposure_ev: Annotated[float, Field(ge=-40, le=40)] = 0.0
    """Exposure compensation in stops, applied to both the light and the backdrop."""


type AnyAsset = Model | Panorama


class Manifest(FrozenModel):
    """The content of library.toml."""

    format: int = 1
    models: dict[AssetId, Model] = {}  # noqa: RUF012
    panoramas: dict[AssetId, Panorama] = {}  # noqa: RUF012


class GroundPolygon(FrozenModel):
    """An area where a figure may stand. Corners are (azimuth, elevation) in degrees."""

    outline: Ring
    holes: tuple[Ring, ...] = ()


class Ground(FrozenModel):
    """A panorama's ground annotation. Empty `polygons` mean that it shows no ground."""

    format: int = 1
    state: Literal["proposed", "edited", "accepted"]
    """Only a proposed annotation may be replaced automatically."""
    polygons: tuple[GroundPolygon, ...] = ()
    camera_height_m: Annotated[float, Field(ge=0.2, le=10)] = 1.4
    """Height of the panorama's camera above this ground."""
