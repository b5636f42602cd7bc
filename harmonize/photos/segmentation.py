"""Selecting a photo's subject: DETR detects the people, and SAM 2.1 segments a box or points.

Both models are Apache-2.0, and are downloaded from Hugging Face on first use. Importing this module
needs no torch, so that a failed download is reported before it is loaded.
"""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from harmonize.config import Device
from harmonize.errors import NoSubjectError, SegmentationWeightsError
from harmonize.photos.config import Selection
from harmonize.photos.photo import Mask
from shadeforge_core.imaging.color import FloatArray, UInt8Image, dequantize
from shadeforge_core.imaging.transforms import resize_image
from shadeforge_core.pretrained.hub import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    WEIGHTS_FILE_NAME,
    PretrainedModel,
    fetch_weights,
)

if TYPE_CHECKING:
    from torch import Tensor

    from harmonize.photos.sam import ImageFeatures
    from shadeforge_core.pretrained.frozen_layers import FrozenLayers

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""


DETECTOR = PretrainedModel(
    "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", 167
)
MASK_MODEL = PretrainedModel(
    "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5", 156
)


class Resolution(NamedTuple):
    """The input sizes of the two models, which determine the cost."""

    detector_px: int
    """The square root of the detector's pixel count."""
    mask_px: int
    """The side of SAM's square input, a multiple of 32."""


FULL_RESOLUTION = Resolution(512, 768)
"""SAM was trained at 1024 px, which takes twice as long and adds under 0.01 of IoU."""
DRAFT_RESOLUTION = Resolution(288, 384)
"""For training masks of many photos."""

PERSON_CLASS_INDEX = 1
MIN_PERSON_SCORE = 0.7
CROP_MARGIN_FRACTION = 0.15
"""Of a box's longer side: the context that SAM sees around it."""
MIN_COMPONENT_FRACTION = 0.01
"""Islands below this fraction of the mask's area are removed."""
MIN_HOLE_FRACTION = 0.001


class Detection(NamedTuple):
    box: Box
    score: float


class ImageEmbedding(NamedTuple):
    """SAM's features of a region of an image. Each further selection in it is cheap."""

    features: "ImageFeatures"
    region: tuple[int, int, int, int]
    """Left, top, right and bottom."""
    image_shape: tuple[int, int]


class PersonMask(NamedTuple):
    mask: Mask
    """0 or 255, of the image's size."""
    people: list[Detection]
    """All detections. The first is the masked person."""
    predicted_iou: float
    """SAM's own estimate of the mask's quality."""


class Segmenter:
    """Takes sRGB images of shape (h, w, 3). Each model is loaded when it is first needed.

    Args:
        weights_directory: Holds the two models in subdirectories named like their repositories.
            By default they come from the Hugging Face cache, or are downloaded into it.
    """

    def __init__(
        self,
        weights_directory: Path | None = None,
        device: Device = "auto",
        resolution: Resolution = FULL_RESOLUTION,
    ) -> None:
        self.weights_directory, self.device, self.resolution = weights_directory, device, resolution

    def detect_people(self, image: UInt8Image) -> list[Detection]:
        """Return the people in `image`, the most prominent first."""
        height, width = image.shape[:2]
        scale = self.resolution.detector_px / np.sqrt(height * width)
        input_width, input_height = np.clip(
            np.rint(scale * np.array([width, height])), 32, 2048
        ).astype(int)
        layers = self._detector_layers
        from harmonize.photos.detr import detect_objects

        pixels = self._normalize_image(image, input_width, input_height)
        logits, shapes = detect_objects(layers, pixels)
        scores = logits.softmax(-1)[:, PERSON_CLASS_INDEX].cpu().numpy()
        centers, sizes = np.split(shapes.cpu().numpy(), 2, axis=1)
        boxes = np.hstack([centers - sizes / 2, centers + sizes / 2]).clip(0, 1)
        prominence = scores**4 * sizes.prod(1) * (1 - np.abs(centers[:, 0] - 0.5))
        return [
            Detection(tuple((boxes[index] * ([width, height] * 2)).tolist()), float(scores[index]))
            for index in np.argsort(-prominence)
            if scores[index] >= MIN_PERSON_SCORE
        ]

    def embed_image(self, image: UInt8Image, box: Box | None = None) -> ImageEmbedding:
        """Encode the surroundings of `box`, or else the whole image."""
        height, width = image.shape[:2]
        left, top, right, bottom = 0, 0, width, height
        if box is not None:
            margin = CROP_MARGIN_FRACTION * max(box[2] - box[0], box[3] - box[1]) + 1
            expanded = np.add(box, margin * np.array([-1, -1, 1, 1]))
            left, top, right, bottom = expanded.clip(0, [width, height] * 2).astype(int).tolist()
        side_px, layers = self.resolution.mask_px, self._mask_layers
        from harmonize.photos.sam import encode_image

        pixels = self._normalize_image(image[top:bottom, left:right], side_px, side_px)
        features = encode_image(layers, pixels)
        return ImageEmbedding(features, (left, top, right, bottom), (height, width))

    def predict_mask(self, embedding: ImageEmbedding, selection: Selection) -> tuple[Mask, float]:
        """Return the binary mask of `selection`, and SAM's estimate of its IoU."""
        return max(self.predict_masks(embedding, selection), key=lambda candidate: candidate[1])

    def predict_masks(
        self, embedding: ImageEmbedding, selection: Selection
    ) -> list[tuple[Mask, float]]:
        """Return candidates like `predict_mask`: one for a box, and three for ambiguous points."""
        left, top, right, bottom = embedding.region
        candidates = []
        for logits, predicted_iou in zip(*self._decode_logits(embedding, selection), strict=True):
            resized = cv2.resize(_remove_small_components(logits), (right - left, bottom - top))
            mask = np.zeros(embedding.image_shape, np.uint8)
            mask[top:bottom, left:right] = (resized > 0).view(np.uint8) * np.uint8(255)
            candidates.append((mask, float(predicted_iou)))
        return candidates

    def segment_person(self, image: UInt8Image) -> PersonMask:
        """Return the mask of the most prominent person. Raise NoSubjectError if there is none."""
        if not (people := self.detect_people(image)):
            raise NoSubjectError("No person was detected. Select the subject by `point` or `box`.")
        embedding = self.embed_image(image, people[0].box)
        mask, predicted_iou = self.predict_mask(embedding, Selection(box=people[0].box))
        return PersonMask(mask, people, predicted_iou)

    def _decode_logits(
        self, embedding: ImageEmbedding, selection: Selection
    ) -> tuple[FloatArray, FloatArray]:
        from harmonize.photos.sam import decode_masks

        origin, end = np.reshape(embedding.region, (2, 2))

        def convert_points(points: ArrayLike) -> "Tensor":
            fractions = (np.reshape(points, (-1, 2)) - origin) / (end - origin)
            return self._create_tensor(fractions * self.resolution.mask_px)

        points, corners = convert_points(selection.points), convert_points(selection.box or ())
        logits, ious = decode_masks(self._mask_layers, embedding.features, points, corners)
        return logits.cpu().numpy(), ious.cpu().numpy()

    @cached_property
    def _detector_layers(self) -> "FrozenLayers":
        return self._load_layers(DETECTOR)

    @cached_property
    def _mask_layers(self) -> "FrozenLayers":
        return self._load_layers(MASK_MODEL)

    def _load_layers(self, model: PretrainedModel) -> "FrozenLayers":
        path = locate_weights(model, self.weights_directory)
        from safetensors import SafetensorError

        from harmonize.devices import select_device
        from shadeforge_core.pretrained.frozen_layers import FrozenLayers

        try:
            return FrozenLayers.load(path, select_device(self.device))
        except SafetensorError as error:
            raise SegmentationWeightsError(
                f"{path} does not hold valid weights of {model.repository}. "
                "Delete it, and download the model again."
            ) from error

    def _normalize_image(self, image: UInt8Image, width: int, height: int) -> "Tensor":
        values = (dequantize(resize_image(image, width, height)) - IMAGENET_MEAN) / IMAGENET_STD
        return self._create_tensor(values).permute(2, 0, 1)[None]

    def _create_tensor(self, values: ArrayLike) -> "Tensor":
        import torch

        from harmonize.devices import select_device

        return torch.as_tensor(values, dtype=torch.float32, device=select_device(self.device))


def locate_weights(model: PretrainedModel, weights_directory: Path | None = None) -> Path:
    """Return the file of `model`, downloading it if needed. A cache hit makes no request."""
    if weights_directory is not None:
        path = weights_directory / model.repository.split("/")[1] / WEIGHTS_FILE_NAME
        if not path.is_file():
            raise SegmentationWeightsError(
                f"{path} does not exist. Copy it from {model.repository}."
            )
        return path

    advice = (
        "Connect to the internet once, or copy the Hugging Face cache (HF_HOME) from a machine "
        "that has the model."
    )
    return fetch_weights(model, SegmentationWeightsError, advice)


def _remove_small_components(logits: FloatArray) -> FloatArray:
    """Negate the logits of small islands and holes, which are SAM's typical artifacts."""
    area = np.count_nonzero(logits > 0)
    for sign, min_fraction in ((1, MIN_COMPONENT_FRACTION), (-1, MIN_HOLE_FRACTION)):
        _, labels, stats, _ = cv2.connectedComponentsWithStats((sign * logits > 0).view(np.uint8))
        is_small = stats[:, cv2.CC_STAT_AREA] < min_fraction * area
        is_small[0] = False
        logits = np.where(is_small[labels.astype(np.intp)], -logits, logits)
    return logits
