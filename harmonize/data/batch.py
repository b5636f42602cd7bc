"""The batches that training consumes. Images are (batch, channel, height, width) tensors."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from harmonize.models.base import ImageBatch, ModelInput


class ExtraViews(NamedTuple):
    """Views of additional panoramas around each figure. They train only the light estimator."""

    background: Float[Tensor, "batch view 3 side side"]
    hole: Float[Tensor, "batch view 1 side side"]
    panorama: Float[Tensor, "batch view 3 height width"]


class RenderedBatch(NamedTuple):
    """Rendered tuples in the model's crop. All images but the panoramas are display values."""

    model_input: ModelInput
    target: ImageBatch
    albedo: ImageBatch
    shading: ImageBatch
    panorama: Float[Tensor, "batch 3 height width"]
    use_true_light: Float[Tensor, " batch"]
    """1 where the joint stage renders with `panorama` rather than with the estimated light."""
    extra_views: ExtraViews | None = None


class PairBatch(NamedTuple):
    """Inputs and targets, without shading or albedo."""

    model_input: ModelInput
    target: ImageBatch


class AdversarialBatch(NamedTuple):
    """Examples for the supervised and for the adversarial loss."""

    pair: PairBatch
    photo: PairBatch
    """Its targets are real foregrounds in their own backgrounds."""
    unpaired_foreground: PairBatch
    """Foregrounds of other photos, which have no target in the backgrounds of `photo`."""

    @property
    def unpaired_input(self) -> ModelInput:
        scene = self.photo.model_input
        return self.unpaired_foreground.model_input._replace(
            background=scene.background, hole=scene.hole
        )


class MixedBatch(NamedTuple):
    """A batch of the main dataset, and pairs that were made from ordinary photos."""

    main: RenderedBatch | PairBatch | AdversarialBatch
    photos: PairBatch


Batch = RenderedBatch | PairBatch | AdversarialBatch | MixedBatch


class RawBatch[Composed: Batch](Protocol):
    """What a loader process reads from disk. The remaining work runs on any device."""

    def compose(self, device: torch.device) -> Composed: ...


def map_tensors[Nested](function: Callable[[Tensor], Tensor], nested: Nested) -> Nested:
    """Apply `function` to each tensor in nested named tuples, and keep all other values."""
    result: Any = nested
    if isinstance(nested, Tensor):
        result = function(nested)
    elif isinstance(nested, tuple) and hasattr(nested, "_make"):
        result = nested._make(map_tensors(function, field) for field in nested)
    return result


def to_device[Nested](nested: Nested, device: torch.device) -> Nested:
    return map_tensors(lambda tensor: tensor.to(device, non_blocking=True), nested)


def to_float_tensor(values: ArrayLike, device: torch.device | None = None) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32)).to(device, non_blocking=True)
