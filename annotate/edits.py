"""The page's edits, and their three-way merge with the stored annotation.

An edit holds the annotation before and after it, as one window displayed them. Only their
difference is applied. Thus it never reverts another writer's change, and repeating it after a
lost response changes nothing.
"""

from typing import Literal

import shapely

from annotate.errors import WriteConflictError
from annotate.polygons import Polygons, combine_polygons, join_across_seam
from assets_manifest.schema import Ground, GroundPolygon, LightingClass, Ring
from datagen.geometry.ground import build_ground_shape
from shadeforge_core.config import FrozenModel

EMPTY_GROUND = Ground(state="edited")
ROUNDING_TOLERANCE_DEG = 0.02  # vertices are rounded to 0.01 degrees after each operation
MERGE_MARGIN_DEG = 0.05


class Annotation(FrozenModel):
    """The fields of a panorama that the page edits."""

    ground: Ground | None
    lighting: LightingClass


class Outline(FrozenModel):
    """A drawn ring to add to the ground or to cut from it."""

    operation: Literal["add", "cut"]
    ring: Ring


class Draft(Annotation):
    """An annotation with pending outlines, because the page cannot clip polygons itself."""

    outlines: tuple[Outline, ...] = ()

    def apply_outlines(self) -> Annotation:
        ground = self.ground
        for outline in self.outlines:
            ground = ground or EMPTY_GROUND
            drawn = GroundPolygon(outline=outline.ring)
            if outline.operation == "add":
                polygons = combine_polygons([*ground.polygons, drawn])
            else:
                polygons = combine_polygons(ground.polygons, [drawn])
            ground = ground.replace(polygons=polygons)
        return Annotation(ground=ground, lighting=self.lighting)


def merge_annotations(base: Annotation, edited: Annotation, stored: Annotation) -> Annotation:
    """Apply the change from `base` to `edited` to `stored`, or raise WriteConflictError."""
    return Annotation(
        ground=_merge_ground(base.ground, edited.ground, stored.ground),
        lighting=_merge_value("lighting class", base.lighting, edited.lighting, stored.lighting),
    )


def _merge_value[Value](field_name: str, base: Value, edited: Value, stored: Value) -> Value:
    if edited in (base, stored):
        return stored
    if stored == base:
        return edited
    raise WriteConflictError(f"The {field_name} was changed elsewhere, to {stored}.")


def _merge_ground(
    base: Ground | None, edited: Ground | None, stored: Ground | None
) -> Ground | None:
    if edited in (base, stored):
        return stored
    if stored == base:
        return edited
    if edited is None:
        raise WriteConflictError("The ground was changed elsewhere.")
    is_height_edit = base is not None and edited == base.replace(
        camera_height_m=edited.camera_height_m
    )
    base, stored = base or EMPTY_GROUND, stored or EMPTY_GROUND
    camera_height_m = _merge_value(
        "camera height", base.camera_height_m, edited.camera_height_m, stored.camera_height_m
    )
    if is_height_edit:
        return stored.replace(camera_height_m=camera_height_m)
    polygons = _merge_polygons(base.polygons, edited.polygons, stored.polygons)
    # These two states describe the whole ground, so they cannot cover changes that were not seen.
    has_unseen_changes = not _compute_changed_region(edited.polygons, polygons).is_empty
    if edited.state in ("accepted", "proposed") and has_unseen_changes:
        raise WriteConflictError("The ground was changed elsewhere.")
    if edited.state == "proposed" and stored.state not in (base.state, "proposed"):
        raise WriteConflictError(f"The ground was {stored.state} elsewhere.")
    return edited.replace(polygons=polygons, camera_height_m=camera_height_m)


def _merge_polygons(base: Polygons, edited: Polygons, stored: Polygons) -> Polygons:
    """Combine two changes to `base` whose regions do not touch."""
    stored_region = _compute_changed_region(base, stored)
    if stored_region.is_empty:
        return edited
    edited_region = _compute_changed_region(base, edited)
    if not edited_region.intersects(_compute_changed_region(edited, stored)):
        return stored  # it already contains the edit
    inner_region = edited_region.buffer(MERGE_MARGIN_DEG)
    outer_region = inner_region.buffer(MERGE_MARGIN_DEG)
    if outer_region.intersects(stored_region):
        raise WriteConflictError("The same part of the ground was changed elsewhere.")
    # The two parts overlap by the margin, so that rounding leaves no gap between them.
    edited_part = build_ground_shape(edited).intersection(outer_region)
    stored_part = build_ground_shape(stored).difference(inner_region)
    return join_across_seam(edited_part.union(stored_part).simplify(MERGE_MARGIN_DEG))


def _compute_changed_region(first: Polygons, second: Polygons) -> shapely.Geometry:
    """Return the symmetric difference, eroded to remove the slivers that rounding causes."""
    difference = build_ground_shape(first).symmetric_difference(build_ground_shape(second))
    return difference.buffer(-ROUNDING_TOLERANCE_DEG)
