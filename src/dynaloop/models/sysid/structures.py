"""The shapes of model that are tried, and a first guess for each."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

from dynaloop.models.sysid import kernels
from dynaloop.models.sysid.system import Parts, Record, System
from dynaloop.models.sysid.train import ParameterMask, Trained, train

HIDDEN_UNITS = 8


@dataclass(frozen=True)
class Lags:
    """A linear structure. Without `zeros`, each input passes through every lag."""

    order: int
    zeros: bool
    least_delay: float
    stable: bool = True

    def mask(self, system: System, record: Record) -> ParameterMask:
        """The poles, gains, offset and delays of an observer form."""
        free = np.zeros(len(system.theta), dtype=bool)
        linear, _, _, delays = system.split(free)
        linear[:, 0] = linear[-1, system.order :] = True
        delays[:] = record.delayed
        linear[:, system.order : -1] |= self.zeros
        return ParameterMask(free, np.zeros(len(free)), system.theta, self.least_delay, self.stable)


def _lag_chain(signals: np.ndarray, record: Record, rate: float, length: int) -> np.ndarray:
    chain = np.empty((length + 1, *signals.shape))
    chain[0], fresh = signals, record.ages == 0
    for link in range(length):
        kernels.lag(chain[link], fresh, rate, chain[link + 1])
    return chain[1:]


def _shifted(record: Record, delays: np.ndarray) -> np.ndarray:
    first, end = (np.repeat(record.stretches[:, n], record.lengths)[:, None] for n in (2, 3))
    rows = np.clip(record.rows[:, None] - delays.astype(int), first, end - 1)
    return np.take_along_axis(record.inputs, rows, axis=0)


def _observer_form(
    record: Record,
    poles: np.ndarray,
    gains: np.ndarray,
    offset: float,
    rate: float,
    delays: np.ndarray,
) -> Trained:
    """y = sum over k of L^k (poles[k] y + gains[k] @ inputs) + offset, where L is a lag at `rate`.

    Each stretch starts with all states but the last standing still.
    """
    order = len(poles)
    linear = np.column_stack([np.eye(order, k=1) - np.eye(order), gains, np.zeros(order)])
    linear[:, 0] += poles
    linear[-1, -1] = offset
    first = record.stretches[:, 0]
    z = np.column_stack(
        [record.filled[record.offsets], np.zeros((len(first), order - 1)), record.inputs[first]]
    )
    for link in range(1, order):
        z[:, link] = -z @ linear[link - 1, :-1]
    return Trained(System.from_linear(linear, delays, rate), z[:, :order])


def filtered_guess(record: Record, lags: Lags, rate: float, delays: np.ndarray) -> Trained:
    """Regress the output on lagged copies of itself and of the inputs.

    Lags stand in for an ARX model's shifts (the state-variable filter method), which stays well
    conditioned however fast the sampling.
    """
    order, output = lags.order, record.filled
    chain = _lag_chain(np.column_stack([output, _shifted(record, delays)]), record, rate, order)
    driven = slice(0 if lags.zeros else order - 1, order)
    features = np.column_stack([*chain[:, :, 0], *chain[driven, :, 1:], np.ones(len(output))])
    gram = features.T @ features
    fitted = np.linalg.solve(gram + 1e-10 * np.trace(gram) * np.eye(len(gram)), features.T @ output)
    gains = np.zeros((order, len(delays)))
    gains[driven] = fitted[order:-1].reshape(-1, len(delays))
    return _observer_form(record, fitted[:order], gains, fitted[-1], rate, delays)


def grown_guess(record: Record, simpler: System, lags: Lags, rate: float) -> Trained:
    """A system with one more pole: cancelled by a zero, or else taking over from the delay."""
    linear, _, _, delays = simpler.parts
    order, through = simpler.order, rate / simpler.rate
    factor = np.eye(order + 2, order + 1) + (through - 1) * np.eye(order + 2, order + 1, k=-1)
    poles = -(factor @ np.concatenate([[1], -linear[:, 0] - np.eye(order)[0]]))[1:]
    if lags.zeros:
        gains = factor[1:, 1:] @ linear[:, order:-1]
    else:
        gains = through * np.eye(order + 1, order, k=-1) @ linear[:, order:-1]
        delays = np.maximum(delays - 1 / rate, lags.least_delay) * record.delayed
    return _observer_form(record, poles, gains, through * linear[-1, -1], simpler.rate, delays)


def _geometric(low: float, high: float, ratio: float) -> np.ndarray:
    return low * ratio ** np.arange(int(np.log(max(high / low, 1)) / np.log(ratio)) + 1)


def _echoes(record: Record, longest: int) -> list[float]:
    """Delays near the one at which each input's changes best match the output's."""
    size, delays = 2 * len(record.rows), []
    changes = np.diff(np.column_stack([record.filled, record.inputs[record.rows]]), axis=0)
    spectra = np.fft.rfft(changes * (record.ages[1:, None] > 0), size, axis=0)
    for match in np.fft.irfft(spectra[:, :1] * spectra[:, 1:].conj(), size, axis=0).T:
        peak = np.abs(np.convolve(match[: longest + 1], np.ones(5), "same")).argmax()
        delays += [max(peak - 3, 0), 0.8 * peak]
    return delays


def fit_linear(record: Record, lags: Lags, simpler: System | None) -> Trained | None:
    """Screen a grid of first guesses, and train the most promising.

    Args:
        simpler: The best system of the next lower order.
    """
    longest, count = int(record.lengths.max()), record.delayed.sum()

    def best(guesses: Iterable[Trained], iterations: int) -> list[Trained]:
        trained = (
            train(each, record, lags.mask(each.system, record), iterations) for each in guesses
        )
        return sorted((each for each in trained if each.error < np.inf), key=lambda t: t.error)

    def screen(rates: Iterable[float], delays: Iterable[np.ndarray]) -> list[Trained]:
        return best((filtered_guess(record, lags, *each) for each in product(rates, delays)), 1)

    rates = 1 / _geometric(1, longest / 3, 4)
    if simpler is None:
        grid = np.unique(
            np.round(
                [
                    lags.least_delay,
                    0,
                    *_geometric(1, longest / 5, 1.5),
                    *_echoes(record, longest // 3),
                ]
            )
        )
        leaders = screen(rates[1:] if len(rates) > 2 else rates, np.outer(grid, record.delayed))
        for column in range(count if count > 1 and leaders else 0):
            leader, own = leaders[0].system, np.arange(len(record.delayed)) == column
            varied = np.where(own, grid[:, None], leader.parts.delays.round())
            leaders = best(leaders[:3] + screen([leader.rate], varied)[:3], 0)
        leaders = leaders[:3]
    else:  # a further lag takes over some of what looked like delay
        shares = np.floor(np.outer([0, 0.5, 0.8, 1], simpler.parts.delays))
        grown = best((grown_guess(record, simpler, lags, rate) for rate in rates), 5)
        leaders = screen(rates, np.unique(shares, axis=0))[:2] + grown[:2]
    return next(iter(best(leaders, 40)), None)


def whitened(trained: Trained, record: Record) -> Trained:
    """The same linear model, with hidden states that are uncorrelated and of unit size."""
    system, order = trained.system, trained.system.order
    states = system.run(record, trained.starts)[0]
    spread = np.atleast_2d(np.cov(states.T))
    basis = np.eye(order + 1)  # from (new state, 1) to (old state, 1)
    basis[:order, :order] = np.linalg.cholesky(spread + 1e-9 * np.trace(spread) * np.eye(order))
    basis[:, 0] /= basis[0, 0]
    basis[1:order, -1] = states.mean(axis=0)[1:] - basis[1:order, 0] * states[:, 0].mean()
    inverse, old = np.linalg.inv(basis), system.parts.linear
    own = [*range(order), -1]
    linear = old.copy()
    linear[:, own] = old[:, own] @ basis
    linear = system.rate * inverse[:order, :order] @ linear
    # The network acts at the pace of the states, but not at that of a fleeting one.
    rate = min(np.linalg.norm(linear[:, :-1]) / np.sqrt(order), 3 * np.linalg.norm(linear[0, :-1]))
    starts = trained.starts @ inverse[:order, :order].T + inverse[:order, -1]
    return Trained(System.from_linear(linear / rate, system.parts.delays, rate), starts)


def with_network(
    linear: Trained, record: Record, least_delay: float, ridge: float, rng: np.random.Generator
) -> tuple[Trained, ParameterMask]:
    """A whitened linear model plus a random network whose output starts at zero."""
    parts = linear.system.parts
    order, width = parts.linear.shape
    inner = rng.normal(size=(HIDDEN_UNITS, width)) / np.sqrt(width - 1)
    inner[:, -1] = rng.normal(size=HIDDEN_UNITS)
    system = System.build(
        Parts(parts.linear, np.zeros((order, HIDDEN_UNITS)), inner, parts.delays),
        linear.system.rate,
    )
    free, ridges = np.ones(len(system.theta), dtype=bool), np.full(len(system.theta), ridge)
    system.split(free).delays[:] = record.delayed
    system.split(ridges).delays[:] = 0
    mask = ParameterMask(free, ridges, system.theta, least_delay)
    return Trained(system, linear.starts), mask
