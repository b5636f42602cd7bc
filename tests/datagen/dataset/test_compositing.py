import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datagen.dataset.compositing import OutputGrid, compose_layers, stack_layers
from datagen.dataset.sampler import RenderRef, TupleSpec
from datagen.geometry.camera import Camera, RenderCamera
from datagen.geometry.placement import Placement

FRAME_SIZE = (160, 120)
MASK = np.pad(np.ones((40, 20), np.float32), 12)
BACKDROP = np.random.default_rng(0).random((120, 160, 3), np.float32)
FULL_FRAME = OutputGrid.from_frame_box(np.s_[0:120, 0:160])


def make_spec(scale, left, top):
    render_camera = RenderCamera(
        distance_m=5, focal_px=100, width_px=44, height_px=64, axis_px=(0, 0), corner_px=(0, 0)
    )
    homography = np.array([[scale, 0, left], [0, scale, top], [0, 0, 1.0]])
    placement = Placement(Camera(*FRAME_SIZE, 60), homography, 0, 0, np.eye(3))
    return TupleSpec(0, "", RenderRef(0, 0), RenderRef(0, 1), 0, 0, render_camera, placement)


def compose_mask(spec, grid=FULL_FRAME):
    return compose_layers(stack_layers([{"mask": MASK}], [BACKDROP]), [spec], grid).mask[0, 0]


@given(st.floats(0.7, 1.5), st.floats(5, 40), st.floats(5, 20))
def test_mask_area_scales_with_placement(scale, left, top):
    assert compose_mask(make_spec(scale, left, top)).sum() == pytest.approx(
        800 * scale**2, rel=0.03
    )


@given(st.floats(0.7, 1.5), st.floats(5, 40))
def test_mask_centroid_follows_placement(scale, left):
    weights = compose_mask(make_spec(scale, left, 10)).sum(axis=0)
    centroid = np.average(np.arange(160) + 0.5, weights=weights)
    assert centroid == pytest.approx(left + 22 * scale, abs=0.15)


def test_full_frame_grid_reproduces_backdrop():
    layers = stack_layers([{"mask": MASK}], [BACKDROP])
    backdrop = compose_layers(layers, [make_spec(1, 0, 0)], FULL_FRAME).backdrop
    np.testing.assert_array_equal(backdrop[0].transpose(1, 2, 0), BACKDROP)


def test_reversed_box_mirrors_output():
    spec, grid = make_spec(1.2, 7, 9), OutputGrid(np.array([[160.0, 0, 0, 120]]), FRAME_SIZE)
    np.testing.assert_allclose(compose_mask(spec, grid), compose_mask(spec)[:, ::-1], atol=1e-4)


def test_offsets_displace_samples_in_output_pixels():
    spec, boxes = make_spec(1, 40, 20), FULL_FRAME.boxes
    offsets = np.zeros((1, 2, 60, 80), np.float32)
    offsets[:, 0] = 3
    expected = np.roll(compose_mask(spec, OutputGrid(boxes, (80, 60))), -3, axis=1)
    np.testing.assert_allclose(compose_mask(spec, OutputGrid(boxes, (80, 60), offsets)), expected)


def test_figure_is_cut_at_frame_edge():
    grid = OutputGrid(np.array([[-40.0, 0, 120, 120]]), FRAME_SIZE)
    assert compose_mask(make_spec(1, -22, 10), grid).sum() == pytest.approx(400)


def test_batch_accepts_layers_of_different_resolutions():
    layers = stack_layers([{"mask": MASK}, {"mask": MASK[::2, ::2]}], [BACKDROP] * 2)
    grid = OutputGrid(FULL_FRAME.boxes.repeat(2, 0), FRAME_SIZE)
    masks = compose_layers(layers, [make_spec(0.5, 10, 10)] * 2, grid).mask
    np.testing.assert_allclose(masks[0], masks[1], atol=1e-5)
