"""From a checked log to a model, whatever the log's length."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.protocols import Progress
from dynaloop.data.log import Log
from dynaloop.models.sysid.channel import Channel
from dynaloop.models.sysid.instability import unstable_window
from dynaloop.models.sysid.member import Signals
from dynaloop.models.sysid.model import PlantModel
from dynaloop.models.sysid.select import FOLDS, Family, Search, choose, polish, without_drifters
from dynaloop.models.sysid.structures import Lags, fit_linear

SEARCH_ROWS = 10_000
SEARCH_WINDOW = 2_000
SEARCH_STRETCHES = 100
POLISH_ROWS = 200_000  # for each member
POLISH_STRETCHES = 2_000
FINEST_STEP = 1 / 200  # of the plant's time constant, in a long log
SUSPICIOUS = 0.1  # of an output's spread: with more unexplained, the plant may be unstable


@dataclass(frozen=True, eq=False)
class Identified:
    """The model, what was tried, and the held-out simulation of `rows` in engineering units.

    Attributes:
        window: For an unstable plant, the rows after which a free run starts again.
        warmup: The readings that start each free run.
    """

    model: PlantModel
    families: list[Family]
    chosen: list[Family]
    kept: list[int]  # how many members each family has in the ensemble
    rows: np.ndarray
    scored: np.ndarray
    held_out: np.ndarray
    window: int | None
    warmup: int


def _sample(data: Signals) -> Signals:
    """All of a short log. Of a long one, the liveliest window from each part of it."""
    if len(data.inputs) <= SEARCH_ROWS and len(data.stretches) <= SEARCH_STRETCHES:
        return data
    windows = data.windows(SEARCH_WINDOW)
    moved = np.nan_to_num(data.outputs)
    liveliness = np.array(
        [moved[begin:end].var(axis=0).sum() * (end - begin) for begin, end, *_ in windows]
    )
    wanted = min(SEARCH_STRETCHES, len(windows) * SEARCH_ROWS // len(data.inputs))
    parts = np.array_split(np.arange(len(windows)), np.clip(wanted, 1, len(windows)))
    return data.on(windows[[part[liveliness[part].argmax()] for part in parts]])


def sample_time(blank: PlantModel, log: Log) -> float:
    """The log's own, unless it is both long and sampled far faster than the plant can move."""
    stride = 1
    while (spare := int(log.lengths.sum()) // stride // SEARCH_ROWS) > 1:
        data = _sample(blank.signals(log.on_grid(stride * log.dt)))
        records = [data.record(output, False) for output in range(len(blank.outputs))]
        fits = [fit_linear(record, Lags(2, False, 0), None) for record in records]
        # A model that misses, as any stable one of an unstable plant, says nothing about speed.
        if not all(
            fit and fit.error - Channel.of(fit, record).noise < 0.5
            for fit, record in zip(fits, records, strict=True)
        ):
            break
        speeds = [
            np.abs(np.linalg.eigvals(fit.system.rate * fit.system.parts.linear[:, :2])).min()
            for fit in fits
            if fit
        ]
        # Never so coarse that a quick second lag or a short delay would be lost altogether.
        further = int(min(FINEST_STEP / (max(speeds) + 1e-12), spare, 10))
        if further < 2:
            break
        stride *= further
    return float(f"{stride * log.dt:.12g}")


def identify(
    blank: PlantModel, log: Log, warmup: int, least_delay: float, seed: int, progress: Progress
) -> Identified:
    """Give members to a model that has none. `least_delay` is -1 if an input may act at once."""
    data = blank.signals(log)
    data = data.on(data.stretches[log.lengths > warmup])
    ticks = count()

    def tick() -> None:
        done = next(ticks)
        progress(done, max(done + 3, 20 * len(blank.outputs) ** 2))

    sample = _sample(data)
    # Two levels of an input cannot show a curve, and a network would invent one.
    rows = sample.record(0, False).rows
    curved = any(len(np.unique(column[rows])) > 2 for column in data.inputs.T)
    with np.errstate(all="ignore"):
        search = Search(sample, warmup, least_delay, seed, tick)
        families, window = search.all_families(curved), None
        if min((each.beyond_noise.max() for each in families), default=np.inf) > SUSPICIOUS:
            window = unstable_window(sample)
        if window:
            # Only feedback keeps such a plant in range, so no input acts on its own row.
            data, warmup, least_delay = data.cut(window), min(warmup, window // 3), 0.0
            sample = _sample(data)
            search = Search(sample, warmup, least_delay, seed, tick, unstable=True)
            families = search.all_families(curved)
        if not families:
            raise DynaloopError(
                f"No model could be fitted to {log.episodes[0].source}. "
                "Check the choice of inputs and outputs, and that the inputs move."
            )
        chosen = choose(families, search)
        members = [member for family in chosen for member in family.members]
        members = without_drifters(members, search.rows.lengths.max())
        kept = [sum(member in members for member in family.members) for family in families]
        if sample is not data:
            windows = data.windows(min(POLISH_ROWS // 20, len(data.inputs) // FOLDS))
            length = np.mean(windows[:, 1] - windows[:, 0])
            each = max(1, min(POLISH_STRETCHES, int(POLISH_ROWS / length)))
            shares = [windows[fold % len(windows) :: FOLDS] for fold in range(FOLDS)]
            shares = [share[:: -(-len(share) // each)] for share in shares]
            members = [
                polish(member, data.on(shares[index % FOLDS]), warmup, least_delay)
                for index, member in enumerate(members)
            ]
    held_out = search.folds.held_out([run for family in chosen for run in family.runs])
    return Identified(
        replace(blank, members=tuple(members)),
        families,
        chosen,
        kept,
        search.rows.rows,
        search.folds.scored,
        blank.readings.physical(held_out),
        window,
        warmup,
    )
