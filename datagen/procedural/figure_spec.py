"""The parameters of a built-in figure. A `.figure` file stores one `FigureSpec` as JSON."""

import colorsys
import random
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from shadeforge_core.config import FrozenModel, read_table

Fraction = Annotated[float, Field(ge=0, le=1)]
Color = tuple[Fraction, Fraction, Fraction]
HairStyle = Literal["short", "curly", "cap", "bald", "bob", "long", "bun"]
Pattern = Literal["plain", "stripes", "checks", "band", "jacket"]

# Repeated entries are sampled more often.
PATTERNS: tuple[Pattern, ...] = ("jacket", "plain", "checks", "stripes", "plain", "jacket", "band")
FEMALE_HAIR_STYLES: tuple[HairStyle, ...] = ("bob", "long", "long", "bun", "curly")
MALE_HAIR_STYLES: tuple[HairStyle, ...] = ("short", "short", "short", "curly", "cap", "bald")
LIGHT_SKIN_COLOR = (0.68, 0.45, 0.35)
DARK_SKIN_COLOR = (0.10, 0.048, 0.028)
COMMON_HAIR_COLORS = (
    (0.012, 0.010, 0.010),
    (0.020, 0.014, 0.011),
    (0.050, 0.025, 0.014),
    (0.32, 0.31, 0.30),
)
FAIR_HAIR_COLORS = ((0.120, 0.060, 0.025), (0.400, 0.260, 0.100), (0.260, 0.070, 0.022))
TROUSER_COLORS = ((0.03, 0.06, 0.14), (0.10, 0.17, 0.29), (0.33, 0.26, 0.15), (0.03, 0.03, 0.035))
SHOE_COLORS = ((0.02, 0.02, 0.02), (0.09, 0.04, 0.02), (0.7, 0.7, 0.68))
INVERSE_GOLDEN_RATIO = 0.618034


class FigureSpec(FrozenModel):
    """Field names are the keys of `.figure` files. Colors are linear albedos."""

    format: int = 1
    height_m: Annotated[float, Field(ge=1, le=2.3)]
    feminine: Fraction
    """Blend weight from the male (0) to the female (1) body shape."""
    heavy: Fraction
    """Blend weight from the slimmest (0) to the heaviest (1) body shape."""
    skin: Color
    hair: HairStyle
    hair_colour: Color
    beard: bool
    sleeves: Fraction
    """Fraction of the arm that the sleeves cover."""
    pattern: Pattern
    top: Color
    trim: Color
    """Secondary color of `pattern`."""
    skirt: bool
    legs: Fraction
    """Fraction of the leg that the trousers or the skirt cover."""
    bottom: Color
    shoes: Color
    folds_seed: Annotated[int, Field(ge=0)]

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_table(path, as_json=True), path)


def sample_figure_spec(seed: int, index: int) -> FigureSpec:
    """Sample figure `index` of `seed`.

    Consecutive indices alternate in sex and cover skin tones and patterns evenly.
    """
    rng = random.Random(f"figure {seed} {index}")
    is_female = index % 2 == 1
    skin_tone = (random.Random(seed).random() + INVERSE_GOLDEN_RATIO * index) % 1
    skin_channels = (
        light ** (1 - skin_tone) * dark**skin_tone
        for light, dark in zip(LIGHT_SKIN_COLOR, DARK_SKIN_COLOR, strict=True)
    )
    hair_colors = COMMON_HAIR_COLORS if skin_tone > 0.4 else COMMON_HAIR_COLORS + FAIR_HAIR_COLORS
    has_skirt = is_female and rng.random() < 0.45
    pattern = PATTERNS[(seed + index) % len(PATTERNS)]
    knee_length = rng.uniform(0.42, 0.55)
    return FigureSpec(
        height_m=round(rng.uniform(1.55, 1.78) + (0 if is_female else 0.12), 2),
        feminine=round(rng.uniform(0.75, 1) if is_female else rng.uniform(0, 0.2), 2),
        heavy=round(rng.betavariate(1.2, 1.8), 2),
        skin=_round_color(*skin_channels),
        hair=rng.choice(FEMALE_HAIR_STYLES if is_female else MALE_HAIR_STYLES),
        hair_colour=rng.choice(hair_colors),
        beard=not is_female and rng.random() < 0.3,
        sleeves=0.97 if pattern == "jacket" else rng.choice((0.3, 0.36, 0.7, 0.97)),
        pattern=pattern,
        top=sample_cloth_color(rng),
        trim=sample_cloth_color(rng),
        skirt=has_skirt,
        legs=round(knee_length, 2) if has_skirt or rng.random() < 0.25 else 1.0,
        bottom=rng.choice(TROUSER_COLORS) if rng.random() < 0.6 else sample_cloth_color(rng),
        shoes=rng.choice(SHOE_COLORS),
        folds_seed=rng.getrandbits(31),
    )


def sample_cloth_color(rng: random.Random) -> Color:
    """Sample a linear albedo, which is nearly achromatic with probability 0.33."""
    saturation = rng.uniform(0, 0.1) if rng.random() < 0.33 else rng.uniform(0.2, 0.7)
    display_color = colorsys.hsv_to_rgb(
        rng.random(), saturation, rng.uniform(0.2, 0.9 - 0.25 * saturation)
    )
    return _round_color(*(max(0.012, channel**2.2) for channel in display_color))


def _round_color(red: float, green: float, blue: float) -> Color:
    return round(red, 3), round(green, 3), round(blue, 3)
