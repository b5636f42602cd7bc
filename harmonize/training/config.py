"""Hyperparameters, their presets, and the options of a training run. Does not import torch."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, get_args

from pydantic import Field, create_model, field_validator

from harmonize.config import Device, Precision, find_changed_field
from harmonize.data.config import NO_AUGMENTATION, AugmentConfig
from harmonize.models.config import (
    MODEL_CONFIGS,
    SMALL_ESTIMATOR_SIZE,
    DirectSIDNetConfig,
    SIDNetConfig,
    get_family_model_name,
)
from harmonize.models.image_config import (
    AnyModelConfig,
    BaselineConfig,
    BaselineName,
    ExternalConfig,
    is_factory_name,
)
from shadeforge_core.config import FrozenModel
from shadeforge_core.errors import InvalidArgumentError

DEFAULT_PANORAMA_VIEW_COUNT = 8


class Hyperparameters(AugmentConfig):
    """How a model is optimized. The defaults are SIDNet's default preset.

    Every field outside PRESET_ONLY_FIELDS is also an option of `TrainConfig`.
    """

    batch: Annotated[int, Field(ge=1, le=4096)] = 8
    """Examples per step, summed over all processes."""
    optimizer: Literal["muon", "adam"] = "muon"
    """muon orthogonalizes the updates of hidden layers and uses Adam for the other parameters."""
    learning_rate: Annotated[float, Field(gt=0)] = 2e-3
    """The peak learning rate."""
    precision: Precision = "auto"
    """auto selects bfloat16 if the hardware supports it."""
    first_stage_share: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Fraction of the budget for stage 1, in which SIDNet receives the true panorama and the
    parametric model only supervised pairs."""
    estimator_decay: Annotated[float, Field(ge=0, le=10)] = 0.5
    """Additional weight decay of the background encoder, against overfitting to the training
    locations. Lower it for many locations."""
    ssim_weight: Annotated[float, Field(ge=0)] = 1.0
    """Lambda in Eq. 7; 0 disables the SSIM loss (Table V)."""
    adversarial_weight: Annotated[float, Field(ge=0, le=10)] = 0.0
    """The weight of the adversarial loss: for parametric on unpaired composites, and for dovenet,
    rainnet or your own network that of DoveNet's two discriminators."""
    scheduled: bool = True
    """Use warm-up, decay and gradient clipping, and keep the moving average that validates best."""
    joint: bool = True
    """Train all modules in stage 2, instead of the background encoder alone."""
    ssim_on_layers: bool = False
    """Add the SSIM loss to shading and albedo, as well as to the image."""


PRESET_ONLY_FIELDS = ("scheduled", "joint", "ssim_on_layers", "clean_background")
HYPERPARAMETER_OPTIONS = tuple(
    name for name in Hyperparameters.model_fields if name not in PRESET_ONLY_FIELDS
)
SHAPE_OPTIONS = ("bases", "render_from_feature", "render_from_input", "render_from_background")
"""The fields of SIDNetConfig that are options of `TrainConfig` and change tensor shapes."""

PAPER_HYPERPARAMETERS = Hyperparameters(
    **NO_AUGMENTATION.replace(clean_background=True).model_dump(),
    batch=4,
    optimizer="adam",
    learning_rate=1e-4,
    precision="float32",
    first_stage_share=0.55,
    estimator_decay=0.0,
    scheduled=False,
    joint=False,
    ssim_on_layers=True,
)
PARAMETRIC_HYPERPARAMETERS = Hyperparameters(
    batch=16,
    first_stage_share=0.6,
    estimator_decay=0.0,
    ssim_weight=0.0,
    adversarial_weight=0.01,
    # The L1 loss of such inputs has a kink at the identity, which traps the model there.
    already_right=0.0,
    recolour=0.5,
    figure_jitter=0.0,
    scenery_jitter=0.7,
    clean_background=True,
)
GATED_HYPERPARAMETERS = Hyperparameters(
    batch=16,
    first_stage_share=0.5,
    estimator_decay=0.3,
    ssim_weight=0.0,
    recolour=0.1,
    figure_jitter=0.5,
    light_jitter=0.4,
    scenery_jitter=0.25,
    photos_per_tuple=4,
    close_ups=0.2,
    hard_light=0.2,
    dark_skin=0.3,
)
IMAGE_HYPERPARAMETERS = Hyperparameters(first_stage_share=0.0, estimator_decay=0.0)


class ModelFamily(NamedTuple):
    presets: dict[str, Hyperparameters]
    unsupported_options: tuple[str, ...]


MODEL_FAMILIES = {
    "sidnet": ModelFamily(
        presets={"default": Hyperparameters(), "paper": PAPER_HYPERPARAMETERS},
        unsupported_options=("unpaired", "adversarial_weight"),
    ),
    "gated": ModelFamily(
        presets={"default": GATED_HYPERPARAMETERS},
        unsupported_options=(
            *("preset", "unpaired", "adversarial_weight", "ssim_weight", "dropout"),
            *(name for name in SHAPE_OPTIONS if name != "bases"),
        ),
    ),
    "parametric": ModelFamily(
        presets={"default": PARAMETRIC_HYPERPARAMETERS},
        unsupported_options=("preset", "panoramas", "dropout", *SHAPE_OPTIONS),
    ),
    "image": ModelFamily(
        presets={"default": IMAGE_HYPERPARAMETERS},
        unsupported_options=(
            *("preset", "panoramas", "unpaired", "first_stage_share", "estimator_decay"),
            *("dropout", *SHAPE_OPTIONS),
        ),
    ),
}
BASELINE_NAMES = get_args(BaselineName)
BUILTIN_CONFIGS: dict[str, AnyModelConfig] = {
    **{str(name): model_config for name, model_config in MODEL_CONFIGS.items()},
    **{name: BaselineConfig(design=name) for name in BASELINE_NAMES},
}
DEFAULT_STEP_COUNT = 5_000
DEFAULT_STEP_COUNTS = {"sidnet": 100_000, "parametric": 3_000}


def _derive_overrides(model_type: type[FrozenModel], names: Iterable[str]) -> Any:
    """Create a model with these fields of `model_type`, in which None means "not overridden".

    Ranges and descriptions are copied. Boolean fields keep their default, so they stay switches.
    """
    fields: dict[str, Any] = {}
    for name in names:
        field = model_type.model_fields[name]
        annotation: Any = field.rebuild_annotation()
        default = field.default if annotation is bool else None
        fields[name] = (
            annotation if annotation is bool else annotation | None,
            Field(default, description=field.description),
        )
    return create_model(f"{model_type.__name__}Overrides", __base__=FrozenModel, **fields)


_HyperparameterOverrides: Any = _derive_overrides(Hyperparameters, HYPERPARAMETER_OPTIONS)
_SIDNetOverrides: Any = _derive_overrides(SIDNetConfig, ("dropout", *SHAPE_OPTIONS))
_BaselineOverrides: Any = _derive_overrides(BaselineConfig, ("width",))


class _RunOptions(FrozenModel):
    model: str = "sidnet-small"
    """sidnet is the paper's size and needs a GPU. sidnet-small trains on a CPU. So do
    sidnet-photo, the shipped design, which has pretrained features and predicts its confidence, and
    parametric, which predicts RGB curves and a shading map. dovenet and rainnet are baselines.
    package.module:factory builds your own torch module."""
    preset: Literal["default", "paper"] = "default"
    """paper selects the paper's network, losses and hyperparameters."""
    steps: Annotated[int, Field(ge=1)] | None = None
    """Budget in steps, for both stages. Without any budget: a resumed run's own, else 100,000 for
    sidnet, 3,000 for parametric and 5,000 for the others."""
    minutes: Annotated[float, Field(gt=0)] | None = None
    """Budget in minutes. With steps too, the first budget to be exhausted ends the run."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seed of the initial weights, the tuples and their augmentation."""
    init: Path | None = None
    """Initial weights, or a directory of the SIDNet authors' checkpoints. They also determine the
    network's shape."""
    panoramas: Path | None = None
    """A directory of additional .hdr or .exr panoramas that train SIDNet's background encoder.
    They need no ground annotation and no renders."""
    photos: Path | None = None
    """A directory of ordinary photos, which become additional training pairs. A photo without a
    NAME_mask image gets an automatic mask of its main person."""
    unpaired: Path | None = None
    """For parametric: a directory of real photos with NAME_mask and optional NAME_background
    images, for the discriminator. By default it receives the pairs' targets."""
    small_estimator: bool = False
    """Give sidnet-small's background encoder three convolutions, not five: for few locations."""
    crop_px: Annotated[int, Field(ge=64, le=1024, multiple_of=16)] | None = None
    """Height of the crop around the figure, which is about half as wide."""

    @field_validator("model")
    @classmethod
    def _check_model(cls, name: str) -> str:
        if is_factory_name(name):
            return name
        if name.lower() not in BUILTIN_CONFIGS:
            raise ValueError(f"expected {', '.join(BUILTIN_CONFIGS)} or package.module:factory")
        return name.lower()


# pydantic lists the fields of the last base class first, which is their order in --help.
class TrainConfig(_BaselineOverrides, _SIDNetOverrides, _HyperparameterOverrides, _RunOptions):
    """What is trained, and for how long. An omitted option takes the preset's value."""

    if TYPE_CHECKING:  # type checkers cannot see the derived fields

        def __init__(self, **options: Any) -> None: ...

    @property
    def step_budget(self) -> int | None:
        default_count = DEFAULT_STEP_COUNTS.get(self.model, DEFAULT_STEP_COUNT)
        return self.steps or (None if self.minutes else default_count)

    @property
    def family(self) -> str:
        return self._get_base_config().family

    @property
    def unsupported_options(self) -> tuple[str, ...]:
        names = MODEL_FAMILIES[self.family].unsupported_options
        return names if self.model in BASELINE_NAMES else (*names, "width")

    def check_options(self) -> None:
        """Raise InvalidArgumentError for options that would have no effect."""
        if name := find_changed_field(self, self.unsupported_options):
            raise InvalidArgumentError(
                f"`{name}` does not apply to `model` {self.model}. Change one of the two."
            )
        if self.small_estimator and find_changed_field(self, ("model", "preset", "init")):
            raise InvalidArgumentError(
                "`small_estimator` applies only to a new sidnet-small with the default preset."
            )
        if self.photos_per_tuple and not self.photos:
            raise InvalidArgumentError("`photos_per_tuple` needs `photos`. Add it, or omit both.")
        if self.panorama_views and not self.panoramas:
            raise InvalidArgumentError("`panorama_views` needs `panoramas`. Add it, or omit both.")
        if self.panoramas and self.panorama_views == 0:
            raise InvalidArgumentError("`panoramas` needs `panorama_views` of at least 1, got 0.")

    def resolve_hyperparameters(self) -> Hyperparameters:
        """Return the preset's hyperparameters with this config's overrides applied."""
        preset = MODEL_FAMILIES[self.family].presets[self.preset]
        if self.panoramas:
            preset = preset.replace(panorama_views=DEFAULT_PANORAMA_VIEW_COUNT)
        return preset.replace(**self._get_overrides(HYPERPARAMETER_OPTIONS))

    def resolve_model_config(self) -> AnyModelConfig:
        """Return the config of a newly initialized model."""
        model_config = self._get_base_config()
        if self.small_estimator:
            model_config = model_config.replace(cues=SMALL_ESTIMATOR_SIZE)
        if self.preset == "paper":
            assert isinstance(model_config, SIDNetConfig)
            model_config = DirectSIDNetConfig.from_sizes(model_config)
        return self.adapt_model_config(model_config.replace(**self._get_shape_overrides()))

    def adapt_model_config(self, model_config: AnyModelConfig) -> AnyModelConfig:
        """Apply the options that leave the tensor shapes of `model_config` unchanged.

        Raises InvalidArgumentError if other options conflict with it, as they can with `init`.
        """
        kind, expected_kind = (
            config.design if config.family == "image" else get_family_model_name(config.family)
            for config in (model_config, self._get_base_config())
        )
        if kind != expected_kind:
            raise InvalidArgumentError(
                f"{self.init} holds a {kind} model, but `model` is {self.model}. "
                "Set `model` to match."
            )
        for name, value in self._get_shape_overrides().items():
            if value != getattr(model_config, name):
                raise InvalidArgumentError(
                    f"`{name}` would change the shape of the model in {self.init}. "
                    "Omit either it or `init`."
                )
        changes = self._get_overrides(["dropout"])
        if self.crop_px:
            changes |= {"crop_height_px": self.crop_px, "crop_width_px": self.crop_px // 32 * 16}
            if self.family == "image":  # the background is resized to the crop
                changes["background_px"] = changes["crop_width_px"]
        return model_config.replace(**changes)

    def _get_base_config(self) -> AnyModelConfig:
        return BUILTIN_CONFIGS.get(self.model) or ExternalConfig(factory=self.model)

    def _get_shape_overrides(self) -> dict[str, Any]:
        return self._get_overrides((*SHAPE_OPTIONS, "width"))

    def _get_overrides(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if find_changed_field(self, (name,))}


class RuntimeConfig(FrozenModel):
    """How the run executes. These options may change whenever it is resumed."""

    device: Device = "auto"
    """auto selects a GPU if there is one."""
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    """Data loader processes per training process. By default, derived from the CPU count."""
    compile: Literal["on", "off"] = "off"
    """Use torch.compile, which takes minutes to start."""
    checkpoint_minutes: Annotated[float, Field(ge=0)] = 5.0
    """Interval between checkpoints."""
