import numpy as np
import pytest

from shadeforge_core.imaging.hdr_io import read_panorama
from tests.support.panorama_files import write_panorama

ACESCG_CHROMATICITIES = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)
REC_709_RED_IN_ACESCG = (0.6131, 0.0702, 0.0206)


@pytest.mark.parametrize(("name", "tile_px"), [("a.hdr", 0), ("a.exr", 0), ("tiled.exr", 48)])
@pytest.mark.parametrize("width", [1200, 512, 150])
def test_downscaling_conserves_energy(tmp_path, name, tile_px, width):
    pixels = np.full((600, 1200, 3), 0.25)
    pixels[255, 700] = pixels[256, 701] = 2.0**18  # on both sides of a strip boundary
    result = read_panorama(write_panorama(tmp_path / name, pixels, tile_px), width, exposure_ev=1)
    assert result.shape == (width // 2, width, 3)
    assert result.mean(dtype=float) == pytest.approx(2 * pixels.mean(), rel=0.005)


def test_negative_values_are_clamped_and_alpha_is_dropped(tmp_path):
    path = write_panorama(tmp_path / "rgba.exr", np.full((4, 8, 4), (0.5, -1, 2, 0.1)))
    assert read_panorama(path)[0, 0] == pytest.approx([0.5, 0, 2])


def test_primaries_are_converted_to_rec_709(tmp_path):
    pixels = np.full((4, 8, 3), REC_709_RED_IN_ACESCG)
    path = write_panorama(tmp_path / "aces.exr", pixels, chromaticities=ACESCG_CHROMATICITIES)
    assert read_panorama(path)[0, 0] == pytest.approx([1, 0, 0], abs=0.03)
