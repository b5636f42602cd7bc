"""Ground polygons as shapely geometry in (azimuth, elevation) degrees."""

from collections.abc import Iterable, Sequence

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely.affinity import translate

from assets_manifest.schema import GroundPolygon, Ring
from shadeforge_core.errors import LimitExceededError

# Resolving a crossing takes about 2 kB, and n corners can make n^2 / 2 crossings.
MAX_CORNER_COUNT = 50_000
MAX_CROSSING_COUNT = 50_000
EDGE_BATCH_SIZE = 64


def build_polygon(outline: ArrayLike, holes: Iterable[ArrayLike] = ()) -> shapely.Geometry:
    """Return the area inside `outline` and outside `holes`. Rings may self-intersect."""
    exterior, *interiors = (
        shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)
        for ring in (outline, *holes)
    )
    return exterior.difference(shapely.union_all(interiors)) if interiors else exterior


def check_ground_complexity(polygons: Sequence[GroundPolygon]) -> None:
    """Raise LimitExceededError if `build_ground_shape` would need too much time or memory."""
    rings = [ring for polygon in polygons for ring in (polygon.outline, *polygon.holes)]
    corner_count = sum(map(len, rings))
    if corner_count > MAX_CORNER_COUNT:
        raise LimitExceededError(
            f"the ground has {corner_count:,} corners, and the limit is {MAX_CORNER_COUNT:,}. "
            "Simplify its outlines."
        )
    if corner_count**2 // 2 <= MAX_CROSSING_COUNT:
        return
    segments = np.concatenate([np.stack([ring, np.roll(ring, 1, 0)], 1) for ring in rings])
    tree = shapely.STRtree(shapely.linestrings(segments))
    # Edges also cross the copies that wrap around the seam.
    offsets_deg = np.arange(0, np.ptp(segments[..., 0]) + 1, 360)
    crossing_count = 0
    for start in range(0, corner_count, EDGE_BATCH_SIZE):
        for offset_deg in offsets_deg:
            batch = segments[start : start + EDGE_BATCH_SIZE]
            edges = shapely.linestrings(np.add(batch, (offset_deg, 0)))
            indices, tree_indices = tree.query(edges, predicate="crosses")
            crossing_count += int(
                len(indices) if offset_deg else np.count_nonzero(tree_indices > start + indices)
            )
        if crossing_count > MAX_CROSSING_COUNT:
            raise LimitExceededError(
                f"the ground's edges cross more than {MAX_CROSSING_COUNT:,} times. List each "
                "outline's corners in order, or draw it again."
            )


def build_ground_shape(polygons: Iterable[GroundPolygon]) -> shapely.Geometry:
    """Return the prepared union of `polygons`, wrapped into azimuths -180..180."""
    polygons = tuple(polygons)
    check_ground_complexity(polygons)
    union = shapely.union_all(
        [build_polygon(polygon.outline, polygon.holes) for polygon in polygons]
    )
    tiled = shapely.union_all([translate(union, offset) for offset in range(-720, 721, 360)])
    # The 1 degree margin keeps the seam in the shape's interior.
    shape = tiled.intersection(shapely.box(-181, -90, 181, 90))
    shapely.prepare(shape)
    return shape


def extract_ground_polygons(shape: shapely.Geometry) -> tuple[GroundPolygon, ...]:
    """Return the parts of `shape` that have an area, rounded to 0.01 degrees."""

    def round_ring(ring: shapely.LinearRing) -> Ring:
        return tuple((round(x, 2), round(y, 2)) for x, y in ring.coords[:-1])

    return tuple(
        GroundPolygon(
            outline=round_ring(part.exterior), holes=tuple(map(round_ring, part.interiors))
        )
        for part in shapely.get_parts(shapely.get_parts(shape))
        if part.area > 0
    )


def is_on_ground(
    shape: shapely.Geometry, azimuth_deg: ArrayLike, elevation_deg: ArrayLike
) -> NDArray[np.bool_]:
    """Test directions against the result of `build_ground_shape`. Azimuths wrap."""
    return shapely.contains_xy(shape, (np.asarray(azimuth_deg) + 180) % 360 - 180, elevation_deg)


def compute_ground_elevation_deg(
    distance_m: ArrayLike, camera_height_m: float
) -> NDArray[np.float64]:
    """Return the elevation of level ground at a horizontal distance of `distance_m`."""
    return -np.degrees(np.arctan2(camera_height_m, np.asarray(distance_m)))
