"""Users' own networks, for `--model tests.support.custom_networks:NAME`."""

import torch
from torch import nn


class NormalizedCnn(nn.Module):
    """Has what built-in models lack: running statistics, tied weights, `view` and in-place use."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.head = self.tied_head = nn.Conv2d(8, 3, 1)

    def forward(self, composite, mask):
        composite.view(len(composite), -1).mul_(0.9)
        return composite + 0.1 * self.head(self.layers(torch.cat([composite, mask], 1)))


class BackgroundGain(nn.Module):
    """Scales the figure by a power of the brightness ratio of background and figure."""

    def __init__(self):
        super().__init__()
        self.exponent = nn.Parameter(torch.zeros(()))
        self.offset = nn.Parameter(torch.zeros(()))

    def forward(self, composite, mask, background):
        figure_mean = (composite * mask).mean((1, 2, 3)) / mask.mean((1, 2, 3))
        log_ratio = ((background.mean((1, 2, 3)) + 0.01) / (figure_mean + 0.01)).log()
        return composite * (self.exponent * log_ratio + self.offset).exp()[:, None, None, None]


class WrongShape(NormalizedCnn):
    def forward(self, composite, mask):
        return composite[:, :1]
