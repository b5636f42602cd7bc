"""Building a clothed, rigged figure. Dimensions are in meters, for a height of 1.75 m."""

from dataclasses import replace

import bpy
import numpy as np

from datagen.blender.figures.garments import BOTTOM, TOP, store_garment_labels
from datagen.blender.figures.head import build_head
from datagen.blender.figures.lofts import (
    CHAIN_START,
    MeshPart,
    build_loft,
    concatenate_parts,
    lerp,
    remesh_parts,
    rotate_outward,
    smoothstep,
)
from datagen.blender.figures.rig import JOINT_INDEX, PARENT_INDICES, SIDE_SIGNS, Rig
from datagen.blender.materials import create_default_material
from datagen.blender.meshes import create_mesh
from datagen.procedural.figure_spec import FigureSpec
from shadeforge_core.imaging.color import Float64Array

SHOULDER_Z, ELBOW_Z, WRIST_Z = 1.405, 1.115, 0.865
HIP_Z, KNEE_Z, ANKLE_Z = 0.92, 0.5, 0.085
# Limbs are abducted in the rest pose, so that remeshing does not merge adjacent garment parts.
ARM_ABDUCTION_DEG, LEG_ABDUCTION_DEG = 35.0, 6.0
VOXEL_SIZE_M = 0.011
TORSO_EXPONENT = 2.4
COLOR_ATTRIBUTE = "colour"  # as stored in prepared files

SPINE_CHAIN = (
    ("hips", *CHAIN_START),
    ("spine", 1.05, 0.08),
    ("chest", 1.22, 0.1),
    ("neck", 1.51, 0.03),
)
ARM_CHAIN = (
    ("left hand", *CHAIN_START),
    ("left forearm", WRIST_Z, 0.02),
    ("left arm", ELBOW_Z, 0.04),
)
LEG_CHAIN = (
    ("left foot", *CHAIN_START),
    ("left shin", 0.1, 0.03),
    ("left thigh", KNEE_Z, 0.05),
    ("hips", HIP_Z, 0.08),
)
# Columns: z; male (y, half width, half depth); female (the same); growth at `heavy` = 1.
TORSO_PROFILE = np.array(
    [
        (0.82, 0.005, 0.060, 0.050, 0.005, 0.060, 0.050, 0.010),
        (0.87, 0.010, 0.150, 0.098, 0.014, 0.160, 0.102, 0.025),
        (0.93, 0.012, 0.164, 0.108, 0.018, 0.176, 0.114, 0.032),
        (1.00, 0.002, 0.152, 0.100, 0.008, 0.158, 0.100, 0.045),
        (1.10, -0.008, 0.140, 0.096, -0.004, 0.120, 0.082, 0.055),
        (1.20, -0.006, 0.150, 0.106, -0.006, 0.128, 0.090, 0.042),
        (1.30, -0.002, 0.164, 0.114, -0.004, 0.143, 0.098, 0.028),
        (1.39, 0.008, 0.172, 0.096, 0.008, 0.150, 0.084, 0.018),
        (1.44, 0.016, 0.158, 0.070, 0.016, 0.138, 0.062, 0.012),
        (1.47, 0.020, 0.100, 0.058, 0.020, 0.086, 0.050, 0.010),
        (1.495, 0.020, 0.056, 0.048, 0.020, 0.046, 0.040, 0.008),
    ]
)
# Limb profiles are (z, y, radius).
ARM_PROFILE = (
    (0.835, 0, 0.012),
    (0.865, 0, 0.022),
    (0.89, 0, 0.024),
    (1.04, 0, 0.039),
    (1.115, 0.003, 0.036),
    (1.23, 0, 0.044),
    (1.35, 0, 0.047),
    (1.41, 0, 0.04),
    (1.44, 0, 0.016),
)
LEG_PROFILE = (
    (0.05, 0.02, 0.032),
    (0.13, 0.02, 0.031),
    (0.36, 0.022, 0.056),
    (0.46, 0.006, 0.049),
    (0.52, -0.002, 0.053),
    (0.7, -0.002, 0.074),
    (0.86, 0.006, 0.084),
    (0.98, 0.01, 0.06),
)
# Sections are (z, x, y, half width, half depth). Those of the hand are relative to the wrist.
SHOE_SECTIONS = (
    (0.0, 0, -0.06, 0.047, 0.135),
    (0.022, 0, -0.06, 0.049, 0.138),
    (0.045, 0, -0.052, 0.044, 0.126),
    (0.068, 0, -0.018, 0.04, 0.088),
    (0.1, 0, -0.002, 0.039, 0.052),
)
PALM_SECTIONS = (
    (0.01, 0, 0, 0.015, 0.018),
    (-0.04, 0, -0.003, 0.017, 0.039),
    (-0.092, -0.002, 0, 0.011, 0.04),
)
THUMB_SECTIONS = (
    (-0.015, -0.004, -0.016, 0.014, 0.016),
    (-0.06, -0.014, -0.044, 0.012, 0.013),
    (-0.1, -0.022, -0.052, 0.009, 0.009),
    (-0.108, -0.023, -0.052, 0.004, 0.004),
)
# (y, length) of each finger, and their common profile: (fraction of the length, x, radius).
FINGERS = ((-0.03, 0.074), (-0.01, 0.082), (0.01, 0.076), (0.029, 0.06))
FINGER_PROFILE = ((0, 0, 0.0105), (0.5, -0.008, 0.0095), (0.9, -0.024, 0.008), (1, -0.029, 0.004))
SOLE_COLOR = (0.3, 0.29, 0.27)


def build_figure(spec: FigureSpec) -> tuple[bpy.types.Mesh, Rig]:
    """Return a triangulated mesh of `spec.height_m` with colors and garment labels, and its rig."""
    body = _BodyBuilder(spec)
    parts = [
        *build_head(spec),
        *body.build_skin(),
        *body.build_top(),
        body.build_bottom(),
        *body.build_shoes(),
    ]
    figure = concatenate_parts(parts)
    origin = (0, 0, figure.vertices[:, 2].min())
    scale = spec.height_m / np.ptp(figure.vertices[:, 2])
    triangles = figure.quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    mesh = create_mesh((figure.vertices - origin) * scale, triangles)

    rgba = np.column_stack([figure.colors.clip(0.008, 0.9), np.ones(len(figure.vertices))])
    attribute = mesh.color_attributes.new(COLOR_ATTRIBUTE, "FLOAT_COLOR", "POINT")
    attribute.data.foreach_set("color", rgba.astype(np.float32).ravel())
    labels = [np.full(2 * len(part.quads), part.garment_label, np.int32) for part in parts]
    store_garment_labels(mesh, np.concatenate(labels), figure.colors[triangles[:, 0]])
    mesh.materials.append(create_default_material(COLOR_ATTRIBUTE))
    joints = (body.compute_joint_positions() - origin) * scale
    return mesh, Rig.from_dense_weights(joints, PARENT_INDICES, figure.weights)


class _BodyBuilder:
    """Builds the parts below the head. Limbs are built for the left side and mirrored."""

    def __init__(self, spec: FigureSpec) -> None:
        self._spec = spec
        feminine, heavy = spec.feminine, spec.heavy
        shape = TORSO_PROFILE[:, 1:4] * (1 - feminine) + TORSO_PROFILE[:, 4:7] * feminine
        shape += heavy * TORSO_PROFILE[:, 7:] * (-0.35, 0.9, 1.0)
        self._torso_sections = np.column_stack([TORSO_PROFILE[:, 0], np.zeros(len(shape)), shape])
        self._shoulder = np.array([0.178 - 0.024 * feminine + 0.018 * heavy, 0.014, SHOULDER_Z])
        self._hip = np.array([0.083 + 0.005 * feminine + 0.012 * heavy, 0.0, HIP_Z])
        vertical_ankle = np.array([self._hip[0], 0.02, ANKLE_Z])
        self._ankle = rotate_outward(vertical_ankle, self._hip, LEG_ABDUCTION_DEG)
        self._limb_scale = 0.97 + 0.28 * heavy
        self._extremity_scale = 1 - 0.1 * feminine
        self._cuff_z = SHOULDER_Z - spec.sleeves * (SHOULDER_Z - WRIST_Z)
        self._hem_z = HIP_Z - spec.legs * (HIP_Z - ANKLE_Z)
        self._rng = np.random.default_rng(spec.folds_seed)

    def compute_joint_positions(self) -> Float64Array:
        """Return the rest positions in the order of JOINT_INDEX."""
        arm_joints = [(*self._shoulder[:2], z) for z in (SHOULDER_Z, ELBOW_Z, WRIST_Z)]
        leg_joints = [(*self._hip[:2], z) for z in (HIP_Z, KNEE_Z)]
        left_joints = np.vstack(
            [
                (0.02, 0.01, 1.43),  # collar
                rotate_outward(np.array(arm_joints), self._shoulder, ARM_ABDUCTION_DEG),
                rotate_outward(np.array(leg_joints), self._hip, LEG_ABDUCTION_DEG),
                self._ankle,
            ]
        )
        spine_joints = [(0, 0.01, z) for z in (0.96, 1.05, 1.22, 1.49, 1.58)]
        return np.vstack([spine_joints, left_joints, left_joints * (-1, 1, 1)])

    def build_skin(self) -> list[MeshPart]:
        """Build the neck, the hands, and the parts of the limbs that garments do not cover."""
        radius = 0.054 - 0.009 * self._spec.feminine + 0.008 * self._spec.heavy
        neck_sections = [
            (1.45, 0, 0.012, radius * 1.25, radius * 1.15),
            (1.52, 0, 0.012, radius, radius),
            (1.6, 0, 0.008, radius, radius),
        ]
        limbs = [self._build_arm(max_z=self._cuff_z + 0.04), *self._build_hand()]
        if self._hem_z > 0.1:
            limbs.append(self._build_leg(max_z=self._hem_z + 0.07))
        parts = [build_loft(neck_sections, (*SPINE_CHAIN, ("head", 1.56, 0.03)))]
        parts += [part for limb in limbs for part in limb.make_mirrored_pair()]
        return [part.with_colors(self._spec.skin) for part in parts]

    def build_top(self) -> list[MeshPart]:
        spec = self._spec
        is_jacket = spec.pattern == "jacket"
        cloth_offset_m = 0.016 if is_jacket else 0.009
        sections = self._torso_sections.copy()
        sections[:, 3:] += cloth_offset_m + 0.011 * smoothstep(sections[:, :1], 1.2, 1.0)
        hem_z = 1.0 if spec.skirt else 0.92 if is_jacket else 0.95
        torso = build_loft(
            sections, SPINE_CHAIN, min_z=hem_z, segment_count=48, exponent=TORSO_EXPONENT
        )
        x, y, z = torso.vertices.T
        bust = np.exp(-(((abs(x) - 0.065) / 0.075) ** 2) - ((z - 1.275) / 0.06) ** 2) * (y < 0)
        torso = torso.with_vertices(torso.vertices - np.outer(bust, (0, 0.036 * spec.feminine, 0)))
        sleeve = self._build_arm(cloth_offset_m, min_z=self._cuff_z)
        top = self._build_cloth([torso, *sleeve.make_mirrored_pair()])
        parts = [top.with_colors(self._compute_pattern_colors(top), TOP)]
        if is_jacket or spec.pattern == "checks":
            radius = sections[-1, 3] + 0.002
            collar_sections = [
                (1.465, 0, 0.014, radius + 0.012, radius + 0.008),
                (1.5, 0, 0.016, radius, radius),
            ]
            collar = build_loft(collar_sections, SPINE_CHAIN)
            parts.append(collar.with_colors(np.array(spec.top) * 0.8, TOP))
        return parts

    def build_bottom(self) -> MeshPart:
        sections = self._torso_sections + np.array([0, 0, 0, 0.004, 0.004])
        bottom = self._build_skirt(sections) if self._spec.skirt else self._build_trousers(sections)
        gain = 1 + 0.08 * self._sample_noise(bottom, 14)
        return bottom.with_colors(np.outer(gain, self._spec.bottom), BOTTOM)

    def build_shoes(self) -> list[MeshPart]:
        shoe = build_loft(
            SHOE_SECTIONS, "left foot", ring_spacing_m=0.007, segment_count=32, exponent=2.5
        )
        vertices = shoe.vertices * (1, self._extremity_scale, 1) + (*self._ankle[:2], 0)
        colors = lerp(SOLE_COLOR, self._spec.shoes, smoothstep(vertices[:, 2], 0.012, 0.02))
        return shoe.with_vertices(vertices).with_colors(colors).make_mirrored_pair()

    def _build_skirt(self, torso_sections: Float64Array) -> MeshPart:
        _, _, hip_y, half_width, half_depth = torso_sections[2]
        hem = (self._hem_z, 0, hip_y - 0.01, half_width + 0.075, half_depth + 0.03)
        sections = [hem, *torso_sections[2:5]]
        skirt = build_loft(
            sections, SPINE_CHAIN, max_z=1.04, segment_count=72, exponent=TORSO_EXPONENT
        )
        x, y, z = skirt.vertices.T
        thigh_indices = [JOINT_INDEX["right thigh"], JOINT_INDEX["left thigh"]]
        right_thigh, left_thigh = np.eye(len(JOINT_INDEX))[thigh_indices]
        thigh_weights = lerp(right_thigh, left_thigh, smoothstep(x, -0.1, 0.1))
        pleat_scale = 1 + 0.045 * smoothstep(z, 0.95, 0.5) * np.sin(13 * np.arctan2(x, y))
        return replace(
            skirt,
            vertices=np.column_stack([x * pleat_scale, y * pleat_scale, z]),
            weights=lerp(skirt.weights, thigh_weights, smoothstep(z, 0.97, 0.7)),
        )

    def _build_trousers(self, torso_sections: Float64Array) -> MeshPart:
        pelvis = build_loft(
            torso_sections, SPINE_CHAIN, max_z=1.02, segment_count=48, exponent=TORSO_EXPONENT
        )
        leg = self._build_leg(0.007, min_z=self._hem_z)
        return self._build_cloth([pelvis, *leg.make_mirrored_pair()])

    def _build_arm(
        self, cloth_offset_m: float = 0, *, min_z: float = -np.inf, max_z: float = np.inf
    ) -> MeshPart:
        """Build a sleeve, or a bare arm if `cloth_offset_m` is 0."""
        z, y, radius = np.array(ARM_PROFILE).T
        radius = radius * self._limb_scale * (1 - 0.14 * self._spec.feminine)
        radius += cloth_offset_m * (1 - 0.8 * smoothstep(z, 1.3, 1.42))
        x = np.full_like(z, self._shoulder[0])
        sections = np.column_stack([z, x, y + self._shoulder[1], radius * 0.94, radius * 1.08])
        arm = build_loft(sections, ARM_CHAIN, min_z=min_z, max_z=max_z)
        return arm.rotate_outward(self._shoulder, ARM_ABDUCTION_DEG)

    def _build_leg(
        self, cloth_offset_m: float = 0, *, min_z: float = -np.inf, max_z: float = np.inf
    ) -> MeshPart:
        """Build a trouser leg, or a bare leg if `cloth_offset_m` is 0."""
        z, y, radius = np.array(LEG_PROFILE).T
        radius = radius * self._limb_scale
        if cloth_offset_m:  # Trousers do not taper below the calf.
            calf_radius = 0.053 * self._limb_scale - 0.008 * self._spec.feminine
            radius = np.maximum(radius, calf_radius) + cloth_offset_m
        x = np.full_like(z, self._hip[0])
        sections = np.column_stack([z, x, y, radius * 0.95, radius * 1.08])
        leg = build_loft(sections, LEG_CHAIN, min_z=min_z, max_z=max_z)
        if not cloth_offset_m:  # Shrink the covered part, or a bent knee would penetrate the cloth.
            to_axis = ((self._hip[0], 0, 0) - leg.vertices) * (1, 1, 0)
            coverage = smoothstep(leg.vertices[:, 2:], self._hem_z - 0.005, self._hem_z + 0.03)
            leg = leg.with_vertices(leg.vertices + 0.3 * coverage * to_axis)
        return leg.rotate_outward(self._hip, LEG_ABDUCTION_DEG)

    def _build_hand(self) -> list[MeshPart]:
        """Build a hand that points down, with the palm inward and the thumb forward."""
        finger_sections = [
            [
                (-0.085 - fraction * length, x, y, radius * 1.1, radius)
                for fraction, x, radius in FINGER_PROFILE
            ]
            for y, length in FINGERS
        ]
        wrist, parts = (*self._shoulder[:2], WRIST_Z), []
        for sections in (PALM_SECTIONS, *finger_sections, THUMB_SECTIONS):
            part = build_loft(
                sections, "left hand", ring_spacing_m=0.009, segment_count=10, exponent=2.4
            )
            part = part.with_vertices(part.vertices * self._extremity_scale + wrist)
            parts.append(part.rotate_outward(self._shoulder, ARM_ABDUCTION_DEG))
        return parts

    def _build_cloth(self, parts: list[MeshPart]) -> MeshPart:
        """Remesh `parts` into one surface, with folds that are deepest at the joints."""
        cloth, normals = remesh_parts(parts, VOXEL_SIZE_M)
        joint_proximity = 1 - cloth.weights.max(1)
        folds = np.maximum(1.4 - 2 * abs(self._sample_noise(cloth, (30, 30, 65))), -0.5)
        depth_m = (0.002 + 0.005 * joint_proximity) * smoothstep(cloth.vertices[:, 2], 1.48, 1.36)
        return cloth.with_vertices(cloth.vertices + normals * (depth_m * folds)[:, None])

    def _sample_noise(
        self, part: MeshPart, frequency_per_m: float | tuple[float, float, float]
    ) -> Float64Array:
        """Evaluate a sum of 10 random plane waves at the vertices. Most values are in [-1, 1]."""
        wave_vectors = self._rng.normal(0, 0.6, (10, 3)) * frequency_per_m
        phases = self._rng.uniform(0, 7, 10)
        return np.sin(part.vertices @ wave_vectors.T + phases).sum(1) / 3.5

    def _compute_pattern_colors(self, top: MeshPart) -> Float64Array:
        """Blend the top and trim colors. Sleeves are mapped as if the arms were vertical."""
        x, y, z = top.vertices.T
        arm_indices = [
            JOINT_INDEX[f"{side} {joint}"]
            for side in SIDE_SIGNS
            for joint in ("arm", "forearm", "hand")
        ]
        is_sleeve = top.weights[:, arm_indices].sum(1)[:, None] > 0.5
        left_vertices = np.column_stack([abs(x), y, z])
        sleeve_coordinates = rotate_outward(left_vertices, self._shoulder, -ARM_ABDUCTION_DEG)
        u, _, v = np.where(is_sleeve, sleeve_coordinates, top.vertices).T
        rows, columns = (smoothstep(np.sin(80 * coordinate), -0.3, 0.5) for coordinate in (v, u))
        trim_weight = {
            "plain": 0 * z,
            "stripes": rows,
            "checks": (rows + columns) / 2,
            "band": smoothstep(abs(v - 1.27), 0.055, 0.045),
            "jacket": smoothstep(abs(x) - 0.1 * abs(z - 1.15), 0.036, 0.026) * (y < 0),
        }[self._spec.pattern]
        return lerp(self._spec.top, self._spec.trim, trim_weight)
