"""The interface of every model: its input, its output and its parameter roles."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from harmonize.gain import BLACK_LIFT, apply_gain
from harmonize.models.image_config import AnyModelConfig
from harmonize.training_assets import UNKNOWN_ASSETS, TrainingAssets

ImageBatch = Float[Tensor, "batch 3 h w"]
MaskBatch = Float[Tensor, "batch 1 h w"]
BasesBatch = Float[Tensor, "batch k h w"]
CurvesBatch = Float[Tensor, "batch 3 knot"]

MIN_LIFTED_VALUE = BLACK_LIFT / 4


class ModelInput(NamedTuple):
    """A batch of composites in display values, made by `preprocessing.build_model_input`."""

    foreground: ImageBatch
    """The crop around the foreground, not premultiplied by `mask`."""
    mask: MaskBatch
    background: Float[Tensor, "batch 3 side side"]
    """The whole frame, resized to a square."""
    hole: Float[Tensor, "batch 1 side side"]
    """1 where the foreground covers the background, else 0."""


class ModelOutput(NamedTuple):
    """A model's prediction at the crop size.

    Losses compare `image` with the target. Inference applies `curves` and `log_gain` to the
    full-resolution pixels. The other fields are intermediate results, if the model has them.
    """

    image: ImageBatch
    """The harmonized foreground in display values, not clipped."""
    log_gain: ImageBatch
    """The log of the gain that maps the foreground, after `curves`, to `image`."""
    shading: ImageBatch | None = None
    """The new shading, as display values of a gray surface."""
    albedo: ImageBatch | None = None
    bases: BasesBatch | None = None
    curves: CurvesBatch | None = None
    """Increasing output values for evenly spaced input levels from 0 to 1. They may exceed 1."""
    confidence: Float[Tensor, " batch"] | None = None
    """The fraction of the total log gain to apply, in 0..1. No other field includes it."""
    relighting_weight: Float[Tensor, " batch"] | None = None
    """The weight of a gated model's relighting branch, in 0..1."""
    ground_light_logits: Float[Tensor, "batch row column"] | None = None
    """As in `light_estimator.LightEstimate`, if the light was estimated."""

    @classmethod
    def from_image(cls, model_input: ModelInput, image: ImageBatch) -> "ModelOutput":
        """Derive the gain, for a network that synthesizes `image` directly."""
        return cls(image, _compute_log_gain(model_input.foreground, image))

    def apply_confidence(self, model_input: ModelInput) -> ImageBatch:
        """Return `image` with its change scaled by `confidence`, as `restraint` does."""
        if self.confidence is None:
            return self.image
        log_gain = _compute_log_gain(model_input.foreground, self.image)
        gain = (self.confidence[:, None, None, None] * log_gain).exp()
        return apply_gain(model_input.foreground, gain)


def _compute_log_gain(source: ImageBatch, result: ImageBatch) -> ImageBatch:
    return ((result + BLACK_LIFT).clamp(min=MIN_LIFTED_VALUE) / (source + BLACK_LIFT)).log()


class Block(nn.Module):
    """A module that declares which of its direct layers are input and output layers."""

    def get_input_layers(self) -> list[nn.Module]:
        """Return the layers that read an image rather than features."""
        return []

    def get_output_layers(self) -> list[nn.Module]:
        """Return the layers that produce a prediction rather than features."""
        return []


class HarmonizationModel(Block, ABC):
    """The base class of all models. `config.preprocessing` describes the input that it expects."""

    accepts_panorama: ClassVar[bool] = False
    has_gate: ClassVar[bool] = False
    """Whether its output has a `relighting_weight`."""
    supports_cuda_graph: ClassVar[bool] = True
    config: AnyModelConfig
    training_assets: TrainingAssets = UNKNOWN_ASSETS

    @abstractmethod
    def forward(self, model_input: ModelInput, panorama: ImageBatch | None = None) -> ModelOutput:
        """Harmonize a batch. `panorama` is passed only if `accepts_panorama` is set.

        It is linear and equirectangular, with its center column behind the foreground.
        """

    def get_hidden_weights(self) -> list[nn.Parameter]:
        """Return the weight matrices and kernels outside all input and output layers."""
        excluded = {
            parameter
            for block in self._iterate_blocks()
            for layer in block.get_input_layers() + block.get_output_layers()
            for parameter in layer.parameters()
        }
        return [
            parameter
            for parameter in self.parameters()
            if parameter.ndim > 1 and parameter not in excluded
        ]

    def get_light_estimator_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that read the background. Training regularizes them separately."""
        return []

    def get_second_stage_parameters(self) -> list[nn.Parameter]:
        """Return the parameters whose learning rate schedule starts with stage 2."""
        return []

    def load_pretrained_weights(self) -> None:
        """Load the frozen parts of a new model, if it has any. This may download them."""

    def initialize_convolutions(self) -> None:
        """Preserve activation variance. With torch's default it decays without normalization."""
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="linear")

    def zero_output_layers(self) -> None:
        """Make a model that predicts residuals start as the identity."""
        for block in self._iterate_blocks():
            for layer in block.get_output_layers():
                for parameter in layer.parameters():
                    nn.init.zeros_(parameter)

    def _iterate_blocks(self) -> Iterator[Block]:
        return (module for module in self.modules() if isinstance(module, Block))


def resize_like(image: Tensor, reference: Tensor) -> Tensor:
    """Resize `image` bilinearly to the height and width of `reference`."""
    if image.shape[2:] == reference.shape[2:]:
        return image
    return F.interpolate(image, reference.shape[2:], mode="bilinear")


def composite_over_scene(foreground: Tensor, model_input: ModelInput) -> Tensor:
    """Composite the crop over the whole background.

    Real subjects pass through this too, so that seams and inpainting do not identify a fake.
    """
    return resize_like(model_input.background, foreground).lerp(foreground, model_input.mask)
