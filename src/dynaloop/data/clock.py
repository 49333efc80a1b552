"""Which column of a table tells the time, and the seconds that it stands for."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.data.column import Column, name_and_unit, with_unit
from dynaloop.data.numerals import value_of
from dynaloop.data.table import Table

HOUR, DAY = 3600, 86400
SECONDS_IN = {
    spelling: seconds
    for spellings, seconds in (
        ("ns", 1e-9),
        ("us µs μs usec micros microseconds", 1e-6),
        ("ms msec msecs millis millisecond milliseconds", 1e-3),
        ("s sec secs sek seg second seconds", 1.0),
        ("min mins minute minutes minuten", 60.0),
        ("h hr hrs std hour hours", HOUR),
        ("d day days", DAY),
    )
    for spelling in spellings.split()
}
TIME_NAME = re.compile(
    r"(elapsed|date|sample|local|utc|unix|epoch|event|log|up)?[ /]?(time|zeit|temps|tiempo) ?"
    r"(stamp|stempel)?( utc| local)?|elapsed|uhrzeit|(created|logged|recorded) at"
)
DATE_NAMES = ("date", "datum", "fecha")
CALENDAR = ("year", "month", "day", "hour", "minute", "second")
LOOKS_DATED = re.compile(
    r"\d:\d\d|\b\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{2}|^\d{4}-\d\d$|^\d\d?-[A-Z][a-z]{2}$"
)
TIME_OF_DAY = re.compile(
    r"[T:]?(?<!\d)(?!\d{4}(?::\d\d){3})(\d+):(\d\d?)(?::(\d\d?))?(?:[.,](\d+)|:(\d{3}))?"
    r"(?:\s?([ap])\.?\s?m\b\.?)?",
    re.I,
)
COMPACT = [
    day + time
    for day in ("%Y%m%d", "%d%m%Y", "%m%d%Y")
    for time in ("", "%H", "%H%M", "%H%M%S", "%H%M%S%f")
] + ["%y%m%d%H%M%S"]
RESPELLINGS = {
    r"(?:上午|午前|오전) ?([\d:.]+)": r"\1 AM",
    r"(?:下午|午後|오후) ?([\d:.]+)": r"\1 PM",
    r"[年月년월] ?": "-",
    r"[日일]| [à@](?= )": "",
}
SPREADSHEET_1970 = 25569  # days
MATLAB_1970 = 719529


@dataclass(frozen=True, eq=False)
class Clock:
    """What a time column shows on each row, in seconds from its first row.

    Attributes:
        dated: It tells the date too.
        origins: If it may be local time, what its first row may be, in seconds from 1970.
        periods: After how long it might start again from nothing, as at midnight.
    """

    column: Column
    shown: np.ndarray
    dated: bool = False
    origins: Sequence[float] = ()
    periods: Sequence[float] = ()

    def elapsed(self, order: np.ndarray, notes: list[str]) -> np.ndarray:
        """Real seconds on the rows in `order`, through midnights and changes of summer time."""
        shown = self.shown[order]
        steps = np.diff(shown)
        if not (steps > 0).any() or not (self.periods or self.origins):
            return shown
        usual, added = np.median(steps[steps > 0]), np.zeros(len(steps))
        for period in self.periods:
            turned = (steps + period > 0) & (steps + period <= max(6 * usual, period / 24))
            added[turned & (steps < -period / 2)] = period
        for shift in (HOUR, -HOUR, HOUR / 2, -HOUR / 2) if self.origins else ():
            missed = np.abs(steps - shift - usual)
            likely = (missed <= min(usual / 4, 600)) | (steps < 0) & (missed < usual - steps)
            likely &= (steps > shift) & (added == 0) & ((steps != 0) | (np.mean(steps == 0) < 0.05))
            # Clocks change twice a year, so a log with far more of these is merely irregular.
            if likely.sum() > 10 + np.ptp(shown) / (60 * DAY):
                continue
            for row in np.flatnonzero(likely):
                if any(_clocks_change(shown[row : row + 2] + at, shift) for at in self.origins):
                    added[row] = -shift
                    notes.append(
                        f"The clocks went {'forward' if shift > 0 else 'back'} before "
                        f"{self.column.where(order[row + 1])}. The rows are read as unbroken."
                    )
        return shown + np.append(0, np.cumsum(added))


def _clocks_change(times: np.ndarray, shift: float) -> bool:
    """Whether clocks anywhere moved by `shift` between these two local times."""
    start, end = (datetime(1970, 1, 1) + timedelta(seconds=each) for each in times)
    return any(
        end.replace(tzinfo=zone, fold=1).utcoffset()
        == (zone.utcoffset(start) or timedelta()) + timedelta(seconds=shift)
        for zone in map(ZoneInfo, available_timezones())
    )


def _is_time(heading: str) -> bool:
    name = re.sub(r" [hms]+(:[hms]+)+$|,| in\b", "", name_and_unit(heading)[0])
    stem, _, suffix = name.replace("/", " ").rpartition(" ")
    name = stem.strip() if suffix in SECONDS_IN and stem else name
    spelt_out = name in SECONDS_IN and len(name) > 4
    # A capital T is more often a temperature.
    return bool(TIME_NAME.fullmatch(name)) or spelt_out or (name == "t" == heading[0])


def _seconds_in_unit(heading: str) -> float | None:
    """From a heading such as "Time (min.)", "time_ms" or "TimeUS"."""
    name, unit = name_and_unit(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading))
    return SECONDS_IN.get(re.split(r"[ .]", unit)[0] or re.split(r"(?<!of)[ /.]", name)[-1])


def clock_columns(
    table: Table, named: str | None, taken: Sequence[int], episode: Sequence[int]
) -> list[int]:
    """None, the time, the date and then the time, or the year, month, day and so on."""
    free = {
        n: name_and_unit(heading)[0] for n, heading in enumerate(table.header) if n not in taken
    }
    places, samples = {name: n for n, name in free.items()}, table.samples
    parts = [places[name] for name in takewhile(places.__contains__, CALENDAR)]
    times = [table.index(named)] if named else [n for n in free if _is_time(table.header[n])]
    dates = [n for n, name in free.items() if name in DATE_NAMES]
    if len(parts) > 3 and set(times + dates) <= set(parts):
        return [n for n in free if n not in parts and _looks_timed(table, n, episode)][:1] or parts

    def mostly(form: str, column: int) -> bool:
        return sum(bool(re.fullmatch(form, c)) for c in samples[column]) > len(samples[column]) / 2

    # In any language, a date may be followed by its time of day.
    for n in times[:1] or free:
        beside_date = n - 1 in free and mostly(r"\d{1,4}([-/.])\w+\1\d{2,4}", n - 1)
        if (
            beside_date
            and mostly(r"\d\d?:\d\d.*", n)
            and (times or _looks_timed(table, n, episode))
        ):
            return [n - 1, n]
    found = [index for index in dates[:1] if index not in times[:1]] + times[:1]
    return found or [n for n in free if _looks_timed(table, n, episode)][:1]


def _looks_timed(table: Table, index: int, episode: Sequence[int]) -> bool:
    """Whether a column starts with times that run one way, unlike durations or birthdays."""
    heading, cells = table.header[index], table.samples[index]
    if _seconds_in_unit(heading):
        steps = np.diff([number for number in map(value_of, cells) if np.isfinite(number)])
        if len(steps) >= 20 and (steps > 0).all():
            return True
    hinted = re.search(r"time|date|stamp|\b(ts|at)\b", name_and_unit(heading)[0])
    rows = [
        n for n, c in enumerate(cells) if LOOKS_DATED.search(c) or (hinted and c[:8].isdecimal())
    ]
    if len(rows) < max(2, 0.8 * len(cells)):
        return False
    try:
        column = Column("", heading, np.array(cells, object)[rows], np.array(rows))
        clock = read_clock([column], None, only_order=True)
    except DynaloopError:
        return False
    runs = [np.diff(clock.shown)]
    for labels in (np.array(table.samples[n])[rows] for n in episode):
        within = runs[0][labels[1:] == labels[:-1]]
        runs += [within] * bool(np.count_nonzero(within) >= 10)
    one_way = any(abs(np.sign(each).sum()) > 0.8 * np.count_nonzero(each) for each in runs)
    return one_way and (clock.dated or ":" in cells[rows[0]])


def read_clock(columns: Sequence[Column], named: str | None, only_order: bool = False) -> Clock:
    """From `clock_columns`. The name may add a unit that the heading lacks.

    With `only_order`, a doubt that leaves the rows in the same order is no error.
    """
    column = columns[-1]
    if len(columns) > 2:
        parts = np.column_stack([each.numbers() for each in columns])
        days = _parsed(np.char.mod("%d", parts[:, :3] @ [10_000, 100, 1]), "%Y%m%d")
        for row in np.flatnonzero(np.isnat(days))[:1]:
            raise columns[2].error(row, "is not a day of that month and year. Correct it.")
        seconds = parts[:, 3:] @ np.array([HOUR, 60, 1])[: len(columns) - 3]
        return _dated(column, [days + np.round(1e6 * seconds).astype("m8[us]")], local=True)
    column = replace(column, heading=with_unit(column.heading, name_and_unit(named or "")[1]))
    if column.cells.dtype.kind in "mM":
        column.require(~np.isnat(column.cells))
        if column.cells.dtype.kind == "M":
            return _dated(column, [column.cells], local=True)
        return Clock(column, (column.cells - column.cells[0]) / np.timedelta64(1, "s"))
    first = str(column.cells[0]).strip()
    if not LOOKS_DATED.search(first) and not re.match(r"\d{8}[-_T ]\d|\w+ \d+, \d{4}", first):
        return _counted(column, only_order)
    texts = [str(cell).strip() for cell in column.cells]
    if len(columns) == 2 and re.match(r"\d\d?:", first):
        day = ""
        for row, cell in enumerate(columns[0].cells):  # people leave out a date that repeats
            day = re.split(r"[ T]00:00", str(cell))[0].strip() or day
            texts[row] = f"{day} {texts[row]}"
    return _written(column, texts, only_order)


def _dated(column: Column, readings: Sequence[np.ndarray], local: bool) -> Clock:
    """`readings` are datetimes that agree on the time between rows."""
    second = np.timedelta64(1, "s")
    origins = [(each[0] - np.datetime64(0, "s")) / second for each in readings]
    return Clock(column, (readings[0] - readings[0][0]) / second, True, origins if local else ())


def _parsed(texts: Sequence[str] | np.ndarray, form: str, **order: bool) -> np.ndarray:
    """In UTC if they have offsets, and NaT where they cannot be read."""
    import pandas as pd

    with warnings.catch_warnings(action="ignore"):
        stamps = pd.to_datetime(texts, format=form, errors="coerce", utc=True, cache=False, **order)
    return stamps.tz_localize(None).to_numpy()


def _counted(column: Column, only_order: bool) -> Clock:
    """Numbers, in the heading's unit or else in seconds, unless they are plainly dates."""
    import pandas as pd

    name, unit = name_and_unit(column.heading)
    first = str(column.cells[0]).strip()
    if re.fullmatch(r"PT?\d.*|-?[\d.,]+ ?[a-df-zµ].*", first):  # as 1h 5m, or PT90S
        spans = pd.to_timedelta([str(c).replace(",", ".") for c in column.cells], errors="coerce")
        for row in np.flatnonzero(spans.isna())[:1]:
            raise column.error(row, "is not a duration. Write it as 90 s, or as 0:01:30.")
        return Clock(column, (spans - spans[0]).total_seconds().to_numpy())
    values = column.numbers()
    scale = _seconds_in_unit(column.heading)
    if scale or len(values) < 2:
        return Clock(column, (values - values[0]) * (scale or 1))
    if readings := _compact(column):
        return _dated(column, [min(readings, key=np.ptp)], local=True)
    for scale in (1, 1e-3, 1e-6, 1e-9):
        if 1e9 < values[0] * scale < 4e9:  # Unix time
            return Clock(column, (values - values[0]) * scale, dated=True)
    if 6.2e17 < values[0] < 6.6e17:  # .NET's ticks
        return Clock(column, np.round((values - values[0]) * 1e-7, 4), dated=True)
    if unit and not only_order and not re.search("utc|mm|unix", unit):
        raise column.error(
            0,
            f"is in {unit!r}, which is not a unit of time. Use ms, s, min or h, or give the "
            "seconds between rows with --dt.",
        )
    values = np.round(100 * values) if unit in ("mm.ss", "hh.mm") else values
    steps = np.diff(values)
    if ((values >= 0) & (values < 240_000) & (values % 100 < 60) & (values % 10_000 < 6000)).all():
        seconds = values // 10_000 * HOUR + values % 10_000 // 100 * 60 + values % 100
        if "mm" in unit or _odd_steps(np.diff(seconds) % DAY) < _odd_steps(steps % DAY) / 2:
            if "hhmmss" in unit or values.max() >= 2400 + 3600 * ("mm" in unit):
                return Clock(column, seconds - seconds[0], periods=[DAY])
            return _written(column, [f"{n // 100:.0f}:{n % 100:g}" for n in values], only_order)
    step = float(np.median(np.abs(steps[steps != 0]))) if steps.any() else 0
    is_round = abs(float(f"{step:.2g}") - step) <= 0.001 * step
    is_fine = 0 < step < 0.5 and (step < 1e-3 or not is_round)
    # MATLAB counts days too, and a spreadsheet's time of day is a fraction of one.
    is_matlab = 720_000 < values[0] < 770_000
    is_fraction = not is_round and values.max() < 1 and abs((step * DAY + 0.5) % 1 - 0.5) < 0.002
    is_days = 25_000 < values[0] < 80_000 or is_matlab or is_fraction
    if is_days and (is_fine or name in DATE_NAMES):
        seconds = np.round((values - (MATLAB_1970 if is_matlab else SPREADSHEET_1970)) * DAY, 3)
        if "date" in name or (seconds % 1 == 0).all() or only_order:
            return Clock(column, np.round(seconds - seconds[0], 3), True, [seconds[0]])
        raise column.error(
            0,
            "may be seconds, or a spreadsheet's number for a date. End the heading with (s) or "
            "(days).",
        )
    return Clock(column, values - values[0])


def _compact(column: Column) -> list[np.ndarray]:
    """Each way to read numbers such as 20240331140500 as dates."""
    first, readings = str(column.cells[0]).strip().partition(".")[0], []
    for form in COMPACT:
        fits = len(first) == len(form) + 2 * ("Y" in form) + ("f" in form)
        if fits and np.datetime64("1950") < _parsed([first], form)[0] < np.datetime64("2100"):
            whole, _, rest = np.char.partition(np.char.strip(column.cells.astype(str)), ".").T
            micros = np.round(1e6 * np.char.add("0.", rest).astype(float)).astype("m8[us]")
            readings.append(_parsed(whole, form) + micros)
    return [each for each in readings if not np.isnat(each).any()]


def _odd_steps(steps: np.ndarray) -> int:
    usual = np.median(steps)
    return int(np.sum(np.abs(steps - usual) > 0.25 * abs(usual)))


def _written(column: Column, texts: list[str], only_order: bool) -> Clock:
    """A log has few different days, so those are parsed apart from the times of day."""
    if re.match(r"\d{4}-\d\d-\d\d", texts[0]):
        stamps = _parsed(texts, "ISO8601")
        if not np.isnat(stamps).any():
            return _dated(column, [stamps], local=not re.search(r":.*[-+Z]", texts[0]))
    if ":" not in texts[0]:  # as in a file's name
        bare = re.compile(
            r"(?:[ T_]|(?<=^\d{8})-|(?<=^\d{4}-\d\d-\d\d)-)(\d\d?)([-.]?)(\d\d)\2(\d\d)(?!\d)"
        )
        texts = [bare.sub(r" \1:\3:\4", text) for text in texts]
    if not texts[0].isascii() or "@" in texts[0]:
        for pattern, spelling in RESPELLINGS.items():
            texts = [re.sub(pattern, spelling, text) for text in texts]
    rests: dict[str, int] = {}
    places, fields = np.empty(len(texts), int), np.zeros((len(texts), 4))
    for row, text in enumerate(texts):
        if found := TIME_OF_DAY.search(text):
            first, second, third, fraction, millis, half = found.groups()
            hours = int(first) % 12 + 12 * (half in "pP") if half else int(first)
            part = float(f".{fraction or millis or 0}")
            fields[row] = hours, int(second), int(third or -(not half)), part
            text = f"{text[: found.start()]} 00:00 {text[found.end() :]}"
        places[row] = rests.setdefault(text, len(rests))
    for row in np.flatnonzero((fields[:, 1] > 59) | (fields[:, 2] > 60))[:1]:
        raise column.error(row, "is not a time. Write times as 14:05:00.")
    days = [_undecorated(rest) for rest in rests]
    counts = [
        re.fullmatch(r"(?:(-)|(\d+) ?(?:\.|d|days?,?))? ?00:00 ?([-+][\d:]+)?", d) for d in days
    ]
    if counts[0]:
        for row in np.flatnonzero(np.array([not count for count in counts])[places])[:1]:
            raise column.error(row, "is not a time. Write times as 14:05:00.")
        signs, whole = np.array([(-1 if c[1] else 1, int(c[2] or 0)) for c in counts if c]).T
        seconds, periods = _on_the_dial(column, fields, only_order)
        seconds = signs[places] * seconds + DAY * whole[places]
        return Clock(column, np.round(seconds - seconds[0], 6), periods=periods)
    since_midnight = np.round(fields.clip(0) @ [HOUR, 60, 1, 1] * 1e6).astype("m8[us]")
    readings = _days_read(column, days, places, since_midnight, only_order)
    return _dated(column, readings, local=not re.search(r":.*([-+]\d|Z|UTC)", texts[0]))


def _undecorated(text: str) -> str:
    """Less brackets, and the words that follow the time, such as a zone's name."""
    day, time, rest = re.sub("[][]", "", text).partition("00:00")
    if day.strip() or not re.search(r"\d[ ,/.-]", rest):  # else the date is still to come
        rest = re.sub(r"\(.*\)|->|[^\W\d][^\s\d+-]*", "", rest)
    return " ".join(f"{day}{time}{rest}".split())


def _on_the_dial(column: Column, fields: np.ndarray, only_order: bool) -> tuple[np.ndarray, list]:
    """Seconds and periods of times with no date. Two fields may be hh:mm or mm:ss."""
    first, second, third, fraction = fields.T
    as_hours, as_minutes = fields.clip(0) @ [HOUR, 60, 1, 1], 60 * first + second + fraction
    daily = [DAY, DAY / 2] if 1 <= first.min() <= first.max() == 12 else [DAY]
    if (third >= 0).any():  # a stopwatch goes from 59:59 to 1:00:00
        minutes = (
            (third < 0) & (first[third >= 0].min() > 0) & (first[third < 0].max(initial=0) > 23)
        )
        return np.where(minutes, as_minutes, as_hours), daily
    said = column.heading.lower()
    turns = set(np.abs(np.diff(first)))
    if re.search(r"\bh+[:.]?mm|\bh+:m|[(\[]h(ours?|rs?)?[)\]]", said):
        return as_hours, daily
    if (
        re.search(r"\bm(m|in)?:s|mm\.?ss|[(\[](min|s|sec)[)\]]", said)
        or fraction.any()
        or 59 in turns
    ):
        return as_minutes, [HOUR]
    # A stopwatch starts near nothing, and does not go back there after 23.
    by_day = first.min() >= 5 or (any(turn >= 18 for turn in turns) and 23 in first)
    if only_order or (first.max() < 24 and by_day and "elapsed" not in said):
        return as_hours, daily
    name = column.heading.partition("(")[0].strip()
    raise column.error(
        0,
        f'may be minutes and seconds, or hours and minutes. Give --time "{name} (mm:ss)" or '
        f'--time "{name} (hh:mm)", or end the heading so.',
    )


def _days_read(
    column: Column, days: list[str], places: np.ndarray, times: np.ndarray, only_order: bool
) -> list[np.ndarray]:
    """The rows' datetimes, for each order of day, month and year that they leave open."""
    leading = np.array(
        [int((re.findall(r"\d{1,4}", day.replace("00:00", "")) or [-1])[0]) for day in days]
    )
    if np.isnat(_parsed(days[:1], "mixed")[0]):  # with no year it is year 1, too early for pandas 2
        days = [f"{day} 1901" if re.search(r"\w[ /-]\w", day) else day for day in days]
    # The parser bends an order that does not fit, and moves a date by its offset.
    local = [re.sub(r"(?<=00:00) ?[-+][\d:]+", "", day) for day in days]
    readings, furthest = dict[str, np.ndarray](), 0
    for part in ("day", "month", "year"):
        order = {"dayfirst": part == "day", "yearfirst": part == "year"}
        dates = _parsed(local, "mixed", **order).astype("M8[D]").tolist()
        values = np.array([getattr(date, part, -2) for date in dates])
        fits = ((values == leading) | (values % 100 == leading))[places]
        furthest = max(furthest, int(fits.argmin()))
        if fits.all() and not (part == "month" and re.match(r"\d+\.", days[0]) and readings):
            readings[part] = _parsed(days, "mixed", **order).astype("M8[us]")[places] + times
    if not readings:
        raise column.error(furthest, "is not a time. Write times as 2024-03-31 14:05:00.")
    steps = {part: np.diff(each) / np.timedelta64(1, "s") for part, each in readings.items()}
    # A log that ticks on through midnight did not also skip a month there.
    leaps = {part: np.sum(np.abs(each) >= DAY) for part, each in steps.items()}
    travel = {part: np.abs(each).sum() for part, each in steps.items()}
    best, *rivals = sorted(readings, key=lambda part: (leaps[part], travel[part]))
    for part in rivals:
        if leaps[part] == leaps[best] and "year" not in (part, best):
            differs = np.sign(steps[part]) != np.sign(steps[best])
            if not only_order and leaps[best] > len(places) / 4:
                differs = steps[part] != steps[best]
            for row in np.flatnonzero(differs)[:1]:
                raise column.error(row + 1, "may be day or month first. Write it as 2024-03-31.")
    return [readings[part] for part in (best, *rivals) if travel[part] == travel[best]]
