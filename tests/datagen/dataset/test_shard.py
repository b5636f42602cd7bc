from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datagen.dataset.errors import CorruptShardError
from datagen.dataset.shard import Passes, ShardInfo, ShardReader, write_shard
from datagen.geometry.camera import fit_render_camera

SHARD_INFO = ShardInfo(
    model="anna",
    model_yaw_deg=45,
    lightings=(("park", 0),),
    framing=fit_render_camera(np.eye(3), 5, (32, 32)).replace(width_px=5, height_px=9),
    engine="cycles",
    device="cpu",
    versions={},
)


def make_random_passes(seed, height=9, width=5):
    layers = np.random.default_rng(seed).uniform(0.01, 1, (3, height, width, 3)).astype("float32")
    return Passes(layers[0, ..., 0], layers[1], 1000 * layers[2])


@pytest.fixture(scope="module")
def shard_path(tmp_path_factory):
    return tmp_path_factory.mktemp("shard") / "shard.zip"


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 40))
def test_passes_round_trip_in_half_precision(shard_path, seed, height, width):
    expected = make_random_passes(seed, height, width)
    render_camera = SHARD_INFO.framing.replace(width_px=width, height_px=height)
    info = SHARD_INFO.replace(framing=render_camera)
    write_shard(shard_path, info, iter([expected]))
    with ShardReader(shard_path) as reader:
        assert reader.info == info
        actual = reader.read_passes(0)
    for name in ("mask", "albedo", "shading", "image"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-3)


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(0, 255))
def test_corruption_is_detected_or_harmless(shard_path, offset, xor_mask):
    """An `xor_mask` of 0 truncates the file instead."""
    expected = make_random_passes(0)
    write_shard(shard_path, SHARD_INFO, iter([expected]))
    content = bytearray(shard_path.read_bytes())
    offset %= len(content)
    content[offset] ^= xor_mask
    shard_path.write_bytes(content if xor_mask else content[:offset])
    with suppress(CorruptShardError), ShardReader(shard_path) as reader:
        np.testing.assert_allclose(reader.read_passes(0).image, expected.image, rtol=1e-3)


def test_non_finite_passes_leave_no_file(tmp_path):
    passes = make_random_passes(0)
    passes.shading[3, 3] = np.nan
    with pytest.raises(ValueError, match=r"panorama park.*not finite"):
        write_shard(tmp_path / "shard.zip", SHARD_INFO, iter([passes]))
    assert not list(tmp_path.iterdir())
