import csv
import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from dynaloop import DynaloopError
from dynaloop.core.store import to_json
from dynaloop.models.affine import AffineModel
from dynaloop.report.html import report_html
from dynaloop.runs.recipe import load_recipe
from dynaloop.runs.run import run_recipe
from dynaloop.workflows.cart import rehearsal
from dynaloop.worlds.cart import Cart

# From an independent implementation: horizon, drag, collection, resolution; the imagined and the
# simulator-trained weights; the predicted cost; the measured costs (imagined, simulator, zero).
REFERENCE = """
5 0 broad 0 -0.899791 0.030858 -0.899791 0.030858 0.715203 0.715203 0.715203 2.081450
15 0 broad 0 -1.163767 -0.480478 -1.163767 -0.480478 0.593389 0.593389 0.593389 2.081450
5 0.6 broad 0 -0.911360 0.078390 -0.909444 0.068215 0.655444 0.643686 0.643194 1.931676
15 0.6 broad 0 -1.194228 -0.259437 -1.186417 -0.277407 0.596894 0.591252 0.591624 1.931676
5 0.6 gentle 0 -0.887574 0.075800 -0.909444 0.068215 0.685349 0.647689 0.643194 1.931676
5 0 broad 0.1 -0.960517 0.053406 -0.899791 0.030858 0.681141 0.723591 0.715203 2.081450
5 0 gentle 0.1 1.591177 0.018472 -0.899791 0.030858 0.244326 9.881860 0.715203 2.081450
""".strip().splitlines()
MISLED = {"collection": "gentle", "resolution": 0.1}


def run(preset="cart", **settings):
    return run_recipe(load_recipe(preset, settings))


@pytest.mark.parametrize("row", REFERENCE)
def test_reference_values(row):
    horizon, drag, collection, resolution, *expected = row.split()
    summary = run(
        horizon=horizon, quadratic_drag=drag, collection=collection, resolution=resolution
    ).summary
    zero, imagined, simulator = summary["policies"].values()
    found = [*imagined["weights"], *simulator["weights"], imagined["imagined_cost"]]
    found += [policy["measured_cost"] for policy in (imagined, simulator, zero)]
    assert found == pytest.approx([float(value) for value in expected], abs=1e-6)
    assert summary["verdict"] == ("worse" if row == REFERENCE[-1] else "better")
    assert "not a held-out test" in summary["basis"]
    assert bool(summary["diagnostics"]["warnings"]) == (collection == "gentle")


@pytest.fixture
def calls(monkeypatch):
    """Every call to the cart and to a model, and every phase, in order."""
    log = []
    for owner, name in ((Cart, "plant"), (AffineModel, "model")):

        def counting(self, states, actions, name=name, original=owner.__call__):
            log.append((name, len(states)))
            return original(self, states, actions)

        monkeypatch.setattr(owner, "__call__", counting)
    for name in ("improve", "diagnose"):
        function = getattr(rehearsal, name)

        def marked(*arguments, name=name, original=function):
            log.append((name, 0))
            result = original(*arguments)
            log.append((name, 0))
            return result

        monkeypatch.setattr(rehearsal, name, marked)
    return log


def phases(log):
    """(plant steps, model steps) between each two marks."""
    totals = [[0, 0]]
    for name, steps in log:
        if steps:
            totals[-1][name == "model"] += steps
        else:
            totals.append([0, 0])
    return totals


@pytest.mark.parametrize(("horizon", "updates"), [(5, 1), (5, 40), (15, 3)])
def test_the_budget_is_what_the_plant_and_the_model_saw(calls, horizon, updates):
    budget = run(horizon=horizon, updates=updates).summary["budget"]
    collection, imagining, _, simulating, *_ = phases(calls)
    training = 16 * horizon * updates
    assert (collection, imagining, simulating) == ([96, 0], [0, training], [training, 0])
    assert budget["imagined"] == {"real": 96, "imagined": training, "evaluation": 0}
    assert budget["simulator"] == {"real": training, "imagined": 0, "evaluation": 0}
    assert budget["evaluation"] == {"real": 0, "imagined": 0, "evaluation": 120}
    plant, model = np.sum(phases(calls), axis=0)
    assert plant == sum(line["real"] + line["evaluation"] for line in budget.values())
    assert model == sum(line["imagined"] for line in budget.values())


def test_the_misleading_data_is_flagged_before_any_evaluation(calls):
    warnings = run_recipe(load_recipe("cart", MISLED)).summary["diagnostics"]["warnings"]
    assert "does not pin down the effect of force" in warnings[0]
    assert "covers only -0.02 to 0.02" in warnings[-1]
    _, _, _, _, between, diagnosing, afterwards = phases(calls)
    assert between[0] == diagnosing[0] == 0 < afterwards[0]


def test_improvement_leaves_the_model_as_it_was_fitted():
    assert run(updates=40).details["model"] == run(updates=0).details["model"]


def test_an_exact_model_makes_the_learners_agree():
    for horizon in (5, 15):
        curves = run(horizon=horizon).details["curves"]
        gap = np.subtract(curves["imagined"]["weights"], curves["simulator"]["weights"])
        assert np.abs(gap).max() < 1e-9


def test_exact_gradients_reach_the_same_weights_in_a_quarter_of_the_steps():
    nudged, exact = (
        run(quadratic_drag=0.6, gradient=kind).summary for kind in ("finite-differences", "exact")
    )
    for name in ("imagined", "simulator"):
        expected = nudged["policies"][name]["weights"]
        assert exact["policies"][name]["weights"] == pytest.approx(expected, abs=1e-6)
    assert exact["budget"]["imagined"]["imagined"] == exact["budget"]["simulator"]["real"] == 800


def test_fresh_starts_give_a_paired_interval_and_are_charged():
    for settings, expected in (({}, "better"), (MISLED, "worse")):
        summary = run(fresh_starts=50, **settings).summary
        zero, imagined, _ = summary["policies"].values()
        saving = summary["saving"]
        assert (summary["verdict"], summary["held_out"]) == (expected, True)
        assert saving["mean"] == pytest.approx(zero["fresh_cost"] - imagined["fresh_cost"])
        assert saving["low"] < saving["mean"] < saving["high"]
        assert summary["budget"]["evaluation"]["evaluation"] == 120 + 3 * 50 * 20


def test_zero_updates_claim_nothing():
    result = run(updates=0)
    assert result.summary["verdict"] == "cannot tell"
    assert result.summary["policies"]["imagined"] == result.summary["policies"]["initial"]
    assert b"The weights did not change" in report_html(result)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 0}, "horizon cannot be 0"),
        ({"amplitude": 0}, "rank-deficient: force never varies"),
        ({"force_frequency": 0, "force_phase": 0}, "rank-deficient"),
        ({"resolution": 100}, "rank-deficient"),
        ({"episodes": 1, "episode_steps": 3}, "3 transitions cannot determine"),
        ({"dt": 50, "quadratic_drag": 0.6}, "The collection diverged"),
        ({"linear_drag": -30, "horizon": 600}, "imagined rollout in update 1 diverged"),
        ({"quadratic_drag": 0.6, "training_starts": [[0, 900]], "horizon": 15}, "simulator's"),
        ({"quadratic_drag": 0.6, "development_starts": [[0, 900]]}, "The evaluation diverged"),
        ({"horizon": 10_000, "updates": 100_000}, "Lower horizon or updates"),
        ({"fresh_starts": 1}, "no interval"),
        ({"horizn": 3}, "Did you mean 'horizon'"),
    ],
)
def test_what_cannot_work_says_why(settings, message):
    with pytest.raises(DynaloopError, match=message):
        run(**settings)


def test_surfaces_agree_with_the_curves():
    details = run(initial_weights=[-1.5, 0.75], surface_points=9, **MISLED).details
    axis = details["surfaces"]["axis"]
    for world in ("imagined", "true"):
        on_surface = details["surfaces"][world][axis.index(0.75)][axis.index(-1.5)]
        assert on_surface == pytest.approx(details["curves"]["imagined"][world][0])


def test_horizons_preset_repeats_single_runs():
    result = run("cart-horizons", updates=5)
    cases = result.summary["cases"]
    assert len({(c["horizon"], c["quadratic_drag"], c["collection"]) for c in cases}) == 8
    single = run(updates=5, horizon=15, quadratic_drag=0.6, collection="gentle")
    assert cases[-1]["policies"] == single.summary["policies"]
    assert b"measured better in 8 of 8" in report_html(result)


def test_the_exported_recipe_reproduces_the_run(tmp_path):
    def command(*arguments):
        line = [sys.executable, "-m", "dynaloop", "run", *arguments, "--json"]
        return json.loads(subprocess.check_output(line, cwd=tmp_path))

    first = command("cart", "--set", "resolution=0.1", "--set", "fresh_starts=5")
    second = command(f"{first['folder']}/recipe.toml")
    folders = [tmp_path / each.pop("folder") for each in (first, second)]
    assert first == second == json.loads(to_json(run(resolution=0.1, fresh_starts=5).summary))
    for file in folders[0].iterdir():
        assert file.read_bytes() == (folders[1] / file.name).read_bytes()
    with (folders[0] / "trajectories.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["source"] == "measured"]
    zero = [row for row in rows if row["policy"] == "initial" and row["step"] != "0"]
    costs = [float(row["position"]) ** 2 + 0.1 * float(row["velocity"]) ** 2 for row in zero]
    assert np.mean(costs) == pytest.approx(2.081450, abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*(infinity|normalized)")
def test_the_gymnasium_cart_gives_the_reference_cost():
    env = gym.make("dynaloop/Cart-v0", quadratic_drag=0.6)
    check_env(env.unwrapped)
    rewards = []
    for start in ((1.5, 0), (-0.8, -0.6)):
        state, truncated = env.reset(options={"state": start})[0], False
        while not truncated:
            state, reward, _, truncated, _ = env.step([2 * np.tanh(state @ [-0.909444, 0.068215])])
            rewards.append(reward)
    assert -np.mean(rewards) == pytest.approx(0.643194, abs=2e-6)
