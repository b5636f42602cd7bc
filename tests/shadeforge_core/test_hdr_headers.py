"""Header fields that change what a panorama's pixels mean. Every file shows one known scene."""

import struct
from pathlib import Path

import numpy as np
import OpenEXR
import pytest

from shadeforge_core.errors import InvalidImageError
from shadeforge_core.imaging.hdr_io import read_panorama, read_panorama_width

PANORAMA_DIRECTORY = Path(__file__).with_name("panoramas")
SKY, GROUND, SUN_POSITION = (0.3, 0.5, 1.0), (0.1, 0.25, 0.05), (0.305, 0.266)
# From Rec.709, as published in ITU-R BT.2087, IEC 61966-2-1 and the ACES documentation.
TO_REC_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
TO_XYZ = [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
TO_AP0 = [[0.4397, 0.383, 0.1773], [0.0898, 0.8134, 0.0968], [0.0175, 0.1115, 0.8709]]


def make_scene(matrix=None):
    pixels = np.repeat([SKY, GROUND], 32, axis=0)[:, None].repeat(128, axis=1)
    pixels[16:18, 38:40] = 500
    return (pixels if matrix is None else pixels @ np.transpose(matrix)).astype(np.float32)


def encode_radiance(pixels, header="", resolution="-Y 64 +X 128", pixel_format="rgbe"):
    """Return a Radiance file without run-length encoding."""
    exponents = np.frexp(pixels.max(axis=2, keepdims=True))[1]
    rgbe = np.dstack([np.rint(np.ldexp(pixels, 8 - exponents)).clip(0, 255), exponents + 128])
    text = f"#?RADIANCE\n{header}FORMAT=32-bit_rle_{pixel_format}\n\n{resolution}\n"
    return lambda path: path.write_bytes(text.encode() + rgbe.astype(np.uint8).tobytes())


def split_channels(pixels, names="RGB", prefix=""):
    return {prefix + name: pixels[..., index].copy() for index, name in enumerate(names)}


def encode_exr(channels, **header):
    return lambda path: OpenEXR.File(header, channels).write(str(path))


def encode_parts(**channels_by_name):
    return lambda path: OpenEXR.File(
        [OpenEXR.Part({}, channels, name) for name, channels in channels_by_name.items()]
    ).write(str(path))


def make_window(left, top, width, height):
    return np.int32([left, top]), np.int32([left + width - 1, top + height - 1])


def make_luminance_chroma():
    pixels = make_scene()
    luminance = pixels @ np.float32(TO_XYZ[1])
    return {
        "Y": luminance,
        "RY": pixels[..., 0] / luminance - 1,
        "BY": pixels[..., 2] / luminance - 1,
    }


def write_subsampled_header(path):
    """Patch the channel list, because the Python bindings cannot write subsampled pixels."""
    encode_exr(make_luminance_chroma())(path)
    full, subsampled = (b"RY\0" + struct.pack("<4i", 2, 0, step, step) for step in (1, 2))
    path.write_bytes(path.read_bytes().replace(full, subsampled))


def make_tiles():
    tiles = OpenEXR.TileDescription()
    tiles.xSize = tiles.ySize = 24
    return {"type": OpenEXR.tiledimage, "tiles": tiles}


SCENE = make_scene()
RGB, DEPTH = split_channels(SCENE), np.full((64, 128), 7, np.float32)
OVERSCAN = np.pad(SCENE, ((300, 3), (5, 9), (0, 0)), constant_values=9e3)
OVERSCAN_WINDOWS = {
    "dataWindow": make_window(95, -250, 142, 367),
    "displayWindow": make_window(100, 50, 128, 64),
}
VALID_FILES = {
    "mirrored.hdr": encode_radiance(SCENE[:, ::-1], resolution="-Y 64 -X 128"),
    "half_turn.hdr": encode_radiance(SCENE[::-1, ::-1], resolution="+Y 64 -X 128"),
    "xyze_bottom_up.hdr": encode_radiance(make_scene(TO_XYZ)[::-1], "", "+Y 64 +X 128", "xyze"),
    "rec2020.hdr": encode_radiance(
        make_scene(TO_REC_2020), "PRIMARIES= .708 .292 .17 .797 .131 .046 .3127 .329\n"
    ),
    "two_exposures.hdr": encode_radiance(SCENE * 8, "EXPOSURE=2\nEXPOSURE= 4e0\n\tEXPOSURE=9\n"),
    "color_corrected.hdr": encode_radiance(SCENE * (2, 1, 0.5), "COLORCORR= 2 1 0.5\n"),
    "unset_fields.hdr": encode_radiance(SCENE, "GAMMA=1\nEXPOSURE=0\nPRIMARIES=0 0 0 0 0 0 0 0\n"),
    "rec2020.exr": encode_exr(
        split_channels(make_scene(TO_REC_2020)), colorInteropID="lin_rec2020_scene"
    ),
    "aces_container.exr": encode_exr(split_channels(make_scene(TO_AP0)), acesImageContainerFlag=1),
    "xyz.exr": encode_exr(
        split_channels(make_scene(TO_XYZ)),
        chromaticities=(1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1 / 3, 1 / 3),
    ),
    "chroma_alpha.exr": encode_exr(make_luminance_chroma() | {"A": DEPTH}),
    "offset_overscan.exr": encode_exr(split_channels(OVERSCAN), **OVERSCAN_WINDOWS),
    "tiled_overscan.exr": encode_exr(split_channels(OVERSCAN), **OVERSCAN_WINDOWS, **make_tiles()),
    "depth_part_first.exr": encode_parts(depth={"Z": DEPTH}, rgba=RGB),
    "rgb_depth_part_first.exr": encode_parts(depth=dict.fromkeys("RGB", DEPTH), sky=RGB),
    "layers.exr": encode_exr(
        split_channels(SCENE * 0.1, prefix="View.AO.")
        | split_channels(SCENE, prefix="View.Combined.")
    ),
}
INVALID_FILES = {
    "scan order": encode_radiance(SCENE.swapaxes(0, 1), resolution="+X 128 -Y 64"),
    "GAMMA=2.2": encode_radiance(SCENE, "GAMMA=2.2\n"),
    "PIXASPECT=2": encode_radiance(SCENE, "PIXASPECT=2\n"),
    "EXPOSURE=-1": encode_radiance(SCENE, "EXPOSURE=-1\n"),
    "VIEW=-vta": encode_radiance(SCENE, "VIEW= -vta -vh 180\n"),
    "32-bit_rle_luv": encode_radiance(SCENE, pixel_format="luv"),
    "srgb_rec709_display": encode_exr(RGB, colorInteropID="srgb_rec709_display"),
    "pixelAspectRatio": encode_exr(RGB, pixelAspectRatio=2.0),
    "cube-map": encode_exr(RGB, envmap=OpenEXR.ENVMAP_CUBE),
    "integer": encode_exr(split_channels(SCENE.astype(np.uint32))),
    "only the channels Z": encode_exr({"Z": DEPTH}),
    "several color layers": encode_parts(left=RGB, right=RGB),
    "data window": encode_exr(
        split_channels(SCENE[:, :64]),
        dataWindow=make_window(0, 0, 64, 64),
        displayWindow=make_window(0, 0, 128, 64),
    ),
    "subsampled chroma": write_subsampled_header,
}


def assert_shows_scene(path):
    pixels = read_panorama(path)
    assert pixels.shape == (64, 128, 3)
    assert read_panorama_width(path) == 128
    assert pixels[4, 100] == pytest.approx(SKY, abs=0.02)  # Radiance has 8-bit mantissas
    assert pixels[45, 100] == pytest.approx(GROUND, abs=0.015)
    rows, columns = np.nonzero(pixels.sum(2) > pixels.sum(2).max() / 2)
    position = (columns.mean() + 0.5) / 128, (rows.mean() + 0.5) / 64
    assert position == pytest.approx(SUN_POSITION, abs=0.003)


@pytest.mark.parametrize("path", sorted(PANORAMA_DIRECTORY.iterdir()), ids=lambda path: path.name)
def test_stored_file_shows_the_scene(path):
    assert_shows_scene(path)


@pytest.mark.parametrize("name", VALID_FILES)
def test_header_field_is_honored(tmp_path, name):
    VALID_FILES[name](tmp_path / name)
    assert_shows_scene(tmp_path / name)


@pytest.mark.parametrize("expected_message", INVALID_FILES)
def test_unsupported_header_field_is_named(tmp_path, expected_message):
    path = tmp_path / "panorama.exr"  # the content decides the format
    INVALID_FILES[expected_message](path)
    with pytest.raises(InvalidImageError) as error:
        read_panorama(path)
    assert expected_message in str(error.value).removeprefix(str(path))


def test_rows_outside_the_data_window_are_black():
    assert not read_panorama(PANORAMA_DIRECTORY / "nonadir.exr")[56:].any()


def test_luminance_channel_is_gray(tmp_path):
    encode_exr({"Y": DEPTH, "A": DEPTH / 7})(tmp_path / "gray.exr")
    assert (read_panorama(tmp_path / "gray.exr") == 7).all()
