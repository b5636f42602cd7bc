"""Clustering panoramas into sites by their coordinates."""

import math
from collections.abc import Mapping
from itertools import combinations

from assets_manifest.groups import infer_location_group, slugify

EARTH_RADIUS_M = 6_371_000
MAX_SITE_DISTANCE_M = 1000


def cluster_sites(coordinates_deg: Mapping[str, tuple[float, float]]) -> dict[str, str]:
    """Map the slug of each name to its site, given latitudes and longitudes by name.

    A site is a connected set of panoramas that are within MAX_SITE_DISTANCE_M of each other, or
    whose names state one location. It is named after its alphabetically first location.
    """
    locations = {name: infer_location_group(name) for name in coordinates_deg}
    sites = {location: {location} for location in locations.values()}
    points = [(locations[name], _to_point_m(*value)) for name, value in coordinates_deg.items()]
    for (first, first_point), (second, second_point) in combinations(points, 2):
        if math.dist(first_point, second_point) <= MAX_SITE_DISTANCE_M:
            merged = sites[first] | sites[second]
            sites.update(dict.fromkeys(merged, merged))
    return {slugify(name): min(sites[location]) for name, location in locations.items()}


def _to_point_m(latitude_deg: float, longitude_deg: float) -> tuple[float, float, float]:
    latitude, longitude = math.radians(latitude_deg), math.radians(longitude_deg)
    radius_m = EARTH_RADIUS_M * math.cos(latitude)
    height_m = EARTH_RADIUS_M * math.sin(latitude)
    return radius_m * math.cos(longitude), radius_m * math.sin(longitude), height_m
