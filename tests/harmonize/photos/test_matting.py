"""Edge refinement, against composites whose true alpha and colors are known."""

import cv2
import numpy as np
import pytest

from harmonize.photos.matting import extract_cutout, refine_mask
from harmonize.photos.photo import Photo
from tests.support.photo_scenes import compute_max_error

HAIR_COLOR, SCREEN_COLOR = np.array([70, 40, 20]), np.array([60, 220, 90])


def make_hairy_disc(side_px):
    """Return a disc with thin strands on a green screen, its alpha, and an oversized hard mask."""
    alpha, center = np.zeros((side_px,) * 2, np.uint8), np.array([side_px // 2] * 2)
    cv2.circle(alpha, center, round(0.35 * side_px), 255, -1, cv2.LINE_AA)
    for angle in np.linspace(0, 2 * np.pi, 90):
        tip = center + 0.36 * side_px * np.array([np.cos(angle), np.sin(angle)])
        cv2.line(alpha, center, tip.astype(int), 255, max(side_px // 400, 1), cv2.LINE_AA)
    weight = alpha[..., None] / 255
    pixels = np.rint(weight * HAIR_COLOR + (1 - weight) * SCREEN_COLOR).astype(np.uint8)
    return pixels, alpha, cv2.circle(np.zeros_like(alpha), center, round(0.355 * side_px), 255, -1)


@pytest.mark.parametrize("side_px", [400, 1200])
def test_refinement_approaches_true_alpha(side_px):
    pixels, alpha, hard_mask = make_hairy_disc(side_px)
    error = cv2.absdiff(refine_mask(pixels, hard_mask), alpha).sum()
    assert error < 0.35 * cv2.absdiff(hard_mask, alpha).sum()


def test_cutout_keeps_no_background_color():
    pixels, _, hard_mask = make_hairy_disc(400)
    cutout = extract_cutout(Photo("photo", pixels), refine_mask(pixels, hard_mask))
    visible_error = np.abs(cutout.pixels - HAIR_COLOR) * (cutout.alpha[..., None] / 255)
    assert visible_error.max() < 15  # the screen differs from the hair by 180


def test_unmixed_colors_are_unchanged():
    alpha = make_hairy_disc(400)[1]
    pixels = ((alpha[..., None] > 0) * HAIR_COLOR).astype(np.uint8)
    assert compute_max_error(extract_cutout(Photo("photo", pixels), alpha).pixels, pixels) <= 1


@pytest.mark.parametrize("shape", [(1, 1), (2, 50), (30, 30)])
def test_mask_without_edge_is_unchanged(shape):
    mask = np.full(shape, 255, np.uint8)
    np.testing.assert_array_equal(refine_mask(np.zeros((*shape, 3), np.uint8), mask), mask)
