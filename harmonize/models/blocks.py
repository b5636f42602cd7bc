"""The U-Net and the light encoders. Module attribute names are keys in weights files."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from harmonize.models.base import Block
from harmonize.models.config import ModuleSize, ShallowEncoderSize

DescriptorBatch = Float[Tensor, "batch 3 k"]

GROWTH_RATE = 16
HEAD_COUNT = 8
LEVEL_COUNT = 3


def create_conv3x3(in_channels: int, out_channels: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=bias)


def _apply_activation(x: Tensor) -> Tensor:
    return F.leaky_relu(x, inplace=True)


class DenseBlock(nn.Module):
    """A residual dense block (Zhang et al. 2018)."""

    def __init__(self, channels: int, layer_count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            create_conv3x3(channels + index * GROWTH_RATE, GROWTH_RATE, bias=False)
            for index in range(layer_count)
        )
        self.fuse = nn.Conv2d(channels + layer_count * GROWTH_RATE, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        features = x
        for layer in self.layers:
            features = torch.cat([features, _apply_activation(layer(features))], 1)
        return x + self.fuse(features)


class EncoderStage(nn.Module):
    """2x2 max pooling, two dense blocks, and a 1x1 convolution to `out_channels`."""

    def __init__(self, in_channels: int, out_channels: int, layer_count: int) -> None:
        super().__init__()
        self.first = DenseBlock(in_channels, layer_count)
        self.second = DenseBlock(in_channels, layer_count)
        self.widen = nn.Conv2d(in_channels, out_channels, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the output and the skip connections."""
        first = self.first(F.max_pool2d(x, 2))
        second = self.second(first)
        return self.widen(second), [second, first]


class Encoder(Block):
    def __init__(self, in_channels: int, size: ModuleSize) -> None:
        super().__init__()
        self.stem = create_conv3x3(in_channels, size.width)
        self.refine = create_conv3x3(size.width, size.width)
        self.levels = nn.ModuleList(
            EncoderStage(size.width << level, size.width << level + 1, size.dense_layers)
            for level in range(LEVEL_COUNT)
        )

    def get_input_layers(self) -> list[nn.Module]:
        return [self.stem]

    def forward(self, x: Tensor) -> tuple[Tensor, list[list[Tensor]]]:
        """Return 8 * width channels at 1/8 resolution, and the skip connections, finest first."""
        x = _apply_activation(self.stem(x))
        skips = [[x]]
        x = _apply_activation(self.refine(x))
        for stage in self.levels:
            x, skip = stage(x)
            skips.append(skip)
        return x, skips


class AttentionLayer(nn.Module):
    """A pre-norm transformer layer. Unlike torch's, it has no bias on query, key and value."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.project = nn.Linear(channels, channels)
        self.mlp_norm = nn.LayerNorm(channels)
        self.expand = nn.Linear(channels, 2 * channels)
        self.contract = nn.Linear(2 * channels, channels)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Float[Tensor, "batch token c"]) -> Float[Tensor, "batch token c"]:
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, HEAD_COUNT, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = x + self.dropout(self.project(attended))
        hidden = self.dropout(F.gelu(self.expand(self.mlp_norm(x))))
        return x + self.dropout(self.contract(hidden))


class UNet(Block):
    """A U-Net with a transformer bottleneck. The input's sides must be at least 16 px."""

    def __init__(
        self, in_channels: int, out_channels: int, size: ModuleSize, dropout: float = 0.0
    ) -> None:
        super().__init__()
        widths = [size.width << level for level in range(LEVEL_COUNT, 0, -1)]
        self.encoder = Encoder(in_channels, size)
        self.attention = nn.Sequential(
            *(AttentionLayer(widths[0], dropout) for _ in range(size.attention_layers))
        )
        self.bottom = create_conv3x3(widths[0], widths[0])
        self.merge = nn.ModuleList(nn.Conv2d(2 * width, width, 1) for width in widths)
        self.narrow = nn.ModuleList(create_conv3x3(width, width // 2) for width in widths)
        self.top = create_conv3x3(2 * size.width, size.width)
        self.head = create_conv3x3(size.width, out_channels)

    def get_output_layers(self) -> list[nn.Module]:
        return [self.head]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output in float32, and the features that enter the output layer."""
        x, skips = self.encoder(x)
        x = F.max_pool2d(x, 2)
        tokens = self.attention(x.flatten(2).transpose(1, 2))
        x = self.bottom(tokens.transpose(1, 2).unflatten(2, x.shape[2:]).contiguous())
        for level, (merge, narrow) in enumerate(zip(self.merge, self.narrow, strict=True)):
            x = _concatenate_skip(x, skips.pop())
            # The authors' network applies the first level's activation before its merge.
            x = merge(_apply_activation(x)) if level == 0 else _apply_activation(merge(x))
            x = _apply_activation(narrow(x))
        features = _apply_activation(self.top(_concatenate_skip(x, skips.pop())))
        return self.head(features).float(), features


def _concatenate_skip(x: Tensor, skip: list[Tensor]) -> Tensor:
    x = F.interpolate(x, skip[0].shape[2:])
    return torch.cat([x.to(skip[0].dtype), *skip], 1)


class LightEncoder(Block):
    """Encodes an image as `basis_count` RGB coefficients."""

    def __init__(self, in_channels: int, basis_count: int, size: ModuleSize) -> None:
        super().__init__()
        channels = size.width << LEVEL_COUNT
        self.encoder = Encoder(in_channels, size)
        self.last = EncoderStage(channels, channels, size.dense_layers)
        self.hidden = nn.ModuleList([nn.Conv2d(channels, 128, 1), nn.Conv2d(128, 64, 1)])
        self.head = nn.Conv2d(64, 3 * basis_count, 1)

    def get_output_layers(self) -> list[nn.Module]:
        return [self.head]

    def forward(self, image: Float[Tensor, "batch c h w"]) -> DescriptorBatch:
        x = self.last(self.encoder(image)[0])[0].mean((2, 3), keepdim=True)
        for layer in self.hidden:
            x = _apply_activation(layer(x))
        return self.head(x).float().flatten(1).unflatten(1, (-1, 3)).transpose(1, 2)


class SquareAveragePool(nn.AdaptiveAvgPool2d):
    """Skips an input that already has the output size, which torch would pool slowly."""

    def forward(self, image: Tensor) -> Tensor:
        has_output_size = image.shape[2] == image.shape[3] == self.output_size
        return image if has_output_size else super().forward(image)


class ShallowLightEncoder(Block):
    """Pools local features of a thumbnail. Its low capacity limits overfitting to few scenes."""

    def __init__(self, in_channels: int, basis_count: int, size: ShallowEncoderSize) -> None:
        super().__init__()
        self.cues = nn.Sequential(SquareAveragePool(size.side_px))
        for out_channels, kernel_size, stride in size.layers:
            convolution = nn.Conv2d(
                in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2
            )
            self.cues.extend([convolution, nn.GELU()])
            in_channels = out_channels
        self.hidden = nn.Linear(3 * in_channels, size.hidden)
        self.head = nn.Linear(size.hidden, 3 * basis_count)

    def get_input_layers(self) -> list[nn.Module]:
        return [self.cues[1]]

    def get_output_layers(self) -> list[nn.Module]:
        return [self.head]

    def forward(self, image: Float[Tensor, "batch c h w"]) -> DescriptorBatch:
        features = self.cues(image)
        x = torch.linspace(-2, 2, features.shape[3], device=features.device)
        maxima = features.flatten(2).max(2).values  # compiled in bfloat16, amax has a NaN gradient
        pooled = torch.cat([features.mean((2, 3)), maxima / 2, (features * x).mean((2, 3))], 1)
        return self.head(F.gelu(self.hidden(pooled))).float().unflatten(1, (3, -1))
