"""Panoramas with known lighting, built without the product's geometry functions."""

import numpy as np

WIDTH_PX = 256


def make_uniform_sky(radiance=1.0):
    return np.full((WIDTH_PX // 2, WIDTH_PX, 3), radiance)


def add_sun(panorama, column, row, irradiance=(2.5, 2.5, 2.5)):
    """Return a copy of `panorama` in which one pixel contributes `irradiance`."""
    solid_angle = (2 * np.pi / WIDTH_PX) ** 2 * np.sin((row + 0.5) / (WIDTH_PX // 2) * np.pi)
    result = panorama.copy()
    result[row, column] += np.array(irradiance) / solid_angle
    return result


def add_ground(panorama, color):
    """Return a copy of `panorama` whose lower hemisphere is `color`."""
    ground = np.full((WIDTH_PX // 4, WIDTH_PX, 3), color)
    return np.concatenate([panorama[: WIDTH_PX // 4], ground])


def make_night_sky():
    """Return a dark panorama with 14 colored street lights."""
    rng, panorama = np.random.default_rng(1), make_uniform_sky(0.01)
    for _ in range(14):
        column, row = rng.integers(WIDTH_PX), rng.integers(35, 60)
        panorama = add_sun(panorama, column, row, rng.uniform(0.3, 1, 3) * rng.uniform(0.05, 0.7))
    return panorama
