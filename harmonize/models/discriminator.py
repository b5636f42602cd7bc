"""The discriminator for adversarial training of the parametric model."""

import itertools

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from harmonize.models.base import ImageBatch, MaskBatch, resize_like
from harmonize.models.blocks import create_conv3x3

WIDTHS = (16, 32, 48, 64)
NEGATIVE_SLOPE = 0.2


class Discriminator(nn.Module):
    """A U-Net with spectral normalization. It returns each pixel's logit of being real."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            spectral_norm(nn.Conv2d(*channels, 4, 2, 1))
            for channels in itertools.pairwise((3, *WIDTHS))
        )
        self.up = nn.ModuleList(
            spectral_norm(create_conv3x3(*channels))
            for channels in itertools.pairwise(WIDTHS[::-1])
        )
        self.head = create_conv3x3(WIDTHS[0], 1)

    def forward(self, image: ImageBatch) -> MaskBatch:
        x = (4 * image - 2).contiguous(memory_format=torch.channels_last)
        skips = []
        for layer in self.down:
            x = F.leaky_relu(layer(x), NEGATIVE_SLOPE)
            skips.append(x)
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            x = F.leaky_relu(F.interpolate(layer(x), skip.shape[2:]) + skip, NEGATIVE_SLOPE)
        return resize_like(self.head(x).float(), image)
