"""The first layers of DINOv2-small (Oquab et al. 2023), frozen.

The implementation in transformers gives the same features, but takes 3 s to import. Attribute names
are keys in the weights files of models that contain these layers.
"""

import math
from collections.abc import Iterator

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from shadeforge_core.pretrained.frozen_layers import FrozenLayers, compute_attention
from shadeforge_core.pretrained.hub import DINOV2_PATCH_PX

CHANNEL_COUNT = 384
HEAD_COUNT = 6
NORM_EPSILON = 1e-6

type Images = Float[Tensor, "batch 3 h w"]
"""Standardized with ImageNet's statistics."""
type Tokens = Float[Tensor, "batch token channel"]


class FrozenLinear(nn.Module):
    """A linear layer whose tensors are buffers, so that no optimizer sees them."""

    weight: Tensor
    bias: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self._register_weight(in_channels, out_channels)
        self.register_buffer("bias", torch.zeros(out_channels))

    def _register_weight(self, in_channels: int, out_channels: int) -> None:
        self.register_buffer("weight", torch.empty(out_channels, in_channels))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def set_weights(self, weight: Tensor, bias: Tensor) -> None:
        self.weight.copy_(weight)
        self.bias.copy_(bias)


class FrozenTransformerLayer(nn.Module):
    """A pre-norm layer. Its normalization biases and layer scales are folded into its matrices."""

    norm_weights: Tensor

    def __init__(self, linear_type: type[FrozenLinear]) -> None:
        super().__init__()
        self.attention_input = linear_type(CHANNEL_COUNT, 3 * CHANNEL_COUNT)
        self.attention_output = linear_type(CHANNEL_COUNT, CHANNEL_COUNT)
        self.mlp_input = linear_type(CHANNEL_COUNT, 4 * CHANNEL_COUNT)
        self.mlp_output = linear_type(4 * CHANNEL_COUNT, CHANNEL_COUNT)
        # Their range is too wide to fold them into matrices of 8 bits.
        self.register_buffer("norm_weights", torch.ones(2, CHANNEL_COUNT))

    def forward(self, tokens: Tokens) -> Tokens:
        projected = self.attention_input(normalize_tokens(tokens, self.norm_weights[0]))
        query, key, value = projected.chunk(3, 2)
        tokens = tokens + self.attention_output(compute_attention(query, key, value, HEAD_COUNT))
        hidden = F.gelu(self.mlp_input(normalize_tokens(tokens, self.norm_weights[1])))
        return tokens + self.mlp_output(hidden)

    def load_tensors(self, source: FrozenLayers) -> None:
        """Take the tensors of `source`, a layer of transformers' model."""
        projections = [f"attention.attention.{name}" for name in ("query", "key", "value")]
        branches = (
            (self.attention_input, projections, self.attention_output, "attention.output.dense"),
            (self.mlp_input, ["mlp.fc1"], self.mlp_output, "mlp.fc2"),
        )
        for index, (first, first_names, second, second_name) in enumerate(branches):
            self.norm_weights[index], norm_bias = source.get_parameters(f"norm{index + 1}")
            weights, biases = zip(*map(source.get_parameters, first_names), strict=True)
            weight = torch.cat(weights)
            first.set_weights(weight, torch.cat(biases) + weight @ norm_bias)
            layer_scale = source[f"layer_scale{index + 1}.lambda1"]
            weight, bias = source.get_parameters(second_name)
            second.set_weights(weight * layer_scale[:, None], bias * layer_scale)


class FrozenDINOv2(nn.Module):
    """Encodes images of `grid_shape` (rows, columns) patches. Tokens are in row-major order."""

    class_token: Tensor
    positions: Tensor

    def __init__(
        self,
        layer_count: int,
        grid_shape: tuple[int, int],
        linear_type: type[FrozenLinear] = FrozenLinear,
    ) -> None:
        super().__init__()
        self._grid_shape = grid_shape
        self.embed = linear_type(3 * DINOV2_PATCH_PX**2, CHANNEL_COUNT)
        self.layers = nn.ModuleList(FrozenTransformerLayer(linear_type) for _ in range(layer_count))
        self.register_buffer("class_token", torch.zeros(1, 1, CHANNEL_COUNT))
        self.register_buffer("positions", torch.zeros(math.prod(grid_shape), CHANNEL_COUNT))

    def forward(self, images: Images) -> Tokens:
        *_, tokens = self.iterate_layer_outputs(images)
        return tokens

    def iterate_layer_outputs(self, images: Images) -> Iterator[Tokens]:
        """Yield the patch tokens after each layer."""
        blocks = images.unflatten(3, (-1, DINOV2_PATCH_PX)).unflatten(2, (-1, DINOV2_PATCH_PX))
        patches = blocks.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        class_tokens = self.class_token.expand(len(patches), -1, -1)
        tokens = torch.cat([class_tokens, self.embed(patches) + self.positions], 1)
        for layer in self.layers:
            tokens = layer(tokens)
            yield tokens[:, 1:]

    def load_tensors(self, source: FrozenLayers) -> None:
        """Take the tensors of `source`, which is transformers' model."""
        kernel, bias = source.get_parameters("embeddings.patch_embeddings.projection")
        self.embed.set_weights(kernel.flatten(1), bias)
        class_position, positions = source["embeddings.position_embeddings"].tensor_split([1], 1)
        self.class_token.copy_(source["embeddings.cls_token"] + class_position)
        grid = positions.mT.unflatten(2, (math.isqrt(positions.shape[1]), -1))
        self.positions.copy_(F.interpolate(grid, self._grid_shape, mode="bicubic")[0].flatten(1).T)
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, FrozenTransformerLayer)
            layer.load_tensors(source.select(f"encoder.layer.{index}"))


def normalize_tokens(
    tokens: Tokens, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tokens:
    return F.layer_norm(tokens, (CHANNEL_COUNT,), weight, bias, NORM_EPSILON)
