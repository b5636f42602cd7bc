"""The augmentation hyperparameters. Importing this module needs no torch."""

from typing import Annotated

from pydantic import Field

from shadeforge_core.config import FrozenModel

Probability = Annotated[float, Field(ge=0, le=1)]


class AugmentConfig(FrozenModel):
    """How training examples are randomized. The field names are flags and stored keys."""

    already_right: Probability = 0.03
    """Fraction of inputs that equal their target."""
    recolour: Probability = 0.15
    """Fraction of rendered figures with a random albedo, which may be white or a pure hue."""
    figure_jitter: Annotated[float, Field(ge=0, le=2)] = 1.0
    """Strength of albedo jitter, clothing transfer and elastic warps of rendered figures."""
    light_jitter: Annotated[float, Field(ge=0, le=4)] = 0.6
    """Strength of random exposure and color casts, applied to light and backdrop together."""
    scenery_jitter: Annotated[float, Field(ge=0, le=2)] = 1.0
    """Strength of random zooms and tints of a rendered backdrop."""
    clean_background: bool = False
    """Keep a rendered backdrop's true pixels behind the figure, rather than inpainting them."""
    panorama_views: Annotated[int, Field(ge=0, le=256)] = 0
    """Views of the additional panoramas for each tuple."""
    photos_per_tuple: Annotated[int, Field(ge=1, le=64)] = 1
    """Examples made from `photos` for each example of the dataset."""
    close_ups: Probability = 0.0
    """Fraction of rendered figures that are cropped to their upper part, as in a portrait."""
    hard_light: Probability = 0.0
    """Fraction of rendered inputs whose shading has a higher contrast, as under studio lamps."""
    dark_skin: Probability = 0.0
    """Fraction of rendered figures whose skin is darkened."""


NO_AUGMENTATION = AugmentConfig(
    already_right=0, recolour=0, figure_jitter=0, light_jitter=0, scenery_jitter=0
)
