import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harmonize.models.config import MODEL_CONFIGS
from harmonize.preprocessing import CropTransform, build_model_input

PREPROCESSING = MODEL_CONFIGS["sidnet-small"].preprocessing
INPAINTING = PREPROCESSING._replace(hole_fill="inpaint")
CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
)


def make_layers(device):
    """Return two crops at half coverage, on backgrounds of 0.25 that are 1 inside the hole."""
    alpha = torch.full((2, 1, 8, 4), 0.5, device=device)
    colors = torch.tensor([0.0, 0.25, 3.0], device=device)[:, None, None]
    background_alpha = torch.zeros(2, 1, 16, 16, device=device)
    background_alpha[..., 4:12, 6:10] = 0.01
    background = torch.where(background_alpha > 0, 1.0, 0.25).repeat(1, 3, 1, 1)
    return colors * alpha, alpha, background, background_alpha


@given(st.integers(1, 900), st.integers(1, 900), st.floats(0.9, 1))
def test_crop_transform_round_trips_any_box(height, width, zoom):
    mask = np.pad(np.ones((height, width), np.float32), 3)
    transform = CropTransform.from_mask(mask, PREPROCESSING, zoom)
    crop = transform.to_crop(mask[transform.box])
    assert crop.shape == (128, 64)
    np.testing.assert_allclose(transform.to_box(crop), mask[3:-3, 3:-3], atol=1e-4)


@pytest.mark.parametrize(("max_squeeze", "expected_height"), [(1.0, 61), (1.5, 91)])
def test_wide_box_is_squeezed_up_to_max_squeeze(max_squeeze, expected_height):
    preprocessing = PREPROCESSING._replace(max_squeeze=max_squeeze)
    rows, columns = CropTransform.from_box(np.s_[0:100, 0:100], preprocessing).region
    assert rows.stop - rows.start == expected_height
    assert columns.stop - columns.start == 61


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_foreground_is_unpremultiplied_clipped_and_gamma_encoded(device):
    foreground = build_model_input(*make_layers(device), PREPROCESSING).foreground
    assert foreground[1, :, 0, 0].tolist() == pytest.approx([0, 0.25 ** (1 / 2.2), 1])


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(
    ("preprocessing", "expected_levels"),
    [(PREPROCESSING, [0, 0]), (INPAINTING, [1, 0.25 ** (1 / 2.2)])],
)
def test_hole_is_filled_as_the_config_specifies(device, preprocessing, expected_levels):
    is_clean = torch.tensor([True, False], device=device)
    result = build_model_input(*make_layers(device), preprocessing, is_background_clean=is_clean)
    assert result.hole.sum() == 2 * 8 * 4
    assert result.background[:, 0, 8, 8].tolist() == pytest.approx(expected_levels, abs=0.02)
    assert result.background[:, 0, 0, 0].tolist() == pytest.approx([0.25 ** (1 / 2.2)] * 2)
