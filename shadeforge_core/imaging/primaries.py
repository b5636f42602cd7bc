"""Converting linear RGB between sets of color primaries."""

import numpy as np
from numpy.typing import NDArray

from shadeforge_core.imaging.color import FloatArray

type Chromaticities = tuple[float, ...]
"""The CIE x and y of red, green, blue and white."""

D65 = (0.3127, 0.329)
ACES_WHITE = (0.32168, 0.33767)
REC_709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, *D65)
ACES_AP0 = (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, *ACES_WHITE)
CIE_XYZ = (1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1 / 3, 1 / 3)
# By the primaries' part of a Color Interop Forum id, such as lin_ap1_scene.
INTEROP_PRIMARIES: dict[str, Chromaticities] = {
    "rec709": REC_709,
    "ap0": ACES_AP0,
    "ap1": (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, *ACES_WHITE),
    "p3d65": (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, *D65),
    "rec2020": (0.708, 0.292, 0.17, 0.797, 0.131, 0.046, *D65),
    "adobergb": (0.64, 0.33, 0.21, 0.71, 0.15, 0.06, *D65),
    "ciexyzd65": CIE_XYZ,
}
XYZ_TO_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
CHROMATICITY_TOLERANCE = 0.005


def are_valid_chromaticities(chromaticities: Chromaticities) -> bool:
    """Return whether they are three distinct primaries and a white point with luminance."""
    if np.shape(chromaticities) != (8,) or not np.isfinite(chromaticities).all():
        return False
    corners = np.column_stack([np.reshape(chromaticities[:6], (3, 2)), np.ones(3)])
    return bool(chromaticities[7] > 0 and abs(np.linalg.det(corners)) > 1e-6)


def compute_xyz_matrix(chromaticities: Chromaticities) -> NDArray[np.float64]:
    """Return the matrix from RGB to XYZ that gives white a luminance of 1."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    corners = np.array([x, y, 1 - x - y])
    return corners[:, :3] * np.linalg.solve(corners[:, :3], corners[:, 3] / y[3])


def adapt_xyz_matrix(
    xyz_matrix: NDArray[np.float64], white_xyz: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the RGB-to-XYZ matrix whose white is `white_xyz`, by Bradford adaptation."""
    cone_matrix = XYZ_TO_BRADFORD @ xyz_matrix
    cone_gains = XYZ_TO_BRADFORD @ white_xyz / cone_matrix.sum(1)
    return np.linalg.solve(XYZ_TO_BRADFORD, cone_gains[:, None] * cone_matrix).astype(np.float64)


def compute_rec_709_matrix(chromaticities: Chromaticities) -> FloatArray:
    """Return the matrix to Rec.709. White stays white (Bradford); XYZ values are not adapted."""
    if np.allclose(chromaticities, REC_709, atol=CHROMATICITY_TOLERANCE):
        return np.eye(3, dtype=np.float32)
    source, target = compute_xyz_matrix(chromaticities), compute_xyz_matrix(REC_709)
    if not np.allclose(chromaticities, CIE_XYZ, atol=CHROMATICITY_TOLERANCE):
        source = adapt_xyz_matrix(source, target.sum(1))
    return np.linalg.solve(target, source).astype(np.float32)
