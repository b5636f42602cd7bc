import re

import numpy as np
import pytest

from datagen.dataset.light_analysis import Sun
from datagen.dataset.plan import LIGHTING_DTYPE
from shadeforge import open_dataset
from shadeforge.reports.light_charts import build_direction_chart


def test_report_is_complete_and_self_contained(run_cli, tiny_dataset, tmp_path):
    assert run_cli("report", tiny_dataset, tmp_path / "report.html", "--tuples", 20).exit_code == 0
    html, dataset = (tmp_path / "report.html").read_text(), open_dataset(tiny_dataset)
    tuple_count = sum(len(dataset.tuples(split)) for split in ("train", "val", "test"))
    assert f"<b>{tuple_count}</b> tuples" in html
    assert 5 < int(re.search(r"<b>(\d+)%</b> of the difference is shading", html)[1]) < 95
    assert "<title>spruit_sunrise: " in html
    assert all(f'alt="{entry.asset.id}"' in html for entry in dataset.metadata.panoramas)
    assert html.count("<img") == html.count('src="data:') == 8 + 3 * 3


def test_report_rejects_output_path_without_html_extension(run_cli, tmp_path):
    assert "end in .html" in run_cli("report", tmp_path, tmp_path / "dataset.json").stderr


def test_direction_chart_plots_sun_relative_to_camera():
    sun = Sun(azimuth_deg=90, elevation_deg=30, color=np.ones(3, np.float32), flux_fraction=0.5)
    lightings = np.array([(0, 0), (0, 0), (0, 90), (1, 0)], LIGHTING_DTYPE)
    chart = build_direction_chart({0: sun}, {0: "park"}, lightings)
    assert chart.sun_fraction == 0.75
    assert chart.quadrant_fractions["on the right"] == 2 / 3
    assert chart.quadrant_fractions["behind the figure"] == 1 / 3
    positions = np.array(sorted((marker.x, marker.y) for marker in chart.markers))
    assert positions == pytest.approx(np.array([(0, -100), (100, 0)]), abs=1e-6)


def test_direction_chart_accepts_dataset_without_sun():
    assert build_direction_chart({}, {}, np.zeros(1, LIGHTING_DTYPE)).sun_fraction == 0
