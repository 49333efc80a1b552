"""Learning, against independent implementations of the textbook and against exact optima."""

import json

import gymnasium as gym
import numpy as np
import pytest

import dynaloop as dl
from dynaloop.core.table_env import TableEnv
from dynaloop.report.html import plot_image, report_html
from dynaloop.report.page import Plot
from dynaloop.runs.recipe import load_recipe
from dynaloop.runs.result import Result
from dynaloop.runs.run import run_recipe
from dynaloop.runs.store import run_files


def preset(name, **overrides):
    return run_recipe(load_recipe(name, overrides)).summary


def sampling_error(deviation):
    """3.5 standard errors of the difference between two means of 1,000 runs."""
    return 3.5 * np.sqrt(2 / 1000) * np.asarray(deviation)


def test_dyna_maze():
    agents = preset("dyna-maze", seeds=1000)["agents"]
    episodes = np.array([2, 3, 5, 10, 25, 50]) - 1
    for n, reference in {
        0: [665, 506, 258, 129, 25, 18],
        5: [157, 61, 22.8, 17.1, 16.7, 16.6],
        50: [39, 17.6, 16.9, 17.1, 16.8, 16.9],
    }.items():
        curve = agents[f"{n} planning steps"]["curve"]
        rounding = np.where(np.mod(reference, 1), 0.05, 0.5)
        allowed = sampling_error(curve["sd"][episodes]) + rounding
        assert (np.abs(curve["mean"][episodes] - reference) <= allowed).all()


@pytest.mark.parametrize(
    ("name", "references"),
    [
        ("blocking-maze", {"dyna-q": (73, 40), "dyna-q-plus": (134, 14)}),
        ("shortcut-maze", {"dyna-q": (288, 31), "dyna-q-plus": (365, 8)}),
    ],
)
def test_changing_mazes(name, references):
    agents = preset(name, seeds=1000)["agents"]
    for label, (mean, deviation) in references.items():
        total = agents[label]["cumulative_reward"]
        assert total["mean"] == pytest.approx(mean, abs=sampling_error(deviation) + 0.5)
        assert total["sd"] == pytest.approx(deviation, rel=0.2)


def test_prioritized_sweeping():
    agents = preset("prioritized-sweeping", scales=[1, 2, 3])["agents"]
    for label, thousands in {"dyna-q": [7.9, 31, 83], "sweeping": [0.95, 6.9, 25]}.items():
        for updates, reference in zip(agents[label]["updates"], thousands, strict=True):
            half_width = updates["high"] - updates["mean"]  # two standard errors, for either side
            assert updates["mean"] == pytest.approx(1000 * reference, abs=2.5 * half_width)


def test_expected_against_sample_updates():
    for curve in preset("expected-vs-sample", branching=[2, 10, 1000])["curves"]:
        b, t = curve["branching"], np.array(curve["samples"])
        assert curve["rms_error"] == pytest.approx(np.sqrt((b - 1) / (b * t)), rel=0.1)


def test_on_policy_sampling_leads_early_and_uniform_wins_late():
    for panel in preset("trajectory-sampling", states=[1000], tasks=40)["panels"]:
        assert panel["lead"]["low"][1] > 0 > panel["lead"]["high"][-1]


def test_rtdp_needs_about_half_the_updates_of_value_iteration():
    result = preset("racetrack", seeds=2)
    rtdp, swept = result["rtdp"], result["value_iteration"]["converged"]
    assert 0.3 < rtdp["updates"]["mean"] / swept["updates"] < 0.6
    assert rtdp["share_updated_at_most"][10] > 0.8
    assert rtdp["steps"] <= 1.02 * swept["steps"]


def test_planning_saves_real_steps_but_not_computation():
    result = preset("planners", seeds=10, steps=3000, computation=30_000)
    last = {
        axis: {label: agent[axis]["mean"][-1] for label, agent in result["agents"].items()}
        for axis in ("steps", "computation")
    }
    assert last["steps"]["q-learning"] < last["steps"]["dyna-q"] < last["steps"]["dyna"]
    assert last["steps"]["dyna"] <= result["optimal_value"]
    assert last["computation"]["q-learning"] > last["computation"]["mcts"]


@pytest.mark.parametrize(
    ("name", "smaller"),
    [
        ("prioritized-sweeping", {"seeds": 1, "scales": [1]}),
        ("expected-vs-sample", {"runs": 1, "branching": [1, 5]}),
        ("trajectory-sampling", {"tasks": 1, "states": [5]}),
        ("racetrack", {"seeds": 1, "env_args.layout": "...G\nS###", "env_args.top_speed": 1}),
        ("planners", {"seeds": 1, "steps": 1, "computation": 50}),
    ],
)
def test_every_report_is_drawn_from_its_stored_json(name, smaller):
    files = run_files(run_recipe(load_recipe(name, smaller)))
    stored = Result(json.loads(files["result.json"]), json.loads(files["details.json"]))
    assert b"<img" in report_html(stored)


def test_log_axes_have_plain_labels():
    drawn = plot_image(Plot(lambda figure: figure.subplots().loglog([1, 1000], [1, 5])))
    assert b"1,000" in drawn
    assert b"mathdefault" not in drawn


def test_results_do_not_depend_on_the_number_of_threads():
    one, many = (run_recipe(load_recipe("blocking-maze", {"threads": n})) for n in (1, 5))
    assert one.files == many.files
    for label, agent in one.summary["agents"].items():
        assert agent["cumulative_reward"] == many.summary["agents"][label]["cumulative_reward"]


def test_default_dyna_q_solves_the_slippery_lake():
    returns = []
    for seed in range(20):
        lake = dl.known_model(gym.make("FrozenLake-v1"))
        env = gym.wrappers.TimeLimit(TableEnv(lake), 100)  # the same world, but compiled
        policy = dl.DynaQ(env, seed=seed).learn(50_000).greedy_policy()
        returns.append(dl.policy_values(lake, policy, 1, horizon=100)[0])
    assert np.median(returns) >= 0.70


@pytest.mark.parametrize(("agent_class", "length"), [(dl.DynaQPlus, 10), (dl.DynaQ, 16)])
def test_by_default_only_dyna_q_plus_finds_the_shortcut(agent_class, length):
    found = []
    for seed in range(20):
        env = gym.make("dynaloop/ShortcutMaze-v0")
        found.append(dl.evaluate(agent_class(env, seed=seed).learn(6000), env, 1).lengths[0])
    assert found.count(length) >= 18


def test_the_default_model_follows_a_wall_that_closes_after_long_use():
    gap_from_below = 4 * 9 + 8
    for seed in range(10):
        agent = dl.DynaQ(gym.make("dynaloop/BlockingMaze-v0", change_after=20_000), seed=seed)
        agent.learn(20_100)
        (outcome,) = agent.model.outcomes(gap_from_below, 0)
        assert outcome.next_observation == gap_from_below
