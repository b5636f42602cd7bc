"""Learn the sun's direction from images, with the labels. Arguments: DATASET STEPS."""

import itertools
import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

import shadeforge


def compute_cosines(network: nn.Module, batch: dict[str, Any]) -> Tensor:
    """Compare the prediction from `target`, whose light the labels describe, with the sun."""
    image = F.adaptive_avg_pool2d(torch.cat([batch["target"], batch["mask"]], 1), (96, 128))
    return F.cosine_similarity(network(image), batch["sun_direction"])


def main(dataset_directory: str, step_count: int) -> None:
    dataset = shadeforge.open_dataset(dataset_directory)
    network = nn.Sequential(
        *(nn.Conv2d(4, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.AdaptiveMaxPool2d(3), nn.Flatten(), nn.Linear(32 * 9, 3)),
    )
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    loader = DataLoader(shadeforge.TupleStream(dataset.tuples("train")), batch_size=8)
    for batch in itertools.islice(loader, step_count):
        weights = 0.1 + batch["sun_fraction"]  # an overcast sky has hardly any direction
        optimizer.zero_grad()
        (-weights * compute_cosines(network, batch)).mean().backward()
        optimizer.step()

    test_loader = DataLoader(shadeforge.TupleDataset(dataset.tuples("test")[::2]), batch_size=8)
    with torch.no_grad():
        cosines = torch.cat([compute_cosines(network, batch) for batch in test_loader])
    print(f"median error: {cosines.clamp(-1, 1).acos().rad2deg().median():.1f} degrees")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
