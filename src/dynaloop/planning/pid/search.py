"""Searching for the controller with the lowest imagined cost that an engineer would install."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from dynaloop.core.protocols import Progress
from dynaloop.planning.goal import Goal, Pid
from dynaloop.planning.pid.closed_loop import ClosedLoop, Imagined
from dynaloop.planning.pid.controller import Actuator, Controller, Reading
from dynaloop.planning.pid.margins import Margins
from dynaloop.planning.pid.reaction import loop_reactions

# The plant is not exactly any member, so the search keeps something in hand.
PHASE_RESERVE = 5.0
GAIN_RESERVE = 1.1
SENSITIVITY_RESERVE = 0.8  # of how far the limit is above 1
TRAVEL_RESERVE = 0.8
GENERATIONS = 18
SPREADS = (0.4, 0.4, 1.5, 1.5)  # the cost is far less sensitive to the derivative and the filter
PENALTY = 10.0
LOAD_WEIGHT = 0.02  # halving the error after a load is worth 1.4% of the cost
RECOVERY_PENALTY = 2.0  # less than PENALTY: where they conflict, the goal's own demands win
MARGINS_MISSED = 1e4  # scores are logarithms of costs, so any score with margins beats this


def _tidy(values: np.ndarray) -> tuple[float, ...]:
    """Four digits, so that the gains that a report shows are the ones that were tested."""
    return tuple(float(f"{value:.4g}") for value in values)


def build(
    simulation: ClosedLoop,
    names: list[str],
    gains: np.ndarray,
    filters: np.ndarray,
    biases: np.ndarray,
) -> Controller:
    """`gains` has the axes (kp ki kd feedforward, input, reading)."""
    goal, model = simulation.goal, simulation.model
    at_start = model.readings.physical(
        np.median([each.states[:, 0] for each in simulation.starts], 0)
    )
    rests = dict(
        zip(
            [*goal.outputs, *goal.disturbances],
            _tidy(np.append(at_start, simulation.disturbances[0])),
            strict=True,
        )
    )
    readings = [
        Reading(
            name=name,
            has_set_point=name in goal.tracked,
            rest=rests[name],
            filter=seconds,
            valid=simulation.valid_ranges[name],
        )
        for name, seconds in zip(names, _tidy(filters), strict=True)
    ]
    actuators = [
        Actuator(
            name=name,
            **dict(zip(("kp", "ki", "kd", "ahead"), map(_tidy, gains[:, index]), strict=True)),
            bias=_tidy(biases)[index],
            min=wish.min,
            max=wish.max,
            rate_limit=wish.rate_limit,
            safe=wish.fallback,
            initial=np.clip(_tidy(simulation.initial)[index], wish.min, wish.max),
        )
        for index, (name, wish) in enumerate(goal.inputs.items())
    ]
    return Controller(dt=model.dt, readings=tuple(readings), actuators=tuple(actuators))


def pid_controller(simulation: ClosedLoop, pids: Mapping[str, Pid]) -> Controller:
    """An input without a PID, or without an output to control, stays where it starts."""
    names, inputs = simulation.goal.tracked, simulation.goal.inputs
    gains, filters = np.zeros((4, len(inputs), len(names))), np.zeros(len(names))
    biases = simulation.initial.copy()
    for index, (name, wish) in enumerate(inputs.items()):
        pid = pids.get(name, Pid())
        biases[index] = biases[index] if pid.bias is None else pid.bias
        if wish.controls:
            gains[:3, index, names.index(wish.controls)] = pid.kp, pid.ki, pid.kd
            filters[names.index(wish.controls)] = pid.filter
    return build(simulation, names, gains, filters, biases)


def margin_shortfall(margins: Margins, goal: Goal, reserve: bool = False) -> float:
    """Zero if the goal's margins hold. A factor of 1.02 counts as much as a degree."""
    if not margins.stable:
        return 1000.0
    phase, gain, peak = goal.phase_margin, goal.gain_margin, goal.sensitivity_limit
    if reserve:
        phase, gain = phase + PHASE_RESERVE, gain * GAIN_RESERVE
        peak = 1 + SENSITIVITY_RESERVE * (peak - 1)
    factors = np.log([gain / margins.gain, margins.sensitivity / peak])
    return max(phase - margins.phase, 0) + 50 * float(factors.clip(0).sum())


def load_score(simulation: ClosedLoop, controller: Controller) -> float:
    """A schedule of set points can be followed with no integral action. A load cannot be removed.

    Its error should be small, and die away at least as fast as the plant responds.
    """
    errors, recovery = simulation.load_rejection(controller)
    slowness = np.log(recovery.max(axis=0) / simulation.response_time).clip(0)
    return float(LOAD_WEIGHT * np.log(errors).mean() + RECOVERY_PENALTY * slowness.sum())


def excesses(simulation: ClosedLoop, imagined: Imagined, travel_allowed: np.ndarray) -> np.ndarray:
    """By what share each of the goal's other demands is missed."""
    tolerances = np.array([wish.tolerance for wish in simulation.goal.outputs.values()])
    shares = [
        imagined.travel / travel_allowed - 1,
        imagined.beyond_limits / tolerances,
    ]
    return np.concatenate(shares).clip(0)


def score(simulation: ClosedLoop, travel_allowed: np.ndarray, controller: Controller) -> float:
    if shortfall := margin_shortfall(simulation.margins(controller), simulation.goal, reserve=True):
        return MARGINS_MISSED + shortfall
    imagined = simulation.imagine(controller)
    missed = excesses(simulation, imagined, TRAVEL_RESERVE * travel_allowed)
    cost = np.log(imagined.costs.mean() + 1e-300) + PENALTY * np.log1p(missed).sum()
    return float(cost) + load_score(simulation, controller)


def evolve(
    objective: Callable[[np.ndarray], float],
    seeds: np.ndarray,
    spread: float | np.ndarray,
    rng: np.random.Generator,
    progress: Progress,
) -> np.ndarray:
    """An evolution strategy that adapts its covariance, started from the best of `seeds`.

    Clamps, rounding and hard margins leave no gradient to follow.
    """
    size = seeds.shape[1]
    population = min(12 + 2 * size, 48)
    weights = np.log(population / 3 + 0.5) - np.log(np.arange(1, population // 3 + 1))
    weights /= weights.sum()
    scores = [objective(seed) for seed in seeds]
    best, lowest = seeds[np.argmin(scores)], min(scores)
    mean, covariance = best, spread**2 * np.eye(size)
    for generation in range(GENERATIONS):
        progress(generation, GENERATIONS)
        tried = np.vstack([best, rng.multivariate_normal(mean, covariance, population)])
        scores = [lowest, *map(objective, tried[1:])]
        elite = tried[np.argsort(scores, kind="stable")[: len(weights)]]
        best, lowest = elite[0], min(scores)
        covariance = 0.6 * covariance + 0.4 * (weights * (elite - mean).T) @ (elite - mean)
        mean = weights @ elite
    return best


def tune(
    simulation: ClosedLoop,
    travel_allowed: np.ndarray,
    rng: np.random.Generator,
    progress: Progress,
) -> Controller:
    """The best PID, and from it the best linear feedback if the goal asks for that."""
    goal, objective = simulation.goal, partial(score, simulation, travel_allowed)
    loops = loop_reactions(goal, simulation.reactions)

    def as_pid(logs: np.ndarray) -> Controller:
        """From logarithms of the gain, and of the integral, derivative and filter times."""
        pids = {}
        for (name, loop), own in zip(
            loops.items(), np.exp(logs.clip(-15, 15)).reshape(-1, 4), strict=True
        ):
            guess = loop.rule_of_thumb()
            kp = guess.kp * own[0]
            derivative, smoothing = own[2:] * loop.design_delay / 4
            pids[name] = Pid(
                kp=kp, ki=guess.ki * own[0] / own[1], kd=kp * derivative, filter=smoothing
            )
        return pid_controller(simulation, pids)

    # Finer near the rule of thumb, where the best controller usually is.
    gains = (*range(-5, -1), *np.arange(-1.5, 1, 0.25), *range(1, 12))
    shapes = (-2, -2, 0), (-0.7, 0, 0), (0, -2, 0), (0, 1, 0), (2, 0, 0), (3, 2, 0)
    ladder = [(gain, *shape) for gain in gains for shape in shapes]
    seeds = np.tile(np.array(ladder, dtype=float), len(loops))
    stages = 1 + (goal.policy == "linear")
    best = evolve(
        lambda logs: objective(as_pid(logs)),
        seeds,
        np.tile(SPREADS, len(loops)),
        rng,
        lambda n, total: progress(n, stages * total),
    )
    if goal.policy == "pid":
        return as_pid(best)
    as_linear, size = _around(
        simulation, as_pid(best), min(loop.design_delay for loop in loops.values())
    )
    best = evolve(
        lambda changes: objective(as_linear(changes)),
        np.zeros((1, size)),
        0.5 / np.sqrt(size),
        rng,
        lambda n, total: progress(total + n, 2 * total),
    )
    return as_linear(best)


def _around(
    simulation: ClosedLoop, pid: Controller, dead_time: float
) -> tuple[Callable[[np.ndarray], Controller], int]:
    """Full linear feedback as changes to a PID, each in a unit that suits it, and their number."""
    goal, model = simulation.goal, simulation.model
    names = [*goal.outputs, *goal.disturbances]
    spreads = np.array([each.spread for each in model.outputs + model.disturbances])
    base, filters = (
        np.zeros((4, len(pid.actuators), len(names))),
        np.full(len(names), dead_time / 4),
    )
    base[..., simulation.tracked] = np.array(
        [(a.kp, a.ki, a.kd, a.feedforward) for a in pid.actuators]
    ).swapaxes(0, 1)
    filters[simulation.tracked] = [reading.filter for reading in pid.readings]
    moves = np.array([each.spread for each in model.inputs])[:, None] / spreads
    typical = np.abs(base / moves).max(axis=(1, 2))
    typical[2:] = max(typical[2], typical[0] * dead_time / 2), 1
    units = typical[:, None, None] * moves
    units[0, :, len(goal.outputs) :] = 2 * moves[:, len(goal.outputs) :]  # feedforward
    free = np.ones(base.shape, dtype=bool)
    free[[1, 3]] = [name in goal.tracked for name in names]

    def as_linear(changes: np.ndarray) -> Controller:
        gains = base.copy()
        gains[free] += units[free] * changes[len(names) :]
        return build(
            simulation,
            names,
            gains,
            filters * np.exp(2 * changes[: len(names)]),
            simulation.initial,
        )

    return as_linear, len(names) + int(free.sum())
