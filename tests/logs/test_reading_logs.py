from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dynaloop import DynaloopError
from dynaloop.data import checks
from dynaloop.data.log import Episode, Layout, read_log

LAYOUT = Layout(["Q"], ["T"])
ROWS = [(2 * n, 10 * (n // 3), 20.25 + n) for n in range(12)]
CLEAN = "time,Q,T\n" + "".join(f"{t},{q},{y}\n" for t, q, y in ROWS)
START = datetime(2024, 3, 1, 23, 59, 50)
DATED = [(START + timedelta(seconds=t), q, y) for t, q, y in ROWS]


def stamped(form, heading="time", separator=","):
    rows = [(heading, "Q", "T"), *((format(when, form), q, y) for when, q, y in DATED)]
    return "\n".join(separator.join(map(str, row)) for row in rows)


def read(tmp_path, text, layout=LAYOUT, encoding="utf-8"):
    path = tmp_path / "rig.csv"
    path.write_bytes(text.encode(encoding))
    return read_log(path, layout)


def assert_clean(log):
    assert log.dt == 2
    assert np.column_stack([log.episodes[0].times, log.inputs, log.outputs]) == pytest.approx(
        np.array(ROWS)
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n\n") + ",,\n",
        "\ufeffsep=,\nRig 4, run of Q\n\n" + CLEAN,
        "# " + CLEAN + "# stopped\n",
        CLEAN.replace("time,Q,T", 'Time [s],"q (%)",t (degC)'),
        CLEAN.replace("T\n", "T\ns,%,°C\n"),
        CLEAN + "24,4",
        "millis,Q,T\n" + "".join(f"{1000 * t},{q},{y}\n" for t, q, y in ROWS),
        "time,Q,T\nms,,\n" + "".join(f"{1000 * t},{q},{y}\n" for t, q, y in ROWS),
        "t,Q,T\n" + "".join(f"{t + 1.7e9},{q},{y}\n" for t, q, y in ROWS),
        "t,Q,T\n" + "".join(f"{1000 * t + 1.7e12},{q},{y}\n" for t, q, y in ROWS),
        CLEAN.replace("T\n", "T\n-,-,-\n"),
        stamped("%Y-%m-%dT%H:%M:%SZ", "Timestamp"),
        stamped("%d/%m/%Y %H:%M:%S"),
        stamped("%m/%d/%Y %I:%M:%S %p"),
        stamped("%d.%m.%Y;%H:%M:%S", "Date;Time", ";"),
        stamped("%H:%M:%S.%f"),
    ],
    ids=lambda text: repr(text[:36]),
)
def test_files_as_people_save_them(tmp_path, text):
    assert_clean(read(tmp_path, text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    text = CLEAN.replace(",T\n", ",Température (°C)\n")
    assert_clean(read(tmp_path, text, Layout(["Q"], ["Température"]), encoding))


def test_workbooks_frames_and_arrays(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the rig"])
    sheet = book.create_sheet("data")
    for row in [["Run 1"], [], ["time", "Q", "T"], *DATED]:
        sheet.append(row)
    book.save(tmp_path / "rig.XLSX")
    frame = pd.DataFrame(ROWS, columns=["time", "Q", "T"])
    indexed = frame[["Q", "T"]].set_index(pd.date_range(START, periods=12, freq="2s", tz="CET"))
    for source in (
        tmp_path / "rig.XLSX",
        frame,
        indexed,
        frame.to_dict("list"),
        frame.to_records(),
    ):
        assert_clean(read_log(source, LAYOUT))
    assert_clean(read_log(np.array(ROWS), Layout(["1"], ["2"], time="0")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",Q,", ",Qq,"), "rig.csv: Unknown column 'Q'.*Qq"),
        (CLEAN.replace("22.25", "hot"), r"rig.csv, row 4, column 'T': 'hot' is not a number"),
        (CLEAN.replace("\n4,", "\ninf,"), r"row 4, column 'time': 'inf' is too large"),
        (CLEAN.replace("22.25", "22,25"), "row 4: there are 4 cells"),
        (CLEAN.replace("22.25", '"1,025"'), "row 4, column 'T'.*decimals or thousands"),
        (CLEAN.replace("\n8,", "\n1,"), "row 6, column 'time'.*runs backwards"),
        (CLEAN.replace("\n8,", "\n,"), "row 6, column 'time'.*is missing"),
        (CLEAN.replace("time,", "Q,"), "columns 1 and 2 of the header both match"),
        (CLEAN.replace("time,", "time (furlongs),"), "not a unit of time"),
        (stamped("%Y-%m-%d %H:%M"), "repeats, as many rows do"),
        ("time,Q,T\n01/02/2024,1,2\n02/02/2024,1,3\n", "day or month first"),
        ("time,Q,T\n45355.41667,1,2\n45355.41736,1,3\n", "number for a date"),
        ("time,Q,T\n", "no rows below its header"),
        ("", "is empty"),
    ],
    ids=lambda text: repr(text[:24]),
)
def test_bad_files_name_the_place(tmp_path, text, message):
    with pytest.raises(DynaloopError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("typed", ["1,234.5 7.5", "1.234,5 7,5", "1\xa0234,5 7,5"])
def test_thousands_separators(typed):
    log = read_log({"Q": typed.split(" "), "T": [1, 2]}, LAYOUT)
    assert log.inputs[:, 0].tolist() == [1234.5, 7.5]


def test_logs_in_different_units_are_refused():
    logs = [{"Q": [0, 1], f"T ({unit})": [1, 2]} for unit in ("degC", "°C", "°F")]
    assert len(read_log(logs[:2], LAYOUT).episodes) == 2
    with pytest.raises(DynaloopError, match="one unit"):
        read_log(logs, LAYOUT)


def test_short_gaps_are_bridged_and_long_ones_split():
    times = np.r_[0:10, 12:20, 100:110] + np.tile([0, 0.02], 14)
    log = read_log({"time": times, "Q": times, "T": times}, LAYOUT).on_grid(1)
    assert log.lengths.tolist() == [20, 10]
    assert np.isnan(log.outputs[10:12]).all()
    assert log.inputs[10:13, 0].tolist() == [9.02, 9.02, 12]
    assert "Gaps in time: 2" in log.notes[0]


def test_interleaved_episodes_and_empty_cells():
    table = {"Episode": list("ababab"), "Q": [1, 2, None, 4, 5, 6], "T": [1, 2, 3, "", 5, 6]}
    log = read_log(table, Layout(["Q"], ["T"], dt=1))
    assert log.inputs[:, 0].tolist() == [1, 1, 5, 2, 4, 6]
    assert np.isnan(log.outputs[:, 0]).tolist() == [False] * 4 + [True, False]


@given(st.lists(st.floats(0.3, 2), min_size=20, max_size=40), st.floats(3.1, 5))
@settings(max_examples=30, deadline=None, derandomize=True)
def test_resampling_keeps_a_ramp_and_an_inputs_area(intervals, dt):
    times = np.cumsum([0, *intervals])
    inputs = np.sin(times)[:, None]
    even = Episode("", times, inputs, 2 * times[:, None]).on_grid(dt)
    assert even.outputs[:, 0] == pytest.approx(2 * even.times)
    area = np.diff(times, append=len(even.times) * dt) @ inputs
    assert even.inputs.sum() * dt == pytest.approx(area[0], abs=1e-9)


def test_clipping_is_told_from_settling():
    wave, settling = np.sin(np.arange(600) / 20), 1 - np.exp(-np.arange(600) / 30)
    assert checks.sensor_of(wave.clip(None, 0.7)) == checks.Sensor(0, None, 0.7)
    sensor = checks.sensor_of(np.round(settling / 0.05) * 0.05)
    assert (sensor.resolution, sensor.low, sensor.high) == (pytest.approx(0.05), None, None)


def test_a_spike_is_left_out():
    readings = np.sin(np.arange(100) / 9)
    readings[40] = -999
    log = checks.without_spikes(read_log({"Q": readings, "T": readings}, LAYOUT), ["T"])
    assert np.flatnonzero(np.isnan(log.outputs)).tolist() == [40]
