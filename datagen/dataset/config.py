"""The settings of a dataset. Field names are flags of `plan` and keys of dataset.json."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from shadeforge_core.config import OMIT_IF_NONE, FrozenModel, Seed, normalize_keys, read_table

Engine = Literal["cycles", "transport"]
Framing = Literal["full", "half", "portrait"]
SensorMode = Literal["shared", "separate"]
Range = tuple[float, float]

FRAMINGS: tuple[Framing, ...] = get_args(Framing)
MANIFEST_FILE_NAME = "dataset.json"
RANGE_NAMES = ("distance_range_m", "camera_height_range_m", "pitch_range_deg", "fov_x_range_deg")
OWN_MOTION = "own"
MIN_SIDE_PX, MAX_SIDE_PX = 16, 2048


def _normalize_size(text: str) -> str:
    match = re.fullmatch(r"\s*(\d+)\s*[xX\u00d7]\s*(\d+)\s*", text)
    if not match or not all(MIN_SIDE_PX <= int(side) <= MAX_SIDE_PX for side in match.groups()):
        raise ValueError(
            f"expected WIDTHxHEIGHT, each {MIN_SIDE_PX} to {MAX_SIDE_PX}, like 640x480"
        )
    return f"{int(match[1])}x{int(match[2])}"


def _validate_yaw_step(step_deg: int) -> int:
    if step_deg < 1 or 360 % step_deg:
        raise ValueError("expected an integer that divides 360, like 45, 15 or 5")
    return step_deg


def _limit_range(lowest: float, highest: float) -> AfterValidator:
    def validate_range(bounds: Range | None) -> Range | None:
        if bounds and not lowest <= bounds[0] <= bounds[1] <= highest:
            raise ValueError(
                f"expected a minimum and then a maximum, from {lowest:g} to {highest:g} "
                f"(got {bounds[0]:g} and {bounds[1]:g})"
            )
        return bounds

    return AfterValidator(validate_range)


class DatasetSettings(FrozenModel):
    engine: Literal["auto", "cycles", "transport"] = "auto"
    """Path-trace every lighting, or capture each pose once and relight it. auto: the faster."""
    size: Annotated[str, AfterValidator(_normalize_size)] = "640x480"
    """Frame size of renders and tuples, as WIDTHxHEIGHT."""
    samples: Annotated[int, Field(ge=1, le=65536)] = 256
    """Cycles' samples per pixel."""
    seed: Seed = 0
    """Seed of every random choice."""
    poses: Annotated[int, Field(ge=1, le=100_000)] = 4
    """Poses per model."""
    motion: Annotated[str | None, OMIT_IF_NONE] = None
    """Take body poses from animation clips: those of a file or directory, or with "own", each
    model's own. By default, standing poses are generated."""
    lightings: Annotated[int, Field(ge=2, le=100_000)] | None = 190
    """Lightings per pose, limited by the number of panoramas and their rotations."""
    turn_step_deg: Annotated[int, AfterValidator(_validate_yaw_step)] = 45
    """Yaw step by which panoramas are rotated."""
    turns: Annotated[int, Field(ge=1, le=360)] = 360
    """Maximum number of rotations of one panorama for one pose."""
    panorama_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Fraction of the panoramas that light each model."""
    materials: Literal["matte", "keep"] = "matte"
    """Make materials diffuse, or keep them. Models with glass or mirrors then need Cycles."""
    recolour: bool = False
    """Randomize the clothing colors of each pose."""
    floor: Literal["panorama", "grey"] = "panorama"
    """Albedo of the ground plane that reflects light onto the figure."""
    shadows: bool = False
    """Also store the shadow that the figure casts on the ground."""
    geometry: bool = False
    """Also store each pose's normals and depth."""
    height_m: Annotated[float, Field(gt=0, le=10)] | None = None
    """One height for all models, instead of their real heights."""
    fov_x_deg: Annotated[float, Field(ge=20, le=120)] = 60.0
    """Horizontal field of view of backgrounds, in a dataset without a framing."""
    framing: Annotated[Literal["full", "half", "portrait", "mixed"] | None, OMIT_IF_NONE] = None
    """Give each pose its own camera, which shows the whole subject, its upper half, or its head
    and shoulders. mixed: all three. Any of the four ranges implies full."""
    distance_range_m: Annotated[Range | None, _limit_range(0.01, 500), OMIT_IF_NONE] = None
    """Minimum and maximum horizontal distance from the camera to the subject."""
    camera_height_range_m: Annotated[Range | None, _limit_range(0.01, 100), OMIT_IF_NONE] = None
    """Minimum and maximum height of the camera above the ground."""
    pitch_range_deg: Annotated[Range | None, _limit_range(-45, 45), OMIT_IF_NONE] = None
    """Minimum and maximum pitch of the camera. A negative pitch looks down."""
    fov_x_range_deg: Annotated[Range | None, _limit_range(10, 110), OMIT_IF_NONE] = None
    """Minimum and maximum horizontal field of view."""
    placement: Literal["turned", "free"] = "turned"
    """Place the figure at the azimuth that it was lit for, or anywhere in the view."""
    background: Literal["masked", "clean"] = "masked"
    """Whether a tuple's background has the figure masked out, as in a photo."""
    sensor: Annotated[SensorMode | None, OMIT_IF_NONE] = None
    """Simulate a random camera for each tuple: exposure, white balance, tone curve, depth of field,
    noise and JPEG. shared: one for input and target. separate: the input's subject has its own."""
    reviewed_only: bool = False
    """Exclude ground proposals that have not been accepted or edited."""

    @model_validator(mode="after")
    def _check_framing(self) -> Self:
        if self.is_framed and self.placement == "free":
            raise ValueError("a `framing` or a camera range needs `placement` turned")
        if self.is_framed and self.fov_x_deg != DatasetSettings.model_fields["fov_x_deg"].default:
            raise ValueError("with a `framing`, set `fov_x_range_deg` instead of `fov_x_deg`")
        return self

    @property
    def is_framed(self) -> bool:
        """Whether each pose has its own camera."""
        return any(getattr(self, name) for name in ("framing", *RANGE_NAMES))

    @property
    def frame_px(self) -> tuple[int, int]:
        """Width and height."""
        width, height = self.size.split("x")
        return int(width), int(height)

    def get_render_key(self) -> tuple[Any, ...]:
        """Return the values that enter shard digests. Changing them orphans stored shards."""
        values: tuple[Any, ...]
        values = self.size, self.samples, self.seed, self.materials, self.recolour, self.floor
        optional_passes = {"shadows": self.shadows, "geometry": self.geometry}
        if self.is_framed:
            values += tuple(getattr(self, name) for name in RANGE_NAMES)
        if self.motion:
            values += (self.motion,)
        return *values, *(name for name, is_enabled in optional_passes.items() if is_enabled)


PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "engine": "cycles",
        "size": "640x480",
        "samples": 256,
        "poses": 4,
        "lightings": None,
        "turn_step_deg": 45,
        "turns": 4,
        "panorama_share": 0.5,
        "floor": "grey",
        "height_m": 1.8,
        "fov_x_deg": 90.0,
        "placement": "free",
        "background": "clean",
    },
    "photo": {
        "framing": "mixed",
        "sensor": "separate",
        "materials": "keep",
        "shadows": True,
        "recolour": True,
    },
}


def read_settings_file(path: Path) -> dict[str, Any]:
    """Return the validated settings of a TOML or JSON file, or those that a dataset stores."""
    table = read_table(path / MANIFEST_FILE_NAME if path.is_dir() else path)
    if "library" in table and isinstance(table.get("settings"), dict):
        table = table["settings"]
    return DatasetSettings.parse(normalize_keys(table, path), path).model_dump(exclude_unset=True)
