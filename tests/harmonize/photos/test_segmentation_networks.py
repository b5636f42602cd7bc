"""DETR and SAM, against their implementations in transformers."""

import pytest
import torch

from harmonize.photos.detr import detect_objects
from harmonize.photos.sam import decode_masks, encode_image
from harmonize.photos.segmentation import DETECTOR, MASK_MODEL, locate_weights
from shadeforge_core.pretrained.frozen_layers import FrozenLayers
from tests.support.person_photos import make_person_photo, require_segmentation_models

SIDE_PX = 256
BOX, POINTS = [40.0, 20.0, 200.0, 240.0], [[100.0, 120.0], [130.0, 60.0]]


@pytest.fixture(scope="module")
def image():
    require_segmentation_models()
    pixels = torch.tensor(make_person_photo()[0]).permute(2, 0, 1)[None] / 64 - 2
    return torch.nn.functional.interpolate(pixels, (SIDE_PX, SIDE_PX))


def load_reference(class_name, model):
    model_type = getattr(pytest.importorskip("transformers"), class_name)
    reference = model_type.from_pretrained(model.repository, revision=model.revision)
    return reference.requires_grad_(False).eval()


@pytest.fixture(scope="module")
def reference_sam():
    require_segmentation_models()
    model = load_reference("Sam2Model", MASK_MODEL)
    model.backbone_feature_sizes = [(SIDE_PX // stride,) * 2 for stride in (4, 8, 16)]
    model.prompt_encoder.input_image_size = SIDE_PX
    model.prompt_encoder.image_embedding_size = (SIDE_PX // 16,) * 2
    return model


def test_detections_equal_those_of_transformers(image):
    expected = load_reference("DetrForObjectDetection", DETECTOR)(image[..., :150, :])
    actual = detect_objects(FrozenLayers.load(locate_weights(DETECTOR), "cpu"), image[..., :150, :])
    torch.testing.assert_close(
        actual, (expected.logits[0], expected.pred_boxes[0]), atol=0.01, rtol=0
    )


@pytest.mark.parametrize(("points", "box"), [([], BOX), (POINTS, []), (POINTS, BOX)])
def test_masks_equal_those_of_transformers(image, reference_sam, points, box):
    expected = reference_sam(
        image,
        input_points=torch.tensor([[points]]) if points else None,
        input_boxes=torch.tensor([[box]]) if box else None,
        multimask_output=not box,
    )
    layers = FrozenLayers.load(locate_weights(MASK_MODEL), "cpu")
    prompts = (torch.tensor(coordinates).view(-1, 2) for coordinates in (points, box))
    torch.testing.assert_close(
        decode_masks(layers, encode_image(layers, image), *prompts),
        (expected.pred_masks[0, 0], expected.iou_scores[0, 0]),
        atol=0.01,
        rtol=0,
    )
