import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datagen.geometry.equirect import compute_pixel_solid_angles
from datagen.transport.sky import split_sky
from tests.support import skies


@pytest.mark.parametrize("merge_weak_lights", [False, True])
@given(st.integers(0, 2**32), st.sampled_from([64, 256, 500]))
def test_split_sky_conserves_flux(merge_weak_lights, seed, width):
    rng = np.random.default_rng(seed)
    panorama = rng.pareto(1.2, (width // 2, width, 3)).astype(np.float32)
    panorama[rng.integers(width // 4), rng.integers(width)] += rng.uniform(0, 1e5)
    pixel_flux = panorama * compute_pixel_solid_angles(width)[..., None]
    sky = split_sky(panorama)
    if merge_weak_lights:
        sky = sky.merge_weak_lights()
    flux = sky.smooth_flux.sum(axis=(0, 1)) + sky.peak_flux.sum(axis=0)
    assert flux == pytest.approx(pixel_flux[: width // 4].sum(axis=(0, 1)), rel=1e-3)


def test_sun_is_one_peak():
    panorama = skies.add_sun(skies.make_uniform_sky(0.15), 30, 25)
    assert len(split_sky(panorama.astype(np.float32)).peak_flux) == 1


def test_uniform_sky_has_no_peak():
    assert len(split_sky(skies.make_uniform_sky().astype(np.float32)).peak_flux) == 0
