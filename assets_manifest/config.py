"""Settings for downloading panoramas from Poly Haven."""

from typing import Annotated, Literal

from pydantic import Field

from shadeforge_core.config import FrozenModel

POLYHAVEN_API_URL = "https://api.polyhaven.com"

Resolution = Literal["1k", "2k", "4k", "8k", "16k"]
PanoramaFormat = Literal["hdr", "exr"]
TimeOfDay = Literal["sunrise", "morning", "midday", "afternoon", "sunset", "dusk", "night"]
Weather = Literal["clear", "partly_cloudy", "overcast", "fog", "storm", "rain", "snow"]


class PanoramaQuery(FrozenModel):
    """Which panoramas to select from the catalog."""

    names: tuple[str, ...] = ()
    """Poly Haven ids, such as noon_grass. If given, the filters and the limit are ignored."""
    environment: Literal["outdoor", "indoor", "any"] = "outdoor"
    """Where the panoramas were captured."""
    time_of_day: tuple[TimeOfDay, ...] = ()
    """Select only these times of day."""
    weather: tuple[Weather, ...] = ()
    """Select only these weather conditions."""
    pure_skies: bool = False
    """Include pure skies, which have no ground."""
    limit: Annotated[int, Field(ge=0)] = 50
    """Maximum number of panoramas, balanced across lighting classes; 0 selects all."""
