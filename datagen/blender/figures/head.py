"""The head and hair of a built-in figure. Dimensions are in meters, for a height of 1.75 m."""

import numpy as np

from datagen.blender.figures.lofts import (
    CHAIN_START,
    MeshPart,
    build_ellipsoid,
    build_loft,
    lerp,
    smoothstep,
)
from datagen.procedural.figure_spec import FigureSpec
from shadeforge_core.imaging.color import Float64Array

EYE_X, EYE_Z, MOUTH_Z = 0.032, 1.634, 1.566
HEAD_CENTER = np.array([0.0, -0.005, 1.645])
# Sections are (z, x, y, half width, half depth).
SKULL_SECTIONS = (
    (1.518, 0, -0.066, 0.012, 0.010),
    (1.526, 0, -0.056, 0.032, 0.034),
    (1.548, 0, -0.034, 0.054, 0.062),
    (1.580, 0, -0.018, 0.066, 0.082),
    (1.620, 0, -0.006, 0.074, 0.093),
    (1.665, 0, -0.002, 0.077, 0.098),
    (1.700, 0, 0.000, 0.070, 0.089),
    (1.725, 0, 0.002, 0.054, 0.069),
    (1.740, 0, 0.004, 0.032, 0.042),
    (1.745, 0, 0.004, 0.006, 0.008),
)
LOWER_HAIR_SECTIONS = {
    "bob": ((1.535, 0, 0.03, 0.066, 0.058), (1.56, 0, 0.022, 0.088, 0.08)),
    "long": (
        (1.36, 0, 0.112, 0.04, 0.014),
        (1.42, 0, 0.098, 0.08, 0.03),
        (1.5, 0, 0.062, 0.086, 0.052),
        (1.56, 0, 0.034, 0.087, 0.074),
    ),
}
UPPER_HAIR_SECTIONS = (
    (1.64, 0, 0.016, 0.091, 0.094),
    (1.7, 0, 0.008, 0.079, 0.092),
    (1.745, 0, 0.004, 0.03, 0.04),
)
CAP_SECTIONS = ((1.672, 0, 0, 0.092, 0.113), (1.72, 0, 0, 0.08, 0.098), (1.765, 0, 0, 0.03, 0.04))
HAIR_CHAIN = (("chest", *CHAIN_START), ("head", 1.52, 0.07))
HAIRLINE_Y = (-0.075, -0.045, -0.02, 0.015, 0.05)
HAIRLINE_Z = (1.695, 1.672, 1.635, 1.645, 1.575)


def build_head(spec: FigureSpec) -> list[MeshPart]:
    skull = build_loft(
        SKULL_SECTIONS, "head", ring_spacing_m=0.004, segment_count=72, exponent=2.25
    )
    ear = build_ellipsoid((0.075, 0.008, 1.622), (0.008, 0.016, 0.028), "head")
    sclera = build_ellipsoid((EYE_X, -0.0815, EYE_Z), (0.0145, 0.008, 0.0062), "head")
    iris = build_ellipsoid((EYE_X, -0.0865, EYE_Z), (0.0062, 0.004, 0.0058), "head")
    return [
        _build_face(skull, spec),
        *ear.with_colors(np.array(spec.skin) * (1, 0.9, 0.9)).make_mirrored_pair(),
        *sclera.with_colors((0.6, 0.57, 0.54)).make_mirrored_pair(),
        *iris.with_colors((0.03, 0.02, 0.015)).make_mirrored_pair(),
        *_build_hair(skull, spec),
    ]


def _build_face(skull: MeshPart, spec: FigureSpec) -> MeshPart:
    """Displace and color the front of `skull` with symmetric Gaussian features."""
    x, y, z = skull.vertices.T
    front_weight = smoothstep(y, -0.02, -0.05)

    def evaluate_gaussian(
        center_x: float, center_z: float, width: float, height: float
    ) -> Float64Array:
        exponent = -(((abs(x) - center_x) / width) ** 2) - ((z - center_z) / height) ** 2
        return front_weight * np.exp(exponent)

    nose_profile = smoothstep(z, 1.65, 1.595) * smoothstep(z, 1.582, 1.595)
    nose_weight = nose_profile * front_weight * np.exp(-((x / 0.012) ** 2))
    displacement = (
        (0.023 - 0.004 * spec.feminine) * nose_weight
        + 0.007 * evaluate_gaussian(0.014, 1.593, 0.008, 0.008)  # nostrils
        - 0.009 * evaluate_gaussian(EYE_X, EYE_Z, 0.019, 0.012)
        + 0.003 * evaluate_gaussian(0.03, 1.654, 0.03, 0.008)  # brows
        + 0.004 * evaluate_gaussian(0.046, 1.605, 0.018, 0.018)  # cheeks
        + 0.006 * evaluate_gaussian(0, MOUTH_Z, 0.022, 0.009)
        + 0.005 * evaluate_gaussian(0, 1.535, 0.02, 0.01)  # chin
    )
    jaw_scale = 1 + smoothstep(z, 1.62, 1.55) * (0.06 + 0.14 * spec.heavy - 0.12 * spec.feminine)

    skin_color = np.array(spec.skin)
    cheek_weight = 0.6 * evaluate_gaussian(0.045, 1.6, 0.02, 0.018)
    colors = lerp(skin_color, skin_color * (1, 0.8, 0.8), cheek_weight)
    if spec.beard:
        beard_weight = smoothstep(z - 0.35 * abs(x), 1.586, 1.576) * smoothstep(y, 0.005, -0.01)
        colors = lerp(colors, spec.hair_colour, 0.85 * beard_weight)
    lip_color = skin_color * (0.85, 0.5, 0.52)
    lip_weight = smoothstep(evaluate_gaussian(0, MOUTH_Z, 0.024, 0.008), 0.25, 0.5)
    colors = lerp(colors, lip_color, lip_weight)
    colors = lerp(colors, lip_color * 0.3, evaluate_gaussian(0, MOUTH_Z, 0.022, 0.0022))
    eyelid_weight = 0.8 * evaluate_gaussian(EYE_X, EYE_Z + 0.004, 0.016, 0.005)
    colors = lerp(colors, skin_color * 0.3, eyelid_weight)
    brow_weight = smoothstep(evaluate_gaussian(0.034, 1.655, 0.021, 0.0045), 0.25, 0.6)
    colors = lerp(colors, np.array(spec.hair_colour) * 0.6, 0.9 * brow_weight)
    vertices = np.column_stack([x * jaw_scale, y - displacement, z])
    return skull.with_vertices(vertices).with_colors(colors)


def _build_hair(skull: MeshPart, spec: FigureSpec) -> list[MeshPart]:
    parts = [_build_scalp_hair(skull, spec.hair)]
    if spec.hair in LOWER_HAIR_SECTIONS:
        sections = [*LOWER_HAIR_SECTIONS[spec.hair], *UPPER_HAIR_SECTIONS]
        parts.append(build_loft(sections, HAIR_CHAIN, segment_count=72))
    if spec.hair == "bun":
        parts.append(build_ellipsoid((0, 0.112, 1.7), (0.042, 0.04, 0.04), "head", 24))
    parts = [_color_hair(part, spec) for part in parts]
    if spec.hair == "cap":
        dome = build_loft(CAP_SECTIONS, "head", ring_spacing_m=0.008)
        visor = build_ellipsoid((0, -0.105, 1.678), (0.072, 0.075, 0.006), "head", 24)
        parts += [dome.with_colors(spec.trim), visor.with_colors(spec.trim)]
    return parts


def _build_scalp_hair(skull: MeshPart, style: str) -> MeshPart:
    """Offset `skull` outward above the hairline, and inward (hidden) below it."""
    vertices = skull.vertices
    _, y, z = vertices.T
    directions = (vertices - HEAD_CENTER) / np.linalg.norm(vertices - HEAD_CENTER, axis=1)[:, None]
    coverage = smoothstep(z - np.interp(y, HAIRLINE_Y, HAIRLINE_Z), -0.008, 0.012)
    thickness = np.full_like(z, {"curly": 0.028, "bald": 0.004}.get(style, 0.012))
    if style == "bald":
        coverage *= smoothstep(z, 1.695, 1.67)
    elif style == "curly":
        thickness += 0.004 * np.sin(170 * vertices + 2 * np.sin(90 * vertices[:, ::-1])).sum(1)
    elif style == "short":
        thickness *= 0.5 + smoothstep(z, 1.64, 1.72)
    offset = coverage * (thickness + 0.014) - 0.014
    return skull.with_vertices(vertices + directions * offset[:, None])


def _color_hair(hair: MeshPart, spec: FigureSpec) -> MeshPart:
    """Modulate the hair color by azimuth, to imitate strands."""
    azimuth = np.arctan2(hair.vertices[:, 0], hair.vertices[:, 1])
    modulation = np.sin(23 * azimuth + 2 * np.sin(7 * azimuth))
    return hair.with_colors(np.outer(1 + 0.2 * modulation, spec.hair_colour))
