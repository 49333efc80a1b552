"""Fitting each family of models, and choosing among them by free-run error on held-out time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dynaloop.data.transitions import Transitions
from dynaloop.models.affine import AffineModel, UndeterminedError
from dynaloop.models.sysid.channel import Channel
from dynaloop.models.sysid.member import Member, Signals
from dynaloop.models.sysid.structures import (
    Lags,
    fit_linear,
    grown_guess,
    whitened,
    with_network,
)
from dynaloop.models.sysid.system import Record, System
from dynaloop.models.sysid.train import Trained, train

FOLDS = 5
BLOCKS = 10
STRUCTURES = ((1, False), (2, False), (2, True), (3, False), (3, True), (4, True))
RIDGES = {"nonlinear": 30.0, "mildly nonlinear": 1000.0}
WORTHWHILE = 0.9  # a more complex family must cut the held-out error to this share
PLAUSIBLE = 1.5  # a family joins the ensemble if its error beyond noise is within this factor
HARMLESS = 1.03  # and if it raises the ensemble's error by no more than this
MAX_FAMILIES = 4
SMALL_LOG = 5000  # readings
MAX_COUPLED_OUTPUTS = 4


def consensus(runs: list[np.ndarray]) -> np.ndarray:
    """The mean of the middle half of the members, which one that strays cannot move."""
    cut = (len(runs) + 1) // 4
    return np.sort(runs, axis=0)[cut : len(runs) - cut].mean(axis=0)


@dataclass(frozen=True, eq=False)
class Folds:
    """Time is cut into blocks, and each fold is trained without two of them."""

    of_row: np.ndarray
    scored: np.ndarray
    warmup: int

    @classmethod
    def over(cls, record: Record, warmup: int) -> "Folds":
        rows = len(record.rows)
        return cls(np.arange(rows) * BLOCKS // rows % FOLDS, record.ages >= warmup, warmup)

    def weights(self, fold: int) -> np.ndarray:
        return ((self.of_row != fold) | ~self.scored).astype(float)

    def held_out(self, runs: list[np.ndarray]) -> np.ndarray:
        """Each row as simulated by the models that never saw it. Run n is of fold n % FOLDS."""
        by_fold = np.array([consensus(runs[fold::FOLDS]) for fold in range(FOLDS)])
        return by_fold[self.of_row, np.arange(len(self.of_row))]

    def error(self, simulated: np.ndarray, measured: np.ndarray) -> np.ndarray:
        return np.sqrt(np.nanmean((simulated - measured)[self.scored] ** 2, axis=0))


@dataclass(frozen=True, eq=False)
class Family:
    """Models of one kind, one or more for each fold, with their held-out error on each output."""

    name: str
    members: list[Member]
    runs: list[np.ndarray]
    errors: np.ndarray

    @property
    def score(self) -> float:
        return float(np.exp(np.log(self.errors + 1e-9).mean()))

    @property
    def beyond_noise(self) -> np.ndarray:
        noise = np.array([channel.noise for channel in self.members[0].channels])
        return np.sqrt(np.maximum(self.errors**2 - noise, 0))


@dataclass(frozen=True, eq=False)
class _Linear:
    lags: Lags
    whole: Trained
    by_fold: list[Trained]
    channels: list[Channel]
    error: float

    @property
    def leaves_room(self) -> bool:
        """Whether there is anything but noise left to explain."""
        return self.error**2 > 1.3 * self.channels[0].noise + 1e-8


def _linear_fits(record: Record, folds: Folds, least_delay: float, stable: bool) -> list[_Linear]:
    """Structures of rising order, as long as they bring something."""
    fits: list[_Linear] = []
    simpler: dict[int, Trained] = {}
    for order, zeros in STRUCTURES:
        if order > 3 and min(fits, key=_penalised).lags.order < 3:
            break
        lags, below = Lags(order, zeros, least_delay, stable), simpler.get(order - 1)
        whole = fit_linear(record, lags, below.system if below else None)
        if whole is None:
            if fits:
                continue
            break
        if order not in simpler or whole.error < 0.8 * simpler[order].error:
            simpler[order] = whole
        if (order > 2 or zeros) and whole.error > 0.95 * min(fit.whole.error for fit in fits):
            continue  # what barely helps on the training rows cannot help on others
        mask = lags.mask(whole.system, record)
        by_fold = [train(whole, record, mask, 20, folds.weights(n)) for n in range(FOLDS)]
        channels = [Channel.of(each, record) for each in by_fold]
        runs = [channel.free_run(record, folds.warmup) for channel in channels]
        error = float(folds.error(folds.held_out(runs), record.measured))
        fits.append(_Linear(lags, whole, by_fold, channels, error))
    return fits


def _penalised(fit: _Linear) -> float:
    """Each further lag, and zeros, must earn its place."""
    explained = max(fit.error**2 - 0.9 * fit.channels[0].noise, 0)
    return (np.sqrt(explained) + 1e-6) * 1.04 ** (fit.lags.order + 2 * fit.lags.zeros)


class Search:
    """The families for one log. `tick` is called between the slow steps."""

    def __init__(
        self,
        data: Signals,
        warmup: int,
        least_delay: float,
        seed: int,
        tick: Callable[[], None],
        unstable: bool = False,
    ) -> None:
        self.data, self.least_delay, self.tick, self.unstable = data, least_delay, tick, unstable
        self.rng = np.random.default_rng(seed)
        self.rows = data.record(0, False)
        self.measured = data.outputs[self.rows.rows]
        self.folds = Folds.over(self.rows, warmup)
        self.outputs = range(data.outputs.shape[1])

    def family(self, name: str, channels: list[list[Channel]]) -> Family:
        """`channels` has a list for each output."""
        members = [Member(each, self.data.inputs.shape[1]) for each in zip(*channels, strict=True)]
        runs = [member.free_run(self.data, self.folds.warmup) for member in members]
        return Family(
            name, members, runs, self.folds.error(self.folds.held_out(runs), self.measured)
        )

    def joint_score(self, families: list[Family]) -> float:
        runs = [run for family in families for run in family.runs]
        return Family(
            "", [], runs, self.folds.error(self.folds.held_out(runs), self.measured)
        ).score

    def affine(self) -> list[Family]:
        """The cart's model: the outputs are the whole state, fitted on single steps."""
        rows, states, count = self.rows.rows, self.measured, self.data.inputs.shape[1]
        whole = np.isfinite(states).all(axis=1)
        usable = np.flatnonzero(whole[:-1] & whole[1:] & (self.rows.ages[1:] > 0))
        channels: list[list[Channel]] = [[] for _ in self.outputs]
        for fold in range(FOLDS):
            kept = usable[self.folds.of_row[usable] != fold]
            if not len(kept):
                return []
            try:
                steps = Transitions(states[kept], self.data.inputs[rows[kept]], states[kept + 1])
                coefficients = AffineModel.fit(steps).coefficients
            except UndeterminedError:
                return []
            for output in self.outputs:
                others = [other for other in self.outputs if other != output]
                order = [output, *range(len(self.outputs), len(self.outputs) + count), *others, -1]
                system = System.from_linear(
                    coefficients[order, output][None], np.zeros(len(order) - 2), 1
                )
                record = self.data.record(output, True)
                starts = record.filled[record.offsets, None]
                channels[output].append(Channel.of(Trained(system, starts), record))
        return [self.family("affine", channels)]

    def _network(
        self,
        record: Record,
        linear: Trained,
        ridge: float,
        iterations: int,
        weights: np.ndarray | float = 1.0,
    ) -> Trained:
        self.tick()
        guess, mask = with_network(
            whitened(linear, record), record, self.least_delay, ridge, self.rng
        )
        return train(guess, record, mask, iterations, weights, tolerance=1e-3)

    def bases(self, record: Record, fits: list[_Linear]) -> list[Trained]:
        """For each fold, the linear model that its networks start from.

        A linear fit to a curved plant may spend its states on imitating the curve. So the best one
        competes with a plain pair of lags.
        """
        options = [min([fit for fit in fits if fit.lags.order > 1] or fits, key=_penalised).by_fold]
        first = fits[0].whole.system
        if first.order == 1 and first.growth < 0:
            rate = min(1 / max(first.parts.delays.max() / 2, 1), -20 * first.growth)
            plain = grown_guess(record, first, Lags(2, False, self.least_delay), rate)
            options.append([plain] * FOLDS)
        trials = [self._network(record, each[0], RIDGES["nonlinear"], 30) for each in options]
        runs = [Channel.of(each, record).free_run(record, self.folds.warmup) for each in trials]
        errors = [self.folds.error(run, record.measured) for run in runs]
        return options[-1] if errors[-1] < 0.7 * errors[0] else options[0]

    def networks(
        self, record: Record, bases: list[Trained], ridge: float, repeats: int
    ) -> list[Channel]:
        return [
            Channel.of(
                self._network(record, bases[fold], ridge, 60, self.folds.weights(fold)), record
            )
            for fold in [*range(FOLDS)] * repeats
        ]

    def lagged(self, coupled: bool, curved: bool) -> list[Family]:
        """The best linear structure for each output, and networks on top if there is room."""
        prefix = "coupled " * coupled
        records = [self.data.record(output, coupled) for output in self.outputs]
        fits = []
        for record in records:
            self.tick()
            found = _linear_fits(record, self.folds, self.least_delay, stable=True)
            if self.unstable or min((fit.error for fit in found), default=1) > 0.3:
                found += _linear_fits(record, self.folds, self.least_delay, stable=False)
            fits.append(found)
        if not all(fits):
            return []
        best = [min(found, key=_penalised) for found in fits]
        linear = self.family(f"{prefix}linear", [fit.channels for fit in best])
        bases = [
            self.bases(record, found) if curved and fit.leaves_room else []
            for record, found, fit in zip(records, fits, best, strict=True)
        ]

        def nonlinear(name: str, repeats: int) -> Family:
            channels = [
                self.networks(record, base, RIDGES[name], repeats)
                if base
                else fit.channels * repeats
                for record, base, fit in zip(records, bases, best, strict=True)
            ]
            return self.family(prefix + name, channels)

        if not any(bases):
            return [linear]
        # Loosely held networks differ from seed to seed, so a small log gets several per fold.
        repeats = 3 if len(self.measured) * len(records) <= SMALL_LOG and not coupled else 1
        return [linear, nonlinear("nonlinear", repeats), nonlinear("mildly nonlinear", 1)]

    def all_families(self, curved: bool) -> list[Family]:
        """From the simplest to the most complex."""
        families = self.affine() + self.lagged(False, curved)
        if 1 < len(self.outputs) <= MAX_COUPLED_OUTPUTS:
            families += self.lagged(True, curved)
        return [each for each in families if np.isfinite(each.score)]


def choose(families: list[Family], search: Search) -> list[Family]:
    """The simplest family that none clearly beats, then others that the data cannot rule out."""
    leader = families[0]
    for family in families[1:]:
        # One-step fitting is biased by noise, so the affine model is kept only if it truly wins.
        if family.score < (1 if leader.name == "affine" else WORTHWHILE) * leader.score:
            leader = family
    noise = np.array([channel.noise for channel in leader.members[0].channels])

    def beyond_noise(family: Family) -> np.ndarray:
        return np.sqrt(np.maximum(family.errors**2 - noise, 0.01 * noise))

    bar = PLAUSIBLE * beyond_noise(leader)
    straight = min(
        (each.score for each in families if "nonlinear" not in each.name), default=np.inf
    )
    rivals = [
        family
        for family in sorted(families, key=lambda each: each.score)
        if family is not leader
        and family.name != "affine"
        and ("nonlinear" not in family.name or family.score < straight)
        and (beyond_noise(family) <= bar).all()
    ]
    chosen = [leader]
    for rival in rivals:
        if search.joint_score([*chosen, rival]) <= HARMLESS * search.joint_score(chosen):
            chosen.append(rival)
    return chosen[:MAX_FAMILIES]


def without_drifters(members: list[Member], longest: int) -> list[Member]:
    """Drop members with a mode that is too slow for the log to show, if most members need none.

    Such a mode fits a little drift, and then decides the steady gain, even its sign.
    """
    speeds = np.array([member.slowest_decay() for member in members])
    usual = np.median(speeds)
    least = min(usual / 3, 1.5 / longest) if usual > 1.5 / longest else -np.inf
    return [member for member, speed in zip(members, speeds, strict=True) if speed >= least]


def polish(member: Member, data: Signals, warmup: int, least_delay: float) -> Member:
    """Train a member's linear channels further, on data that the search had no time for."""
    channels = list(member.channels)
    for output, channel in enumerate(channels):
        system = channel.system
        if not system.units:
            record = data.record(output, system.inputs > member.inputs)
            zeros = bool(system.parts.linear[:-1, system.order : -1].any())
            mask = Lags(system.order, zeros, least_delay, system.growth < 0).mask(system, record)
            starts = channel.warm_up(record.head(max(warmup, 200)))[0]
            channels[output] = Channel.of(train(Trained(system, starts), record, mask, 5), record)
    return replace(member, channels=tuple(channels))
