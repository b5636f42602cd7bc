"""Spherical harmonic shading bases of a rendered pose, to compare with learned ones (Fig. 9)."""

from collections.abc import Sequence

import numpy as np

from datagen.geometry.equirect import (
    angles_to_direction,
    compute_pixel_angles,
    compute_pixel_solid_angles,
)
from shadeforge_core.imaging.color import FloatArray, compute_luminance

HARMONIC_NAMES = ("(0, 0) constant", "(1, 1) right", "(1, -1) front", "(1, 0) above")
RIDGE_WEIGHT = 1e-3


def estimate_normals(shadings: Sequence[FloatArray], panoramas: Sequence[FloatArray]) -> FloatArray:
    """Return unit normals (right, away, up) by photometric stereo, which needs no geometry pass.

    Each linear shading was rendered under its panorama, whose center column is behind the figure.
    """
    width_px = panoramas[0].shape[1]
    directions = angles_to_direction(*compute_pixel_angles(width_px))
    flux = np.stack(list(map(compute_luminance, panoramas))) * compute_pixel_solid_angles(width_px)
    total_flux = flux.sum((1, 2))[:, None] + 1e-12
    moments = np.hstack([total_flux, np.einsum("nhw,hwc->nc", flux, directions)]) / total_flux
    observed = np.stack([compute_luminance(shading).ravel() for shading in shadings]) / total_flux
    gram = moments.T @ moments + RIDGE_WEIGHT * np.eye(4)
    linear_terms = np.linalg.solve(gram, moments.T @ observed)[1:]
    normals = linear_terms / np.maximum(np.linalg.norm(linear_terms, axis=0), 1e-12)
    return normals.T.reshape(shadings[0].shape).astype(np.float32)


def compute_harmonic_bases(normals: FloatArray) -> FloatArray:
    """Return the four bases of HARMONIC_NAMES on the last axis, mapped from -1..1 to 0..1."""
    return (1 + np.dstack([np.full(normals.shape[:2], 0.5), normals * [1, -1, 1]])) / 2
