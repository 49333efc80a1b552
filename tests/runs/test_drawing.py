import sys
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dynaloop.report import drawing, figures
from dynaloop.report import html as report
from dynaloop.runs.store import read_run


def test_a_spare_core_draws_the_same_report(monkeypatch):
    result = read_run(Path(__file__).parents[1] / "saved/run")
    drawn_here = report.report_html(result)
    monkeypatch.setattr(drawing, "usable_cores", lambda: 2)
    monkeypatch.delitem(sys.modules, "matplotlib.figure")
    monkeypatch.delattr(report, "report_html")
    with drawing.drawing_ahead():
        assert drawing.write_report(result, Path()).read_bytes() == drawn_here


def test_a_curve_of_one_point_can_be_seen():
    canvas = FigureCanvasAgg(figure := Figure())
    axes = figure.subplots()
    axes.set_axis_off()
    figures.draw_band(axes, dict.fromkeys(("x", "mean", "low", "high"), (1,)), "")
    canvas.draw()
    assert np.ptp(canvas.buffer_rgba()) > 0
