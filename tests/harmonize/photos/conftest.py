import itertools

import pytest
from PIL import Image

from tests.support.known_models import (
    write_curve_weights,
    write_dimming_weights,
    write_sidnet_weights,
)


@pytest.fixture(scope="session")
def dimming_weights(tmp_path_factory):
    return write_dimming_weights(tmp_path_factory.mktemp("weights") / "dimming.safetensors")


@pytest.fixture(scope="session")
def light_following_weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "light_following.safetensors"
    return write_sidnet_weights(path, ratio_weight=1.0)


@pytest.fixture(scope="session")
def curve_weights(tmp_path_factory):
    return write_curve_weights(tmp_path_factory.mktemp("weights") / "curves.safetensors")


@pytest.fixture
def write_gain_weights(tmp_path):
    """A function that writes a model with a constant RGB gain, and returns its path."""
    return lambda gain: write_sidnet_weights(tmp_path / "gain.safetensors", gain)


@pytest.fixture
def save_image(tmp_path):
    """A function that saves an array or Pillow image under a name or extension in `tmp_path`."""
    indices = itertools.count()

    def save_image(image, name=".png", **options):
        path = tmp_path / (f"{next(indices)}{name}" if name.startswith(".") else name)
        path.parent.mkdir(exist_ok=True)
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
        return path

    return save_image


@pytest.fixture
def run_apply(run_cli, dimming_weights):
    return lambda *args: run_cli("apply", *args, "--weights", dimming_weights)


@pytest.fixture
def apply_and_load(run_apply, tmp_path):
    """A function that runs `apply` on two paths, and returns the result as a Pillow image."""

    def apply_and_load(composite_path, mask_path, *args, output_name="out.png"):
        result = run_apply(composite_path, mask_path, tmp_path / output_name, *args)
        assert result.exit_code == 0, result.stderr
        with Image.open(tmp_path / output_name) as image:
            image.load()
            return image

    return apply_and_load
