import copy
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import rigs
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import dynaloop as dl
from dynaloop.evaluation.intervals import welch
from dynaloop.planning.pid.controller import Controller
from dynaloop.report.html import report_html


@pytest.fixture(scope="module")
def fitted():
    return dl.fit(rigs.tclab_log(seed=20), inputs="Q1", outputs="T1")


@pytest.fixture(scope="module")
def improved(fitted):
    return dl.improve(fitted, rigs.tclab_goal(fitted))


@pytest.fixture(scope="module")
def modules(improved, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    return [rigs.exported(improved, folder, baseline=each) for each in (True, False)]


@pytest.fixture(scope="module")
def trials(modules):
    return [[rigs.tclab_trial(module, seed) for seed in range(4)] for module in modules]


def test_on_tclab_the_exported_controller_is_one_to_install(improved, modules, trials):
    assert improved.summary["verdict"] == "not yet tried"
    targets = np.repeat([value for _, value in rigs.SET_POINTS], 300)
    costs = [np.mean([(trial["T1"] - targets) ** 2 for trial in each]) for each in trials]
    travel = [np.mean([np.abs(np.diff(trial["Q1"])).sum() for trial in each]) for each in trials]
    assert costs[1] < costs[0]
    assert travel[1] <= 2 * travel[0]
    assert rigs.tclab_phase_margin(improved.summary["improved"]["controller"]) >= 45
    assert abs(rigs.tclab_trial(modules[1], 9, 2000)["T1"][-500:].mean() - 45) < 0.02
    judged = dl.verdict(improved, old=trials[0], new=trials[1])
    assert (judged.summary["verdict"], judged.summary["notes"]) == ("better", [])
    new = judged.summary["new"]
    assert new["measured_cost"] == pytest.approx(new["imagined_cost"], rel=0.05)
    assert b"Verdict: better" in report_html(judged)


def test_imagined_margins_are_near_the_true_ones(improved):
    for name in ("baseline", "improved"):
        each = improved.summary[name]
        assert each["margins"]["phase"] == pytest.approx(
            rigs.tclab_phase_margin(each["controller"], latency=1), abs=3
        )


@pytest.mark.parametrize("repeats", [1, 2])
def test_logs_of_other_controllers_decide_nothing(improved, trials, repeats):
    old = trials[0][:repeats]
    bad = [rigs.run_tclab(lambda _, reading: 75 - reading, seed=n) for n in range(repeats)]
    stranger = dl.verdict(improved, old=old, new=bad).summary
    same = dl.verdict(improved, old=old, new=trials[0][2 : 2 + repeats]).summary
    assert (stranger["verdict"], same["verdict"]) == ("cannot tell", "cannot tell")
    assert (same["saving"]["low"] is None) == (repeats == 1)
    assert "not what the new controller gives" in stranger["notes"][0]
    assert "those of the old controller" in same["notes"][0]


def test_a_short_trial_is_refused(improved, trials):
    old = trials[0][0]
    with pytest.raises(dl.DynaloopError, match="only 400 s"):
        dl.verdict(improved, old=old, new={name: column[:400] for name, column in old.items()})


def test_trials_feed_the_next_fit(trials):
    summary = dl.fit(
        [rigs.tclab_log(20), trials[0][0], trials[1][0]], inputs="Q1", outputs="T1"
    ).summary
    assert summary["fit_to_plan_on"]
    assert summary["effects"]["Q1"]["T1"]["gain"] == pytest.approx(200 / 5720 * 120 / 7, rel=0.01)


def test_welch_interval():
    first, second = np.array([1, 2, 4.0]), np.array([0, 5, 9, 7.0])
    found, expected = (
        welch(first, second),
        stats.ttest_ind(first, second, equal_var=False),
    )
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())


def test_the_gain_margin_is_where_the_true_loop_turns_unstable():
    inputs = np.repeat(np.random.default_rng(0).uniform(0, 1, 30), 20)
    top, bottom = [0, 0, 0, 0, 0.1], [1, -0.9, 0, 0, 0]
    fitted = dl.fit(
        {"u": inputs, "y": signal.lfilter(top, bottom, inputs)}, inputs="u", outputs="y"
    )

    def margins(kp):
        goal = fitted.goal | {"baseline": {"u": {"kp": kp}}, "latency": 0}
        return dl.improve(fitted, goal).summary["baseline"]["margins"]

    gains = np.linspace(1, 10, 2000)
    limit = next(k for k in gains if np.abs(np.roots(np.add(bottom, k * np.array(top)))).max() > 1)
    assert margins(2)["gain"] == pytest.approx(limit / 2, rel=0.01)
    assert not margins(1.02 * limit)["stable"]


def test_linear_feedback_uses_a_measured_disturbance_on_a_plant_with_two_loops():
    rng = np.random.default_rng(1)
    a, b, d = np.repeat(rng.uniform(-1, 1, (3, 30)), 20, axis=1)
    x, y = signal.lfilter([0, 0.1], [1, -0.9], [a + 0.4 * b + d, 0.3 * a - b]) + 0.01 * rng.normal(
        size=(2, 600)
    )
    fitted = dl.fit(
        {"a": a, "b": b, "d": d, "x": x, "y": y},
        inputs=["a", "b"],
        outputs=["x", "y"],
        disturbances="d",
    )
    goal = fitted.goal | {
        "duration": 120,
        "disturbances": {"d": {"values": [[0, 0], [30, 0.5], [70, -0.5]]}},
    }
    goal["outputs"] = {name: {"set_points": 0, "start": 0, "tolerance": 0.01} for name in "xy"}
    goal["baseline"] = {"a": {"kp": 1, "ki": 0.1}, "b": {"kp": -1, "ki": -0.1}}
    results = [
        dl.improve(fitted, goal | {"policy": policy}).summary for policy in ("pid", "linear")
    ]
    pid, linear = (each["improved"] for each in results)
    assert pid["imagined_cost"] < results[0]["baseline"]["imagined_cost"]
    assert linear["imagined_cost"] < 0.7 * pid["imagined_cost"]
    assert linear["controller"]["actuators"][0]["kp"][2] > 0  # a pushes against d
    assert min(pid["margins"]["phase"], linear["margins"]["phase"]) >= 45


def test_limits_in_the_goal_are_held(fitted):
    goal = rigs.tclab_goal(fitted)
    goal["inputs"]["Q1"] |= {"max": 80, "rate_limit": 2}
    goal["outputs"]["T1"]["max"] = 55.6
    result = dl.improve(fitted, goal)
    controller = Controller.checked(result.summary["improved"]["controller"])
    inputs = controller.replay(np.full((90, 1), 21), np.full((90, 1), 60))[:, 0]
    assert (inputs.max(), np.diff(inputs).max()) == pytest.approx((80, 2))
    assert result.summary["improved"]["beyond_limits"]["T1"] < 0.05


@given(st.lists(st.tuples(st.floats(), st.floats()), min_size=1, max_size=30))
@settings(max_examples=60, deadline=None, derandomize=True)
def test_whatever_it_reads_the_export_matches_and_stays_in_its_limits(improved, modules, rows):
    policy = modules[1]["Policy"]()
    applied = np.array([policy.step(row) for row in rows])
    controller = Controller.checked(improved.summary["improved"]["controller"])
    assert applied.tolist() == controller.replay(*np.hsplit(np.array(rows), 2)).tolist()
    assert ((applied >= 0) & (applied <= 100)).all()
    assert not applied[~np.isfinite(rows).all(axis=1)].any()


def test_saturation_does_not_wind_the_integral_up(modules):
    policy = modules[0]["Policy"]()
    assert {policy.step([20, 60])[0] for _ in range(1000)} == {100}
    assert policy.step([61, 60])[0] < 5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "[[0, ",
            "[[0, 150], [9, ",
            r"line 13, outputs.T1.set_points: Holding 150 needs Q1 at about 2\d\d",
        ),
        ("[[0, ", "[[5, ", "line 13.*must start at 0"),
        ("max = 100.0", "max = -1", "line 21, inputs.Q1.min: min is 0, which is not below max"),
        ("safe = 0.0", "saef = 0.0", "line 23.*Did you mean 'safe'"),
        ('[outputs."T1"]', '[outputs."T 1"]', "line 12.*Did you mean 'T1'"),
        ("kd = 0", 'kd = "none"', r"line \d+, baseline.Q1.kd"),
        ("duration = ", "duration = 1e9 #", "line 4, duration.*must be from 10"),
        ("phase_margin = 45", "phase_margin = 45 45", "not valid TOML.*line 6"),
    ],
)
def test_bad_goals_name_their_line(fitted, tmp_path, old, new, message):
    (tmp_path / "goal.toml").write_text(fitted.files["goal.toml"].decode().replace(old, new))
    with pytest.raises(dl.DynaloopError, match=f"goal.toml.*{message}"):
        dl.improve(fitted, tmp_path / "goal.toml")


def test_a_damaged_model_is_refused(fitted):
    damaged, stored = copy.deepcopy(fitted), json.loads(fitted.files["model.json"])
    stored["model"]["members"][0][0]["system"]["order"] += 1
    damaged.files["model.json"] = json.dumps(stored).encode()
    with pytest.raises(dl.DynaloopError, match="damaged"):
        dl.improve(damaged, fitted.goal)


def test_the_commands_close_the_loop(tmp_path, trials):
    def command(line):
        return subprocess.check_output(
            [sys.executable, "-m", "dynaloop", *line.split()], cwd=tmp_path, text=True
        )

    for name, log in (("log", rigs.tclab_log(20)), ("old", trials[0][0]), ("new", trials[1][0])):
        pd.DataFrame(log).to_csv(tmp_path / f"{name}.csv", index=False)
    fit = json.loads(command("fit log.csv --inputs q1 --outputs T1 --test old.csv --json"))
    assert fit["test_rmse"]["T1"] < 0.15
    goal = tmp_path / "runs/fit/goal.toml"
    lines = [line for line in goal.read_text().splitlines() if not line.startswith("duration")]
    lines = [
        f"set_points = {rigs.SET_POINTS}" if line.startswith("set_") else line for line in lines
    ]
    goal.write_text("\n".join(["duration = 900", *lines]))
    assert "Verdict: not yet tried" in command("improve runs/fit runs/fit/goal.toml")
    judged = json.loads(command("verdict runs/improve --old old.csv --new new.csv --json"))
    assert judged["verdict"] == "cannot tell"

    text = goal.read_text().partition("# The controller in use")[0]
    goal.write_text(f'baseline = "../improve"\n{text}')
    earlier = json.loads((tmp_path / "runs/improve/result.json").read_text())["improved"]
    again = dl.improve(tmp_path / "runs/fit", goal).summary
    assert json.loads(json.dumps(again["baseline"]["controller"])) == earlier["controller"]
