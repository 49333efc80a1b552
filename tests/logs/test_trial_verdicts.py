"""Verdicts on logged trials, against rigs whose true costs are known."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from trial_rigs import GOOD, Rig, judge, with_gains

import dynaloop as dl

RIG = Rig((5, 25), 2, 0.0, (45, 55, 48))
SLOW = 2.5, 0.08


@pytest.fixture(scope="module")
def improved():
    return RIG.improved(RIG.fitted())


def trial(gains, seed, *options, rig=RIG, **named):
    return rig.trial(gains, np.random.default_rng(seed), *options, **named)


def cost(log, rig=RIG):
    return np.mean((log["true"] - rig.targets()) ** 2)


def said(improved, old_log, new_log, old=SLOW, new=GOOD):
    return dl.verdict(with_gains(improved, old, new), old=old_log, new=new_log).summary


def test_verdicts_hold_under_drift_weather_loads_and_dropouts(improved):
    equal, gained = (
        [
            summary["verdict"]
            for seed, repeats in product(range(20), (1, 2))
            if (summary := judge(RIG, improved, gain, [seed, repeats], "all", repeats))
        ]
        for gain in (0, 0.3)
    )
    assert min(len(equal), len(gained)) > 30
    assert equal.count("cannot tell") >= 0.95 * len(equal)
    assert gained.count("better") >= 0.8 * len(gained)
    assert "worse" not in gained


@pytest.mark.parametrize("upset", ["weather", "drift"])
def test_the_saving_is_that_in_equal_conditions(improved, upset):
    """The better controller gets the worst of 20 days, and so costs more."""
    rig, old, new = replace(RIG, set_points=(45,)), (4, 0.13), GOOD
    improved = rig.improved(RIG.fitted())
    costs = [[cost(trial(pi, day, upset, rig=rig), rig) for day in range(20)] for pi in (old, new)]
    days = [np.argmin(costs[0]), np.argmax(costs[0])]
    logs = [trial(pi, day, upset, rig=rig) for pi, day in zip((old, new), days, strict=True)]
    summary = said(improved, *logs, old, new)
    assert summary["new"]["measured_cost"] > 1.5 * summary["old"]["measured_cost"]
    assert summary["saving"]["mean"] == pytest.approx(
        np.subtract(*costs)[days].mean(), abs=0.05 * cost(logs[1], rig)
    )
    assert summary["verdict"] != "worse"


@pytest.mark.parametrize("code", [0, 85, -127, np.nan])
def test_dropped_readings_do_not_turn_a_verdict(improved, code):
    old, new = trial(SLOW, 0), trial(GOOD, 1)
    clean = said(improved, old, new)
    for first in range(6, 290, 22):
        dropped = np.where((new["time"] - first) // 4 == 0, code, new["temperature"])
        summary = said(improved, old, new | {"temperature": dropped})
        assert summary["verdict"] == clean["verdict"] == "better"
        assert summary["saving"]["mean"] == pytest.approx(clean["saving"]["mean"], rel=0.1)


def test_a_log_from_another_controller_decides_nothing(improved):
    slow, good = trial(SLOW, 0), trial(GOOD, 1)
    for old, new, note in [
        (good, slow, "given as old, but its inputs are those of the new"),
        (slow, trial(SLOW, 2, "drift", 8), "given as new, but its inputs are those of the old"),
        (trial((0.8, 0.01), 3), good, "not what the old controller gives"),
    ]:
        summary = said(improved, old, new)
        assert summary["verdict"] == "cannot tell"
        assert note in summary["notes"][0]


@pytest.mark.parametrize("logger", ["another anti-windup", "a row late", "coarse", "slow"])
def test_the_right_controller_is_recognised_through_a_rigs_habits(improved, logger):
    old, new = (trial(pi, 0, clamping=logger == "another anti-windup") for pi in (SLOW, GOOD))
    for log in (old, new):
        log |= {
            "a row late": {"heat": np.append(100 / 3, log["heat"][:-1])},
            "coarse": {"heat": log["heat"].round(), "temperature": (2 * log["true"]).round() / 2},
            "slow": {name: column[::2] for name, column in log.items()},
        }.get(logger, {})
    assert said(improved, old, new)["verdict"] == "better"


@pytest.mark.parametrize("fit_to", ["a quick plant", "noise"])
def test_a_limit_cycle_is_worse_however_bad_the_model(fit_to):
    rig, rng = Rig((5, 25), 12, 0.0, (43,)), np.random.default_rng(0)
    levels = rng.uniform(0, 100, 30)
    log = replace(rig, delay=0).run(lambda time, _: levels[time // 30], rng, "weather", steps=900)
    if fit_to == "noise":
        log["temperature"] += np.repeat(rng.normal(0, 6, 18), 50)
    model = dl.fit(log, inputs="heat", outputs="temperature", disturbances="outdoors")
    old, new = (1.2, 0.04), (9, 0.3)
    logs = [trial(pi, 0, rig=rig) for pi in (old, new)]
    assert cost(logs[1], rig) > 5 * cost(logs[0], rig)
    assert said(rig.improved(model), *logs, old, new)["verdict"] == "worse"


def test_a_policy_saved_without_its_model_is_judged_only_in_equal_conditions(improved):
    stored = json.loads(improved.files["policy.json"])
    del stored["model"]
    bare = replace(improved, files={"policy.json": json.dumps(stored).encode()})
    assert said(bare, trial((1, 0.02), 0), trial(GOOD, 1), (1, 0.02))["verdict"] == "better"
    summary = said(bare, trial((1, 0.02), 0), trial(GOOD, 1, "weather"), (1, 0.02))
    assert summary["verdict"] == "cannot tell"
    assert any("different values of outdoors" in note for note in summary["notes"])
