import numpy as np
import pytest

from datagen.dataset.light_analysis import (
    compute_appearance_vector,
    estimate_temperature_k,
    find_sun,
    sort_into_grid,
)
from datagen.transport.sky import split_sky
from tests.support.skies import add_sun, make_uniform_sky


def test_find_sun_recovers_direction_and_color():
    panorama = add_sun(make_uniform_sky(0.05), 191, 42, (3, 2, 1))
    sun = find_sun(split_sky(panorama.astype(np.float32)))
    assert (sun.azimuth_deg, sun.elevation_deg) == pytest.approx((89.3, 30.2), abs=0.5)
    assert sun.color == pytest.approx([1, 2 / 3, 1 / 3], abs=0.01)


def test_uniform_sky_has_no_sun():
    assert find_sun(split_sky(make_uniform_sky().astype(np.float32))) is None


@pytest.mark.parametrize(
    ("color", "expected_k"), [((1, 1, 1), 6504), ((1.845, 0.826, 0.233), 2856)]
)
def test_temperature_of_standard_illuminant(color, expected_k):
    assert estimate_temperature_k(np.array(color)) == pytest.approx(expected_k, rel=0.01)


def test_temperature_of_saturated_color_stays_at_its_end_of_range():
    assert estimate_temperature_k(np.array([1.0, 0, 0])) < 3000
    assert estimate_temperature_k(np.array([0, 0, 1.0])) == 12000


@pytest.mark.parametrize("count", [1, 2, 7, 61])
def test_grid_order_is_permutation_with_similar_neighbors(count):
    rng = np.random.default_rng(0)
    clusters = rng.integers(3, size=count)
    colors = np.eye(3)[clusters] * 0.5 + rng.uniform(0, 0.1, (count, 3))
    panoramas = [np.full((8, 16, 3), color, np.float32) for color in colors]
    order = sort_into_grid([compute_appearance_vector(panorama) for panorama in panoramas], 8)
    assert sorted(order) == list(range(count))
    if count > 8:
        assert (clusters[order][8:] == clusters[order][:-8]).mean() > 0.7
