"""A training run's history as SVG plots."""

import itertools
import math
from typing import NamedTuple

from markupsafe import Markup

from harmonize.training.history import History
from shadeforge.reports.templating import render_template

PLOT_WIDTH_PX, PLOT_HEIGHT_PX = 420, 200
TICK_COUNT = 5
COLORS = ("#2563eb", "#d97706", "#059669", "#9333ea", "#dc2626")

Series = list[tuple[int, float]]
"""Pairs of step and value."""


class Curve(NamedTuple):
    name: str
    color: str
    points: str
    """The points attribute of an SVG polyline."""


class Plot(NamedTuple):
    title: str
    curves: list[Curve]
    ticks: list[tuple[float, str]]
    """Pairs of y coordinate and label."""


def render_loss_curves(history: History) -> Markup:
    """Plot each loss term over both stages, and the validation score if there is one."""
    entries, last_step = history.points, history.points[-1].step
    losses: dict[str, Series] = {}
    for entry in entries:
        for name, value in entry.losses.items():
            losses.setdefault(name.replace("_", " "), []).append((entry.step, value))
    max_loss = max(value for entry in entries for value in entry.losses.values())
    plots = [_build_plot("Loss", losses, last_step, 0, 1.02 * max_loss + 1e-9)]
    scores = [(entry.step, entry.validation_fpsnr) for entry in entries if entry.validation_fpsnr]
    if scores:
        floors = [math.floor(value) for _, value in scores]
        title = "Validation fPSNR, dB"
        plots.append(_build_plot(title, {"fPSNR": scores}, last_step, min(floors), max(floors) + 1))
    stage_end_step = max((entry.step for entry in entries if entry.stage == 1), default=0)
    return render_template(
        "loss_curves.html",
        plots=plots,
        width=PLOT_WIDTH_PX,
        height=PLOT_HEIGHT_PX,
        last_step=last_step,
        stage_x=PLOT_WIDTH_PX * stage_end_step / last_step,
    )


def _build_plot(
    title: str, series_by_name: dict[str, Series], last_step: int, low: float, high: float
) -> Plot:
    def compute_y(value: float) -> float:
        return PLOT_HEIGHT_PX * (high - value) / (high - low)

    curves = []
    for (name, series), color in zip(series_by_name.items(), itertools.cycle(COLORS)):
        points = (
            f"{PLOT_WIDTH_PX * step / last_step:.1f},{compute_y(value):.1f}"
            for step, value in series
        )
        curves.append(Curve(name, color, " ".join(points)))
    ticks = [low + (high - low) * index / (TICK_COUNT - 1) for index in range(TICK_COUNT)]
    return Plot(title, curves, [(compute_y(tick), f"{tick:.2f}") for tick in ticks])
