"""Train on whole frames in your own loop, and score the result. Arguments: DATASET EPOCHS."""

import sys

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader

import shadeforge


class GlobalGain(nn.Module):
    """Predicts one gain per channel from the mean colors of the figure and the background."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 3))

    def forward(self, composite: Tensor, mask: Tensor) -> Tensor:
        means = [(composite * m).sum((2, 3)) / m.sum((2, 3)).clamp(min=1) for m in (mask, 1 - mask)]
        log_gain = self.layers(torch.cat(means, 1))
        return composite * (log_gain[..., None, None] * mask).exp()


def main(dataset_directory: str, epoch_count: int) -> None:
    dataset = shadeforge.TupleDataset(shadeforge.open_dataset(dataset_directory).tuples("train"))
    loader, network = DataLoader(dataset, batch_size=4, shuffle=True), GlobalGain()
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for epoch in range(epoch_count):
        dataset.set_epoch(epoch)  # new input lightings and placements
        for batch in loader:
            image = network(batch["composite"], batch["mask"])
            loss = shadeforge.metrics.compute_fmae(image, batch["target"], batch["mask"]).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    def harmonize(composite: NDArray[np.float32], mask: NDArray[np.float32]) -> Tensor:
        image = torch.from_numpy(composite).permute(2, 0, 1)
        return network(image[None], torch.from_numpy(mask)[None, None])[0].permute(1, 2, 0)

    table = shadeforge.evaluate(dataset_directory, {"mine": harmonize})
    print(f"gain: {table['mine']['all']['gain_db']:.2f} dB")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
