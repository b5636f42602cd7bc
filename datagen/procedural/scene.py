"""A complete procedural scene: a landscape, town or room under a random sky."""

from typing import Literal, NamedTuple

from datagen.procedural.geometry import UP, TriangleSoup
from datagen.procedural.objects import add_houses, add_room, add_trees
from datagen.procedural.random import SceneRandom
from datagen.procedural.sky import WEATHER_WEIGHTS, ProceduralSky, Weather, sample_sky
from datagen.procedural.terrain import GROUND_COVERS, Terrain
from shadeforge_core.imaging.color import Float64Array

SceneKind = Literal["open", "park", "forest", "town", "room"]

# A 60-degree view then spans slightly more than the 64 px that sidnet-small reads.
PANORAMA_WIDTH_PX = 448
KIND_WEIGHTS: dict[SceneKind, float] = {"open": 29, "park": 25, "forest": 13, "town": 27, "room": 6}
# In the order of GROUND_COVERS.
RURAL_COVER_WEIGHTS = 30, 18, 13, 16, 8, 10, 5
COVER_WEIGHTS = {
    "open": RURAL_COVER_WEIGHTS,
    "park": RURAL_COVER_WEIGHTS,
    "forest": (25, 20, 48, 0, 0, 0, 7),
    "town": (5, 2, 3, 40, 44, 4, 2),
    "room": (0, 15, 15, 10, 35, 25, 0),
}
# The range of the tree count, the range of the minimum distance, and the maximum distance.
TREE_DISTRIBUTIONS = {
    "open": ((5, 300), (30, 120), 250),
    "park": ((20, 160), (8, 35), 110),
    "forest": ((80, 200), (5, 8), 60),
    "town": ((1, 30), (9, 10), 70),
}


class PointLight(NamedTuple):
    position_m: Float64Array
    intensity: Float64Array
    """RGB irradiance at a distance of 1 m."""


class ProceduralScene(NamedTuple):
    kind: SceneKind
    weather: Weather
    sky: ProceduralSky
    geometry: TriangleSoup
    point_lights: list[PointLight]
    is_paved: bool
    camera_position_m: Float64Array
    """Directly above the origin."""


def sample_scene(rng: SceneRandom) -> ProceduralScene:
    kind, weather = rng.sample_key(KIND_WEIGHTS), rng.sample_key(WEATHER_WEIGHTS)
    sky = sample_sky(rng, weather, PANORAMA_WIDTH_PX)
    cover = rng.sample_key(dict(zip(GROUND_COVERS, COVER_WEIGHTS[kind], strict=True)))
    slope = {"room": 0, "town": 0.005}.get(kind, rng.sample_log_uniform(0.008, 0.16))
    terrain, geometry = Terrain(rng, cover, slope), TriangleSoup()
    terrain.add_surface(geometry)
    point_lights = []
    if kind == "room":
        add_room(geometry, rng, terrain.sample_positions(rng.sample_log_uniform(2, 20), 3.5, 12))
    else:
        _add_outdoor_objects(geometry, rng, terrain, kind)
        if weather == "night":
            point_lights = _sample_street_lights(rng, terrain)
    camera_position_m = rng.uniform(1.2, 1.9) * UP
    return ProceduralScene(
        kind, weather, sky, geometry, point_lights, terrain.is_paved, camera_position_m
    )


def _add_outdoor_objects(
    geometry: TriangleSoup, rng: SceneRandom, terrain: Terrain, kind: SceneKind
) -> None:
    terrain.add_scatter(geometry)
    count_range, min_distance_range_m, max_distance_m = TREE_DISTRIBUTIONS[kind]
    tree_count = rng.sample_log_uniform(*count_range)
    min_distance_m = rng.sample_log_uniform(*min_distance_range_m)
    positions = terrain.sample_positions(tree_count, min_distance_m, max_distance_m)
    add_trees(geometry, rng, positions, is_forest=kind == "forest")
    if kind == "town" or (kind == "park" and rng.sample_bernoulli(0.35)):
        house_count = rng.sample_log_uniform(*((6, 45) if kind == "town" else (1, 6)))
        min_distance_m = rng.sample_log_uniform(12, 55)
        positions = terrain.sample_positions(house_count, min_distance_m, 3 * min_distance_m)
        add_houses(geometry, rng, positions)


def _sample_street_lights(rng: SceneRandom, terrain: Terrain) -> list[PointLight]:
    intensity = rng.uniform((1, 0.55, 0.2), (1, 1, 0.9)) * rng.sample_log_uniform(100, 8000)
    min_distance_m = rng.sample_log_uniform(5, 60)
    light_count = rng.sample_log_uniform(1, 25)
    return [
        PointLight(position + rng.uniform(3, 9) * UP, intensity * rng.sample_log_uniform(0.4, 2.5))
        for position in terrain.sample_positions(light_count, min_distance_m, 5 * min_distance_m)
    ]
