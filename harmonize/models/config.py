"""Model configs, as stored with the weights. Field names are stored keys. Needs no torch."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field

from shadeforge_core.config import FrozenModel

ModelName = Literal["sidnet", "sidnet-small", "sidnet-photo", "parametric"]
ShippedModelName = Literal["sidnet-photo", "sidnet-small", "parametric"]
HoleFill = Literal["zero", "inpaint"]
SidePx = Annotated[int, Field(ge=32, le=1024, multiple_of=16)]
BasisCount = Annotated[int, Field(ge=1, le=256)]
ChannelCount = Annotated[int, Field(ge=1, le=512)]

DEFAULT_MODEL_NAME: ShippedModelName = "sidnet-photo"


class PreprocessingConfig(NamedTuple):
    """How an image of any size becomes a model's input, in training and in inference."""

    crop_height_px: int
    crop_width_px: int
    background_px: int
    max_squeeze: float
    """The foreground may be narrowed by this factor, so that spread arms do not shrink it."""
    hole_fill: HoleFill
    """What replaces the background pixels that the foreground covers."""
    max_stretch: float = 1.0
    """The foreground may be widened by this factor, so that a standing person fills the crop."""


class BaseModelConfig(FrozenModel):
    """What every model declares. A subclass adds a `design` field that identifies it."""

    family: ClassVar[str]
    """Designs of one family share their losses, and their key in a weights file's header."""
    max_squeeze: ClassVar[float] = 1.5
    max_stretch: ClassVar[float] = 1.0
    hole_fill: ClassVar[HoleFill] = "inpaint"

    crop_height_px: SidePx
    crop_width_px: SidePx
    background_px: SidePx

    @property
    def preprocessing(self) -> PreprocessingConfig:
        return PreprocessingConfig(*(getattr(self, name) for name in PreprocessingConfig._fields))


class ModuleSize(FrozenModel):
    """The size of a U-Net or of a deep light encoder."""

    width: Annotated[int, Field(ge=1, le=64)]
    """Channels at full resolution. They double at each of three levels."""
    dense_layers: Annotated[int, Field(ge=1, le=8)]
    attention_layers: Annotated[int, Field(ge=0, le=8)] = 0


class ShallowEncoderSize(FrozenModel):
    side_px: SidePx
    layers: Annotated[
        tuple[tuple[ChannelCount, Literal[1, 3], Literal[1, 2]], ...],
        Field(min_length=1, max_length=16),
    ]
    """Output channels, kernel size and stride of each convolution."""
    hidden: ChannelCount
    """Width of the hidden linear layer."""


SMALL_ESTIMATOR_SIZE = ShallowEncoderSize(
    side_px=32, layers=((24, 3, 2), (48, 3, 2), (48, 1, 1)), hidden=64
)


class SIDNetConfig(BaseModelConfig):
    """The fields of both SIDNet designs. Sizes have no defaults: see `MODEL_CONFIGS`."""

    family = "sidnet"

    design: Literal["ratio", "direct"]
    bases: BasisCount
    """K, the number of shading bases (Table VI)."""
    shading: ModuleSize
    albedo: ModuleSize
    renderer: ModuleSize
    light: ModuleSize
    """The size of the deep light encoders."""
    shallow_light: bool
    """Estimate the light with a shallow encoder of size `cues` instead of a deep one."""
    cues: ShallowEncoderSize
    coarse: bool
    """In the ratio design, run the shading bases and the renderer at half the crop size."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout probability in the transformer layers."""
    render_from_feature: bool = True
    """Give the renderer the albedo features instead of the albedo (Table V)."""
    render_from_input: bool = True
    """Give the renderer the unharmonized foreground (Table V)."""
    render_from_background: bool = True
    """Give the renderer the background (Table V)."""


class RatioSIDNetConfig(SIDNetConfig):
    """SIDNet that scales its input by a gain."""

    hole_fill = "zero"

    design: Literal["ratio"] = "ratio"


class DirectSIDNetConfig(SIDNetConfig):
    """SIDNet as in the paper, which synthesizes its output."""

    max_squeeze = 1.0

    design: Literal["direct"] = "direct"

    @classmethod
    def from_sizes(cls, config: SIDNetConfig) -> Self:
        """Return the paper's design, dropout and light encoder, with the sizes of `config`."""
        changes = {"design": "direct", "dropout": 0.1, "shallow_light": False}
        return cls.model_validate(dict(config) | changes)


class ParametricConfig(BaseModelConfig):
    """RGB curves, and a shading map of a quarter of the crop's height and width."""

    family = "parametric"

    design: Literal["parametric"] = "parametric"
    width: Annotated[int, Field(ge=4, le=64)] = 24
    """Channels at half the crop size. The deeper levels have 2, 4 and 6 times as many."""
    crop_height_px: SidePx = 96
    crop_width_px: SidePx = 48
    background_px: SidePx = 64


class FilledCropConfig(BaseModelConfig):
    """A crop that portraits, whole people and wide objects all fill, at the cost of distortion."""

    max_squeeze = 3.0
    max_stretch = 2.0
    hole_fill = "zero"

    crop_height_px: SidePx = 96
    crop_width_px: SidePx = 64
    background_px: SidePx = 96


class ToneConfig(FilledCropConfig):
    """RGB curves, saturation and a planar shading map, predicted from color statistics."""

    family = "parametric"

    design: Literal["tone"] = "tone"
    width: ChannelCount = 48
    """Features per cell."""
    embedding_size: ChannelCount = 128


class GatedSIDNetConfig(FilledCropConfig):
    """A relighting branch with a pretrained light estimator, gated against a tone model."""

    family = "gated"

    design: Literal["gated"] = "gated"
    bases: BasisCount = 32
    """K, the number of shading bases (Table VI)."""
    width: Annotated[int, Field(ge=4, le=64)] = 24
    """U-Net channels at half the crop size. The deeper levels have 2, 4 and 5 times as many."""
    tone: ToneConfig = ToneConfig()


ModelConfig = (
    RatioSIDNetConfig | DirectSIDNetConfig | GatedSIDNetConfig | ParametricConfig | ToneConfig
)

PAPER_SIZE_CONFIG = RatioSIDNetConfig(
    bases=32,
    shading=ModuleSize(width=32, dense_layers=8, attention_layers=6),
    albedo=ModuleSize(width=16, dense_layers=4),
    renderer=ModuleSize(width=32, dense_layers=8),
    light=ModuleSize(width=32, dense_layers=8),
    shallow_light=False,
    cues=SMALL_ESTIMATOR_SIZE,
    coarse=False,
    crop_height_px=256,
    crop_width_px=128,
    background_px=256,
)
MODEL_CONFIGS: dict[ModelName, ModelConfig] = {
    "sidnet": PAPER_SIZE_CONFIG,
    "sidnet-small": RatioSIDNetConfig(
        bases=32,
        shading=ModuleSize(width=16, dense_layers=2, attention_layers=1),
        albedo=ModuleSize(width=16, dense_layers=2, attention_layers=1),
        renderer=ModuleSize(width=16, dense_layers=1),
        light=ModuleSize(width=8, dense_layers=1),
        shallow_light=True,
        cues=ShallowEncoderSize(
            side_px=64,
            layers=((16, 3, 2), (32, 3, 2), (32, 3, 1), (64, 3, 2), (64, 3, 1)),
            hidden=128,
        ),
        coarse=True,
        crop_height_px=128,
        crop_width_px=64,
        background_px=64,
    ),
    "sidnet-photo": GatedSIDNetConfig(),
    "parametric": ParametricConfig(),
}


def get_family_model_name(family: str) -> str:
    """Return a value of `model` that accepts weights of `family`, for error messages."""
    return next((name for name, config in MODEL_CONFIGS.items() if config.family == family), family)


def migrate_v1(stored_config: Any) -> Any:
    """Add `cues` to a format 1 SIDNet config that was stored before that field existed."""
    if isinstance(stored_config, dict) and "shallow_light" in stored_config:
        return {"cues": SMALL_ESTIMATOR_SIZE} | stored_config
    return stored_config


StoredModelConfig = Annotated[
    ModelConfig, Field(discriminator="design"), BeforeValidator(migrate_v1)
]
"""The type of a field that is read from a weights file or a run directory."""
