"""The files that `shadeforge apply --layers` writes."""

import numpy as np
import pytest
from PIL import Image

from shadeforge_core.imaging.exr_io import decode_exr, encode_exr
from tests.support.photo_scenes import FIGURE_BOX, compute_max_error, make_composite, make_texture

COMPOSITE, MASK = make_composite()


@pytest.fixture
def sidnet_result(apply_and_load, save_image, tmp_path):
    panorama_path = tmp_path / "light.exr"
    panorama_path.write_bytes(encode_exr(np.ones((8, 16, 3), np.float32)))
    args = "--layers", "--strength", 2, "--panorama", panorama_path, "--turn-deg", -30
    return np.asarray(apply_and_load(save_image(COMPOSITE), save_image(MASK), *args))


def apply_cube_lut(path, pixels):
    curves = 255 * np.loadtxt(path, skiprows=1).T
    levels = np.linspace(0, 255, curves.shape[1])
    return np.dstack([np.interp(pixels[..., index], levels, curves[index]) for index in range(3)])


def test_gain_layer_is_the_linear_gain(sidnet_result, tmp_path):
    gain = decode_exr((tmp_path / "out.gain.exr").read_bytes())
    np.testing.assert_allclose(gain[MASK > 0], np.exp(2 * -0.1 * 2.2), rtol=0.01)
    np.testing.assert_array_equal(gain[MASK == 0], 1)


def test_fitted_curves_reproduce_a_uniform_gain(sidnet_result, tmp_path):
    expected = apply_cube_lut(tmp_path / "out.curves.cube", COMPOSITE[FIGURE_BOX])
    assert compute_max_error(sidnet_result[FIGURE_BOX], expected) < 1


@pytest.mark.parametrize("name", ["albedo", "shading"])
def test_image_layer_is_black_outside_the_mask(sidnet_result, tmp_path, name):
    layer = np.asarray(Image.open(tmp_path / f"out.{name}.png"))
    np.testing.assert_array_equal(layer.any(2), MASK > 0)


@pytest.mark.parametrize("args", [["--no-restraint"], ["--strength", 0.5]])
def test_parametric_curves_layer_reproduces_the_result(
    run_cli, curve_weights, save_image, tmp_path, args
):
    photo, mask = make_texture(700, 900), np.zeros((700, 900), np.uint8)
    box = np.s_[50:650, 300:400]
    photo[box], mask[box] = np.random.default_rng(0).integers(0, 200, (600, 100, 3)), 255
    paths = save_image(photo), save_image(mask), tmp_path / "out.png"
    assert run_cli("apply", *paths, "--weights", curve_weights, "--layers", *args).exit_code == 0
    expected = photo.astype(float)
    expected[box] = apply_cube_lut(tmp_path / "out.curves.cube", photo[box])
    assert compute_max_error(expected, photo) > 5
    assert compute_max_error(Image.open(tmp_path / "out.png"), expected) < 1


def test_parametric_layers_hold_curve_gain_and_no_albedo(
    run_cli, curve_weights, save_image, tmp_path
):
    paths = save_image(COMPOSITE), save_image(MASK), tmp_path / "out.png"
    run_cli("apply", *paths, "--weights", curve_weights, "--layers", "--no-restraint")
    gain = decode_exr((tmp_path / "out.gain.exr").read_bytes()) ** (1 / 2.2)
    assert compute_max_error(Image.open(paths[2]), (COMPOSITE + 5.1) * gain - 5.1) < 1
    assert not (tmp_path / "out.albedo.png").exists()
