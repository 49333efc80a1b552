import json

import numpy as np
import pytest
from plants import KINDS, Plant
from rigs import ONE_HEATER, PUBLIC_LOGS, SHARED
from scipy import signal

import dynaloop as dl
from dynaloop.models.sysid.system import Record, System
from dynaloop.report.html import report_html
from dynaloop.worlds.cart import Cart

COLUMNS = {"inputs": "u", "outputs": "y"}
needs_public_logs = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/data is absent")


def steps(rng, rows, hold=25):
    return np.repeat(rng.uniform(-1, 1, rows // hold), hold)


def lagged(inputs, pole=0.9, delay=0):
    return signal.lfilter([0] * (delay + 1) + [1 - pole], [1, -pole], inputs)


def test_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    system = System(0.3 * rng.normal(size=2 * 5 + 2 * 3 + 3 * 5 + 2), 2, 3, 2, 0.2)
    record = Record(rng.normal(size=(30, 2)), np.zeros(30), np.array([[3, 30, 0, 30]]))
    point = np.append(system.theta, [0.1, -0.2])

    def output(point):
        return System(point[:-2], 2, 3, 2, 0.2).run(record, point[None, -2:])[0][:, 0]

    nudged = [
        (output(point + nudge) - output(point - nudge)) / 2e-6
        for nudge in 1e-6 * np.eye(len(point))
    ]
    assert (
        pytest.approx(np.array(nudged), abs=1e-6)
        == system.run(record, point[None, -2:], slopes=True)[1].T
    )


@pytest.mark.parametrize("kind", KINDS)
def test_generated_plants_are_simulated_closely(kind):
    plant = Plant(kind, seed=50)
    log, test = plant.log(), plant.log()
    summary = dl.fit(log, **COLUMNS, test=test).summary
    assert summary["fit_to_plan_on"]
    assert summary["test_rmse"]["y"] < np.std(test["y"] - test["true"]) + 0.1 * test["y"].std()
    assert ("nonlinear" in summary["model"]) == (kind in ("valve", "tank")) or kind == "drifting"


@pytest.mark.parametrize("delay", [-1, 0, 12])
def test_gain_lag_and_delay_are_recovered(delay):
    """A delay of -1 is a logger that writes each input beside the reading that followed it."""
    rng = np.random.default_rng(1)
    inputs = steps(rng, 800)
    outputs = 5 - 3 * lagged(inputs, np.exp(-1 / 10), delay) + 0.02 * rng.normal(size=800)
    summary = dl.fit({"u": inputs, "y": outputs}, **COLUMNS, dt=0.5).summary
    effect = summary["effects"]["u"]["y"]
    assert (effect["gain"], effect["lag"]) == pytest.approx((-3, 5), rel=0.03)
    assert effect["dead_time"] == pytest.approx(max(delay / 2, 0), abs=0.2)
    assert summary["held_out_rmse"]["y"] < 0.025


@pytest.mark.parametrize("dt", [1, 30])
def test_a_slow_plant_is_given_no_dead_time(dt):
    inputs = np.tile(np.repeat([0.0, 1.0], [350, 550]), 2)
    log = {"u": inputs, "y": lagged(inputs, np.exp(-1 / 100), 0)}
    effect = dl.fit(log, **COLUMNS, dt=dt).summary["effects"]["u"]["y"]
    assert (effect["dead_time"], effect["lag"]) == pytest.approx((0, 100 * dt), abs=0.3 * dt)


def test_the_test_log_influences_nothing():
    plant = Plant("lags", 1)
    log, test = plant.log(400), plant.log(400)
    spoilt = test | {"y": np.where(test["time"] < 20, test["y"], test["y"] + abs(plant.gain))}
    fits = [dl.fit(log, **COLUMNS, test=each) for each in (test, spoilt)]
    assert len({str(json.loads(each.files["model.json"])["model"]) for each in fits}) == 1
    assert fits[0].details["test"]["simulated"] == fits[1].details["test"]["simulated"]
    assert [each.summary["fit_to_plan_on"] for each in fits] == [True, False]
    assert "Conditions differ" in fits[1].summary["problems"][0]


def test_a_test_log_needs_no_episode_column():
    plant = Plant("lags", 1)
    log = plant.log(400) | {"run": np.arange(400) // 200}
    summary = dl.fit(log, **COLUMNS, episode="run", test=plant.log(400)).summary
    assert (summary["episodes"], summary["fit_to_plan_on"]) == (2, True)


def test_short_episodes_of_the_cart():
    rng = np.random.default_rng(0)
    data = dl.collect(Cart(), rng.normal(size=(8, 2)), rng.normal(size=(8, 12, 1)))
    log = {
        "episode": data.episodes,
        "x": data.states[:, 0],
        "v": data.states[:, 1],
        "u": data.actions[:, 0],
    }
    summary = dl.fit(log, inputs="u", outputs=["x", "v"], dt=0.1).summary
    assert summary["fit_to_plan_on"]
    assert max(summary["held_out_rmse"].values()) < 1e-5


def test_a_measured_disturbance_explains_what_the_input_cannot():
    rng = np.random.default_rng(2)
    log = {"u": steps(rng, 800), "d": steps(rng, 800, 40), "idle": np.zeros(800)}
    log["y"] = lagged(log["u"]) + 2 * lagged(log["d"], 0.9, 5) + 0.01 * rng.normal(size=800)
    assert "missing input or disturbance" in dl.fit(log, **COLUMNS).summary["problems"][0]
    summary = dl.fit(log, inputs=["u", "idle"], outputs="y", disturbances="d").summary
    assert summary["fit_to_plan_on"]
    assert summary["effects"]["d"]["y"]["gain"] == pytest.approx(2, rel=0.02)
    assert any("idle never moved" in note for note in summary["notes"])


def under_feedback(set_points, load):
    rng, state, integral, rows = np.random.default_rng(3), 0.0, 0.0, []
    loads = signal.lfilter([load], [1, -0.98], rng.normal(size=len(set_points)))
    for target, extra in zip(set_points, loads, strict=True):
        reading = state + extra + 0.002 * rng.normal()
        integral += 0.1 * (target - reading)
        rows.append((target - reading + integral, reading))
        state += 0.1 * (rows[-1][0] - state)
    return dict(zip("uy", np.array(rows).T, strict=True))


def test_feedback_alone_is_not_fit_to_plan_on_but_set_point_changes_are():
    regulated = dl.fit(under_feedback(np.zeros(1000), 0.02), **COLUMNS)
    moved = dl.fit(
        under_feedback(steps(np.random.default_rng(0), 1000, 100), 0.002), **COLUMNS
    ).summary
    assert not regulated.summary["fit_to_plan_on"]
    assert moved["fit_to_plan_on"]
    assert moved["effects"]["u"]["y"]["gain"] == pytest.approx(1, rel=0.05)
    for summary in (regulated.summary, moved):
        assert any("signs of feedback" in note for note in summary["notes"])
    with pytest.raises(dl.DynaloopError, match=r"not fit to plan on.*--anyway"):
        dl.improve(regulated, regulated.goal)


def test_an_output_of_pure_noise_and_tied_inputs_are_not_fit_to_plan_on():
    rng = np.random.default_rng(4)
    inputs = steps(rng, 500)
    assert not dl.fit({"u": inputs, "y": rng.normal(size=500)}, **COLUMNS).summary["fit_to_plan_on"]
    tied = dl.fit(
        {"a": inputs, "b": 2 * inputs, "y": lagged(inputs)}, inputs=["a", "b"], outputs="y"
    )
    assert "a and b only ever move together" in tied.summary["problems"][0]


@pytest.mark.parametrize(("pole", "hold", "coarser"), [(0.9, 25, False), (0.9995, 2500, True)])
def test_a_long_log_keeps_the_rate_that_its_plant_needs(pole, hold, coarser):
    rng = np.random.default_rng(5)
    inputs = steps(rng, 100_000, hold)
    log = {"u": inputs, "y": lagged(inputs, pole) + 0.02 * rng.normal(size=len(inputs))}
    summary = dl.fit(log, **COLUMNS).summary
    assert (summary["dt"] > 1) == coarser
    effect = summary["effects"]["u"]["y"]
    assert (effect["gain"], effect["lag"]) == pytest.approx((1, -1 / np.log(pole)), rel=0.03)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        ({"u": range(30), "y": range(30)}, {}, "too few rows"),
        ({"u": [1] * 99, "y": range(99)}, {}, "column 'u': it never moved"),
        ({"u": range(99), "y": [1] * 99}, {}, "column 'y': it never moved"),
        ({"u": range(99), "y": range(99)}, {"warmup": 99}, "lower --warmup"),
        ({"u": range(99), "y": range(99)}, {"outputs": "u"}, "named twice"),
        ({"u": range(99), "y": range(99)}, {"state": "u"}, "either --inputs"),
        ({"u": range(99), "y": range(9)}, {}, "the same length"),
    ],
)
def test_logs_that_cannot_be_fitted(log, options, message):
    with pytest.raises(dl.DynaloopError, match=message):
        dl.fit(log, **COLUMNS | options)


# On "heater, repeat" the aim is 0.25, which is not reached; 0.29 guards what is (docs/figures.md).
@needs_public_logs
@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("heater, step", [1.0]),
        ("heater, repeat", [0.29]),
        ("two heaters", [1.14, 1.38]),
        ("tanks", [0.34]),
        ("motor", [24.9]),
    ],
)
def test_public_logs(name, limits):
    train, test, options = PUBLIC_LOGS[name]
    result = dl.fit(SHARED / f"{train}.csv", test=SHARED / f"{test}.csv", **options)
    assert np.all(np.array([*result.summary["test_rmse"].values()]) <= limits)
    if name == "motor":
        assert b"took only two levels" in report_html(result)


@needs_public_logs
def test_a_cooler_day_is_reported():
    train, test = (SHARED / f"tclab_sine_test_{n}min_period.csv" for n in (5, 2))
    assert "Conditions differ" in str(dl.fit(train, test=test, **ONE_HEATER))
