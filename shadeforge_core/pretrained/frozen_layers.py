"""The layers of a pretrained network, applied straight from its safetensors file.

Importing transformers and building its modules takes about 4 s, more than the inference itself.
"""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional


class FrozenLayers:
    """Named tensors. Indexing returns one, and `select` descends into a submodule."""

    def __init__(self, tensors: dict[str, Tensor], prefix: str = "") -> None:
        self._tensors, self._prefix = tensors, prefix

    @classmethod
    def load(cls, path: Path, device: torch.device | str) -> "FrozenLayers":
        return cls(safetensors.torch.load_file(path, str(device)))

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[self._prefix + name]

    def select(self, name: str) -> "FrozenLayers":
        return FrozenLayers(self._tensors, f"{self._prefix}{name}.")

    def get_parameters(self, name: str) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias of the layer `name`."""
        return self[f"{name}.weight"], self[f"{name}.bias"]

    def apply_linear(self, name: str, tokens: Tensor) -> Tensor:
        """Apply a linear layer, or a 1x1 convolution, to the last axis of `tokens`."""
        weight, bias = self.get_parameters(name)
        return functional.linear(tokens, weight.flatten(1), bias)

    def apply_norm(self, name: str, tokens: Tensor, epsilon: float = 1e-5) -> Tensor:
        return functional.layer_norm(tokens, tokens.shape[-1:], *self.get_parameters(name), epsilon)

    def apply_mlp(self, tokens: Tensor, *names: str) -> Tensor:
        """Apply the linear layers `names`, with a ReLU between each two."""
        for name in names[:-1]:
            tokens = self.apply_linear(name, tokens).relu_()
        return self.apply_linear(names[-1], tokens)


def compute_attention(query: Tensor, key: Tensor, value: Tensor, head_count: int) -> Tensor:
    """Multi-head attention on projected tensors of shape (batch, token, feature)."""
    query, key, value = (
        tensor.unflatten(-1, (head_count, -1)).transpose(1, 2) for tensor in (query, key, value)
    )
    return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
