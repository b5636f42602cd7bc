"""`shadeforge.metrics` on arrays, which it processes in strips."""

import numpy as np
import pytest

from harmonize.preprocessing import to_tensor
from shadeforge import metrics


@pytest.mark.parametrize("name", metrics.__all__)
def test_strips_give_score_of_whole_tensor(name, monkeypatch):
    monkeypatch.setattr(metrics, "STRIP_PIXEL_COUNT", 1)
    image, noise = np.random.default_rng(0).random((2, 200, 90, 3), np.float32)
    target = image + noise * np.linspace(0, 1, 200, dtype=np.float32)[:, None, None]
    mask = np.zeros((200, 90), np.float32)
    mask[30:161, 20:] = noise[30:161, 20:, 0]
    compute_score = getattr(metrics, name)
    expected = compute_score(*(to_tensor(array)[None] for array in (image, target, mask)))
    assert compute_score(image, target, mask) == pytest.approx(float(expected), rel=1e-5)
