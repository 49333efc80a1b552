import json

import numpy as np
import pytest
import rigs

import dynaloop as dl
from dynaloop.report.html import report_html

COLUMNS = {"state": "state", "action": "action", "reward": "reward"}


def shares(result):
    return json.loads(result.files["policy.json"])["shares"]


def clinic(episodes, seed, treat=0.5):
    """Treating first costs 0.1, and lifts the chance of a final reward of 1 from 0.3 to 0.8."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        treated = rng.random() < treat
        rows.append((episode, "ill", "treat" if treated else "wait", -0.1 * treated))
        if rng.random() < (0.8 if treated else 0.3):
            rows.append((episode, "mending", "rest", 1.0))
    return dict(zip(("episode", *COLUMNS), zip(*rows, strict=True), strict=True))


def test_a_well_supported_change_is_made_with_its_counts_and_then_measured():
    log = clinic(1000, seed=0)
    fitted = dl.fit(log, **COLUMNS)
    improved = dl.improve(fitted, fitted.goal)
    summary = improved.summary
    assert shares(improved) == {"ill": {"treat": 1}, "mending": {"rest": 1}}
    (change,) = summary["changes"]
    assert [each["visits"] for each in change["actions"]] == [
        log["action"].count(a) for a in ("treat", "wait")
    ]
    assert summary["gain"]["low"] < 0.2 < summary["gain"]["high"] < 0.3
    assert summary["verdict"] == "not yet tried"
    old = clinic(300, seed=1)
    judged = [dl.verdict(improved, old=old, new=clinic(300, 2, treat)) for treat in (1, 0, 0.5)]
    assert [each.summary["verdict"] for each in judged] == ["better", "worse", "cannot tell"]
    assert b"Confounding" in report_html(improved)
    assert b"fit to plan on in 1 of 2 states" in report_html(fitted)
    assert b"Verdict: better" in report_html(judged[0])


def test_a_lucky_rare_action_keeps_its_logged_share():
    actions = ["usual"] * 60 + ["poor"] * 37 + ["rare"] * 3
    rewards = [0.5] * 60 + [0] * 37 + [9] * 3
    fitted = dl.fit(
        {"episode": range(100), "state": [0] * 100, "action": actions, "reward": rewards}, **COLUMNS
    )
    assert shares(dl.improve(fitted, fitted.goal))["0"] == pytest.approx(
        {"usual": 0.97, "rare": 0.03}
    )


def test_where_nothing_matters_the_held_out_gain_is_not_fooled():
    rng = np.random.default_rng(0)
    log = {
        "episode": range(6000),
        "state": rng.integers(50, size=6000),
        "action": rng.integers(4, size=6000),
    }
    fitted = dl.fit(log | {"reward": rng.normal(size=6000)}, **COLUMNS)
    summary = dl.improve(fitted, fitted.goal).summary
    assert summary["gain"]["low"] < 0 < summary["gain"]["high"] < 0.15
    assert summary["improved"]["planned_value"] > 0.15


def test_one_long_run_with_stated_costs_finds_the_exact_optimum():
    """A machine wears by one grade with chance 0.3. Each grade costs 1 a step, and renewal 6."""
    rng, wear, rows = np.random.default_rng(0), 0, []
    for _ in range(20_000):
        renew = rng.random() < 0.15
        rows.append((wear, "renew" if renew else "keep"))
        wear = 0 if renew else min(wear + (rng.random() < 0.3), 4)
    log = dict(zip(("wear", "action"), zip(*rows, strict=True), strict=True))
    with pytest.raises(dl.DynaloopError, match="--endings final or --endings cut"):
        dl.fit(log, state="wear", action="action")
    fitted = dl.fit(log, state="wear", action="action", endings="cut")
    with pytest.raises(dl.DynaloopError, match="Every reward is zero"):
        dl.improve(fitted, fitted.goal)
    goal = {"gamma": 0.9, "action_reward": {"renew": -6}, "reward_per_unit": {"wear": -1}}
    improved = dl.improve(fitted, goal)
    grades, values = np.arange(5), np.zeros(5)
    for _ in range(500):
        keep = -grades + 0.9 * (0.7 * values + 0.3 * values[np.minimum(grades + 1, 4)])
        values = np.maximum(keep, -grades - 6 + 0.9 * values[0])
    assert [max(row, key=row.get) for row in shares(improved).values()] == np.where(
        keep == values, "keep", "renew"
    ).tolist()
    with pytest.raises(dl.DynaloopError, match="Did you mean 'renew'"):
        dl.improve(fitted, goal | {"action_reward": {"renw": -6}})
    with pytest.raises(dl.DynaloopError, match="gamma under 1"):
        dl.improve(fitted, goal | {"gamma": 1})


def test_bad_rows_are_named():
    log = clinic(100, 0)
    for column, value, message in (("reward", "lots", "not a number"), ("state", "", "missing")):
        spoilt = log | {column: [*log[column][:7], value, *log[column][8:]]}
        with pytest.raises(dl.DynaloopError, match=f"row 7, column '{column}'.*{message}"):
            dl.fit(spoilt, **COLUMNS)


@pytest.mark.parametrize(("episodes", "samples", "gain"), [(1000, 10, 0), (10_000, 2, 0.02)])
def test_icu_sepsis(episodes, samples, gain):
    """benchmarks/log_sepsis.py runs all ten samples of the larger size too."""
    world, values, covered = rigs.sepsis(), [], 0
    for seed in range(samples):
        fitted = dl.fit(world.log(episodes, seed), **COLUMNS)
        improved = dl.improve(fitted, fitted.goal)
        values.append(world.value(improved))
        estimate = improved.summary["improved"]["held_out_value"]
        covered += estimate["low"] <= values[-1] <= estimate["high"]
    assert np.mean(values) - world.value() >= gain
    assert covered >= 0.8 * samples


@pytest.mark.skipif(not rigs.SHARED.is_dir(), reason="../shared/data is absent")
def test_the_bus_log_is_too_thin_to_change():
    columns = {"state": "state", "action": "decision", "episode": "bus_id", "endings": "cut"}
    fitted = dl.fit(rigs.SHARED / "rust_bus_group4_derived.csv", **columns)
    goal = {"gamma": 0.9, "action_reward": {"1": -10}, "reward_per_unit": {"state": -0.002}}
    assert fitted.summary["episodes"] == 37
    assert "kept everywhere" in str(dl.improve(fitted, goal))
    assert dl.improve(fitted, goal | {"min_visits": 1}).summary["changes"]
