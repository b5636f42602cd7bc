import shutil

import pytest
import torch

from datagen.dataset.errors import CorruptShardError
from harmonize.data.config import AugmentConfig
from harmonize.data.dataset import TrainingDataset
from harmonize.data.loader import open_data_loader
from harmonize.models.config import MODEL_CONFIGS


def open_training_dataset(directory, **options):
    config = MODEL_CONFIGS["sidnet-small"]
    return TrainingDataset(directory, config, AugmentConfig(), seed=0, **options)


def load_first_batch(dataset, **options):
    defaults = {"batch_size": 4, "first_step": 0, "device": torch.device("cpu"), "worker_count": 0}
    with open_data_loader(dataset, **defaults | options) as batches:
        return next(batches)


@pytest.mark.parametrize("worker_count", [0, 1])
def test_loader_yields_slice_of_step_and_rank(synthetic_directory, worker_count):
    dataset = open_training_dataset(synthetic_directory)
    batch = load_first_batch(dataset, first_step=5, rank=1, world_size=2, worker_count=worker_count)
    torch.testing.assert_close(batch, dataset.load_batch(range(22, 24)))


def test_main_process_composes_for_other_devices(synthetic_directory):
    dataset = open_training_dataset(synthetic_directory, adversarial=True)
    batch = load_first_batch(dataset, device=torch.device("meta"), worker_count=1)
    assert batch.unpaired_input.foreground.device.type == "meta"


def test_worker_error_keeps_its_type(synthetic_directory, tmp_path):
    directory = shutil.copytree(synthetic_directory, tmp_path / "copy")
    for path in directory.glob("shards/train/*/*.zip"):
        path.write_bytes(b"truncated")
    with pytest.raises(CorruptShardError):
        load_first_batch(open_training_dataset(directory), worker_count=1)
