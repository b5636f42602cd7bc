import numpy as np
import pytest

from datagen.dataset.tuple_difference import decompose_error


@pytest.mark.parametrize(
    ("gain", "component"),
    [
        (0.6, "brightness"),
        (np.array([1.2, 1.0, 0.8]), "color"),
        (np.linspace(0.7, 1.3, 40)[:, None], "shading"),
    ],
)
def test_gain_is_attributed_to_its_component(gain, component):
    composite = np.random.default_rng(0).uniform(0.3, 0.7, (60, 40, 3)).astype(np.float32)
    target = (composite * gain).astype(np.float32)
    errors = decompose_error(composite, target, np.ones((60, 40), np.float32))
    assert sum(errors) == pytest.approx(np.square(composite - target).mean(), rel=1e-3)
    assert getattr(errors, component) > 0.99 * sum(errors)
