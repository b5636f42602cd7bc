import re

from harmonize.training.history import History, HistoryEntry
from shadeforge.reports.loss_curves import render_loss_curves


def test_curves_map_steps_and_values_to_plot_coordinates():
    entries = [
        HistoryEntry(step=5, stage=1, losses={"image": 1.0}),
        HistoryEntry(step=10, stage=2, losses={"image": 0.0}, validation_fpsnr=20.5),
    ]
    page = render_loss_curves(History(points=entries, seconds=1))
    assert re.findall(r'points="(.*?)"', page) == ["210.0,3.9 420.0,200.0", "420.0,100.0"]
