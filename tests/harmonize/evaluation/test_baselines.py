import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datagen.dataset.tuple_difference import apply_color_oracle
from harmonize.evaluation.baselines import apply_reinhard_transfer

IMAGE = np.random.default_rng(0).random((32, 40, 3), np.float32)
IS_FIGURE = np.zeros((32, 40), bool)
IS_FIGURE[8:24, 10:20] = True
MASK = IS_FIGURE.astype(np.float32)


@given(st.lists(st.floats(0.2, 1.9), min_size=3, max_size=3))
def test_oracle_inverts_any_gain(gain):
    target = IMAGE / 2
    composite = np.where(IS_FIGURE[..., None], target * np.float32(gain), target)
    np.testing.assert_allclose(apply_color_oracle(composite, MASK, target), target, atol=1e-5)


def test_reinhard_gives_the_figure_the_mean_background_color():
    composite = IMAGE / 5 + np.float32([0.5, 0.3, 0.2])
    composite[IS_FIGURE] = composite[IS_FIGURE][:, ::-1]
    figure_color = apply_reinhard_transfer(composite, MASK)[IS_FIGURE].mean(0)
    np.testing.assert_allclose(figure_color, composite[~IS_FIGURE].mean(0), atol=0.02)


def test_reinhard_leaves_the_background_unchanged():
    result = apply_reinhard_transfer(IMAGE, MASK)
    np.testing.assert_array_equal(result[~IS_FIGURE], IMAGE[~IS_FIGURE])
