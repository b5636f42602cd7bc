import numpy as np

from datagen.geometry.equirect import (
    angles_to_direction,
    compute_pixel_angles,
    compute_pixel_solid_angles,
)
from harmonize.evaluation.harmonics import estimate_normals


def test_photometric_stereo_recovers_lambertian_normals():
    rng = np.random.default_rng(0)
    normals = angles_to_direction(rng.uniform(-180, 180, (4, 4)), rng.uniform(-80, 80, (4, 4)))
    directions = angles_to_direction(*compute_pixel_angles(32))
    cosines = np.maximum(np.einsum("ijc,hwc->ijhw", normals, directions), 0)
    transfer = cosines * compute_pixel_solid_angles(32) / np.pi
    panoramas = [np.exp(directions @ rng.normal(size=3))[..., None].repeat(3, 2) for _ in range(30)]
    shadings = [np.einsum("ijhw,hwc->ijc", transfer, panorama) for panorama in panoramas]
    assert (estimate_normals(shadings, panoramas) * normals).sum(2).min() > 0.98
