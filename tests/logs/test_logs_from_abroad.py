"""One plant's log, as other programs and other countries write it, reads as the same numbers."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from dynaloop.data.checks import without_spikes
from dynaloop.data.decisions import DecisionLayout, read_decisions
from dynaloop.data.log import Layout, read_log

ROWS = np.arange(120)
U, Y = ROWS // 10 % 4 * 0.25, np.round(20 + 5 * np.sin(ROWS / 9), 3)
START = datetime(2024, 3, 12, 23, 30)


def check(path, header, row, encoding="utf-8", output="y", footer=""):
    lines = [row(START + timedelta(seconds=30 * k), 30 * k, U[k], Y[k]) for k in ROWS.tolist()]
    path.write_bytes("\n".join([header, *lines, footer]).encode(encoding))
    log = read_log(path, Layout(["u"], [output]))
    assert (log.dt, len(log.episodes)) == (30, 1)
    np.testing.assert_allclose(np.hstack([log.inputs, log.outputs]), np.column_stack([U, Y]))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,u,y", lambda _, s, u, y: f"{s},{u:.3f},{y:.3f}"),
        ("time;u;y", lambda _, s, u, y: f"{s};{u:.3f};{y:.3f}".replace(".", ",")),
        ("# time u y", lambda _, s, u, y: f"{s} {u} {y}"),
        ("% time u y spare", lambda _, s, u, y: f"{s} {u} {y} 1"),
        ("# time u y", lambda _, s, u, y: f"{s // 30} {s} {u} {y}"),
        ("time,u,y", lambda _, s, u, y: f"{s},{u},{y} m³/h"),
        ("time,u,y", lambda _, s, u, y: f"{s},{u},{y}" + "\n#valve cleaned, twice" * (s == 90)),
    ],
)
def test_numbers_and_layouts(tmp_path, header, row):
    check(tmp_path / "log.csv", header, row)


@pytest.mark.parametrize(
    ("heading", "time"),
    [
        ("Time", lambda at, _: f"{at:%m/%d/%Y %I:%M:%S}\u202f{at:%p}"),
        ("Time", lambda at, _: f"{at:%Y/%m/%d} {'下午' if at.hour else '上午'} {at:%I:%M:%S}"),
        ("Time", lambda at, _: f"{at:%b %d, %Y @ %H:%M:%S}"),
        ("Time", lambda at, _: f"{at:%Y-%m-%d-%H.%M.%S}"),
        ("Data;Ora", lambda at, _: f"{at:%d/%m/%Y;%H:%M:%S}"),
        ("Year;Month;Day;Hour;Minute;Second", lambda at, _: f"{at:%Y;%m;%d;%H;%M;%S}"),
        ("ts;Year;Month;Day;Hour", lambda at, _: f"{at};{at:%Y;%m;%d;%H}"),
        ("Tempo (s)", lambda _, s: s),
        ("TimeUS", lambda _, s: s * 10**6),
        ("Zeit (Min.)", lambda _, s: s / 60),
        ("Time", lambda _, s: 638460000000000000 + s * 10**7),
        ("Time", lambda _, s: f"{739323.5 + s / 86400:.9f}"),
        ("Time", lambda _, s: f"{0.5 + s / 86400:.9f}"),
    ],
)
def test_clocks(tmp_path, heading, time):
    check(tmp_path / "log.csv", f"{heading};u;y", lambda at, s, u, y: f"{time(at, s)};{u};{y}")


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "Температура"), ("cp932", "温度"), ("gbk", "温度")]
)
def test_regional_text_named_as_a_workbook(tmp_path, encoding, name):
    path, header = tmp_path / "log.xls", f"time\tu\t{name}"
    check(path, header, lambda _, s, u, y: f"{s}\t{u}\t{y}", encoding, name, "Summe\t45\t2400")


def test_overlapping_episodes_each_newest_first(tmp_path):
    rows = [
        f"{case},{START + timedelta(days=case + 2 * stage)},{stage},call"
        for case in range(20)
        for stage in (2, 1, 0)
    ]
    (path := tmp_path / "log.csv").write_text("\n".join(["case,created,stage,reply", *rows]))
    read = read_decisions(path, DecisionLayout(["stage"], "reply", episode="case", endings="final"))
    assert read.steps.state.tolist() == [0, 1, 2] * 20


@pytest.mark.parametrize("code", [0, 85, -3276.8, 9.9e37])
def test_one_fault_as_long_as_an_input_is_held(code):
    power = np.repeat([0, 100, 10, 90, 20, 80, 30, 70, 40, 60, 45, 55], 20)
    readings = np.round(30 + 5 * np.sin(np.arange(240) / 30), 2)
    readings[205:225] = code
    log = without_spikes(read_log({"u": power, "y": readings}, Layout(["u"], ["y"])), ["y"])
    assert np.flatnonzero(np.isnan(log.outputs)).tolist() == list(range(205, 225))
