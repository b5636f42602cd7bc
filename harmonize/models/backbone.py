"""The first layers of DINOv2-small, stored in 8 bits.

They are part of a model's weights file, so that it works offline.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from harmonize.errors import PretrainedWeightsError
from shadeforge_core.pretrained.dinov2 import FrozenDINOv2, FrozenLinear
from shadeforge_core.pretrained.frozen_layers import FrozenLayers
from shadeforge_core.pretrained.hub import DINOV2_PATCH_PX, DINOV2_SMALL, fetch_weights

LAYER_COUNT = 6
"""Of 12. The later layers encode objects rather than light, and estimate it no better."""
GRID_SIDE = 8
INPUT_PX = GRID_SIDE * DINOV2_PATCH_PX
MAX_CODE = 127


class QuantizedLinear(FrozenLinear):
    """A linear layer of int8 codes, with a scale for each row."""

    codes: Tensor
    scale: Tensor

    def _register_weight(self, in_channels: int, out_channels: int) -> None:
        self.register_buffer("codes", torch.zeros(out_channels, in_channels, dtype=torch.int8))
        self.register_buffer("scale", torch.zeros(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, F.linear(x, self.codes.to(x.dtype)), self.scale)

    def set_weights(self, weight: Tensor, bias: Tensor) -> None:
        self.scale.copy_(weight.abs().amax(1).clamp(min=1e-12) / MAX_CODE)
        self.codes.copy_((weight / self.scale[:, None]).round())
        self.bias.copy_(bias)


class QuantizedDINOv2(FrozenDINOv2):
    """Encodes squares of INPUT_PX."""

    def __init__(self) -> None:
        super().__init__(LAYER_COUNT, (GRID_SIDE, GRID_SIDE), QuantizedLinear)

    def download_weights(self) -> None:
        """Load the Apache-2.0 weights from Hugging Face. A cache hit makes no request."""
        advice = "Connect once, or give the shipped weights as `init`."
        path = fetch_weights(DINOV2_SMALL, PretrainedWeightsError, advice)
        self.load_tensors(FrozenLayers.load(path, "cpu"))
