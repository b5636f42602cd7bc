"""Which metadata a result carries, and which existing files it replaces."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from tests.support.photo_scenes import compute_max_error, encode_png_chunk, make_composite

COMPOSITE, MASK = make_composite()
Tag = ExifTags.Base
DISPLAY_P3_CICP = bytes([12, 13, 0, 1])


@pytest.fixture
def phone_photo_path(save_image):
    tags = Image.Exif()
    tags.update(
        {Tag.Copyright: "The owner", Tag.CameraSerialNumber: "SERIAL-0", 0xEE01: "SERIAL-4"}
    )
    tags.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (52.0, 31.0, 12.0)
    tags.get_ifd(ExifTags.IFD.Exif).update(
        {
            Tag.BodySerialNumber: "SERIAL-1",
            Tag.LensSerialNumber: "SERIAL-2",
            Tag.MakerNote: b"SERIAL-3",
            Tag.DateTimeOriginal: "2020:01:02 03:04:05",
        }
    )
    return save_image(COMPOSITE, ".jpg", exif=tags, xmp=b"<x>SERIAL-5</x>")


@pytest.fixture
def save_tagged_png(tmp_path):
    def save_tagged_png(chunk_type, content, pixels=COMPOSITE):
        png, path = cv2.imencode(".png", pixels[..., ::-1])[1].tobytes(), tmp_path / "tagged.png"
        path.write_bytes(png[:33] + encode_png_chunk(chunk_type, content) + png[33:])
        return path

    return save_tagged_png


@pytest.mark.parametrize("name", ["out.jpg", "out.png", "out.webp"])
def test_location_and_serial_numbers_are_removed(
    apply_and_load, save_image, phone_photo_path, tmp_path, name
):
    tags = apply_and_load(phone_photo_path, save_image(MASK), output_name=name).getexif()
    assert not tags.get_ifd(ExifTags.IFD.GPSInfo)
    assert b"SERIAL" not in (tmp_path / name).read_bytes()
    assert tags[Tag.Copyright] == "The owner"
    assert tags.get_ifd(ExifTags.IFD.Exif)[Tag.DateTimeOriginal] == "2020:01:02 03:04:05"


def test_keep_metadata_copies_location_and_serial_number(
    apply_and_load, save_image, phone_photo_path
):
    tags = apply_and_load(phone_photo_path, save_image(MASK), "--keep-metadata").getexif()
    assert tags.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] == (52, 31, 12)
    assert tags.get_ifd(ExifTags.IFD.Exif)[Tag.BodySerialNumber] == "SERIAL-1"


@pytest.mark.parametrize("input_extension", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("name", ["out.jpg", "out.png", "out.tif"])
def test_dpi_is_preserved(apply_and_load, save_image, input_extension, name):
    path = save_image(COMPOSITE, input_extension, dpi=(300, 150))
    result = apply_and_load(path, save_image(MASK), output_name=name)
    assert tuple(map(float, result.info["dpi"])) == pytest.approx((300, 150), abs=0.05)


@pytest.mark.parametrize("name", ["out.png", "out.tif"])
def test_16bit_result_keeps_dpi_and_is_replaceable(apply_and_load, save_image, name):
    paths = save_image(COMPOSITE[..., 0] * np.uint16(257), dpi=(300, 300)), save_image(MASK)
    apply_and_load(*paths, output_name=name)
    result = apply_and_load(*paths, output_name=name)
    assert tuple(map(float, result.info["dpi"])) == pytest.approx((300, 300), abs=0.05)


@pytest.mark.parametrize("pixels", [COMPOSITE, COMPOSITE * np.uint16(257)], ids=["8-bit", "16-bit"])
@pytest.mark.parametrize(
    "chunk",
    [
        (b"cICP", DISPLAY_P3_CICP),
        (b"cICP", bytes([9, 16, 0, 1])),
        (b"gAMA", struct.pack(">I", 55556)),
    ],
)
def test_png_color_tag_is_preserved(
    apply_and_load, save_image, save_tagged_png, tmp_path, chunk, pixels
):
    result = apply_and_load(save_tagged_png(*chunk, pixels), save_image(MASK))
    assert encode_png_chunk(*chunk) in (tmp_path / "out.png").read_bytes()
    assert not result.info.keys() & {"icc_profile", "srgb"}


@pytest.mark.parametrize(
    ("chunk", "stored_color", "expected_srgb"),
    [
        ((b"gAMA", struct.pack(">I", 100_000)), (55, 55, 55), (128, 128, 128)),
        ((b"cICP", DISPLAY_P3_CICP), (234, 51, 35), (255, 0, 0)),
    ],
)
def test_png_color_tag_becomes_profile_in_other_formats(
    apply_and_load, save_image, save_tagged_png, chunk, stored_color, expected_srgb
):
    path = save_tagged_png(*chunk, np.full_like(COMPOSITE, stored_color))
    result = apply_and_load(path, save_image(MASK), output_name="out.tif")
    profile = io.BytesIO(result.info["icc_profile"])
    srgb = ImageCms.profileToProfile(result, profile, ImageCms.createProfile("sRGB"))
    assert compute_max_error(srgb.getpixel((0, 0)), expected_srgb) <= 3


def test_hdr_png_is_not_written_as_jpeg(run_apply, save_image, save_tagged_png, tmp_path):
    path = save_tagged_png(b"cICP", bytes([9, 16, 0, 1]))
    assert "cICP" in run_apply(path, save_image(MASK), tmp_path / "out.jpg").stderr


@pytest.mark.parametrize(
    ("existing_name", "output_name", "args"),
    [
        ("out/a.png", "out/a.png", ()),
        ("out/a.png", "out", ()),
        ("out/a.shading.png", "out", ("--layers",)),
    ],
)
def test_unrelated_file_is_not_replaced(
    run_apply, save_image, tmp_path, existing_name, output_name, args
):
    existing_path = save_image(~COMPOSITE, existing_name)
    content = existing_path.read_bytes()
    result = run_apply(
        save_image(COMPOSITE, "a.png"), save_image(MASK), tmp_path / output_name, *args
    )
    assert "--overwrite" in result.stderr
    assert existing_path.read_bytes() == content


def test_overwrite_replaces_unrelated_file(apply_and_load, save_image):
    save_image(MASK[:9], "out.png")
    assert apply_and_load(save_image(COMPOSITE), save_image(MASK), "--overwrite").size == (128, 96)


@pytest.mark.parametrize("name", ["out.jpg", "out.png", "out.tif", "out.webp"])
def test_earlier_result_is_replaced(apply_and_load, save_image, name):
    paths = save_image(COMPOSITE), save_image(MASK)
    first = apply_and_load(*paths, "--layers", output_name=name)
    second = apply_and_load(*paths, "--layers", "--strength", 0, output_name=name)
    assert compute_max_error(first, second) > 10
