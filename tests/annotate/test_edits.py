"""The three-way merge, against set arithmetic on boxes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotate.edits import Annotation, Draft, Outline, merge_annotations
from annotate.errors import WriteConflictError
from assets_manifest.schema import Ground, GroundPolygon
from datagen.geometry.equirect import compute_pixel_angles
from datagen.geometry.ground import build_ground_shape, is_on_ground
from tests.support.annotation import make_box

AZIMUTH, ELEVATION = compute_pixel_angles(180)
# Slanted edges, so that intersections are rounded.
BASE_POLYGON = GroundPolygon(
    outline=((100.13, -3.7), (263.9, -21.1), (250.3, -61.9), (91.7, -48.3))
)
BASE = Annotation(ground=Ground(state="proposed", polygons=(BASE_POLYGON,)), lighting="cloudy")
OUTLINES = st.builds(
    lambda operation, left, width, top, height: Outline(
        operation=operation,
        ring=make_box(2 * left, 2 * (left + width), 2 * top, 2 * (top - height)),
    ),
    st.sampled_from(["add", "cut"]),
    st.integers(40, 130),
    st.integers(1, 20),
    st.integers(-25, 0),
    st.integers(1, 12),
)


def apply_outlines(annotation, *outlines):
    ground = annotation.ground.replace(state="edited")
    return Draft(ground=ground, lighting=annotation.lighting, outlines=outlines).apply_outlines()


def replace_ground_fields(annotation, **fields):
    return annotation.replace(ground=annotation.ground.replace(**fields))


def rasterize_ground(annotation):
    return is_on_ground(build_ground_shape(annotation.ground.polygons), AZIMUTH, ELEVATION)


CUT = apply_outlines(BASE, Outline(operation="cut", ring=make_box(170, 190, -25, -35)))
ACCEPTED = replace_ground_fields(BASE, state="accepted")


@given(OUTLINES, OUTLINES)
def test_merge_applies_both_changes_or_reports_adjacent_ones(own, other):
    edited, stored = apply_outlines(BASE, own), apply_outlines(BASE, other)
    try:
        merged = merge_annotations(BASE, edited, stored)
    except WriteConflictError:
        own_box, other_box = (
            build_ground_shape([GroundPolygon(outline=outline.ring)]) for outline in (own, other)
        )
        assert own_box.intersects(other_box)
        return
    base_mask, edited_mask, stored_mask = map(rasterize_ground, (BASE, edited, stored))
    expected = base_mask ^ ((base_mask ^ edited_mask) | (base_mask ^ stored_mask))
    assert (rasterize_ground(merged) != expected).sum() <= 1  # a sample on a rounded edge
    assert merge_annotations(BASE, edited, merged) == merged


def test_merge_adds_no_vertices_to_shared_edge():
    first, second = (Outline(operation="cut", ring=make_box(x, x + 10, 0, -25)) for x in (120, 200))
    merged = merge_annotations(BASE, apply_outlines(BASE, first), apply_outlines(BASE, second))
    assert [len(polygon.outline) for polygon in merged.ground.polygons] == [12]


def test_height_and_lighting_merge_with_review():
    edited = replace_ground_fields(BASE, camera_height_m=2).replace(lighting="night")
    expected = replace_ground_fields(edited, state="accepted")
    assert merge_annotations(BASE, edited, ACCEPTED) == expected


@pytest.mark.parametrize(
    ("edited", "stored"),
    [
        pytest.param(ACCEPTED, CUT, id="accept unseen edit"),
        pytest.param(replace_ground_fields(ACCEPTED, polygons=()), CUT, id="clear unseen edit"),
        pytest.param(replace_ground_fields(CUT, state="proposed"), ACCEPTED, id="propose"),
        pytest.param(BASE.replace(ground=None), CUT, id="delete unseen edit"),
        pytest.param(BASE.replace(lighting="night"), BASE.replace(lighting="sunny"), id="lighting"),
    ],
)
def test_edit_that_would_override_unseen_change_conflicts(edited, stored):
    with pytest.raises(WriteConflictError):
        merge_annotations(BASE, edited, stored)
