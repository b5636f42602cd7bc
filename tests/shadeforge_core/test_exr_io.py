"""The uncompressed EXR files of a dataset's panoramas."""

import numpy as np
import pytest

from shadeforge_core.imaging.exr_io import decode_exr, encode_exr_exactly


@pytest.mark.parametrize(("value", "byte_count"), [(0.375, 2), (0.1, 4), (1e6, 4), (2.0**-30, 4)])
def test_exact_encoding_uses_smallest_exact_type(value, byte_count):
    pixels = np.ones((64, 128, 3), np.float32)
    pixels[5, 7, 2] = value
    payload = encode_exr_exactly(pixels)
    np.testing.assert_array_equal(decode_exr(payload), pixels)
    assert len(payload) // pixels.size == byte_count
