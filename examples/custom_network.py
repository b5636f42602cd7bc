"""Train a small CNN, and compare it with the shipped model. Arguments: DATASET RUN STEPS."""

import sys

import torch
from torch import Tensor, nn

import shadeforge


class SmallCnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(4, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1))
        self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(64, 32, 1), nn.ReLU(), nn.Conv2d(32, 3, 1))

    def forward(self, composite: Tensor, mask: Tensor) -> Tensor:
        features = self.stem(torch.cat([composite, mask], 1))
        context = features.relu().mean((2, 3), keepdim=True).expand_as(features)
        gain = self.head(torch.cat([features, context], 1)).exp()
        return composite * nn.functional.interpolate(gain, scale_factor=4, mode="bilinear")


if __name__ == "__main__":
    dataset, run, step_count = sys.argv[1:]
    trained = shadeforge.train(dataset, run, model=SmallCnn(), steps=int(step_count))
    table = shadeforge.evaluate(dataset, {"shipped": shadeforge.harmonize, "mine": trained})
    for name in ("composite", "shipped", "mine"):
        print(f"{name}: {table[name]['all']['fpsnr']:.2f} dB")
