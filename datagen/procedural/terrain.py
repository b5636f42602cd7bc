"""The ground: its height field, its cover, and the grass and stones scattered on it."""

import numpy as np

from datagen.procedural.geometry import MaterialType, TriangleSoup, make_rectangle
from datagen.procedural.random import FractalNoise, SceneRandom
from shadeforge_core.imaging.color import Float64Array

# The arguments of `SceneRandom.sample_albedo`: median, lightness_std and hue_std.
GROUND_COVERS = {
    "grass": ((0.085, 0.11, 0.025), 0.35, 0.13),
    "straw": ((0.17, 0.13, 0.06), 0.35, 0.13),
    "earth": ((0.12, 0.08, 0.05), 0.35, 0.13),
    "asphalt": ((0.08, 0.078, 0.075), 0.35, 0.07),
    "paving": ((0.2, 0.19, 0.17), 0.35, 0.07),
    "sand": ((0.33, 0.28, 0.2), 0.3, 0.1),
    "snow": ((0.8, 0.82, 0.85), 0.05, 0.02),
}
FLAT_RADIUS_M = 14.0
HAZE_ALBEDO = np.array([0.15, 0.2, 0.28])
GRASS_BLADE_COUNT = 9000


class Terrain:
    """A height field with hills of gradient `slope` beyond FLAT_RADIUS_M from the origin."""

    def __init__(self, rng: SceneRandom, cover: str, slope: float) -> None:
        self._rng, self._cover, self._slope = rng, cover, slope
        self._albedo = rng.sample_albedo(*GROUND_COVERS[cover])
        self.is_paved = cover in ("asphalt", "paving")
        self._height_noise = FractalNoise(rng, 2)
        self._bump_height_m = 0 if self.is_paved or not slope else rng.uniform(0, 0.12)

    def compute_positions(self, distance_m: Float64Array, angle_rad: Float64Array) -> Float64Array:
        """Return the surface positions (..., 3) at the given polar coordinates."""
        x, y = distance_m * np.cos(angle_rad), distance_m * np.sin(angle_rad)
        frequency = 22 * np.log1p(distance_m / 25) / np.maximum(distance_m, 1e-3)
        amplitude_m = self._slope * (distance_m.clip(FLAT_RADIUS_M, 400) - FLAT_RADIUS_M)
        hills_m = self._height_noise(x * frequency, y * frequency).clip(-0.4) * amplitude_m
        bump_weight = np.minimum(distance_m / 4, 1)
        bumps_m = self._bump_height_m * self._height_noise(14 * x, 14 * y) * bump_weight
        return np.stack([x, y, hills_m + bumps_m], -1)

    def sample_positions(
        self, count: float, min_distance_m: float, max_distance_m: float
    ) -> Float64Array:
        """Sample int(`count`) surface positions, in all directions or clustered around one."""
        rng, count = self._rng, int(count)
        angle_std_rad = 10 if rng.sample_bernoulli(0.5) else rng.uniform(0.8, 2)
        angles_rad = rng.normal(rng.uniform(0, 2 * np.pi), angle_std_rad, count)
        distances_m = rng.sample_log_uniform(min_distance_m, max_distance_m, count)
        return self.compute_positions(distances_m, angles_rad)

    def add_surface(self, geometry: TriangleSoup) -> None:
        """Add the ground, with a second cover beside a road, in patches, or in the distance."""
        rng, distance_m = self._rng, np.r_[np.geomspace(900, 1, 90), 0][:, None]
        grid = self.compute_positions(distance_m, np.linspace(2 * np.pi, 0, 161))
        cells, cell_distance_m = grid[:-1, :-1], distance_m[:-1, None]
        noise_coordinates = np.sign(cells) * np.abs(cells) ** 0.8 * rng.sample_log_uniform(1, 8)
        x, y, _ = np.moveaxis(noise_coordinates, 2, 0)
        noise = FractalNoise(rng, 1.4)(x, y)[..., None]
        colors = self._albedo * np.exp(rng.uniform(0.05, 0.35) * noise * (self._cover != "snow"))

        road_angle = rng.uniform(0, np.pi)
        road_offset_m = cells[..., :1] * np.cos(road_angle) + cells[..., 1:2] * np.sin(road_angle)
        has_second_cover = {
            "road": np.abs(road_offset_m - rng.normal(0, 3)) > rng.sample_log_uniform(2, 25),
            "patches": noise > rng.uniform(0.3, 3),
            "distant": cell_distance_m > rng.sample_log_uniform(12, 100),
        }[rng.sample_key({"road": 45, "patches": 25, "distant": 30})]
        second_cover = rng.sample_key({name: float(name != "snow") for name in GROUND_COVERS})
        colors = np.where(has_second_cover, rng.sample_albedo(*GROUND_COVERS[second_cover]), colors)

        haze_weight = 1 - np.exp(-cell_distance_m / rng.sample_log_uniform(500, 5000))
        colors += haze_weight * (HAZE_ALBEDO - colors)
        geometry.add_grid(grid, colors, MaterialType.GROUND)

    def add_scatter(self, geometry: TriangleSoup) -> None:
        """Add grass and stones, which make the ground's brightness depend on the sun's azimuth."""
        if not self.is_paved and self._cover != "snow" and self._rng.sample_bernoulli(0.75):
            self._add_grass(geometry)
        self._add_stones(geometry)

    def _add_grass(self, geometry: TriangleSoup) -> None:
        rng = self._rng
        positions = self.sample_positions(GRASS_BLADE_COUNT, 2, 40)[:, None]
        distances_m = np.linalg.norm(positions, axis=2, keepdims=True)
        sizes_m = distances_m**0.6 * rng.sample_log_uniform(0.012, 0.05)
        blades = rng.normal(size=(GRASS_BLADE_COUNT, 3, 3)) * sizes_m
        blades[..., 2] = np.abs(blades[..., 2])
        material = MaterialType.LEAF if self._cover in ("grass", "straw") else MaterialType.DIFFUSE
        colors = self._albedo * rng.sample_log_uniform(0.7, 1.6, (GRASS_BLADE_COUNT, 1))
        geometry.add_triangles(positions + blades, colors, material)

    def _add_stones(self, geometry: TriangleSoup) -> None:
        rng = self._rng
        for position in self.sample_positions(rng.sample_log_uniform(2, 80), 4, 60):
            size_m = rng.sample_log_uniform(0.08, 0.6)
            half_size_m = size_m * rng.sample_log_uniform(0.5, 2, 2)
            base = make_rectangle(position, half_size_m, rng.uniform(0, 4))
            color = rng.sample_albedo((0.2, 0.2, 0.2) if self.is_paved else self._albedo, 0.5)
            height_m = size_m * rng.sample_log_uniform(0.7, 3)
            geometry.add_prism(base, height_m, color, top_scale=1 if self.is_paved else 0.5)
