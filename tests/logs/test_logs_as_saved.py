"""A file as people save or type it gives what the clean one gives, or names what is ambiguous."""

import bz2
import gzip
import lzma
import zipfile
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from dynaloop import DynaloopError
from dynaloop.data import checks
from dynaloop.data.decisions import DecisionLayout, read_decisions
from dynaloop.data.log import Layout, read_log

LAYOUT = Layout(["Q"], ["T"])
SIZE = 300
POWER = np.repeat([900, 1500, 0, 2400, 300, 12000], SIZE // 6)
READINGS = np.round(20 + pd.Series(POWER / 200).ewm(alpha=0.03, adjust=False).mean(), 2).to_numpy()
MARCH = datetime(2024, 3, 4, 21, 58, tzinfo=UTC)


def lines(times=range(SIZE), power=POWER, readings=READINGS, heading="time", separator=","):
    rows = [(heading, "Q", "T"), *zip(times, power, readings, strict=True)]
    return [separator.join(map(str, row)) for row in rows]


def stamps(form, step, start=MARCH, zone="UTC"):
    instants = (start + timedelta(seconds=step * n) for n in range(SIZE))
    return [format(each.astimezone(ZoneInfo(zone)), form) for each in instants]


@pytest.fixture
def saved(tmp_path):
    def save(rows, encoding="utf-8"):
        (tmp_path / "log.csv").write_bytes("\n".join([*rows, ""]).encode(encoding))
        return tmp_path / "log.csv"

    return save


def assert_read(source, step=1, readings=READINGS, layout=LAYOUT):
    log = read_log(source, layout)
    (episode,) = log.episodes
    assert log.timed
    assert episode.times == pytest.approx(step * np.arange(SIZE))
    assert episode.inputs[:, 0] == pytest.approx(POWER)
    assert episode.outputs[:, 0] == pytest.approx(readings, nan_ok=True)


@pytest.mark.parametrize(
    ("form", "step"),
    [
        ("%Y%m%d%H%M%S", 1),
        ("%Y%m%d%H%M", 60),
        ("%y%m%d%H%M%S", 10),
        ("%Y%m%d", 86400),
        ("%Y%m%d%H%M%S.%f", 0.5),
        ("%d%m%Y%H%M%S", 60),
        ("%H:%M:%S %d/%m/%Y", 60),
        ("%F %T Eastern Standard Time", 60),
        ("%a %b %d %Y %T GMT+0100 (Central European Time)", 60),
        ("%T.%f ->", 1),
        ("%Y%m%d_%H%M%S", 60),
        ("%Y%m%dT%H%M%SZ", 60),
        ("%Y%m%d %H:%M:%S", 60),
        ("%Y-%m-%d_%H-%M-%S", 60),
        ("%H%M%S", 60),
        ("%H%M", 60),
        ("%d-%b-%y %H:%M:%S", 60),
        ("%d-%b-%y", 86400),
        ("%d-%b", 86400),
        ("%d%b%Y:%H:%M:%S", 60),
        ("%d/%b/%Y:%H:%M:%S %z", 60),
        ("%d/%m/%y %H:%M", 60),
        ("%m/%d/%y %I:%M %p", 60),
        ("%y/%m/%d %H:%M:%S", 60),
        ("%d.%m.%Y %H.%M.%S", 60),
        ("%d/%m/%Y", 86400),
        ("%m/%d %H:%M:%S", 60),
        ("%b %d %H:%M:%S", 60),
        ("%Y年%m月%d日 %H:%M:%S", 60),
        ("%Y-%m-%d %H:%M:%S UTC", 60),
        ("%Y-%m-%d %H:%M:%S,%f", 0.25),
        ("%a %b %d %H:%M:%S %Y", 60),
        ("%a, %d %b %Y %H:%M:%S GMT", 60),
        ("%B %d, %Y at %I:%M%p", 60),
        ("[%H:%M:%S]", 60),
        ("%H:%M", 60),
        ("%H:%M", 900),
        ("%H:%M:%S", 3600),
        ("%I:%M:%S %p", 60),
        ("%I:%M %p", 60),
        ("%M:%S", 1),
        ("%M:%S.%f", 0.5),
    ],
)
def test_times_in_any_form_and_through_midnight(saved, form, step):
    assert_read(saved(lines(stamps(form, step), separator="\t")), step)


@pytest.mark.parametrize(
    ("heading", "step"),
    [("Time (mm:ss)", 1), ("time [min:sec]", 1), ("Time mm:ss", 1), ("Elapsed (h:mm)", 60)],
)
def test_the_heading_tells_minutes_from_hours(saved, heading, step):
    assert_read(
        saved(lines([f"{n // 60}:{n % 60:02}" for n in range(SIZE)], heading=heading)), step
    )


def test_minutes_or_hours_that_nothing_settles_are_asked_for(saved):
    path = saved(lines([f"{n // 60:02}:{n % 60:02}" for n in range(SIZE)]))
    with pytest.raises(DynaloopError, match=r'--time "time \(mm:ss\)"'):
        read_log(path, LAYOUT)
    assert_read(path, 1, layout=Layout(["Q"], ["T"], time="time (mm:ss)"))
    assert_read(path, 60, layout=Layout(["Q"], ["T"], time="time (hh:mm)"))


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M %Z", "%x %X%z", "%Y%m%d%H%M"]
)
@pytest.mark.parametrize("step", [60, 3600])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2024-03-30T22:00Z"),
        ("Europe/Berlin", "2024-10-26T22:00Z"),
        ("America/New_York", "2023-03-12T04:00Z"),
        ("America/New_York", "2023-11-05T03:00Z"),
        ("Australia/Sydney", "2024-04-06T13:00Z"),
    ],
)
def test_summer_time_neither_adds_nor_takes_an_hour(saved, zone, start, step, form):
    assert_read(saved(lines(stamps(form, step, datetime.fromisoformat(start), zone))), step)


def test_an_hour_missing_on_another_night_is_a_gap(saved):
    times = stamps("%F %T", 60)
    times[120:] = stamps("%F %T", 60, MARCH + timedelta(hours=1))[120:]
    assert read_log(saved(lines(times)), LAYOUT).lengths.tolist() == [120, 180]


@pytest.mark.parametrize(
    ("separator", "group", "mark"),
    [(";", ".", ","), (";", ",", "."), ("\t", ".", ","), (",", ",", "."), (";", "'", ".")],
)
def test_thousands_beside_hundreds(saved, separator, group, mark):
    power = [f'"{each:,}"'.replace(",", group) for each in POWER]
    readings = [str(each).replace(".", mark) for each in READINGS]
    assert_read(saved(lines(power=power, readings=readings, separator=separator)))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1.500 0.900 2.000", [1.5, 0.9, 2]),
        ("1.125 2 3", [1.125, 2, 3]),
        ("100 101.125 99.5", [100, 101.125, 99.5]),
    ],
)
def test_three_decimals_are_not_thousands(cells, values):
    assert read_log({"Q": cells.split(), "T": [1, 2, 3]}, LAYOUT).inputs[:, 0].tolist() == values


@pytest.mark.parametrize(
    "notes",
    [
        {100: '"door open'},
        {100: '"door open', 200: '"door shut'},
        {100: '"door open', 200: '"a, b"'},
        {100: '"door, open', 299: '"'},
        {100: '"door open', 101: 'pipe of 5"'},
        {100: '"door open', 200: 'pipe of 5"'},
        {100: '5" pipe', 200: '"two\nlines"'},
        {100: '"hot" she said', 200: "door open, then shut"},
    ],
)
@pytest.mark.parametrize("blank", [",", ""])
def test_remarks_swallow_no_rows(saved, notes, blank):
    ends = {0: ",note"} | {n: f",{note}" for n, note in notes.items()}
    assert_read(saved([row + ends.get(n, blank) for n, row in enumerate(lines())]))


@pytest.mark.parametrize(
    "word", ["Bad", "unavailable", "#DIV/0!", "I/O Timeout", "---", "Störung", "E-01", "Err 5"]
)
@pytest.mark.parametrize("rows", [[0], [150, 151, 299]])
def test_a_word_is_a_missing_reading(saved, word, rows):
    failed = np.isin(np.arange(SIZE), rows)
    path = saved(lines(readings=np.where(failed, word, READINGS.astype(str))))
    assert_read(path, readings=np.where(failed, np.nan, READINGS))


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[:100] + rows[:1] + rows[100:],
        lambda rows: ["Rig 4", *rows[:100], "", "Rig 4", rows[0], *rows[100:]],
        lambda rows: rows[:1] + rows[:0:-1],
        lambda rows: rows[:1] + np.repeat(rows[1:], 2).tolist(),
        lambda rows: rows[:1] + np.repeat(rows[1:], 3).tolist(),
        lambda rows: rows + rows,
        lambda rows: rows[:200] + rows[150:],
        lambda rows: rows[:1] + rows[150:] + rows[1:150],
        lambda rows: [*rows[:100], "logger restarted", *rows[100:], "Total,1,2"],
    ],
)
@pytest.mark.parametrize("times", [range(SIZE), stamps("%F %T", 1)], ids=["seconds", "dates"])
def test_rows_repeated_or_out_of_order(saved, change, times):
    assert_read(saved(change(lines(times))))


def test_a_given_step_does_not_hide_copies_or_the_order(saved):
    rows = lines(stamps("%F %T", 1))
    path = saved(rows[:1] + np.repeat(rows[:0:-1], 2).tolist())
    assert_read(path, layout=Layout(["Q"], ["T"], dt=1))
    assert read_log(path, Layout(["Q"], ["T"], dt=0.5)).lengths.tolist() == [2 * SIZE]


def test_hours_and_minutes_of_a_working_day(saved):
    assert_read(saved(lines(stamps("%H:%M", 60, MARCH.replace(hour=8)))), 60)


def test_utf8_is_not_taken_for_a_code_page(saved):
    readings = [f"−{each}" for each in READINGS]
    assert_read(saved(lines(readings=readings)), readings=-READINGS)


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "gbk"])
def test_remarks_in_any_code_page(saved, encoding):
    assert_read(saved([f"{row},Дверь" for row in lines()], encoding))


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_wide_encodings(saved, encoding, mark):
    assert_read(saved(lines(heading=f"{mark}time"), encoding))


def test_compressed_files(saved):
    path = saved(lines())
    for suffix, module in ((".gz", gzip), (".bz2", bz2), (".xz", lzma)):
        path.with_suffix(suffix).write_bytes(module.compress(path.read_bytes()))
        assert_read(path.with_suffix(suffix))
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.write(path, "logs/rig.csv")
    assert_read(path.with_suffix(".zip"))


def test_an_unnamed_date_index_is_the_time(saved):
    frame = pd.DataFrame({"Q": POWER, "T": READINGS}, pd.date_range(MARCH, periods=SIZE, freq="5s"))
    for source in (frame, frame.reset_index(), saved(frame.to_csv().splitlines())):
        assert_read(source, 5)


def test_masked_readings_are_missing():
    mask = np.arange(SIZE) % 70 == 9
    readings = np.ma.array(np.where(mask, 0, READINGS), mask=mask)
    expected = np.where(mask, np.nan, READINGS)
    assert_read({"time": range(SIZE), "Q": POWER, "T": readings}, readings=expected)
    array = np.ma.column_stack([np.arange(SIZE), POWER, readings])
    assert_read(array, readings=expected, layout=Layout(["1"], ["2"], time="0"))


@pytest.mark.parametrize("code", [-127, 0, 85, -999, 65535, -40])
@pytest.mark.parametrize("rows", [range(70, 72), range(70, 82), range(4), range(294, 300)])
def test_a_run_of_a_sensors_code_is_left_out(code, rows):
    readings = READINGS.clip(None, 50) + np.random.default_rng(0).normal(0, 0.05, SIZE)
    readings[rows] = code
    log = checks.without_spikes(read_log({"Q": POWER, "T": readings}, LAYOUT), ["T"])
    assert np.flatnonzero(np.isnan(log.outputs)).tolist() == list(rows)


@pytest.mark.parametrize("feedback", [False, True])
def test_a_code_is_found_while_the_input_is_busy(feedback):
    rng = np.random.default_rng(0)
    power = np.repeat(rng.choice([30.0, 60.0], 100), 3)
    readings = pd.Series(power).ewm(alpha=0.02).mean().to_numpy() + rng.normal(0, 0.05, SIZE)
    readings[200:206] = 0
    power[200:206] = 100 if feedback else power[200:206]
    log = checks.without_spikes(read_log({"Q": power, "T": readings}, LAYOUT), ["T"])
    assert np.flatnonzero(np.isnan(log.outputs)).tolist() == list(range(200, 206))


@pytest.mark.parametrize("delay", [0, 3])
def test_a_flow_that_stops_with_its_pump_is_real(delay):
    pump = np.where(np.arange(SIZE) % 100 < 90, 1.0, 0.0)
    flow = np.roll(pump, delay) * np.random.default_rng(0).normal(30, 0.1, SIZE)
    log = checks.without_spikes(read_log({"Q": pump, "T": flow}, LAYOUT), ["T"])
    assert log.outputs[:, 0].tolist() == flow.tolist()


def test_a_quick_plant_may_rest_at_zero():
    power = np.repeat([100.0, 0, 50, 100, 0, 70], 50)
    speed = pd.Series(power).shift(20, fill_value=0).ewm(alpha=0.6, adjust=False).mean().round()
    log = checks.without_spikes(read_log({"Q": power, "T": speed}, LAYOUT), ["T"])
    assert log.outputs[:, 0].tolist() == speed.tolist()


def tickets(label=str, form="%F %T"):
    """40 episodes of one to four rows, as lines with a time, episode, state, action and reward."""
    rng = np.random.default_rng(0)
    steps = [(e, s) for e in range(40) for s in range(rng.integers(1, 5))]
    return [
        f"{when},{label(episode)},s{state},{rng.choice(['None', 'NA', 'call'])},{state}"
        for when, (episode, state) in zip(stamps(form, 3600), steps, strict=False)
    ]


def episodes(saved, rows, heading="timestamp"):
    path = saved([f"{heading},episode,state,action,reward", *rows])
    log = read_decisions(path, DecisionLayout(["state"], "action", "reward"))
    assert log.actions == ["NA", "None", "call"]
    found = np.split(np.column_stack(log.steps[1:]), log.steps.firsts[1:])
    assert len(found) == 40
    return sorted(each.tolist() for each in found)


@pytest.mark.parametrize("heading", ["timestamp", "date", "Created At", "ts", "order_date"])
@pytest.mark.parametrize("form", ["%F %T", "%d/%m/%Y %H:%M", "%s"])
def test_decisions_newest_first(saved, heading, form):
    rows = tickets(lambda n: f"T{n * 7 % 40}", form)
    assert episodes(saved, rows[::-1], heading) == episodes(saved, tickets())


@pytest.mark.parametrize("heading", ["timestamp", "remark"])
@pytest.mark.parametrize("cycle", [20, 7])
def test_episode_numbers_that_restart_are_kept_apart(saved, heading, cycle):
    rows = tickets(lambda n: n % cycle, "%F %T" if heading == "timestamp" else "ok")
    assert episodes(saved, rows, heading) == episodes(saved, tickets())


@pytest.mark.parametrize("form", ["%T", "%F"])
def test_durations_and_birthdays_are_not_the_clock(saved, form):
    cells = np.random.default_rng(0).permutation(stamps(form, 90_001))
    rows = [f"{cell},{row.partition(',')[2]}" for cell, row in zip(cells, tickets(), strict=False)]
    assert episodes(saved, rows, "other") == episodes(saved, tickets())


def test_episode_numbers_may_restart_from_any_number(saved):
    rows = tickets(lambda n: n if n < 20 else n - 10)
    assert episodes(saved, rows) == episodes(saved, tickets())


def test_decisions_interleaved_or_doubled(saved):
    rows, clean = tickets(), episodes(saved, tickets())
    assert episodes(saved, sorted(rows, key=lambda row: row[-1])) == clean
    assert episodes(saved, np.repeat(rows, 2).tolist()) == clean
    assert episodes(saved, np.random.default_rng(0).permutation(rows).tolist()) == clean
