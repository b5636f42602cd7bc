import shutil

import imageio.v3 as iio
import numpy as np
import pytest

from datagen.dataset.reader import open_dataset
from tests.support.synthetic_dataset import write_synthetic_dataset


@pytest.fixture
def dataset_directory(tmp_path):
    return write_synthetic_dataset(tmp_path / "dataset", size="400x300")


def contains_row(sheet, image):
    """Return whether `sheet` has an exact 8-bit copy of the middle row of `image`."""
    return np.rint(255 * image[len(image) // 2]).astype(np.uint8).tobytes() in sheet.tobytes()


@pytest.mark.parametrize(("split", "index"), [("train", 0), ("test", 0), ("train", 1)])
def test_preview_shows_tuples_of_both_splits(run_cli, dataset_directory, tmp_path, split, index):
    run_cli("preview", dataset_directory, tmp_path / "sheet.png", "--count", 3)
    sample = open_dataset(dataset_directory).tuples(split).draw(index)
    assert contains_row(iio.imread(tmp_path / "sheet.png"), sample.target)


def test_preview_falls_back_to_renders_without_ground(run_cli, dataset_directory, tmp_path):
    (dataset_directory / "panoramas/ground.json").unlink()
    run_cli("preview", dataset_directory, tmp_path / "sheet.png")
    assert (tmp_path / "sheet.png").is_file()


def test_preview_of_unrendered_dataset_names_render_command(run_cli, dataset_directory, tmp_path):
    shutil.rmtree(dataset_directory / "shards")
    result = run_cli("preview", dataset_directory, tmp_path / "sheet.png")
    assert "shadeforge render" in result.stderr
