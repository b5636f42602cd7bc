import numpy as np
import pytest
import torch

from harmonize.data import photo_masks
from harmonize.data.config import AugmentConfig
from harmonize.data.dataset import TrainingDataset
from harmonize.data.photo_perturbation import ToneChange, apply_tone_changes
from harmonize.errors import NoSubjectError
from harmonize.models.config import MODEL_CONFIGS
from harmonize.photos.segmentation import PersonMask, Segmenter
from shadeforge_core.errors import InvalidArgumentError
from tests.support.image_layouts import MASK, make_photo, write_masked_photos, write_png
from tests.support.training import STORED_DATASET

IDENTITY = ToneChange(np.zeros(3), np.zeros(3), 0.0, 0.0, np.zeros(2))


def open_mixed_dataset(photo_directory, model="sidnet-photo"):
    config = AugmentConfig(photos_per_tuple=32)
    return TrainingDataset(
        STORED_DATASET, MODEL_CONFIGS[model], config, seed=0, photo_directory=photo_directory
    )


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_mixed_dataset(write_masked_photos(tmp_path_factory.mktemp("photos"), 6))


@pytest.fixture
def segmented_images(monkeypatch, tmp_path):
    """Replace the networks, which test_segmentation.py covers. A black photo has no person."""
    images = []

    def segment_person(self, image):
        images.append(image)
        if not image.any():
            raise NoSubjectError("No person was detected.")
        return PersonMask(MASK, [], 0.9)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(Segmenter, "segment_person", segment_person)
    return images


def test_batch_has_photos_per_tuple_photos_for_each_tuple(dataset):
    assert len(dataset.load_batch(range(2)).photos.target) == 64


def test_photo_example_does_not_depend_on_its_batch(dataset):
    whole, part = (dataset.load_batch(indices).photos for indices in (range(2), range(1, 2)))
    torch.testing.assert_close(whole.model_input.foreground[32:], part.model_input.foreground)


def test_about_a_quarter_of_the_inputs_equal_their_target(dataset):
    model_input, target = dataset.load_batch(range(6)).photos
    is_unchanged = (model_input.foreground == target).flatten(1).all(1)
    assert is_unchanged.float().mean() == pytest.approx(0.25, abs=0.08)


def test_target_keeps_the_brightness_of_its_background(dataset):
    (_, mask, background, hole), target = dataset.load_batch(range(1)).photos
    subject_level, background_level = (
        (image * weight).sum((2, 3)) / weight.sum((2, 3))
        for image, weight in ((target, mask), (background, 1 - hole))
    )
    torch.testing.assert_close(subject_level, background_level, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0.2, 0.4, 0.6]),
        ({"gain_ev": np.array([2.2, 0, 2.2])}, [0.4, 0.4, 1.0]),
        ({"log_gamma": np.log([2, 2, 2])}, [0.04, 0.16, 0.36]),
        ({"log_saturation": np.log(0.5)}, [0.3, 0.4, 0.5]),
        ({"black_level": 0.5}, [0.6, 0.7, 0.8]),
        ({"slope_ev": np.array([-2.2, 0])}, [0.1, 0.2, 0.3]),
    ],
)
def test_tone_change_at_the_right_edge(changes, expected):
    image = torch.tensor([0.2, 0.4, 0.6])[None, :, None, None].expand(1, 3, 3, 3)
    result = apply_tone_changes(image, [IDENTITY._replace(**changes)])
    assert result[0, :, 1, 2].tolist() == pytest.approx(expected, abs=1e-5)


def test_only_photos_without_a_mask_are_segmented_and_only_once(segmented_images, tmp_path):
    directory = write_masked_photos(tmp_path / "photos", 2)
    write_png(directory / "person.png", make_photo(7))
    write_png(directory / "empty.png", 0 * make_photo(7))
    for _ in range(2):
        photos = photo_masks.list_masked_photos(directory)
    assert len(segmented_images) == 2
    assert sorted(photo.name for photo in photos) == ["0", "1", "person"]


def test_automatic_mask_is_stored_outside_the_photo_directory(segmented_images, tmp_path):
    path = write_png(tmp_path / "photos" / "person.png", make_photo(7))
    (photo,) = photo_masks.list_masked_photos(path.parent)
    np.testing.assert_array_equal(photo.load_images().mask, MASK)
    assert list(path.parent.iterdir()) == [path]


def test_corrupt_photo_is_named_and_skipped(segmented_images, tmp_path, caplog):
    directory = write_masked_photos(tmp_path / "photos", 1)
    (directory / "corrupt.jpg").write_bytes(b"text")
    assert len(photo_masks.list_masked_photos(directory)) == 1
    assert "corrupt.jpg" in caplog.text


def test_directory_without_photos_is_refused(tmp_path):
    with pytest.raises(InvalidArgumentError, match="no usable photo"):
        open_mixed_dataset(tmp_path)


def test_digest_changes_with_the_photos(dataset, tmp_path):
    other_dataset = open_mixed_dataset(write_masked_photos(tmp_path, 5))
    assert other_dataset.compute_digest() != dataset.compute_digest()
