"""From a photo and a selection of points or a box to the subject's soft mask."""

from functools import cached_property

import cv2
import numpy as np
from cachetools import LRUCache

from harmonize.errors import NoSubjectError
from harmonize.photos.config import Point, Selection
from harmonize.photos.matting import refine_mask
from harmonize.photos.photo import Mask, Photo, create_srgb_preview
from harmonize.photos.segmentation import Box, Detection, ImageEmbedding, Segmenter
from shadeforge_core.errors import InvalidArgumentError
from shadeforge_core.imaging.transforms import get_bounding_box

WORKING_PIXEL_COUNT = 2_000_000
MAX_CLICKED_PERSON_COUNT = 2
"""Of the detections whose boxes contain a point, this many are segmented to test it."""
SCORE_TOLERANCE = 0.1
"""A point selects the largest of SAM's candidates whose score is this close to the best."""
MAX_OBJECT_FRACTION = 0.8
MAX_CACHED_PROMPT_COUNT = 32
MAX_ZOOM_SIDE_FRACTION = 0.55
"""A subject below this fraction of the photo's longer side is segmented again in a crop."""
MIN_ZOOM_IOU = 0.7
"""Below this agreement, the crop's mask is of another object and is discarded."""
ZOOM_BAND_FRACTION = 0.012
"""Of the photo's longer side: how far the second segmentation may move the edge."""


def check_selection(selection: Selection, photo: Photo) -> None:
    """Raise InvalidArgumentError unless the points and part of the box lie inside `photo`."""
    width, height = photo.size
    suffix = f"{photo.name}, which is {width}x{height}."
    for x, y in selection.points + selection.excluded_points:
        if not (0 <= x < width and 0 <= y < height):
            raise InvalidArgumentError(f"`point` {x:g} {y:g} lies outside {suffix}")
    if selection.box is not None:
        left, top, right, bottom = selection.box
        if not (left < right and top < bottom):
            raise InvalidArgumentError("`box` is empty, expected left < right and top < bottom.")
        if not (left < width and top < height and right > 0 and bottom > 0):
            raise InvalidArgumentError(f"`box` lies outside {suffix}")


class SubjectSelector:
    """Segments one photo. The photo is encoded once, so each further selection is fast.

    It is not thread-safe. Coordinates are those of `photo`.
    """

    def __init__(self, segmenter: Segmenter, photo: Photo) -> None:
        self._segmenter, self._photo = segmenter, photo
        self._image = create_srgb_preview(photo, WORKING_PIXEL_COUNT).pixels
        self._scale = np.divide(self._image.shape[1::-1], photo.size)
        self._candidates = LRUCache[Selection, list[tuple[Mask, float]]](MAX_CACHED_PROMPT_COUNT)

    def select_main_person(self) -> Selection:
        if not self._people:
            raise NoSubjectError(
                f"No person was detected in {self._photo.name}. "
                "Select the subject by `point` or `box`."
            )
        return Selection(box=tuple(np.divide(self._people[0].box, np.tile(self._scale, 2))))

    def prepare(self) -> None:
        """Run the slow steps now, so that the first selection is as fast as the others."""
        _ = self._people, self._embedding

    def predict_mask(self, selection: Selection) -> Mask:
        """Return a binary mask at the working size. An empty `selection` is the main person.

        The box selects one object, which the points inside it help to identify. Any other point
        adds the person or object under it, and an excluded point removes the part under it.
        """
        check_selection(selection, self._photo)
        if selection.box is None and not selection.points:
            selection = selection.replace(box=self.select_main_person().box)
        points = [tuple(self._scale * point) for point in selection.points]
        mask = np.zeros(self._image.shape[:2], np.uint8)
        if selection.box is not None:
            limits = np.tile(self._photo.size, 2)
            box = tuple(np.clip(selection.box, 0, limits) * np.tile(self._scale, 2))
            inner_points = tuple(point for point in points if _is_in_box(point, box))
            mask |= self._get_candidates(Selection(box=box, points=inner_points))[0][0]
        for point in points:
            if not _is_in_mask(point, mask):
                mask |= self._find_object(point)
        for point in selection.excluded_points:
            mask &= ~self._find_part(tuple(self._scale * point), mask)
        return mask

    def compute_coverage(self, selection: Selection) -> Mask:
        """Return the soft mask of `selection`, at the size of the photo."""
        mask = self.predict_mask(selection)
        if not mask.any():
            raise NoSubjectError(
                f"The selection covers nothing in {self._photo.name}. Change `point` or `box`."
            )
        return refine_mask(self._photo.pixels, self._refine_in_crop(mask))

    @cached_property
    def _people(self) -> list[Detection]:
        return self._segmenter.detect_people(self._image)

    @cached_property
    def _embedding(self) -> ImageEmbedding:
        return self._segmenter.embed_image(self._image)

    def _get_candidates(self, prompt: Selection) -> list[tuple[Mask, float]]:
        if prompt not in self._candidates:
            self._candidates[prompt] = self._segmenter.predict_masks(self._embedding, prompt)
        return self._candidates[prompt]

    def _find_object(self, point: Point) -> Mask:
        """Return the whole person at `point`, not their shirt, or else the object there."""
        boxes = [person.box for person in self._people if _is_in_box(point, person.box)]
        for box in boxes[:MAX_CLICKED_PERSON_COUNT]:
            if _is_in_mask(point, mask := self._get_candidates(Selection(box=box))[0][0]):
                return mask
        candidates = self._get_candidates(Selection(points=(point,)))
        candidates = [
            (mask, score)
            for mask, score in candidates
            if cv2.countNonZero(mask) < MAX_OBJECT_FRACTION * mask.size
        ] or candidates
        min_score = max(score for _, score in candidates) - SCORE_TOLERANCE
        return max((mask for mask, score in candidates if score >= min_score), key=cv2.countNonZero)

    def _find_part(self, point: Point, subject: Mask) -> Mask:
        """Return the best candidate at `point` that leaves most of `subject`, or the smallest."""
        candidates = self._get_candidates(Selection(points=(point,)))
        max_overlap = cv2.countNonZero(subject) / 2
        parts = [item for item in candidates if cv2.countNonZero(item[0] & subject) < max_overlap]
        if parts:
            return max(parts, key=lambda item: item[1])[0]
        return min((mask for mask, _ in candidates), key=cv2.countNonZero)

    def _refine_in_crop(self, mask: Mask) -> Mask:
        """Redraw the edge of a small subject, for which the whole photo's features are coarse."""
        rows, columns = get_bounding_box(mask)
        side_px = max(mask.shape)
        if max(mask[rows, columns].shape) > MAX_ZOOM_SIDE_FRACTION * side_px:
            return mask
        box = (columns.start, rows.start, columns.stop, rows.stop)
        embedding = self._segmenter.embed_image(self._image, box)
        zoomed = self._segmenter.predict_mask(embedding, Selection(box=box))[0]
        if cv2.countNonZero(zoomed & mask) < MIN_ZOOM_IOU * cv2.countNonZero(zoomed | mask):
            return mask
        kernel = np.ones((2 * round(ZOOM_BAND_FRACTION * side_px) + 1,) * 2)
        return np.clip(zoomed, cv2.erode(mask, kernel), cv2.dilate(mask, kernel), dtype=np.uint8)


def _is_in_box(point: Point, box: Box) -> bool:
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def _is_in_mask(point: Point, mask: Mask) -> bool:
    return bool(mask[int(point[1]), int(point[0])])
