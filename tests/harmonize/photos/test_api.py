"""The argument and result types of `shadeforge.harmonize`, and pasting cut-outs."""

import numpy as np
import pytest
from PIL import Image

from shadeforge import UserError, harmonize
from tests.support.known_models import scale_pixels
from tests.support.photo_scenes import (
    FIGURE_BOX,
    compute_max_error,
    make_composite,
    make_cutout,
    make_texture,
)


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [("u1", 255), ("u2", 65535), (">u2", 65535), ("i8", 255), ("f2", 1), ("f4", 1), ("f8", 1)],
)
@pytest.mark.parametrize("channels", [0, np.s_[:1], np.s_[:3], [0, 1], [0, 1, 2, 0]])
def test_result_has_input_shape_and_dtype(dimming_weights, dtype, white_level, channels):
    composite, mask = make_composite()
    array = (composite[..., channels] * (white_level / 255)).astype(dtype)
    array.flags.writeable = False
    result = harmonize(array, mask > 0, weights=dimming_weights)
    assert result.shape == array.shape
    assert result.dtype == array.dtype
    np.testing.assert_array_equal(result[mask == 0], array[mask == 0])
    red = np.atleast_3d(result)[FIGURE_BOX][..., 0] * (255 / white_level)
    assert compute_max_error(red, scale_pixels(composite[FIGURE_BOX][..., 0])) < 1


def test_pillow_input_gives_pillow_result(dimming_weights):
    result = harmonize(*map(Image.fromarray, make_composite()), weights=dimming_weights)
    assert result.mode == "RGB"
    np.testing.assert_array_equal(result, harmonize(*make_composite(), weights=dimming_weights))


@pytest.mark.parametrize("position", [(30, 10), (-12, -30), (115, 70)])
@pytest.mark.parametrize("has_separate_mask", [False, True])
def test_cutout_is_pasted_at_position(dimming_weights, position, has_separate_mask):
    cutout = make_cutout()
    rgb, alpha = cutout[..., :3], cutout[..., 3]
    expected = Image.fromarray(make_texture())
    dimmed = Image.fromarray(np.rint(scale_pixels(rgb)).clip(0).astype(np.uint8))
    expected.paste(dimmed, position, Image.fromarray(alpha))
    args = (rgb, alpha) if has_separate_mask else (cutout,)
    result = harmonize(*args, background=make_texture(), position=position, weights=dimming_weights)
    assert compute_max_error(result, expected) <= 1


def paste_white_cutout(background, scale, weights):
    """Paste a white 60x14 figure with a 10x6 hole, whose transparent pixels are partly black."""
    cutout = make_cutout()
    cutout[..., :3] = 255
    cutout[20:30, 8:14] = 0
    options = {"position": (9, 2), "scale": scale, "weights": weights, "strength": 0}
    return harmonize(cutout, background=background, **options)


@pytest.mark.parametrize("scale", [0.37, 1.3])
def test_scaled_cutout_ignores_color_of_transparent_pixels(dimming_weights, scale):
    assert paste_white_cutout(np.ones((96, 128, 3)), scale, dimming_weights).min() > 0.995


@pytest.mark.parametrize("scale", [0.37, 1.3])
def test_scaled_cutout_conserves_linear_light(dimming_weights, scale):
    linear = paste_white_cutout(np.zeros((96, 128)), scale, dimming_weights) ** 2.2
    assert linear.sum() == pytest.approx((60 * 14 - 10 * 6) * scale**2, rel=0.1)


def test_cutout_is_visible_on_transparent_background(dimming_weights):
    background = np.zeros((70, 24, 4), np.uint8)
    result = harmonize(make_cutout(), background=background, weights=dimming_weights)
    np.testing.assert_array_equal(result[..., 3], make_cutout()[..., 3])
    expected = scale_pixels(make_cutout(margin=0)[..., :3])
    assert compute_max_error(result[5:-5, 5:-5, :3], expected) < 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mask": np.zeros((96, 128))}, "is empty"),
        ({"mask": np.ones((128, 96))}, "96x128, but `composite` is 128x96"),
        ({"mask": None}, "its mask"),
        ({"composite": make_composite()[0].astype(float)}, "floats in 0..1"),
        ({"composite": np.full((96, 128, 3), np.nan)}, "nan"),
        ({"composite": np.zeros((3, 96, 128))}, "has shape"),
        ({"composite": "photo.png"}, "not numeric"),
        ({"strength": 3}, "strength"),
        ({"panorama": np.zeros((8, 16, 3))}, "black"),
        ({"panorama": np.ones((8, 8, 3))}, "equirectangular"),
        ({"mask": None, "background": make_texture()}, "no transparency"),
        ({"background": make_texture(), "position": (1e30, 0)}, "lies outside"),
        ({"model": "parametric"}, "holds a sidnet model"),
        ({"model": "../other"}, "expected one of"),
    ],
)
def test_invalid_argument_raises_user_error(dimming_weights, overrides, message):
    composite, mask = make_composite()
    with pytest.raises(UserError, match=message):
        harmonize(**{"composite": composite, "mask": mask, "weights": dimming_weights} | overrides)


@pytest.mark.parametrize("options", [{"turn_deg": 90}, {"panorama": np.ones((8, 16, 3))}])
def test_parametric_model_rejects_light_options(curve_weights, options):
    with pytest.raises(UserError, match="use SIDNet"):
        harmonize(*make_composite(), weights=curve_weights, **options)
