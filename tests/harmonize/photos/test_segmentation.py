"""`shadeforge segment` and subject selection, with the real DETR and SAM."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from harmonize.errors import NoSubjectError, SegmentationWeightsError
from harmonize.photos.config import Selection
from harmonize.photos.photo import Photo
from harmonize.photos.segmentation import DRAFT_RESOLUTION, Segmenter
from harmonize.photos.selection import SubjectSelector
from tests.support.cli_errors import get_error_line
from tests.support.person_photos import (
    compute_iou,
    find_torso_point,
    make_person_photo,
    require_segmentation_models,
)
from tests.support.photo_scenes import make_texture

PIXELS, (MAIN_MASK, SECOND_MASK) = make_person_photo()


@pytest.fixture(scope="module")
def segmenter():
    require_segmentation_models()
    return Segmenter(device="cpu", resolution=DRAFT_RESOLUTION)


@pytest.fixture(scope="module")
def selector(segmenter):
    return SubjectSelector(segmenter, Photo("photo", PIXELS))


@pytest.mark.usefixtures("segmenter")
def test_segment_writes_main_person_by_default(run_cli, save_image, tmp_path):
    mask_path, cutout_path = tmp_path / "mask.png", tmp_path / "cutout.png"
    result = run_cli("segment", save_image(PIXELS, ".jpg"), mask_path, "--cutout", cutout_path)
    assert result.exit_code == 0
    assert compute_iou(Image.open(mask_path), MAIN_MASK) > 0.93
    np.testing.assert_array_equal(Image.open(cutout_path).getchannel("A"), Image.open(mask_path))


def test_draft_mask_covers_main_person(segmenter):
    assert compute_iou(segmenter.segment_person(PIXELS).mask, MAIN_MASK) > 0.85


def test_point_on_clothing_selects_whole_person(selector):
    mask = selector.compute_coverage(Selection(points=[find_torso_point(SECOND_MASK)]))
    assert compute_iou(mask, SECOND_MASK) > 0.7  # the draft resolution loses part of the thin limbs


def test_box_selects_person_inside(selector):
    left, top, width, height = cv2.boundingRect(SECOND_MASK)
    mask = selector.compute_coverage(Selection(box=(left, top, left + width, top + height)))
    assert compute_iou(mask, SECOND_MASK) > 0.85


def test_second_point_adds_second_person(selector):
    mask = selector.predict_mask(Selection(points=map(find_torso_point, (MAIN_MASK, SECOND_MASK))))
    assert compute_iou(mask, MAIN_MASK | SECOND_MASK) > 0.75


def test_excluded_point_removes_part_under_it(selector):
    x, y = find_torso_point(MAIN_MASK)
    mask = selector.predict_mask(Selection(excluded_points=[(x, y)]))
    assert mask[y, x] == 0
    assert mask.any()


def test_point_selects_object_in_photo_without_people(segmenter):
    disc = cv2.circle(np.zeros((96, 128), np.uint8), (60, 50), 38, 255, -1)
    pixels = np.where(disc[..., None], np.uint8([220, 30, 30]), make_texture())
    selector = SubjectSelector(segmenter, Photo("disc", pixels))
    with pytest.raises(NoSubjectError, match="No person"):
        selector.predict_mask(Selection())
    assert compute_iou(selector.compute_coverage(Selection(points=[(60, 50)])), disc) > 0.95


def test_missing_local_weights_are_named(tmp_path):
    with pytest.raises(SegmentationWeightsError, match=r"detr-resnet-50/model\.safetensors"):
        Segmenter(tmp_path).detect_people(PIXELS)


def test_offline_run_with_empty_cache_prints_one_error(save_image, tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    command = [
        sys.executable,
        "-m",
        "shadeforge",
        "segment",
        save_image(PIXELS),
        tmp_path / "m.png",
    ]
    result = subprocess.run([*command, "--quiet"], capture_output=True, text=True, env=environment)
    (line,) = result.stderr.splitlines()
    assert "could not be downloaded from Hugging Face" in line


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("mask.png --point 128 5", "--point 128 5 lies outside"),
        ("mask.png --box 50 0 10 10", "--box is empty"),
        ("mask.png --box 200 0 300 10", "--box lies outside"),
        ("mask.png --point nan 0", "finite"),
        ("mask.gif", "End it in"),
        ("photo.png", "is an input"),
        ("holiday.png", "--overwrite"),
        ("mask.png --cutout cutout.jpg", "needs transparency"),
        ("mask.png --cutout mask.png", "two paths"),
    ],
)
def test_invalid_argument_prints_one_line(
    run_cli, save_image, tmp_path, monkeypatch, args, message
):
    save_image(make_texture(), "photo.png")
    save_image(make_texture(), "holiday.png")
    monkeypatch.chdir(tmp_path)
    assert message in get_error_line(run_cli("segment", "photo.png", *args.split()))
