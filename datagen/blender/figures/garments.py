"""Labeling a person's faces as garments by color and height, and recoloring the garments."""

import random
from typing import NamedTuple

import bpy
import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from datagen.blender.meshes import (
    get_face_areas,
    get_material_indices,
    get_triangles,
    get_vertices,
    read_property,
)
from datagen.blender.nodes import add_node, get_principled_node
from datagen.procedural.figure_spec import sample_cloth_color
from shadeforge_core.imaging.color import DISPLAY_GAMMA, Float64Array, compute_luminance

# Face labels. A negative label marks a face on that garment's boundary with the skin.
NO_GARMENT, TOP, BOTTOM = 0, 1, 2
# The names under which prepared meshes store the labels and their reference colors.
LABEL_ATTRIBUTE = "garment"
LUMINANCES_PROPERTY = "garment_luminances"
SKIN_COLOR_PROPERTY = "skin"

TINT_ATTRIBUTE = "tint"
LUMINANCE_EXPONENT = 0.6
"""A recolored garment is scaled by its original luminance to this power, to keep its pattern."""
OUT_OF_RANGE_COST = 150


class GarmentRegion(NamedTuple):
    """Heights are fractions of the height of the head's top."""

    label: int
    sample_heights: tuple[float, float]
    """The range from which the reference color is sampled."""
    allowed_heights: tuple[float, float]


GARMENT_REGIONS = (
    GarmentRegion(TOP, (0.66, 0.79), (0.3, 0.865)),
    GarmentRegion(BOTTOM, (0.4, 0.46), (0.02, 0.64)),
    GarmentRegion(NO_GARMENT, (0.01, 0.04), (0.0, 0.2)),  # shoes
)


def detect_garments(mesh: bpy.types.Mesh, face_colors: Float64Array) -> None:
    """Label the faces of an upright person. Do nothing if the head has no skin-colored faces."""
    vertices, triangles = get_vertices(mesh), get_triangles(mesh)
    centers, areas = vertices[triangles].mean(1), get_face_areas(mesh)
    mesh_height = np.ptp(vertices[:, 2])
    heights = (centers[:, 2] - vertices[:, 2].min()) / mesh_height

    def compute_median(values: Float64Array, mask: NDArray[np.bool_]) -> Float64Array:
        return np.quantile(values[mask], 0.5, 0, weights=areas[mask], method="inverted_cdf")

    def select_heights(lower: float, upper: float) -> NDArray[np.bool_]:
        return (heights >= lower) & (heights <= upper) & (areas > 0)

    is_torso = select_heights(0.6, 0.8)
    if not is_torso.any():
        return
    is_central = abs(centers[:, 0] - compute_median(centers[:, 0], is_torso)) < 0.06 * mesh_height
    heights /= heights[is_central].max()  # A raised hand can be above the head.

    # Hair that overlaps the garments has its own material, which lies mostly at head height.
    materials = get_material_indices(mesh)
    head_areas = np.bincount(materials, areas * (heights > 0.86))
    is_hair = (head_areas > 0.4 * np.bincount(materials, areas))[materials]

    red, green, blue = face_colors.T
    has_skin_hue = (red > 1.15 * green) & (green > blue) & (red > 0.03)
    is_head_skin = is_central & select_heights(0.86, 0.94) & has_skin_hue
    if is_head_skin.sum() < 10:
        return
    is_front = centers[:, 1] <= compute_median(centers[:, 1], is_head_skin)
    skin_color = compute_median(face_colors, is_head_skin & is_front)

    # Classify each face by its distance to the reference colors of the skin and each region.
    lab_colors = _convert_to_lab(face_colors)
    costs = [1.3 * np.linalg.norm(lab_colors - _convert_to_lab(skin_color[None]), axis=1)]
    class_labels = [NO_GARMENT]
    references: list[Float64Array] = []
    for label, sample_heights, allowed_heights in GARMENT_REGIONS:
        is_sampled = select_heights(*sample_heights) & is_central & ~is_hair
        if not is_sampled.any():
            continue
        reference = compute_median(lab_colors, is_sampled)
        if label == NO_GARMENT and any(np.linalg.norm(reference - r) < 8 for r in references[1:]):
            allowed_heights = sample_heights  # Only height separates shoes from matching trousers.
        height_error = np.maximum(sample_heights[0] - heights, heights - sample_heights[1]).clip(0)
        cost = np.linalg.norm(lab_colors - reference, axis=1) + 12 * height_error
        costs.append(np.where(select_heights(*allowed_heights), cost, OUT_OF_RANGE_COST))
        class_labels.append(label)
        references.append(reference)

    smoothing = _build_smoothing_operator(vertices, triangles)
    votes = np.eye(len(costs))[np.argmin(costs, 0)]
    for _ in range(3):
        votes = smoothing @ votes
    labels = np.where(is_hair, NO_GARMENT, np.array(class_labels)[votes.argmax(1)])
    if len(references) > 1 and np.linalg.norm(references[0] - references[1]) < 6:
        labels = np.minimum(labels, TOP)  # A suit or a dress is one garment.

    # On boundary faces, the shader classifies each texel by its distance to `skin_color`.
    neighbor_votes = smoothing @ np.eye(3)[labels]
    is_mixed = (neighbor_votes[:, NO_GARMENT] > 0) & (neighbor_votes[:, NO_GARMENT] < 0.999)
    is_boundary = is_mixed & ~is_hair & (heights > 0.1)
    labels = np.where(is_boundary, -1 - neighbor_votes[:, 1:].argmax(1), labels)
    store_garment_labels(mesh, labels, face_colors)
    mesh[SKIN_COLOR_PROPERTY] = skin_color.tolist()


def store_garment_labels(
    mesh: bpy.types.Mesh, labels: NDArray[np.integer], face_colors: Float64Array
) -> None:
    """Store the per-face `labels` and each garment's median luminance in `mesh`."""
    attribute = mesh.attributes.new(LABEL_ATTRIBUTE, "INT", "FACE")
    attribute.data.foreach_set("value", labels.astype(np.int32))
    luminances = [compute_luminance(face_colors[labels == label]) for label in (TOP, BOTTOM)]
    mesh[LUMINANCES_PROPERTY] = [
        float(np.median(values)) if values.size else 1.0 for values in luminances
    ]


def recolor_garments(mesh: bpy.types.Mesh, seed: int) -> None:
    """Give the top and the bottom random colors. Do nothing if `mesh` has no garment labels."""
    if LABEL_ATTRIBUTE not in mesh.attributes:
        return
    rng = random.Random(f"clothes {seed}")
    tints = np.zeros((3, 4), np.float32)
    for label, luminance in zip((TOP, BOTTOM), mesh[LUMINANCES_PROPERTY], strict=True):
        tint = np.array(sample_cloth_color(rng)) / max(luminance, 0.004) ** LUMINANCE_EXPONENT
        tints[label] = (*tint, 1)
    labels = read_property(mesh.attributes[LABEL_ATTRIBUTE].data, "value", 1, np.int32)[:, 0]
    face_tints = tints[np.abs(labels)]
    face_tints[labels < 0, 3] = 0.5
    attribute = mesh.attributes.new(TINT_ATTRIBUTE, "FLOAT_COLOR", "FACE")
    attribute.data.foreach_set("color", face_tints.ravel())
    for index in np.unique(get_material_indices(mesh)[labels != NO_GARMENT]):
        _add_tint_nodes(mesh.materials[index], mesh.get(SKIN_COLOR_PROPERTY))


def _add_tint_nodes(material: bpy.types.Material, skin_color: Float64Array | None) -> None:
    """Blend the base color toward TINT_ATTRIBUTE, whose alpha is 0, 1, or 0.5 on boundaries."""
    tree, base_color = material.node_tree, get_principled_node(material).inputs["Base Color"]
    if base_color.links:
        original = base_color.links[0].from_socket
    else:
        original = add_node(tree, "Gamma", base_color.default_value)
    tint = add_node(tree, "Attribute", attribute_name=TINT_ATTRIBUTE)
    weight = tint.node.outputs["Alpha"]
    if skin_color is not None:
        display_color = add_node(tree, "Gamma", original, 1 / DISPLAY_GAMMA)
        display_skin = tuple(np.array(skin_color) ** (1 / DISPLAY_GAMMA))
        distance = add_node(tree, "VectorMath", display_color, display_skin, operation="DISTANCE")
        # A gain of 2 to 4 maps alpha 0.5 to a weight of 0 to 1. MixRGB clamps the other cases.
        gain = add_node(tree, "MapRange", distance.node.outputs["Value"], 0.1, 0.2, 2.0, 4.0)
        weight = add_node(tree, "Math", weight, gain, -1.0, operation="MULTIPLY_ADD")
    luminance = add_node(tree, "Math", original, LUMINANCE_EXPONENT, operation="POWER")
    tinted = add_node(tree, "VectorMath", tint, luminance, operation="MULTIPLY")
    tinted = add_node(tree, "VectorMath", tinted, (0.85, 0.85, 0.85), operation="MINIMUM")
    tree.links.new(add_node(tree, "MixRGB", weight, original, tinted), base_color)


def _convert_to_lab(colors: Float64Array) -> Float64Array:
    """Convert to CIELAB with L halved, because textures contain baked shadows."""
    lab = cv2.cvtColor(colors.clip(0, 1).astype(np.float32)[None], cv2.COLOR_LRGB2Lab)[0]
    return lab * np.array([0.5, 1, 1])


def _build_smoothing_operator(
    vertices: Float64Array, triangles: NDArray[np.int32]
) -> LinearOperator:
    """Return the average over adjacent faces. Vertices split at UV seams are welded first."""
    cells = np.round(vertices / np.ptp(vertices) * 1e5).astype(np.int64)
    welded = np.unique(cells @ (1, 2**20, 2**40), return_inverse=True)[1][triangles].ravel()
    incidence = coo_array((np.ones(welded.size), (np.arange(welded.size) // 3, welded))).tocsr()
    faces_to_vertices = incidence.T.multiply(1 / np.maximum(incidence.sum(0), 1)[:, None])
    return aslinearoperator(incidence / 3) @ aslinearoperator(faces_to_vertices)
