"""The SVG coordinates of the dataset report's charts of sun direction and color temperature."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.light_analysis import TEMPERATURE_RANGE_K, Sun, estimate_temperature_k
from shadeforge_core.imaging.color import FloatArray, LinearRGB, quantize, to_display

HORIZON_RADIUS = 150
MAX_DIRECTION_MARKERS = 1200
PLOT_WIDTH, PLOT_HEIGHT = 440, 300
TEMPERATURE_TICKS_K = (2000, 2500, 3000, 4000, 5000, 6500, 12000)
QUADRANT_NAMES = ("behind the figure", "on the right", "behind the camera", "on the left")


class Marker(NamedTuple):
    x: float
    y: float
    radius: float
    color: str
    title: str


class DirectionChart(NamedTuple):
    """A polar plot of the sun's position relative to the camera, seen from above."""

    markers: list[Marker]
    sun_fraction: float
    """The fraction of the targets that have a sun."""
    quadrant_fractions: dict[str, float]
    radius: int = HORIZON_RADIUS


class TemperatureChart(NamedTuple):
    """Sun elevation against color temperature, with a separate row for skies without a sun."""

    sun_markers: list[Marker]
    sky_markers: list[Marker]
    ticks: list[tuple[float, str]]
    width: int = PLOT_WIDTH
    height: int = PLOT_HEIGHT


def build_direction_chart(
    suns: Mapping[int, Sun], names: Mapping[int, str], lightings: NDArray[np.void]
) -> DirectionChart:
    """Plot each distinct (panorama, yaw) of `lightings`. Mappings are keyed by panorama index."""
    distinct, counts = np.unique(lightings, return_counts=True)
    has_sun = np.isin(distinct["panorama"], list(suns))
    views, counts = distinct[has_sun].tolist(), counts[has_sun]
    bearings_deg = np.array([suns[panorama].azimuth_deg - yaw for panorama, yaw in views])
    quadrants = ((bearings_deg + 45) % 360 // 90).astype(int) % 4
    quadrant_fractions = np.bincount(quadrants, counts, minlength=4) / max(int(counts.sum()), 1)
    view_indices = np.random.default_rng(0).permutation(len(views))[:MAX_DIRECTION_MARKERS].tolist()
    marker_radius = float(np.clip(60 / np.sqrt(len(view_indices) + 1), 2, 6))
    markers = []
    for view_index in view_indices:
        panorama = views[view_index][0]
        sun, bearing = suns[panorama], np.radians(bearings_deg[view_index])
        distance = HORIZON_RADIUS * (1 - sun.elevation_deg / 90)
        x, y = distance * np.sin(bearing), -distance * np.cos(bearing)
        markers.append(Marker(x, y, marker_radius, _format_css_color(sun.color), names[panorama]))
    return DirectionChart(
        markers=markers,
        sun_fraction=counts.sum() / len(lightings),
        quadrant_fractions=dict(zip(QUADRANT_NAMES, quadrant_fractions, strict=True)),
    )


def build_temperature_chart(
    suns: Mapping[int, Sun], sky_colors: Mapping[int, FloatArray], names: Mapping[int, str]
) -> TemperatureChart:
    """Plot one marker for each panorama. Mappings are keyed by panorama index."""

    def create_marker(
        panorama: int, color: FloatArray, y: float, radius: float, suffix: str = ""
    ) -> Marker:
        temperature_k = estimate_temperature_k(color)
        title = f"{names[panorama]}: {temperature_k:,.0f} K{suffix}"
        return Marker(_temperature_to_x(temperature_k), y, radius, _format_css_color(color), title)

    sun_markers = []
    # Large markers come first, so that they do not hide small ones.
    for panorama, sun in sorted(suns.items(), key=lambda item: -item[1].flux_fraction):
        y, radius = PLOT_HEIGHT * (1 - sun.elevation_deg / 90), 9 * sun.flux_fraction**0.5
        suffix = f", {sun.flux_fraction:.0%} of the light"
        sun_markers.append(create_marker(panorama, sun.color, y, radius, suffix))
    sky_markers = [
        create_marker(panorama, color, y=0, radius=5)
        for panorama, color in sky_colors.items()
        if panorama not in suns
    ]
    ticks = [(_temperature_to_x(tick), f"{tick:,}") for tick in TEMPERATURE_TICKS_K]
    return TemperatureChart(sun_markers, sky_markers, ticks)


def _format_css_color(linear_color: FloatArray) -> str:
    return f"#{quantize(to_display(LinearRGB(linear_color))).tobytes().hex()}"


def _temperature_to_x(temperature_k: float) -> float:
    """The axis is linear in reciprocal temperature, which is perceptually uniform."""
    min_k, max_k = TEMPERATURE_RANGE_K
    return PLOT_WIDTH * (1 / min_k - 1 / temperature_k) / (1 / min_k - 1 / max_k)
