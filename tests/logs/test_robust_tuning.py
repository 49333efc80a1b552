"""What `improve` gives must hold on the true plant, under what the log and the goal leave out."""

import json
from pathlib import Path

import control
import loops
import numpy as np
import pytest
from exports import Exports, needs_compiler
from plants import OVEN_GOAL, Oven, Plant, log_of
from scipy import signal

import dynaloop as dl
from dynaloop.planning.pid.controller import Controller
from dynaloop.report.html import report_html

SAVED = Path(__file__).parents[1] / "saved"
SLOW = [0, 0, 0, 0, 1 - np.exp(-1 / 60)], [1, -np.exp(-1 / 60), 0, 0, 0]


@pytest.fixture(scope="module")
def oven():
    power = np.repeat([50.0, 100, 20, 80, 0, 60, 100, 30, 70, 10], 90)
    return dl.fit(log_of(Oven(), power), inputs="power", outputs="temperature")


@pytest.fixture(
    scope="module",
    params=[("lags", 1), ("oscillating", 1), ("inverse response", 4), ("integrating", 1)],
    ids=str,
)
def tuned(request):
    kind, scan = request.param
    rig = loops.Rig(Plant(kind, 101), scan)
    fitted = dl.fit(rig.log(), inputs="u", outputs="y")
    return rig, dl.improve(fitted, fitted.goal)


@pytest.mark.parametrize("load", [-30, 0, 30])
def test_no_load_that_the_input_can_cancel_leaves_an_offset(tuned, load):
    rig, improved = tuned
    wish = improved.summary["goal"]["outputs"]["y"]
    held = np.full(2000, wish["set_points"][-1][1])
    readings, _ = rig.run(loops.acting(improved.controller), held, load)
    assert readings[len(held) // 2 :].mean() == pytest.approx(held[0], abs=0.05 * wish["tolerance"])


def test_the_true_loop_keeps_its_margins_with_a_scan_of_latency(tuned):
    rig, improved = tuned
    true = loops.margins(loops.pid(improved.summary["improved"]["controller"]) * rig.linearised(0))
    assert true["stable"]
    assert (true["phase"] >= 45, true["gain"] >= 2, true["sensitivity"] <= 2) == (True,) * 3


@pytest.mark.parametrize("policy", ["pid", "linear"])
def test_a_high_gain_does_not_stand_in_for_integral_action(oven, policy):
    """Set points alone are followed best with droop, and an integral that barely moves."""
    goal = oven.goal | {"policy": policy}
    goal["outputs"]["temperature"] |= {"start": 60, "tolerance": 5}
    improved = dl.improve(oven, goal)
    for load in (-20, 20):
        true, act, readings = Oven(), loops.acting(improved.controller), []
        readings.append(true.reset(seed=0)[0][0])
        for _ in range(1200):
            readings.append(true.step([act(readings[-1], 55) + load])[0][0])
        assert np.mean(readings[-300:]) == pytest.approx(55, abs=0.02)


@pytest.mark.parametrize(("kind", "latency"), [("lags", 0), ("lags", 3), ("integrating", 1)])
def test_margins_are_those_of_python_control(kind, latency):
    rig = loops.Rig(Plant(kind, 102), latency=latency)
    log = rig.log()
    fitted = dl.fit({"u": log["u"], "y": log["true"]}, inputs="u", outputs="y")
    summary = dl.improve(fitted, fitted.goal | {"latency": latency, "max_sensitivity": 1.6}).summary
    for name in ("baseline", "improved"):
        true = loops.margins(loops.pid(summary[name]["controller"]) * rig.linearised(0))
        assert summary[name]["margins"] == pytest.approx(true, rel=0.02)
    assert true["sensitivity"] <= 1.6


def steps_log(seed, holds=None):
    """A lag of 60 s behind a dead time of 3 s, read with little noise."""
    rng = np.random.default_rng(seed)
    holds = rng.integers(30, 90, 20) if holds is None else holds
    inputs = np.repeat(rng.uniform(-1, 1, len(holds)), holds)
    readings = signal.lfilter(*SLOW, inputs) + 0.001 * rng.normal(size=len(inputs))
    return np.arange(len(inputs)), inputs, readings


@pytest.mark.parametrize("form", ["empty cells", "repeated cells", "always late"])
def test_an_input_that_is_polled_slowly_gets_margins_for_the_delay_that_this_hides(form):
    time, inputs, readings = steps_log(1, [61] + [60] * 19 if form == "always late" else None)
    polled = inputs[time // 10 * 10]
    if form != "repeated cells":
        polled[time % 10 > 0] = np.nan
    fitted = dl.fit({"time": time, "u": polled, "y": readings}, inputs="u", outputs="y")
    assert fitted.summary["logged_late"]["u"] == pytest.approx(9, abs=0.2)
    goal = fitted.goal | {"baseline": {"u": {"kp": 10, "ki": 0.4}}}
    goal["outputs"]["y"] = {"start": 0, "set_points": [[0, 0], [20, 0.05]], "tolerance": 0.01}
    found = dl.improve(fitted, goal).summary["improved"]
    plant = control.tf(SLOW[0], [*SLOW[1], 0], 1)  # with a scan of latency
    true = loops.margins(loops.pid(found["controller"]) * plant)
    assert (true["stable"], true["phase"] >= 45, true["sensitivity"] <= 2) == (True,) * 3

    goal["inputs"]["u"]["logged_late"] = 0
    assert dl.improve(fitted, goal).summary["extra_delay"] == {"u": 1}


def test_a_controllers_input_that_is_polled_slowly_is_noticed():
    time = np.arange(1200)
    inputs = np.sin(time / 40) + np.sin(time / 97)
    readings = signal.lfilter(*SLOW, inputs) + 0.001 * np.random.default_rng(0).normal(size=1200)
    fitted = dl.fit({"u": inputs[time // 10 * 10], "y": readings}, inputs="u", outputs="y")
    assert fitted.summary["logged_late"] == {"u": 9}


@pytest.mark.parametrize("form", ["on change", "with a heartbeat", "on a clock", "drifting"])
def test_changes_that_are_logged_on_time_cost_no_margin(form):
    clocked = 10 * np.random.default_rng(0).integers(2, 9, 24)
    time, inputs, readings = steps_log(2, None if form == "with a heartbeat" else clocked)
    unchanged = np.diff(inputs, prepend=np.nan) == 0
    if form == "on change":
        inputs[unchanged] = np.nan
    if form == "with a heartbeat":
        inputs[unchanged & (time % 10 > 0)] = np.nan
    if form == "drifting":
        readings += 0.002 * np.random.default_rng(0).normal(size=len(time)).cumsum()
    fitted = dl.fit({"time": time, "u": inputs, "y": readings}, inputs="u", outputs="y")
    assert fitted.summary["logged_late"] == {"u": 0}


def test_a_faint_mode_that_the_fit_invents_does_not_rule_out_every_controller():
    rig = loops.Rig(Plant("oscillating", 36), scan=6)
    fitted = dl.fit(rig.log(), inputs="u", outputs="y")
    controller = dl.improve(fitted, fitted.goal).summary["improved"]["controller"]
    true = loops.margins(loops.pid(controller) * rig.linearised(0))
    assert (true["stable"], true["sensitivity"] <= 2) == (True, True)


@needs_compiler
@pytest.mark.parametrize(
    ("given", "faults", "readings"),
    [
        ({}, [-(2**31), -127, 850, 65535], [-40, 0, 150]),
        ({"valid": [0, 80]}, [-0.1, 85], [0, 80]),
    ],
)
def test_a_reading_outside_the_valid_range_acts_as_nan_does(
    oven, tmp_path, given, faults, readings
):
    outputs = {"temperature": OVEN_GOAL["outputs"]["temperature"] | given}
    inputs = {"power": {"min": 0, "max": 100, "safe": 7}}
    improved = dl.improve(oven, OVEN_GOAL | {"outputs": outputs, "inputs": inputs})
    exports = Exports(improved, tmp_path)

    def run(act, glitch):
        true, applied = Oven(), []
        reading = true.reset(seed=0)[0][0]
        for time in range(300):
            applied.append(act(glitch if time == 200 else reading, 45))
            reading = true.step(applied[-1:])[0][0]
        return applied

    def exported():
        exports.reset()
        return lambda *values: exports.step(values)[0]

    expected = run(loops.acting(improved.controller), np.nan)
    assert (expected[200], max(expected[200:]) < 60) == (7, True)
    for fault in faults:
        for act in (loops.acting(improved.controller), exported()):
            assert run(act, fault) == pytest.approx(expected)
    for reading in readings:
        assert 7 not in (loops.acting(improved.controller)(reading, 45), exported()(reading, 45))


@pytest.mark.parametrize(
    ("wish", "message"),
    [
        ({"valid": [80, 0], "set_points": 45}, "lower reading first"),
        ({"valid": [0, 40], "set_points": 45}, "leaves out 45"),
        ({"valid": [30, 80], "set_points": 45}, "leaves out 20"),
    ],
)
def test_a_valid_range_must_hold_the_trial(oven, wish, message):
    with pytest.raises(dl.DynaloopError, match=f"outputs.temperature.valid: .*{message}"):
        dl.improve(oven, OVEN_GOAL | {"outputs": {"temperature": wish}})


def test_a_controller_that_was_saved_without_a_valid_range_believes_any_number():
    stored = json.loads((SAVED / "improve/policy.json").read_text())["controller"]
    assert Controller.checked(stored).replay([[-1e9]], [[45]]).tolist() == [[90]]


def quadruple_tank(split):
    """Johansson's (2000) rig, linearised. Each pump sends `split` of its flow to its own tank."""
    lags = np.array([63, 91, 39, 56])
    carried = np.diag(-1 / lags) + np.diag(1 / lags[2:], 2)
    driven = 0.1 * np.array([[split, 0], [0, split], [0, 1 - split], [1 - split, 0]])
    return signal.cont2discrete((carried, driven, np.eye(2, 4), np.zeros((2, 2))), 5)


@pytest.mark.parametrize(("split", "controlled"), [(0.7, "xy"), (0.44, "yx")])
def test_loops_are_paired_by_their_relative_gains(split, controlled):
    rng, tanks = np.random.default_rng(0), quadruple_tank(split)
    pumps = np.repeat(rng.uniform(-1, 1, (24, 2)), 25, axis=0)
    levels = signal.dlsim(tanks, pumps)[1] + 0.01 * rng.normal(size=pumps.shape)
    log = dict(zip("abxy", np.hstack([pumps, levels]).T, strict=True))
    fitted = dl.fit(log, inputs=["a", "b"], outputs=["x", "y"], dt=5)
    assert [each["controls"] for each in fitted.goal["inputs"].values()] == list(controlled)

    controller, memory, state = dl.improve(fitted, fitted.goal).controller, None, np.zeros(4)
    for _ in range(4000):
        action, memory = controller.predict([*state[:2], 0.3, 0.1], memory)
        state = tanks[0] @ state + tanks[1] @ (action + np.array([0.1, -0.1]))
    assert state[:2] == pytest.approx([0.3, 0.1], abs=1e-3)


@pytest.mark.parametrize(("sign", "effect"), [(1, "down"), (-1, "UP")])
def test_the_safe_input_is_marked_as_a_guess_with_what_it_does(sign, effect):
    _, inputs, readings = steps_log(0)
    fitted = dl.fit({"u": inputs + 1, "y": sign * readings}, inputs="u", outputs="y")
    (line,) = [
        line for line in fitted.files["goal.toml"].decode().splitlines() if line.startswith("safe")
    ]
    assert "GUESS TO CONFIRM" in line
    assert line.endswith(f'drives "y" {effect}')
    assert b"Confirm that this is safe" in report_html(dl.improve(fitted, fitted.goal))
