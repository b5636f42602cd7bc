import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shadeforge_core.imaging.color import dequantize, quantize, to_display, to_linear
from shadeforge_core.imaging.image_io import encode_image
from shadeforge_core.imaging.transforms import resize_image


def test_display_encoding_is_clipped_pure_power():
    radiance = np.float32([-1, 0, 1e-9, 0.18, 1, 7])
    expected = radiance.clip(0, 1) ** (1 / 2.2)
    assert to_display(radiance) == pytest.approx(expected, rel=1e-5, abs=0)


def test_linear_decoding_keeps_black_and_white_exact():
    assert to_linear(np.float32([0, 1])).tolist() == [0, 1]


def test_display_encoding_accepts_empty_image():
    assert to_display(np.empty((0, 3), np.float32)).shape == (0, 3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_every_pixel_value_survives_linear_round_trip(dtype):
    pixels = np.arange(np.iinfo(dtype).max + 1).astype(dtype)
    actual = quantize(to_display(to_linear(dequantize(pixels))), dtype)
    assert np.array_equal(actual, pixels)


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([(), (3,)]))
def test_pillow_decodes_encoded_png(width, height, channel_shape):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, *channel_shape), np.uint8)
    assert np.array_equal(Image.open(io.BytesIO(encode_image(pixels))), pixels)


def test_resize_does_not_alias_when_other_axis_grows():
    stripes = np.tile(np.float32([1, 0, 0, 0]), (2, 16))
    assert resize_image(stripes, 16, 8) == pytest.approx(np.full((8, 16), 0.25))
