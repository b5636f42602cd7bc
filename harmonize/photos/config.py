"""Options of the photo pipeline. Importing this module needs no torch."""

from typing import Annotated, Literal

from pydantic import Field

from shadeforge_core.config import FrozenModel

OutputFormat = Literal["png", "jpg", "tif", "webp"]
Level = Annotated[float, Field(ge=0, le=1)]
Curve = Annotated[tuple[Level, ...], Field(min_length=2, max_length=256)]
"""The output values of evenly spaced input levels from black to white."""
Curves = tuple[Curve, Curve, Curve]


class HarmonizeOptions(FrozenModel):
    """How the foreground is relit."""

    strength: Annotated[float, Field(ge=0, le=2)] = 1.0
    """Scales the predicted change: 0 is none, 1 is as predicted, and 2 is the maximum."""
    turn_deg: float = 0.0
    """Rotate the light about the figure. At 90, light from behind the camera comes from the
    right."""
    restraint: bool = True
    """Scale the change by the model's confidence, which spares a figure that fits already."""


class ShadowOptions(FrozenModel):
    """The studio's adjustments of the ground shadow."""

    density: Annotated[float, Field(ge=0.1, le=3)] = 1.0
    """The exponent of the fraction of light that the shadow leaves."""
    sun_elevation_deg: Annotated[float, Field(ge=5, le=90)] | None = None
    """Without a panorama: cast the shadow of a sun this high, even if the light is not rotated."""


class Placement(FrozenModel):
    """The position and size of a cut-out on its background."""

    position: tuple[float, float] = (0, 0)
    """x and y of the cut-out's top left corner, in background pixels."""
    scale: Annotated[float, Field(ge=0.001, le=1000)] = 1.0


Point = tuple[float, float]


class Selection(FrozenModel):
    """The subject to segment, in pixels of the upright photo. If empty, the main person."""

    points: Annotated[tuple[Point, ...], Field(max_length=64)] = ()
    """x and y of points on the subject."""
    excluded_points: Annotated[tuple[Point, ...], Field(max_length=64)] = ()
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom."""
