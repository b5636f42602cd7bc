"""Ground polygons across the seam, against plain arithmetic on boxes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotate.polygons import combine_polygons, trace_panorama_mask
from assets_manifest.schema import Ground, GroundPolygon
from datagen.geometry.equirect import compute_pixel_angles
from datagen.geometry.ground import build_ground_shape, is_on_ground
from shadeforge_core.errors import UnsupportedFormatError

AZIMUTH, ELEVATION = compute_pixel_angles(360)
# Left, width, bottom and height, in steps of 10 degrees.
BOXES = st.lists(
    st.tuples(st.integers(-36, 18), st.integers(1, 40), st.integers(-8, -1), st.integers(1, 6)),
    max_size=4,
)


def make_box_polygons(boxes):
    return [
        GroundPolygon(outline=((x, y), (x + w, y), (x + w, y + h), (x, y + h)))
        for x, w, y, h in 10 * np.array(boxes, int)
    ]


def rasterize_boxes(boxes):
    mask = np.zeros((180, 360), bool)
    for x, w, y, h in 10 * np.array(boxes, int):
        mask |= ((AZIMUTH - x) % 360 < w) & (y < ELEVATION) & (y + h > ELEVATION)
    return mask


def rasterize_polygons(polygons, azimuth_offset=0):
    return is_on_ground(build_ground_shape(polygons), AZIMUTH + azimuth_offset, ELEVATION)


@given(BOXES, st.sampled_from([-720, 0, 360]))
def test_ground_is_periodic_in_azimuth(boxes, azimuth_offset):
    assert (
        rasterize_polygons(make_box_polygons(boxes), azimuth_offset) == rasterize_boxes(boxes)
    ).all()


@given(BOXES, BOXES)
def test_combine_matches_boolean_masks(added, subtracted):
    combined = combine_polygons(make_box_polygons(added), make_box_polygons(subtracted))
    assert (
        rasterize_polygons(combined) == rasterize_boxes(added) & ~rasterize_boxes(subtracted)
    ).all()
    stored = Ground(state="edited", polygons=combined)
    assert Ground.model_validate_json(stored.model_dump_json()) == stored


@given(BOXES, BOXES)
def test_traced_polygons_reproduce_mask(added, subtracted):
    mask = rasterize_boxes(added) & ~rasterize_boxes(subtracted)
    traced = rasterize_polygons(
        trace_panorama_mask(mask, top_deg=90, tolerance_deg=0.1, min_area_deg2=1)
    )
    max_error_px = 4 * (len(added) + len(subtracted)) ** 2
    assert (traced != mask).sum() <= max_error_px


def test_polygons_that_meet_at_seam_are_joined():
    (polygon,) = combine_polygons(make_box_polygons([(16, 2, -3, 2), (-18, 3, -3, 2)]))
    assert sorted(polygon.outline) == [(160, -30), (160, -10), (210, -30), (210, -10)]
    assert is_on_ground(build_ground_shape([polygon]), [180, -180], -20).all()


def test_self_intersecting_outline_keeps_both_loops():
    bowtie = GroundPolygon(outline=((0, 0), (40, -20), (40, 0), (0, -20)))
    assert is_on_ground(build_ground_shape([bowtie]), [5, 35, 20], [-10, -10, -2]).tolist() == [
        1,
        1,
        0,
    ]


def test_hole_outside_outline_adds_no_ground():
    square, distant = (
        polygon.outline for polygon in make_box_polygons([(0, 2, -3, 2), (5, 1, -3, 1)])
    )
    assert (
        rasterize_polygons([GroundPolygon(outline=square, holes=(distant,))])
        == rasterize_boxes([(0, 2, -3, 2)])
    ).all()


def test_newer_ground_format_is_rejected(tmp_path):
    (path := tmp_path / "yard.json").write_text('{"format": 2, "state": "accepted"}')
    with pytest.raises(UnsupportedFormatError, match="Upgrade"):
        Ground.load(path)
