import numpy as np
import pytest
import torch

from harmonize.data.skin import DARKEST_SKIN_RED, darken_skin

SKIN_TONES = {"light": [0.6, 0.36, 0.26], "medium": [0.4, 0.18, 0.09], "dark": [0.14, 0.05, 0.025]}
CLOTHING = [[0.7, 0.7, 0.7], [0.05, 0.1, 0.5], [0.05, 0.4, 0.1], [0.6, 0.02, 0.02]]


def darken_colors(colors, amount):
    albedo = torch.tensor(colors).T[None, :, None].clone()
    return darken_skin(albedo, torch.ones_like(albedo[:, :1]), [amount])[0, :, 0].T.numpy()


@pytest.mark.parametrize("skin", SKIN_TONES.values(), ids=SKIN_TONES)
def test_every_skin_tone_approaches_the_darkest(skin):
    assert darken_colors([skin], 1)[0, 0] == pytest.approx(DARKEST_SKIN_RED, rel=0.3)


def test_clothing_keeps_its_color():
    actual = darken_colors([SKIN_TONES["light"], *CLOTHING], 1)[1:]
    np.testing.assert_allclose(actual, CLOTHING, rtol=0.1)


def test_skin_keeps_its_texture():
    light, shaded = darken_colors(np.outer([1, 0.8], SKIN_TONES["light"]).tolist(), 0.7)
    np.testing.assert_allclose(shaded / light, 0.8, rtol=0.03)


def test_skin_darker_than_the_limit_is_not_lightened():
    skin = [0.04, 0.015, 0.008]
    np.testing.assert_allclose(darken_colors([skin], 1), [skin], rtol=1e-6)
