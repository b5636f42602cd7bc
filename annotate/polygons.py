"""Boolean operations on ground polygons across the seam, and tracing masks into polygons."""

from collections.abc import Iterable

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import affine_transform, translate

from annotate.errors import TooManyContoursError
from assets_manifest.schema import GroundPolygon
from datagen.geometry.ground import build_ground_shape, extract_ground_polygons

Polygons = tuple[GroundPolygon, ...]

MAX_CONTOUR_COUNT = 1000


def combine_polygons(
    added: Iterable[GroundPolygon], subtracted: Iterable[GroundPolygon] = ()
) -> Polygons:
    """Return the union of `added` minus the union of `subtracted`, as disjoint polygons."""
    return join_across_seam(build_ground_shape(added).difference(build_ground_shape(subtracted)))


def join_across_seam(shape: shapely.Geometry) -> Polygons:
    """Clip `shape` to azimuths -180..180, and join the parts that meet at the seam."""
    clipped = shape.intersection(shapely.box(-180, -90, 180, 90))
    parts = [part for part in shapely.get_parts(shapely.get_parts(clipped)) if part.area > 0]
    if not parts:
        return ()
    tiled = shapely.get_parts(
        shapely.union_all([translate(part, offset) for part in parts for offset in (0, 360)])
    )
    left, _, right, _ = shapely.bounds(tiled).T
    # Each region has one complete copy that starts in the first period, unless it spans 360°.
    joined = tiled[(left > -180) & (left <= 180) & (right < 540)]
    if not np.isclose(shapely.area(joined).sum(), shapely.area(parts).sum()):
        joined = parts
    # Simplification removes the collinear vertices at the seam.
    return extract_ground_polygons(shapely.MultiPolygon(list(joined)).simplify(0.005))


def trace_mask(mask: NDArray[np.bool_], min_area_px: float) -> shapely.Geometry:
    """Return the outline of `mask` in pixel coordinates, without the smaller regions and holes."""
    contours, hierarchy = cv2.findContours(
        mask.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    rings: dict[int, list[NDArray]] = {}
    for index, contour in enumerate(contours):
        if len(contour) >= 3 and cv2.contourArea(contour) >= min_area_px:
            parent_index = int(hierarchy[0, index, 3])
            exterior_index = index if parent_index < 0 else parent_index
            # OpenCV lists an exterior before its holes.
            rings.setdefault(exterior_index, []).append(contour[:, 0] + 0.5)
    if sum(map(len, rings.values())) > MAX_CONTOUR_COUNT:
        raise TooManyContoursError(
            f"The mask has over {MAX_CONTOUR_COUNT:,} regions and holes. Smooth it."
        )
    regions = shapely.make_valid(
        [shapely.Polygon(exterior, holes) for exterior, *holes in rings.values()]
    )
    # Contours pass through the centers of the boundary pixels, half a pixel inside the edge.
    return shapely.union_all(shapely.buffer(regions, 0.5, join_style="mitre", mitre_limit=1.5))


def trace_panorama_mask(
    mask: NDArray[np.bool_], *, top_deg: float, tolerance_deg: float, min_area_deg2: float
) -> Polygons:
    """Outline a mask of square pixels that spans all azimuths and starts at `top_deg`."""
    height, width = mask.shape
    pixel_deg = 360 / width
    # Starting at an empty column keeps a region that crosses the seam connected.
    first_column = int(np.argmin(mask.any(axis=0)))
    margin = width // 16
    padded = np.pad(np.roll(mask, -first_column, axis=1), ((0, 0), (margin, margin)), mode="wrap")
    shape = trace_mask(padded, min_area_deg2 / pixel_deg**2).simplify(tolerance_deg / pixel_deg)
    shape = shape.intersection(shapely.box(margin, 0, margin + width, height))
    left_deg = (first_column - margin) * pixel_deg - 180
    pixels_to_angles = [pixel_deg, 0, 0, -pixel_deg, left_deg, top_deg]
    return extract_ground_polygons(affine_transform(shape, pixels_to_angles))
