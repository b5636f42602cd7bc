import numpy as np
import pytest

from harmonize.data.layouts import list_image_pairs, list_unpaired_photos, split_validation_pairs
from tests.support.image_layouts import (
    MASK,
    make_photo,
    shift_figure,
    write_iharmony4,
    write_png,
    write_realhm,
    write_retouchings,
)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize(("split", "photo_name"), [("test", "C0-x"), ("train", "C1-x")])
def test_iharmony4_subset_lists_only_its_own_split(tmp_path, merged, split, photo_name):
    write_iharmony4(tmp_path, {"HCOCO": 10, "Hday2night": 30}, train_count=1, merged=merged)
    pairs = list_image_pairs(tmp_path / "HCOCO", split).pairs
    assert [pair.name for pair in pairs] == [f"{photo_name}_7_1", f"{photo_name}_7_2"]


def test_realhm_composite_joins_foreground_and_background(tmp_path):
    layout, pairs = list_image_pairs(write_realhm(tmp_path, 20), "test")
    assert layout == "RealHM"
    np.testing.assert_array_equal(pairs[0].load_images().composite, shift_figure(make_photo(1), 20))


@pytest.mark.parametrize("pattern", ["{name}_{role}.png", "{name}/{role}.PNG", "{role}/{name}.jpg"])
def test_retouching_gives_two_pairs(tmp_path, pattern):
    pairs = list_image_pairs(write_retouchings(tmp_path, 1, pattern), "train").pairs
    targets = make_photo(0), make_photo(0) + 40
    for pair, target, offset in zip(pairs, targets, (40, -40), strict=True):
        images = pair.load_images()
        np.testing.assert_array_equal(images.target, target)
        np.testing.assert_array_equal(images.composite, shift_figure(target, offset))


def test_retouchings_accept_the_authors_file_names(tmp_path):
    for name in ("real_images/a_before.png", "real_images/a_after.png", "masks/a_before_mask.png"):
        write_png(tmp_path / name, MASK)
    assert len(list_image_pairs(tmp_path, "train").pairs) == 2


def test_unpaired_photos_accept_the_authors_file_names(tmp_path):
    for name in ("real_images/a.png", "masks/a_mask.png", "bg/a.png", "b.jpg", "B-Mask.png"):
        write_png(tmp_path / name, MASK)
    backgrounds = {pair.name: pair.clean_background_path for pair in list_unpaired_photos(tmp_path)}
    assert backgrounds == {"a": tmp_path / "bg/a.png", "b": None}


def test_symlink_cycle_adds_no_pairs(tmp_path):
    write_retouchings(tmp_path, 1, "a/b_{role}.png")
    (tmp_path / "a" / "parent").symlink_to("..")
    assert len(list_image_pairs(tmp_path, "train").pairs) == 2


def test_no_photo_is_in_both_training_and_validation(tmp_path):
    pairs = list_image_pairs(write_retouchings(tmp_path, 40), "train").pairs
    training_pairs, validation_pairs = split_validation_pairs(pairs)
    assert 0 < len(validation_pairs) < 16
    training_masks = {pair.mask_path for pair in training_pairs}
    assert training_masks.isdisjoint(pair.mask_path for pair in validation_pairs)
