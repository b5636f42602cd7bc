"""Configs of the models that map a composite and its mask to an image. Needs no torch."""

import re
from typing import Annotated, Literal

from pydantic import Field

from harmonize.models.config import BaseModelConfig, ModelConfig, SidePx

BaselineName = Literal["dovenet", "rainnet"]
BaselineWidth = Annotated[int, Field(ge=4, le=128)]

FACTORY_PATTERN = re.compile(r"[^\s:]+:[^\s:]+")


class BaseImageConfig(BaseModelConfig):
    family = "image"

    crop_height_px: SidePx = 128
    crop_width_px: SidePx = 64
    background_px: SidePx = 64


class BaselineConfig(BaseImageConfig):
    design: BaselineName
    width: BaselineWidth = 16
    """For dovenet and rainnet: the channels of the first layer. Their papers have 64."""


class ExternalConfig(BaseImageConfig):
    """A user's own torch module."""

    design: Literal["external"] = "external"
    factory: str
    """The package.module:name that built it. It appears in messages, and is never imported."""


ImageConfig = BaselineConfig | ExternalConfig
AnyModelConfig = ModelConfig | ImageConfig


def is_factory_name(name: str) -> bool:
    return FACTORY_PATTERN.fullmatch(name) is not None
