from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import dynaloop as dl
from dynaloop.core.protocols import Episodes
from dynaloop.evaluation import scores
from dynaloop.evaluation.curves import milestones
from dynaloop.runs.studies import compare
from dynaloop.runs.studies.cells import Variant
from dynaloop.runs.studies.grid import Grid
from dynaloop.runs.studies.sweep import Found, Sweep

MAZE = {"kind": "train", "env": "dynaloop/DynaMaze-v0", "agent": "dyna-q", "episodes": 1}


@pytest.fixture
def trained(command):
    def run(name, env="dynaloop/DynaMaze-v0", **settings):
        options = {"agent": "dyna-q", "steps": 3000, "seeds": 8, "episodes": 1} | settings
        typed = " ".join(f"--set {key}={value}" for key, value in options.items())
        return Path(command(f"train {env} --json {typed}")["folder"]).rename(name)

    return run


def test_milestones_by_hand():
    episodes = Episodes(
        np.array([11, 17, 19, 22]), np.array([11, 6, 2, 3]), np.array([1.0, 2, 4, 8])
    )
    steps, returns, lengths, earned = milestones(episodes, 23).tolist()
    assert steps == [10, 12, 15, 20, 23]
    assert np.isnan(returns[0]) and returns[1:] == [1, 1, 3, 8]
    assert lengths == [10, 11, 11, 4, 3]
    assert earned == [0, 1, 1, 7, 15]


def test_planning_beats_none_at_equal_steps(trained, command):
    trained("none", planning_steps=0, steps=2500)
    trained("fifty", planning_steps=50)
    found = dl.compare("none", "fifty", metric="cumulative_reward", out="c")
    assert (found["verdict"], found["best"], found["baseline"]) == ("better", "fifty", "none")
    assert found["ranking"]["real_steps"] == [2500]
    agents = [dl.DynaQ(gym.make(MAZE["env"]), seed=seed).learn(2500) for seed in range(8)]
    earned = stats.trim_mean([agent.episodes.returns.sum() for agent in agents], 0.25)
    assert found["ranking"]["settings"]["fifty"]["iqm"]["mean"] == pytest.approx(earned)
    assert "Verdict: better" in Path("c/report.html").read_text()
    assert "Verdict: worse" in command(
        "compare none fifty --metric training_length --baseline fifty"
    )
    with pytest.raises(dl.DynaloopError, match="measured after the same 2,500 real steps"):
        dl.compare("none", "fifty", metric="measured_return")
    with pytest.raises(dl.DynaloopError, match="ended no episode in 20 real steps"):
        dl.compare("none", "fifty", steps=24)


def test_runs_in_several_environments_are_pooled_by_their_settings(trained):
    runs = [
        trained(f"{planning}-{slip}", planning_steps=planning, **{"env_args.slip": slip})
        for planning in (0, 20)
        for slip in (0.0, 0.1)
    ]
    found = dl.compare(*runs, metric="cumulative_reward")
    assert (found["verdict"], found["best"]) == ("better", "dyna-q planning_steps=20")
    best = found["ranking"]["settings"][found["best"]]
    assert (best["iqm"]["samples"], len(best["by_task"])) == (16, 2)
    assert 0.5 < best["iqm"]["mean"] <= 1
    for folders, message in (
        ([*runs, runs[0]], "given twice"),
        (runs[1:3], "Run every setting on the same environments"),
        (runs[:1], "nothing to compare"),
        ([runs[0], "absent"], "Cannot read the result"),
    ):
        with pytest.raises(dl.DynaloopError, match=message):
            dl.compare(*folders)


def test_a_sweeps_best_is_measured_again_on_seeds_that_did_not_choose_it(ran, command):
    grid = {"planning_steps": [0, 1, 50]}
    swept = dl.sweep(MAZE, grid, steps=2000, seeds=3, curve="cumulative_reward", out="s")
    assert "verdict" not in swept
    assert command("compare s --fresh-seeds 0 --json")["verdict"] == "not yet tried"
    assert len(ran) == 9
    found = dl.compare(swept)
    assert (found["verdict"], found["best"]) == ("better", "planning_steps=50")
    assert len(ran) == 29
    assert {cell.variant.setting["planning_steps"] for cell in ran[9:]} == {0, 50}
    assert min(cell.seed for cell in ran[9:]) > 2
    assert command("compare s --json")["fresh"] == found["fresh"]
    assert len(ran) == 29


def test_one_seed_in_two_versions_of_a_world_counts_once(ran):
    grid, options = {"planning_steps": [0, 9]}, {"steps": 2000, "seeds": 4, "curve": "length"}
    once, twice = (
        dl.compare(dl.sweep(MAZE, grid | tasks, **options), fresh_seeds=0)["against_baseline"]
        for tasks in ({}, {"max_episode_steps": [20, 30]})
    )
    (once,), (twice,) = once.values(), twice.values()
    assert twice["probability"] == once["probability"] | {"samples": 16}


def test_a_sweeps_code_runs_only_if_it_is_named_again(ran, command):
    dl.sweep("lever.py:Lever", {"epsilon": [0, 1]}, steps=9, episodes=2, out="s")
    with pytest.raises(SystemExit, match="--env NAME"):
        command("compare s")
    assert command("compare s --env lever.py:Lever --fresh-seeds 2 --json")["fresh"]["seeds"] == 2


class Lottery(Sweep):
    """A sweep whose every cell is an independent draw, whatever its setting."""

    generator = np.random.default_rng(0)

    def _found(self, cell):
        if cell.folder not in self._read:
            self._read[cell.folder] = Found([{"updates": self.generator.exponential()}])
        return self._read[cell.folder]


def test_a_setting_with_no_effect_is_called_better_within_the_stated_level(monkeypatch):
    variants = [Variant(str(n), {"idle": n}, {"kind": "racetrack"}, (), 1) for n in range(8)]
    monkeypatch.setattr("dynaloop.runs.studies.sweep.variants_of", lambda _: variants)
    monkeypatch.setattr(compare, "read_grid", lambda *_: Grid({"seeds": 10}, {}))
    monkeypatch.setattr(compare, "Sweep", Lottery)
    monkeypatch.setattr(scores, "RESAMPLES", 100)
    monkeypatch.setattr(compare, "is_sweep", lambda _: True)
    monkeypatch.setattr(Lottery, "claimed", lambda _: nullcontext())
    monkeypatch.setattr(Lottery, "run", lambda *_: None)
    found = [compare.run_comparison([Path("s")], compare.Question()).summary for _ in range(300)]
    better = sum(each["verdict"] == "better" for each in found)
    assert better <= 0.025 * len(found)
    # The seeds that chose the winner would have been fooled several times as often.
    chosen = [each["against_baseline"][each["best"]]["probability"]["low"] for each in found]
    assert np.mean(np.array(chosen) > 0.5) > 0.05


def test_runs_on_different_versions_of_an_environment_get_no_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "import gymnasium as gym\ndef make():\n"
    code += "    return gym.wrappers.TransformReward(gym.make('FrozenLake-v1'), lambda r: r + {})\n"
    for name, bonus, agent in (("old", 0, "q-learning"), ("same", 0, "dyna"), ("new", 9, "dyna")):
        (tmp_path / "lake.py").write_text(code.format(bonus))
        dl.train("lake.py:make", name, agent=agent, steps=1500, seeds=6, episodes=20)
    assert dl.compare("old", "same")["verdict"] == "better"
    found = dl.compare("old", "new")
    assert found["verdict"] == "cannot tell" and "changed between" in found["cautions"][0]
