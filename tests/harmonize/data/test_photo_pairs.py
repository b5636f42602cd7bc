import numpy as np
import pytest
import torch

from harmonize.data.batch import map_tensors
from harmonize.data.config import NO_AUGMENTATION, AugmentConfig
from harmonize.data.dataset import TrainingDataset
from harmonize.models.config import MODEL_CONFIGS
from shadeforge_core.errors import InvalidArgumentError, InvalidFileError
from tests.support.image_layouts import FIGURE_BOX, MASK, make_photo, write_png, write_retouchings

CENTER_PIXEL = np.s_[:, 48, 24]


def open_training_dataset(directory, config=NO_AUGMENTATION, **options):
    options = {"seed": 0, "adversarial": True} | options
    return TrainingDataset(directory, MODEL_CONFIGS["parametric"], config, **options)


@pytest.fixture
def pair_directory(tmp_path):
    return write_retouchings(tmp_path / "pairs", 3)


def test_unpaired_foreground_gets_clean_or_inpainted_background(pair_directory, tmp_path):
    directory = tmp_path / "photos"
    for name, level in (("clean", 250), ("inpainted", 0)):
        image = np.full_like(make_photo(0), 100)
        image[FIGURE_BOX] = level
        write_png(directory / f"{name}.png", image)
        write_png(directory / f"{name}_mask.png", MASK)
    write_png(directory / "clean_background.png", np.full_like(make_photo(0), 200))
    batch = open_training_dataset(pair_directory, unpaired_directory=directory).load_batch(range(2))
    levels = set()
    for target, foreground, _, background, hole in zip(
        batch.photo.target, *batch.unpaired_input, strict=True
    ):
        regions = target[CENTER_PIXEL], foreground[CENTER_PIXEL], background[:, hole[0] > 0]
        levels.add(tuple(round(255 * region.mean().item(), -1) for region in regions))
    assert levels == {(250, 0, 200), (0, 250, 100)}


def test_odd_batch_boundaries_keep_foreground_exchange(pair_directory):
    dataset = open_training_dataset(pair_directory, AugmentConfig())
    expected = map_tensors(lambda tensor: tensor[1:5], dataset.load_batch(range(6)))
    torch.testing.assert_close(dataset.load_batch(range(1, 5)), expected)


def test_already_right_makes_input_equal_target(pair_directory):
    pair = (
        open_training_dataset(pair_directory, AugmentConfig(already_right=1))
        .load_batch(range(2))
        .pair
    )
    torch.testing.assert_close(pair.model_input.foreground, pair.target)


def test_unreadable_file_is_skipped_with_one_warning(pair_directory, caplog):
    path = min(pair_directory.rglob("*before*"))
    path.write_bytes(b"not an image")
    open_training_dataset(pair_directory).load_batch(range(24))
    assert [path.name in message for message in caplog.messages] == [True]


def test_consecutive_unreadable_files_raise(pair_directory):
    for path in pair_directory.rglob("*before*"):
        path.write_bytes(b"not an image")
    with pytest.raises(InvalidFileError, match="consecutive"):
        open_training_dataset(pair_directory).load_batch(range(2))


def test_image_pairs_cannot_provide_rendered_batches(pair_directory):
    with pytest.raises(InvalidArgumentError, match="shading and albedo"):
        open_training_dataset(pair_directory, adversarial=False)
