"""File formats, bit depths, metadata and mask encodings, through `shadeforge apply`."""

import os
import zlib

import cv2
import numpy as np
import OpenImageIO as oiio
import pytest
from PIL import ExifTags, Image, ImageOps

from shadeforge import harmonize
from tests.support.known_models import DIMMING_GAIN
from tests.support.photo_scenes import (
    FIGURE_BOX,
    compute_max_error,
    encode_png_chunk,
    make_bgr_profile,
    make_composite,
    make_cutout,
    make_texture,
)

COMPOSITE, MASK = make_composite()
BLACK = np.zeros_like(MASK)
WHITE = ~BLACK
MASK_ENCODINGS = {
    "1-bit": MASK > 0,
    "labels": MASK // 255,
    "single level": MASK // 3,
    "stray transparency": np.dstack([MASK // 3] * 3 + [np.pad(WHITE[1:], ((1, 0), (0, 0)))]),
    "16-bit": MASK * np.uint16(257),
    "16-bit labels": MASK // np.uint16(255),
    "rgb": np.dstack([MASK] * 3),
    "dark red": np.dstack([MASK // 2, BLACK, BLACK]),
    "dark green": np.dstack([BLACK, MASK // 2, BLACK]),
    "opaque rgba": np.dstack([MASK] * 3 + [WHITE]),
    "alpha only": np.dstack([BLACK] * 3 + [MASK]),
    "cutout": np.dstack([COMPOSITE, MASK]),
}


@pytest.fixture(scope="module")
def expected_pixels(dimming_weights):
    return harmonize(COMPOSITE, MASK, weights=dimming_weights)


def make_exif(orientation):
    tags = Image.Exif()
    tags.update({ExifTags.Base.Orientation: orientation, ExifTags.Base.Artist: "The photographer"})
    return tags


def load_oriented_pixels(path):
    with path.open("rb") as stream:
        return np.asarray(ImageOps.exif_transpose(Image.open(stream)))


@pytest.mark.parametrize(
    ("output_name", "tolerance"), [("out.PNG", 0), ("out.tif", 0), ("out.webp", 0), ("out.jpg", 24)]
)
def test_output_format_preserves_pixels_and_profile(
    apply_and_load, save_image, expected_pixels, output_name, tolerance
):
    profile = make_bgr_profile()
    path = save_image(COMPOSITE, ".webp", lossless=True, icc_profile=profile)
    result = apply_and_load(path, save_image(MASK), output_name=output_name)
    assert compute_max_error(result, expected_pixels) <= tolerance
    assert result.info["icc_profile"] == profile


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("extension", [".jpg", ".tif"])
def test_exif_orientation_is_applied_once(
    apply_and_load, save_image, dimming_weights, orientation, extension
):
    path = save_image(COMPOSITE, extension, exif=make_exif(orientation))
    mask = load_oriented_pixels(save_image(MASK, exif=make_exif(orientation)))
    result = apply_and_load(path, save_image(mask))
    expected = harmonize(load_oriented_pixels(path), mask, weights=dimming_weights)
    np.testing.assert_array_equal(result, expected)
    assert ExifTags.Base.Orientation not in result.getexif()


def test_other_exif_tags_are_preserved(apply_and_load, save_image):
    result = apply_and_load(save_image(COMPOSITE, ".jpg", exif=make_exif(3)), save_image(MASK))
    assert result.getexif()[ExifTags.Base.Artist] == "The photographer"


@pytest.mark.parametrize("orientation", range(5, 9))
def test_mask_of_transposed_size_gets_photo_orientation(apply_and_load, save_image, orientation):
    path = save_image(COMPOSITE, ".jpg", exif=make_exif(orientation))
    expected = apply_and_load(path, save_image(MASK, exif=make_exif(orientation)))
    np.testing.assert_array_equal(apply_and_load(path, save_image(MASK)), expected)


@pytest.mark.parametrize("extension", [".png", ".tif"])
@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_16bit_depth_is_preserved(run_apply, save_image, tmp_path, extension, channel_count):
    pixels = np.random.default_rng(0).integers(20_000, 40_000, (96, 128, channel_count), np.uint16)
    path, output_path = tmp_path / os.fsdecode(b"latin-1 \xe9"), tmp_path / f"out{extension}"
    path.write_bytes(cv2.imencode(extension, pixels)[1])
    assert run_apply(path, save_image(MASK), output_path).exit_code == 0
    expected = pixels.astype(float)
    expected[FIGURE_BOX][..., :3] += 0.02 * 65535
    expected[FIGURE_BOX][..., :3] *= DIMMING_GAIN
    expected[FIGURE_BOX][..., :3] -= 0.02 * 65535
    result = np.atleast_3d(cv2.imread(output_path, cv2.IMREAD_UNCHANGED))
    np.testing.assert_array_equal(result[MASK == 0], pixels[MASK == 0])
    np.testing.assert_array_equal(result[..., 3:], pixels[..., 3:])
    np.testing.assert_allclose(result, expected, rtol=0.002)


@pytest.mark.parametrize("extension", [".png", ".tif"])
def test_16bit_profile_is_preserved(apply_and_load, save_image, tmp_path, extension):
    profile, path = make_bgr_profile(), tmp_path / "16bit.png"
    content = cv2.imencode(".png", COMPOSITE * np.uint16(257))[1].tobytes()
    profile_chunk = encode_png_chunk(b"iCCP", b"p\0\0" + zlib.compress(profile))
    path.write_bytes(content[:33] + profile_chunk + content[33:])
    result = apply_and_load(path, save_image(MASK), output_name=f"out{extension}")
    assert result.info["icc_profile"] == profile


@pytest.mark.parametrize(
    ("mode", "extension", "expected_mode"),
    [("L", ".jpg", "L"), ("LA", ".png", "LA"), ("P", ".png", "RGB"), ("CMYK", ".jpg", "RGB")],
)
def test_other_color_modes_change_only_the_figure(
    apply_and_load, save_image, mode, extension, expected_mode
):
    path = save_image(Image.fromarray(COMPOSITE).convert(mode), extension)
    original = np.asarray(Image.open(path).convert(expected_mode))
    result = apply_and_load(path, save_image(MASK))
    assert result.mode == expected_mode
    np.testing.assert_array_equal(np.atleast_3d(np.asarray(result) != original).any(2), MASK > 0)


@pytest.mark.parametrize("encoding", MASK_ENCODINGS)
def test_mask_encodings_are_equivalent(apply_and_load, save_image, expected_pixels, encoding):
    result = apply_and_load(save_image(COMPOSITE), save_image(MASK_ENCODINGS[encoding]))
    np.testing.assert_array_equal(result, expected_pixels)


def test_jpeg_mask_ringing_is_removed(apply_and_load, save_image):
    disc = cv2.circle(BLACK.copy(), (60, 50), 29, 255, -1)
    result = apply_and_load(save_image(COMPOSITE), save_image(disc, ".jpg", quality=75))
    np.testing.assert_array_equal((np.asarray(result) != COMPOSITE).any(2), disc > 0)


def test_cutout_is_converted_to_background_profile(apply_and_load, save_image):
    cutout_path, background = save_image(make_cutout()), make_texture()
    args = "--position", -7, 9, "--scale", 1.2
    expected = apply_and_load(cutout_path, save_image(background), *args)
    bgr_path = save_image(background[..., ::-1], icc_profile=make_bgr_profile())
    result = np.asarray(apply_and_load(cutout_path, bgr_path, *args))
    assert compute_max_error(expected, background) > 10
    assert compute_max_error(result[..., ::-1], expected) <= 2


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_premultiplied_tiff_is_unpremultiplied(apply_and_load, save_image, tmp_path, dtype):
    path = tmp_path / "translucent_white.tif"
    oiio.ImageBuf(np.full((20, 9, 4), 0.5, np.float32)).write(str(path), dtype)
    result = apply_and_load(path, save_image(WHITE), "--position", 0, 0, "--strength", 0)
    assert np.asarray(result).min() == 255


def test_single_row_image_is_harmonized(apply_and_load, save_image):
    row = np.full((1, 200_000), 255, np.uint8)
    result = apply_and_load(save_image(row // 2), save_image(row))
    assert compute_max_error(result, (127 + 5.1) * DIMMING_GAIN - 5.1) < 1
