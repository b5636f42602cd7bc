"""Which kept materials the transport engine can render."""

import numpy as np

from shadeforge_core.imaging.color import FloatArray

UNSUPPORTED_MATERIALS = {
    "glass": 0.0001,
    "a coat, sheen or subsurface layer": 0.02,
    "anisotropy, a thin film or rough diffuse": 0.02,
    "mirror-like gloss": 0.02,
}
"""The fraction of a model's surface that each may cover. Eyes and buttons stay below 2%."""
UNSUPPORTED_LOBE_INPUTS = (
    ("Transmission Weight",),
    ("Coat Weight", "Sheen Weight", "Subsurface Weight"),
    ("Anisotropic", "Thin Film Thickness", "Diffuse Roughness"),
)
"""The Principled BSDF's inputs that cause the first three of UNSUPPORTED_MATERIALS."""
MAX_LOBE_WEIGHT = 0.05
MIN_SUPPORTED_ROUGHNESS = 0.28
MIN_VISIBLE_REFLECTANCE = 0.002


def measure_unsupported_areas(
    areas: FloatArray, gloss: FloatArray, lobe_weights: FloatArray
) -> FloatArray:
    """Return the fraction of `areas` that has each of UNSUPPORTED_MATERIALS.

    Each argument has one row per texel. `gloss` is as in `MaterialSamples`, and `lobe_weights`
    has one column for each group of UNSUPPORTED_LOBE_INPUTS.
    """
    roughness, metallic, ior, _ = gloss.T
    is_reflective = metallic + np.square((ior - 1) / (ior + 1)) > MIN_VISIBLE_REFLECTANCE
    is_mirror = is_reflective & (roughness < MIN_SUPPORTED_ROUGHNESS)
    flags = np.column_stack([lobe_weights > MAX_LOBE_WEIGHT, is_mirror])
    return (areas @ flags / max(areas.sum(), 1e-30)).astype(np.float32)


def name_unsupported_material(area_fractions: FloatArray) -> str | None:
    """Return the first of UNSUPPORTED_MATERIALS that exceeds its limit, or None."""
    limits = zip(UNSUPPORTED_MATERIALS.items(), area_fractions, strict=True)
    return next((name for (name, limit), fraction in limits if fraction > limit), None)
