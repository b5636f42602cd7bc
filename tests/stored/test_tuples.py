"""Test tuples are frozen: they must match those that format 1 composed."""

import numpy as np
import pytest

from datagen.dataset.reader import open_dataset
from shadeforge_core.imaging.color import to_display

MIN_PSNR_DB = 60  # the golden arrays are half floats, which limits it to about 75 dB


@pytest.fixture(scope="module", params=[("turned", "target"), ("free", "layer")], ids=str)
def actual_and_expected(request, stored_directory):
    placement, shadow = request.param
    dataset = open_dataset(stored_directory / "tuples/dataset")
    view_config = dataset.metadata.view_config._replace(placement=placement)
    tuples = dataset.tuples("test", seed=3, shadow=shadow, view_config=view_config)
    samples = [tuples[0], tuples.draw(len(tuples) + 1)]
    actual = dict(zip(samples[0]._fields, map(np.stack, zip(*samples, strict=True)), strict=True))
    with np.load(stored_directory / f"tuples/{placement}.npz") as expected:
        return actual, dict(expected)


def assert_images_match(actual, expected):
    assert np.mean(np.square(actual - expected, dtype=np.float64)) < 10 ** (-MIN_PSNR_DB / 10)


@pytest.mark.parametrize("field", ["composite", "target", "background", "mask", "albedo", "shadow"])
def test_bounded_layer_matches_golden(actual_and_expected, field):
    actual, expected = actual_and_expected
    assert_images_match(actual[field], expected[field])


@pytest.mark.parametrize("field", ["shading", "source_shading", "backdrop", "illumination"])
def test_hdr_layer_matches_golden(actual_and_expected, field):
    actual, expected = (layers[field].astype(np.float32) for layers in actual_and_expected)
    assert_images_match(to_display(actual / 4), to_display(expected / 4))


@pytest.mark.parametrize("field", ["model", "panorama", "lighting", "name"])
def test_label_matches_golden(actual_and_expected, field):
    actual, expected = actual_and_expected
    assert actual[field].tolist() == expected[field].tolist()


@pytest.mark.parametrize("field", ["foot_azimuth_deg", "foot_elevation_deg"])
def test_foot_position_matches_golden(actual_and_expected, field):
    actual, expected = actual_and_expected
    assert actual[field] == pytest.approx(expected[field])
