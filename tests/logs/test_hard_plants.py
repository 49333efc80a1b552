"""Unstable plants, and ensembles that disagree at the set points."""

import copy
import json

import numpy as np
import pytest
from scipy import signal

import dynaloop as dl

COLUMNS = {"inputs": "u", "outputs": "y"}


def under_pid(bottom, gains, seed, load=0.0, rows=1000):
    """A log of `bottom[-1] / bottom(s)` with a step of delay, whose set point moves."""
    rng, (kp, ki, kd) = np.random.default_rng(seed), gains
    (top,), poles, _ = signal.cont2discrete(([abs(bottom[-1])], bottom), 1)
    loads = signal.lfilter([load], [1, -0.98], rng.normal(size=rows))
    state, integral, before, applied, found = np.zeros(len(poles) - 1), 0.0, 0.0, 0.0, []
    for time, target in enumerate(np.repeat(rng.uniform(-1, 1, rows // 50), 50)):
        reading = state[0] + 0.003 * rng.normal()
        integral += ki * (target - reading)
        found.append((kp * (target - reading) + integral - kd * (reading - before), reading))
        state = np.append(state[1:], 0) + top[1:] * (applied + loads[time]) - poles[1:] * state[0]
        applied, before = found[-1][0], reading
    return dict(zip("uy", np.array(found).T, strict=True))


@pytest.mark.parametrize(
    ("bottom", "gains"),
    [([1, 0, -(0.04**2)], (2.5, 0.004, 50)), (np.poly([0.03, -0.2]), (2.5, 0.006, 0))],
    ids=["pendulum", "runaway reactor"],
)
def test_an_unstable_plant_in_one_long_log_is_fitted_and_stabilised(bottom, gains):
    log, test = (under_pid(bottom, gains, seed, load=0.002) for seed in (0, 1))
    fitted = dl.fit(log, **COLUMNS, test=test)
    assert fitted.summary["fit_to_plan_on"]
    assert any("The plant is unstable" in note for note in fitted.summary["notes"])
    steps = np.arange(52) >= 1
    response = np.ptp([fitted.model.simulate(size * steps, start=0) for size in (0, 0.1)], axis=0)
    true = 0.1 * signal.step(([abs(bottom[-1])], bottom), T=np.arange(50))[1]
    assert response[2:52, 0] == pytest.approx(true, abs=0.05 * true.max())

    goal = fitted.goal | {"phase_margin": 30, "gain_margin": 1.5}
    controller = dl.improve(fitted, goal).summary["improved"]["controller"]
    (kp,), (ki,), (kd,) = (controller["actuators"][0][gain] for gain in ("kp", "ki", "kd"))
    lag = controller["readings"][0]["filter"]
    (top,), poles, _ = signal.cont2discrete(([abs(bottom[-1])], bottom), 1)
    pid = np.convolve(top, [0, kp + ki + kd, -kp - 2 * kd, kd])
    loop = pid + np.convolve(poles, np.convolve([1, -1, 0], [1 + lag, -lag]))
    assert np.abs(np.roots(loop)).max() < 1


@pytest.mark.parametrize("seed", [0, 1])
def test_a_stable_plant_that_loads_dominate_is_not_taken_for_unstable(seed):
    log = under_pid(np.poly([-0.03, -0.2]), (2.5, 0.02, 0), seed, load=0.3, rows=500)
    summary = dl.fit(log, **COLUMNS).summary
    assert not any("unstable" in note for note in summary["notes"])


def reactor(seed):
    """Van de Vusse's. At these flows, more feed always gives more product in the end."""
    rng, a, b, rows = np.random.default_rng(seed), 2.86, 1.117, []
    for flow in np.repeat(rng.uniform(0.1, 0.9, 40), 40)[:800]:
        rows.append((flow, b + 0.003 * rng.normal()))
        for _ in range(10):
            b += 0.01 * (5 / 6 * a - 5 / 3 * b - flow * b)
            a += 0.01 * (flow * (10 - a) - 5 / 6 * a - a * a / 6)
    return dict(zip("uy", np.array(rows).T, strict=True))


@pytest.fixture(scope="module")
def fitted_reactor():
    return dl.fit(reactor(3), **COLUMNS)


def test_a_reactor_that_is_fit_to_plan_on_gets_a_controller(fitted_reactor):
    assert fitted_reactor.summary["fit_to_plan_on"]
    improved = dl.improve(fitted_reactor, fitted_reactor.goal).summary["improved"]
    assert improved["controller"]["actuators"][0]["ki"][0] > 0


def with_reversed_members(fitted, count):
    """Five copies of a linear member, in some of which the input acts the other way."""
    spoilt, stored = copy.deepcopy(fitted), json.loads(fitted.files["model.json"])
    members = [copy.deepcopy(stored["model"]["members"][0]) for _ in range(5)]
    for (channel,) in members[:count]:
        order, theta = channel["system"]["order"], channel["system"]["theta"]
        for row in range(order):
            theta[row * (order + 2) + order] *= -1
    stored["model"]["members"] = members
    spoilt.files["model.json"] = json.dumps(stored).encode()
    return spoilt


def test_a_few_members_of_the_wrong_sign_are_left_out_and_many_are_named():
    fitted = dl.fit(under_pid(np.poly([-0.03, -0.2]), (2.5, 0.02, 0), 0), **COLUMNS)
    summary = dl.improve(with_reversed_members(fitted, 1), fitted.goal).summary
    assert (summary["members"], summary["improved"]["margins"]["stable"]) == (4, True)
    assert "1 of 5 plausible models reverse the effect of u" in summary["warnings"][0]
    with pytest.raises(dl.DynaloopError, match=r"At y = .*2 of 5 plausible models reverse"):
        dl.improve(with_reversed_members(fitted, 2), fitted.goal)
