"""The objects on the terrain: trees, house exteriors and a room interior."""

import itertools

import numpy as np

from datagen.procedural.geometry import UP, MaterialType, TriangleSoup, make_rectangle
from datagen.procedural.random import SceneRandom
from shadeforge_core.imaging.color import Float64Array

GREEN_LEAF_ALBEDO = (0.07, 0.1, 0.025)
AUTUMN_LEAF_ALBEDO = (0.15, 0.11, 0.04)
BARK_ALBEDO = (0.1, 0.08, 0.06)
FACADE_ALBEDO = (0.36, 0.32, 0.27)
ROOF_ALBEDO = (0.15, 0.1, 0.08)
INTERIOR_ALBEDO = (0.5, 0.47, 0.42)
FURNITURE_ALBEDO = (0.2, 0.17, 0.14)
DAYLIGHT_COLOR = (0.7, 0.75, 0.85)
BRANCH_COUNT = 14


def add_trees(
    geometry: TriangleSoup, rng: SceneRandom, positions: Float64Array, is_forest: bool
) -> None:
    """Add a tree or bush of one species at each position. Distant ones get fewer, larger leaves."""
    leaf_median = GREEN_LEAF_ALBEDO if rng.sample_bernoulli(0.8) else AUTUMN_LEAF_ALBEDO
    leaf_albedo, bark_albedo = rng.sample_albedo(leaf_median, 0.25), rng.sample_albedo(BARK_ALBEDO)
    typical_height_m = rng.sample_log_uniform(5, 18)
    leaf_density = 1 - 0.85 * rng.random() ** 2
    if is_forest:  # Overlapping crowns must still transmit daylight.
        typical_height_m, leaf_density = max(typical_height_m, 11), 0.35 * leaf_density
    is_conifer = rng.sample_bernoulli(0.25)
    for position in positions:
        distance_m = float(np.linalg.norm(position))
        height_m = typical_height_m * rng.sample_log_uniform(0.3, 1.4)
        radius_m = height_m * rng.uniform(0.25, 0.5)
        if rng.sample_bernoulli(0.25):  # a bush
            height_m /= 4
        radius_m = min(radius_m, 0.7 * height_m, np.inf if is_forest else 0.6 * distance_m)
        trunk_base = make_rectangle(position - UP / 2, height_m / 90)
        geometry.add_prism(trunk_base, 0.8 * height_m, bark_albedo, top_scale=0.4)

        leaf_count = int(np.clip(12_000 / distance_m, 90, 900))
        crown = _sample_unit_crown(rng, leaf_count, is_conifer)
        half_height_m = height_m * rng.uniform(0.3, 0.5)
        crown_center = position + (height_m - half_height_m) * UP
        leaf_centers = crown_center + crown * (radius_m, radius_m, half_height_m)
        leaf_size_m = 3.2 * radius_m * (leaf_density / leaf_count) ** 0.5
        leaves = rng.normal(leaf_centers[:, None], leaf_size_m, (leaf_count, 3, 3))
        geometry.add_triangles(leaves, rng.sample_albedo(leaf_albedo, 0.2, 0.08), MaterialType.LEAF)


def add_houses(geometry: TriangleSoup, rng: SceneRandom, positions: Float64Array) -> None:
    """Add a house at each position, all with the same orientation."""
    quarter_turns, typical_height_m = rng.uniform(0, 4), rng.sample_log_uniform(5, 25)
    facade_albedo = rng.sample_albedo(FACADE_ALBEDO, 0.3, 0.07)
    for position in positions:
        half_size_m = np.minimum(rng.sample_log_uniform(4, 16, 2), 0.45 * np.linalg.norm(position))
        base = make_rectangle(position - UP / 2, half_size_m, quarter_turns)
        height_m = typical_height_m * rng.sample_log_uniform(0.5, 1.8)
        _add_walls(geometry, rng, base, height_m, rng.sample_albedo(facade_albedo, 0.4, 0.14))
        roof_height_m, roof_albedo = rng.uniform(0.1, 3), rng.sample_albedo(ROOF_ALBEDO)
        geometry.add_prism(base + height_m * UP, roof_height_m, roof_albedo, top_scale=0.3)


def add_room(geometry: TriangleSoup, rng: SceneRandom, furniture_positions: Float64Array) -> None:
    """Add a room around the origin, lit by windows, ceiling lamps or both."""
    half_size_m, height_m = rng.sample_log_uniform(4, 14, 2), rng.sample_log_uniform(2.6, 7)
    center = np.append(half_size_m * rng.uniform(-0.4, 0.4, 2), 0)
    base, albedo = (
        make_rectangle(center, half_size_m),
        rng.sample_albedo(INTERIOR_ALBEDO, 0.4, 0.08),
    )
    _add_walls(geometry, rng, base, height_m, albedo)
    geometry.add_prism(base + height_m * UP, 0.2, albedo)
    for position in furniture_positions:
        geometry.add_prism(
            make_rectangle(position, rng.sample_log_uniform(0.15, 0.9, 2)),
            rng.sample_log_uniform(0.4, 2.5),
            rng.sample_albedo(FURNITURE_ALBEDO, 0.7, 0.25),
        )

    window_wall_indices = rng.permutation(4)[: rng.choice(4, p=(0.35, 0.3, 0.2, 0.15))]
    for wall_index in window_wall_indices:
        start, end = 0.99 * base[wall_index : wall_index + 2]
        _add_windows(geometry, rng, start, end, height_m)
    if not len(window_wall_indices) or rng.sample_bernoulli(0.4):
        radiance = rng.uniform((1, 0.75, 0.5), 1) * rng.sample_log_uniform(20, 80)
        for offset_m in half_size_m * rng.uniform(-0.9, 0.9, (rng.integers(2, 14), 2)):
            lamp_base = make_rectangle(center + np.append(offset_m, height_m - 0.15), (0.5, 0.25))
            geometry.add_prism(lamp_base, 0.05, radiance, material=MaterialType.EMISSIVE)


def _sample_unit_crown(rng: SceneRandom, leaf_count: int, is_conifer: bool) -> Float64Array:
    """Sample leaf centers (`leaf_count`, 3), clustered around branch tips in the unit ball."""
    tips = rng.normal(size=(BRANCH_COUNT, 3))
    tips *= rng.uniform(0.4, 1, (BRANCH_COUNT, 1)) / np.linalg.norm(tips, axis=1, keepdims=True)
    crown = rng.normal(tips[rng.integers(BRANCH_COUNT, size=leaf_count)], 0.15)
    if is_conifer:
        crown[:, :2] *= (1 - crown[:, 2:]) / 2
    return crown


def _add_walls(
    geometry: TriangleSoup,
    rng: SceneRandom,
    base: Float64Array,
    height_m: float,
    albedo: Float64Array,
) -> None:
    """Add a wall over each edge of `base`, with darker panels for windows and doors."""
    panel_spacing_m = rng.sample_log_uniform(2, 6)
    panel_albedo = albedo * rng.sample_log_uniform(0.08, 0.8)
    row_count = max(int(height_m / rng.sample_log_uniform(2.8, 4)), 1)
    heights_m = np.linspace(0, height_m, 2 * row_count + 2)
    for start, end in itertools.pairwise(base):
        column_count = max(int(np.linalg.norm(end - start) / panel_spacing_m), 1)
        colors = np.tile(albedo, (2 * column_count + 1, 2 * row_count + 1, 1))
        panel_gains = rng.sample_log_uniform(0.6, 1.25, (column_count, row_count, 1))
        colors[1::2, 1::2] = panel_albedo * panel_gains
        fractions = np.linspace(0, 1, 2 * column_count + 2)
        geometry.add_grid(_make_vertical_grid(start, end, fractions, heights_m), colors)


def _add_windows(
    geometry: TriangleSoup,
    rng: SceneRandom,
    start: Float64Array,
    end: Float64Array,
    wall_height_m: float,
) -> None:
    """Add evenly spaced emissive windows to the wall from `start` to `end`."""
    window_count, width_fraction = rng.integers(1, 5), rng.uniform(0.15, 0.8)
    radiance = rng.sample_albedo(DAYLIGHT_COLOR, 0, 0.05) * rng.sample_log_uniform(10, 40)
    for index in range(window_count):
        fractions = (index + 0.5 + width_fraction * np.array([-0.5, 0.5])) / window_count
        window = _make_vertical_grid(start, end, fractions, np.array([0.8, 0.8 * wall_height_m]))
        geometry.add_grid(window, radiance, MaterialType.EMISSIVE)


def _make_vertical_grid(
    start: Float64Array, end: Float64Array, fractions: Float64Array, heights_m: Float64Array
) -> Float64Array:
    """Return a vertex at each of `heights_m` above each of `fractions` from `start` to `end`."""
    return start + (end - start) * fractions[:, None, None] + heights_m[:, None] * UP
