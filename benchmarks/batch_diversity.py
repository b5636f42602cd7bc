"""What sharing renders between two examples costs a batch: figures, and gradient variance.

    python -m benchmarks.batch_diversity DATASET

The variance of a batch's mean gradient is (1 + r) times that of independent examples, where r is
the correlation between the gradients of partners. It is measured on the shipped model's L1 error.
"""

from pathlib import Path

import numpy as np
import torch
import tyro

from harmonize.data.config import AugmentConfig
from harmonize.data.paired_sampler import PARTNER_BIT
from harmonize.data.rendered import RenderedDataset
from harmonize.weights import load_selected_model

BATCH_SIZE = 8
COUNTED_BATCHES = 100


def main(dataset: Path, /, examples: int = 128) -> None:
    torch.set_num_threads(1)
    model = load_selected_model(None, None).eval().requires_grad_()
    source = RenderedDataset(dataset, model.config.preprocessing, AugmentConfig(), seed=0)
    for name, sampler in (("independent", source.tuples), ("paired", source.sampler)):
        specs = map(sampler.draw_spec, range(COUNTED_BATCHES * BATCH_SIZE))
        batches = np.reshape([(s.target.shard, s.panorama) for s in specs], (-1, BATCH_SIZE, 2))
        shard_count, panorama_count = np.mean(
            [[len(set(column)) for column in batch.T] for batch in batches], axis=0
        )
        print(f"{name}: {shard_count:.1f} poses and {panorama_count:.1f} panoramas in a batch of 8")

    gradients = []
    for index in range(examples):
        batch = source.read_batch(range(index, index + 1)).compose(torch.device("cpu"))
        mask = batch.model_input.mask
        loss = ((model(batch.model_input).image - batch.target).abs() * mask).sum() / mask.sum()
        tensors = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        gradients.append(torch.cat([tensor.flatten() for tensor in tensors]))
    centered = torch.stack(gradients)
    centered -= centered.mean(0)
    products = (centered @ centered.T).numpy()
    indices = np.arange(examples)
    correlations = products[indices, indices ^ PARTNER_BIT] / products.diagonal().mean()
    standard_error = correlations.std() / np.sqrt(examples / 2)
    print(f"relative gradient variance: {1 + correlations.mean():.2f} +- {standard_error:.2f}")


if __name__ == "__main__":
    tyro.cli(main)
