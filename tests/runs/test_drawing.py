import sys
from pathlib import Path

from dynaloop.experiments.store import read_run
from dynaloop.outputs import drawing, report


def test_a_spare_core_draws_the_same_report(monkeypatch):
    result = read_run(Path(__file__).parents[1] / "saved/run")
    drawn_here = report.report_html(result)
    monkeypatch.setattr(drawing, "usable_cores", lambda: 2)
    monkeypatch.delitem(sys.modules, "matplotlib.figure")
    monkeypatch.delattr(report, "report_html")
    with drawing.drawing_ahead():
        assert drawing.write_report(result, Path()).read_bytes() == drawn_here
