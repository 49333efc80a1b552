"""Finding a mode that grows, in a log where feedback kept it from showing.

No free run of such a plant lasts, so it is fitted in short windows that each have their own start
(multiple shooting).
"""

import numpy as np

from dynaloop.models.sysid.channel import Channel
from dynaloop.models.sysid.member import Signals
from dynaloop.models.sysid.structures import Lags, fit_linear
from dynaloop.models.sysid.system import Record
from dynaloop.models.sysid.train import Trained

WINDOW = 2.0  # time constants of the growing mode: enough to show it, too few to lose the run
SHORTEST = 12  # rows
MAX_WINDOWS = 40
DECISIVE = 0.25  # of the best stable model's squared error beyond noise


def _cut(data: Signals, output: int, rows: int) -> Record:
    windows = data.windows(rows)
    return data.on(windows[:: -(-len(windows) // MAX_WINDOWS)]).record(output, False)


def _fit(record: Record, stable: bool) -> Trained | None:
    return fit_linear(record, Lags(2, False, 0, stable), None)


def _window(data: Signals, output: int) -> int | None:
    longest, rows = np.diff(data.stretches[:, :2]).max(), 2 * SHORTEST
    while rows < longest / 2:
        found = _fit(_cut(data, output, rows), False)
        if found and found.system.growth * rows > WINDOW / 4:
            window = max(SHORTEST, round(WINDOW / np.log1p(found.system.growth)))
            record = _cut(data, output, window)
            free, stable = (_fit(record, each) for each in (False, True))
            if free and free.system.growth * window > WINDOW / 2:
                noise = 0.9 * Channel.of(free, record).noise
                if not stable or free.error - noise < DECISIVE * (stable.error - noise):
                    return max(SHORTEST, round(WINDOW / np.log1p(free.system.growth)))
        rows *= 4
    return None


def unstable_window(data: Signals) -> int | None:
    """The rows for which a free run lasts, if no stable model explains runs even that short."""
    windows = [_window(data, output) for output in range(data.outputs.shape[1])]
    return min(filter(None, windows), default=None)
