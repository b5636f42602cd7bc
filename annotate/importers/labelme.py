"""Ground from the shapes of a LabelMe file."""

import base64
import io
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import shapely
from PIL import Image
from pydantic import ConfigDict, Field, StringConstraints
from shapely.affinity import affine_transform, translate

from annotate.importers.masks import MAX_WIDTH_PX, check_panorama_size
from annotate.polygons import Polygons, combine_polygons, trace_mask
from datagen.geometry.ground import build_polygon, extract_ground_polygons
from shadeforge_core.config import FrozenModel
from shadeforge_core.errors import InvalidFileError, LimitExceededError
from shadeforge_core.imaging.image_io import open_image

logger = logging.getLogger(__name__)

MAX_SHAPE_COUNT = 2000
MAX_VERTEX_COUNT = 100_000
MAX_CROSSING_COUNT = 10_000
EDGE_BATCH_SIZE = 50
MIN_MASK_AREA_PX = 4
MASK_TOLERANCE_PX = 0.75
IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
ZERO_AREA_TYPES = ("point", "points", "line", "linestrip")

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
ShapeType = Annotated[str, StringConstraints(to_lower=True, strip_whitespace=True)]


class LabelMeShape(FrozenModel):
    model_config = ConfigDict(extra="ignore")

    label: str
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: ShapeType | None = None
    """None means "polygon"."""
    mask: str | None = None
    """For the type "mask": a base64 PNG, whose top left pixel is at the first point."""

    @property
    def has_area(self) -> bool:
        if self.shape_type in ("polygon", None):
            return len(self.points) >= 3
        return self.shape_type not in ZERO_AREA_TYPES


class LabelMeFile(FrozenModel):
    """The field names are LabelMe's JSON keys."""

    model_config = ConfigDict(extra="ignore")

    shapes: Annotated[list[LabelMeShape], Field(max_length=MAX_SHAPE_COUNT)]
    imageWidth: int | None = None
    imageHeight: int | None = None
    imagePath: str | None = None
    imageData: str | None = None

    @property
    def image_path(self) -> Path:
        """Relative to the file's directory."""
        return Path((self.imagePath or "").replace("\\", "/"))


def extract_labelme_polygons(document: LabelMeFile, labels: Sequence[str], path: Path) -> Polygons:
    """Return the area that has one of `labels`. As in LabelMe, later shapes cover earlier ones."""
    width, height = _find_image_size(document, path)
    check_panorama_size(path, width, height)
    ground_labels = {label.strip().casefold() for label in labels}
    shapes = [shape for shape in document.shapes if shape.has_area]
    is_ground = np.array(
        [shape.label.strip().casefold() in ground_labels for shape in shapes], bool
    )
    if document.shapes and not is_ground.any():
        actual_labels = ", ".join(sorted({repr(shape.label) for shape in shapes})) or "only lines"
        raise InvalidFileError(
            f"{path} has no area labeled {' or '.join(labels)} (it has {actual_labels}). "
            "Name the labels of ground with `labels`."
        )
    for shape in document.shapes:
        if not shape.has_area and shape.shape_type not in ZERO_AREA_TYPES:
            logger.warning("%s: ignored the polygon %r, which has no area.", path, shape.label)
    _check_complexity(shapes, path)
    geometries = [
        _build_geometry(shape, path, flag) for shape, flag in zip(shapes, is_ground, strict=True)
    ]
    tree = shapely.STRtree(geometries)
    visible_parts = []
    for index in np.flatnonzero(is_ground):
        neighbors = tree.query(tree.geometries[index], "intersects")
        occluders = tree.geometries[neighbors[(neighbors > index) & ~is_ground[neighbors]]]
        visible_parts.append(tree.geometries[index].difference(shapely.union_all(occluders)))
    pixels_to_angles = [360 / width, 0, 0, -180 / height, -180, 90]
    ground = affine_transform(shapely.union_all(visible_parts), pixels_to_angles)
    clipped = ground.intersection(shapely.box(-540, -90, 540, 90))
    return combine_polygons(extract_ground_polygons(clipped))


def _find_image_size(document: LabelMeFile, path: Path) -> tuple[int, int]:
    """Return the recorded size, else that of the image, else the 2:1 size of one recorded side."""
    width, height = document.imageWidth, document.imageHeight
    if width is not None and height is not None:
        return width, height
    if document.imageData:
        with _open_embedded_image(document.imageData, f"{path}: imageData") as image:
            return image.size
    image_path = path.parent / document.image_path
    if image_path.is_file():
        with open_image(image_path, IMAGE_FORMATS, max_side_px=MAX_WIDTH_PX) as image:
            return image.size
    if width is not None:
        return width, width // 2
    if height is not None:
        return 2 * height, height
    raise InvalidFileError(
        f"{path} has neither imageWidth nor imageData, and its image {document.imagePath!r} is "
        "missing. Set imageWidth, or restore the image."
    )


@contextmanager
def _open_embedded_image(encoded: str, source: str) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=IMAGE_FORMATS) as image:
            if max(image.size) > MAX_WIDTH_PX:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise LimitExceededError(f"{source} is over {MAX_WIDTH_PX:,} px a side.") from None
    except (OSError, SyntaxError, ValueError):
        raise InvalidFileError(f"{source} is not a valid base64 image.") from None


def _check_complexity(shapes: Sequence[LabelMeShape], path: Path) -> None:
    """Limit edge crossings: each adds a face, so repairing a small file could take hours."""
    if sum(len(shape.points) for shape in shapes) > MAX_VERTEX_COUNT:
        raise LimitExceededError(
            f"{path} has over {MAX_VERTEX_COUNT:,} vertices. Export a PNG mask instead."
        )
    rings = [shape.points for shape in shapes if len(shape.points) > 2]
    endpoints = [(ring[index - 1], end) for ring in rings for index, end in enumerate(ring)]
    edges = shapely.linestrings(np.reshape(endpoints, (-1, 2, 2)))
    tree, crossing_count = shapely.STRtree(edges), 0.0
    for start in range(0, len(edges), EDGE_BATCH_SIZE):
        crossing_count += tree.query(edges[start : start + EDGE_BATCH_SIZE], "crosses").shape[1] / 2
        if crossing_count > MAX_CROSSING_COUNT:
            raise LimitExceededError(
                f"{path} has edges that cross over {MAX_CROSSING_COUNT:,} times. "
                "Export a PNG mask instead."
            )


def _build_geometry(shape: LabelMeShape, path: Path, is_ground: bool) -> shapely.Geometry:
    points = shape.points
    match shape.shape_type:
        case "polygon" | "oriented_rectangle" | None if len(points) >= 3:
            return build_polygon(points)
        case "rectangle" if len(points) >= 2:
            return shapely.MultiPoint(points).envelope
        case "circle" if len(points) == 2:
            return shapely.Point(points[0]).buffer(math.dist(*points), quad_segs=6)
        case "mask" if shape.mask and points:
            with _open_embedded_image(shape.mask, f"{path}: the mask of {shape.label!r}") as image:
                mask = np.asarray(image.convert("L")) > 0
            outline = trace_mask(mask, MIN_MASK_AREA_PX).simplify(MASK_TOLERANCE_PX)
            return translate(outline, *map(int, points[0]))
        case "mask" if is_ground and not shape.mask:
            raise InvalidFileError(
                f"{path}: the mask {shape.label!r} has no pixels. Draw it again."
            )
        case "mask" if len(points) >= 2:
            logger.warning(
                "%s: the mask %r has no pixels; cutting its bounding box.", path, shape.label
            )
            return shapely.MultiPoint(points).envelope
    raise InvalidFileError(
        f"{path}: {shape.label!r} is a {shape.shape_type} of {len(points)} points, which cannot "
        "be imported. Draw it as a polygon, or export a PNG mask."
    )
