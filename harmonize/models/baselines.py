"""DoveNet (Cong et al., CVPR 2020) and RainNet (Ling et al., CVPR 2021), from their papers.

Both are U-Nets with attention on the outer skip connections, and differ in their normalization.
Unlike in the papers they predict a residual, which makes short runs far better, and they have five
levels instead of eight, because a crop is smaller than their 256x256 frames.
"""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from harmonize.models.base import ImageBatch, MaskBatch
from harmonize.models.discriminator import NEGATIVE_SLOPE

WIDTH_FACTORS = (1, 2, 4, 8, 8)
ATTENTION_LEVEL_COUNT = 3
EPSILON = 1e-5
DISCRIMINATOR_WIDTHS = (3, 16, 32, 64, 64)


class FeatureBatchNorm(nn.BatchNorm2d):
    def forward(self, features: Tensor, mask: MaskBatch | None = None) -> Tensor:
        return super().forward(features)


class RegionAwareNorm(nn.Module):
    """RAIN: gives the foreground's features the mean and std of the background's, per channel."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(channel_count))
        self.shift = nn.Parameter(torch.zeros(channel_count))

    def forward(self, features: Tensor, mask: MaskBatch) -> Tensor:
        features, mask = features.float(), F.interpolate(mask, features.shape[2:], mode="area")
        mean, std = _compute_region_statistics(features, mask)
        background_mean, background_std = _compute_region_statistics(features, 1 - mask)
        aligned = (features - mean) / std * background_std + background_mean
        aligned = aligned * self.scale[:, None, None] + self.shift[:, None, None]
        return torch.lerp(features, aligned, mask)


def _compute_region_statistics(features: Tensor, weight: MaskBatch) -> tuple[Tensor, Tensor]:
    weight = weight / (weight.sum((2, 3), keepdim=True) + EPSILON)
    mean = (features * weight).sum((2, 3), keepdim=True)
    variance = ((features - mean).square() * weight).sum((2, 3), keepdim=True)
    return mean, (variance + EPSILON).sqrt()


class AttentionUNet(nn.Module):
    def __init__(
        self,
        width: int,
        create_encoder_norm: Callable[[int], nn.Module],
        create_decoder_norm: Callable[[int], nn.Module],
    ) -> None:
        super().__init__()
        widths = [width * factor for factor in WIDTH_FACTORS]
        skip_widths = widths[-2::-1]
        self.down = nn.ModuleList(
            nn.Conv2d(*channels, 4, 2, 1) for channels in itertools.pairwise([4, *widths])
        )
        self.encoder_norms = nn.ModuleList(
            [nn.Identity(), *map(create_encoder_norm, widths[1:-1]), nn.Identity()]
        )
        up_widths = [widths[-1], *(2 * skip_width for skip_width in skip_widths)]
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(*channels, 4, 2, 1)
            for channels in zip(up_widths, skip_widths, strict=False)
        )
        self.decoder_norms = nn.ModuleList(map(create_decoder_norm, skip_widths))
        self.attention = nn.ModuleList(
            nn.Conv2d(count, count, 1) for count in up_widths[-ATTENTION_LEVEL_COUNT:]
        )
        self.head = nn.ConvTranspose2d(up_widths[-1], 3, 4, 2, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, composite: ImageBatch, mask: MaskBatch) -> ImageBatch:
        x = (2 * torch.cat([composite, mask], 1) - 1).contiguous(memory_format=torch.channels_last)
        skips = []
        for down, norm in zip(self.down, self.encoder_norms, strict=True):
            x = F.leaky_relu(norm(down(x)), NEGATIVE_SLOPE)
            skips.append(x)
        gates = [None] * (len(self.up) - len(self.attention)) + list(self.attention)
        for up, norm, gate, skip in zip(
            self.up, self.decoder_norms, gates, skips[-2::-1], strict=True
        ):
            x = F.relu(norm(up(x, output_size=skip.shape[2:]), mask))
            x = torch.cat([x.to(skip.dtype), skip], 1)
            if gate is not None:
                x = x * gate(x).sigmoid()
        return composite + self.head(x).float().tanh() * mask


def create_dovenet(width: int) -> AttentionUNet:
    return AttentionUNet(width, FeatureBatchNorm, FeatureBatchNorm)


def create_rainnet(width: int) -> AttentionUNet:
    """The "RAIN-Decoder" variant: no normalization in the encoder."""
    return AttentionUNet(width, lambda _: nn.Identity(), RegionAwareNorm)


class DomainDiscriminator(nn.Module):
    """DoveNet's global and domain verification discriminators, which RainNet uses too."""

    def __init__(self) -> None:
        super().__init__()
        self.global_layers, self.region_layers = (
            nn.ModuleList(
                spectral_norm(nn.Conv2d(*channels, 4, 2, 1, bias=False))
                for channels in itertools.pairwise(DISCRIMINATOR_WIDTHS)
            )
            for _ in range(2)
        )
        self.global_head = spectral_norm(nn.Conv2d(DISCRIMINATOR_WIDTHS[-1], 1, 1))

    def forward(self, image: ImageBatch, mask: MaskBatch) -> tuple[Tensor, Tensor]:
        """Return scores of realism per patch, and of the figure and background sharing a domain."""
        x = image = 2 * image - 1
        for layer in self.global_layers:
            x = F.leaky_relu(layer(x), NEGATIVE_SLOPE)
        regions = self._encode_regions(torch.cat([image, image]), torch.cat([mask, 1 - mask]))
        foreground, background = regions.chunk(2)
        return self.global_head(x).float(), (foreground * background).sum(1)

    def _encode_regions(self, x: Tensor, mask: MaskBatch) -> Tensor:
        """Apply partial convolutions, so that no pixel outside `mask` has an influence."""
        for layer in self.region_layers:
            coverage = F.avg_pool2d(mask, 4, 2, 1)
            x = layer(F.leaky_relu(x, NEGATIVE_SLOPE) * mask) / (coverage + EPSILON)
            mask = (coverage > 0).float()
        return _compute_region_statistics(x.float(), mask)[0].flatten(1)
