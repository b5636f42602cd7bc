"""Masks of labels, masks without a black background, and masks that ignore EXIF orientation."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from harmonize.photos.files import read_photo
from harmonize.photos.masks import decode_mask
from harmonize.photos.photo import Photo
from tests.support.photo_scenes import make_composite, make_texture

CASE_DIRECTORY = Path(__file__).with_name("mask_cases")
LABELS = np.zeros((96, 128), np.uint8)
cv2.ellipse(LABELS, (36, 50), (18, 34), 0, 0, 360, 1, -1)
cv2.ellipse(LABELS, (88, 70), (22, 40), 0, 0, 360, 2, -1)  # it touches the bottom border
FIGURES = np.where(LABELS > 0, 255, 0).astype(np.uint8)
OUTLINED_LABELS = np.where(cv2.dilate(FIGURES, np.ones((5, 5))) > FIGURES, 3, LABELS)


def color_labels(colors, labels=LABELS, dtype=np.uint8):
    return np.array(colors, dtype)[labels]


def decode_array(pixels):
    photo = Photo("photo", make_texture(*pixels.shape[:2]))
    return decode_mask(photo, Photo.from_channels("mask", pixels))


@pytest.mark.parametrize(
    ("photo_name", "mask_name"),
    [
        ("photo.png", "red_on_white.png"),
        ("photo.png", "plotted.png"),
        ("photo.png", "palette.png"),
        ("photo.png", "ignore255.png"),
        ("photo.png", "ids16.png"),
        ("rotated.jpg", "rotated_mask.png"),
    ],
)
def test_mask_file_gives_result_of_plain_mask(apply_and_load, photo_name, mask_name):
    photo_path = CASE_DIRECTORY / photo_name
    expected = apply_and_load(photo_path, CASE_DIRECTORY / "plain.png")
    np.testing.assert_array_equal(apply_and_load(photo_path, CASE_DIRECTORY / mask_name), expected)


@pytest.mark.parametrize(
    "pixels",
    [
        pytest.param(color_labels([0, 100, 255]), id="gray labels"),
        pytest.param(color_labels([0, 26001, 26002], dtype=np.uint16), id="cityscapes ids"),
        pytest.param(color_labels([2, 1, 3]), id="background label 2"),
        pytest.param(color_labels([0, 12, 150, 255], OUTLINED_LABELS), id="gray void outline"),
        pytest.param(
            color_labels(
                [(0, 0, 0), (128, 0, 0), (192, 128, 128), (224, 224, 192)], OUTLINED_LABELS
            ),
            id="pascal voc",
        ),
        pytest.param(color_labels([(0, 177, 64), (255, 255, 255), (255, 255, 255)]), id="on green"),
        pytest.param(color_labels([(68, 1, 84), (33, 145, 140), (253, 231, 37)]), id="viridis"),
        pytest.param(color_labels([(255, 0, 0), (0, 0, 0), (0, 0, 0)]), id="black on red"),
        pytest.param(color_labels([60, 255, 255]), id="white on gray"),
    ],
)
def test_label_map_decodes_to_its_figures(pixels):
    np.testing.assert_array_equal(decode_array(pixels), FIGURES)


@pytest.mark.parametrize(
    "colors", [[0, 110, 255], [(255, 255, 255), (255, 0, 0), (120, 120, 255)]], ids=str
)
def test_jpeg_label_map_decodes_to_its_figures(save_image, colors):
    path = save_image(color_labels(colors), ".jpg", quality=90, subsampling=0)
    mask = decode_mask(Photo("photo", make_texture()), read_photo(path))
    assert np.abs(mask.astype(int) - FIGURES).mean() < 1


def test_many_instance_ids_are_all_figures():
    ids = np.kron(
        np.arange(1, 61, dtype=np.uint8).reshape(6, 10), np.pad(np.ones((12, 12), "u1"), 2)
    )
    np.testing.assert_array_equal(decode_array(ids), (ids > 0) * 255)


@given(st.lists(st.integers(1, 65534), min_size=2, max_size=2))
def test_any_two_ids_are_both_figures(ids):
    pixels = color_labels([0, *ids], dtype=np.uint16)
    np.testing.assert_array_equal(decode_array(pixels), FIGURES)


@given(st.floats(0.4, 8))
def test_feathered_mask_stays_soft(blur_std):
    mask = cv2.GaussianBlur(FIGURES, (0, 0), blur_std)
    np.testing.assert_array_equal(decode_array(mask), mask)


@pytest.mark.parametrize(
    "mask",
    [
        pytest.param(cv2.resize(FIGURES, (64, 48), interpolation=cv2.INTER_AREA), id="antialiased"),
        pytest.param(np.asarray(Image.linear_gradient("L").resize((60, 2000))), id="gradient"),
        pytest.param(np.maximum(cv2.GaussianBlur(FIGURES, (0, 0), 2), 1), id="haze"),
    ],
)
def test_soft_mask_is_unchanged(mask):
    np.testing.assert_array_equal(decode_array(mask), mask)


def test_colored_background_is_reported(run_apply, tmp_path):
    paths = CASE_DIRECTORY / "photo.png", CASE_DIRECTORY / "plotted.png", tmp_path / "out.png"
    assert "(68, 1, 84) is taken as the background" in run_apply(*paths).stderr


def make_orientation_tags(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


@pytest.mark.parametrize("orientation", [2, 3, 4, 6])
def test_mask_of_stored_pixels_gets_photo_orientation(apply_and_load, save_image, orientation):
    composite, mask = (array[10:, :86] for array in make_composite((30, 40, 160)))
    path = save_image(composite, ".jpg", exif=make_orientation_tags(orientation))
    expected = apply_and_load(path, save_image(mask, exif=make_orientation_tags(orientation)))
    np.testing.assert_array_equal(apply_and_load(path, save_image(mask)), expected)


def test_undecidable_orientation_is_reported(run_apply, save_image, tmp_path):
    path = save_image(make_texture(), ".jpg", exif=make_orientation_tags(3))
    assert "EXIF orientation 3" in run_apply(path, save_image(FIGURES), tmp_path / "out.png").stderr
