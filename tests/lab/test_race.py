"""The race shows, and exports, exactly what the agents of the library do."""

import json
from io import BytesIO

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynaloop as dl
from dynaloop.lab.exports import zipped
from dynaloop.lab.race import Race, painted
from dynaloop.lab.setups import AGENTS, MAX_RUN_STEPS, MazeSetup, Stroke, class_of, story
from dynaloop.runs.recipe import build_recipe
from dynaloop.runs.run import run_recipe
from dynaloop.runs.store import run_files
from dynaloop.tabular import agents

CORRIDOR = "S...G\n.....\n"


def race_of(preset="dyna-maze", **changes):
    return Race(MazeSetup.checked(story(preset)["setup"] | changes))


def view(race, side="a"):
    return race.frame(explain=True)["sides"][side]


def test_every_tabular_agent_is_offered():
    defined = {c for c in vars(agents).values() if getattr(c, "__module__", "") == agents.__name__}
    assert defined == set(map(class_of, AGENTS))


def test_the_race_is_the_librarys_agent():
    race = race_of(seed=3)
    for steps in (1, 7, 500, 492):
        race.advance(steps)
        race.frame()
    options = {"alpha": 0.1, "gamma": 0.95, "planning_steps": 50, "model": "last"}
    alone = dl.DynaQ(gym.make("dynaloop/DynaMaze-v0"), seed=3, **options).learn(1000)
    assert np.array_equal(view(race)["q"], alone.q_table.ravel())
    assert view(race)["budget"] == {"real": 1000, "imagined": 50_000}
    assert view(race)["curves"]["goals"][-1] == alone.episodes.returns.sum()
    assert view(race, "b")["model_view"] is None


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("model", ["last", "counts"])
def test_an_export_is_what_its_recipe_gives(agent, model):
    changes = {"a": {"agent": agent, "simulations": 3, "rollout_depth": 3}, "model": model}
    race = race_of("blocking-maze", slip=0.1, change_after=300, **changes)
    race.paint(Stroke(cells=[10], mark="#"))  # before the first step, so part of the recipe
    for _ in range(2):  # the first export must leave no trace in the second
        race.advance(401)
        race.frame(explain=True)
        race.paint(Stroke(cells=[10], mark="#"))  # already a wall, so no edit
        watched = race.result()
    again = run_recipe(build_recipe({"kind": "train", **watched.summary["recipe"]}, {}))
    assert run_files(watched) == run_files(again)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_sums_of_a_step_add_up_to_its_change_in_q(agent):
    race = race_of(a={"agent": agent}, layout=CORRIDOR, epsilon=0.5)
    for _ in range(100):
        q = view(race)["q"].copy()
        race.advance(1)
        after = view(race)
        for u in after["step"]["updates"]:
            error = u["reward"] + u["bonus"] + 0.95 * u["next_value"] - u["before"]
            assert u["after"] == pytest.approx(u["before"] + u["step_size"] * error)
            q[u["pair"]] = u["after"]
        # Dyna also resets its hopes wholesale.
        listed = [u["pair"] for u in after["step"]["updates"]]
        pairs = listed if agent == "dyna" else slice(None)
        assert q[pairs] == pytest.approx(after["q"][pairs])
        assert (
            after["model_view"] is None
            or after["model_view"]["leads_to"][after["step"]["taken"]] == after["cell"]
        )


def test_an_edited_race_exports_what_was_watched_and_says_so(replay, tmp_path):
    race = race_of()
    race.advance(1500)
    race.paint(Stroke(cells=[34], mark="#"))
    race.tune({"a": {"planning_steps": 5}})
    race.advance(500)
    exported, replayed = replay(BytesIO(zipped(race.result())))
    summary = json.loads(exported["result.json"])
    assert summary["edited"]["after_steps"] == [1500]
    assert summary["agents"]["A dyna-q"]["budget"]["imagined"] == 1500 * 50 + 500 * 5
    assert np.array_equal(dl.load(tmp_path / "export").q_table.ravel(), view(race)["q"])
    assert exported["agent.safetensors"] != replayed["agent.safetensors"]
    for name in ("recipe.toml", "report.html"):
        assert b"does not reproduce" in exported[name]
    assert "edited" not in json.loads(replayed["result.json"])


def test_an_edit_that_changes_nothing_keeps_the_race_reproducible():
    race = race_of()
    race.advance(10)
    race.paint(Stroke(cells=[0], mark="."))
    race.tune({"b": {"planning_steps": 3}})  # Q-learning has no such setting
    assert race.frame()["edited_at"] == []


@pytest.mark.parametrize("model", ["last", "counts"])
def test_the_model_lags_behind_an_edit_and_then_catches_up(model):
    race = race_of(layout=CORRIDOR, epsilon=1, model=model)
    assert view(race)["model_view"]["grid"] == ["?????", "?????"]
    race.advance(1000)
    race.paint(Stroke(cells=[2], mark="#"))
    race.paint(Stroke(cells=[9], mark="G"))
    model_view = view(race)["model_view"]
    assert view(race)["grid"] == ["S.#..", "....G"]
    assert model_view["grid"] == ["....G", "....."]
    into_wall, into_old_goal, into_new_goal = [4 * 1 + 1, 4 * 3 + 3, 4 * 7], 4 * 3 + 1, 4 * 8 + 1
    assert set(model_view["wrong"]) == {*into_wall, into_old_goal, into_new_goal}
    race.advance(5000)
    model_view = view(race)["model_view"]
    assert (model_view["grid"], list(model_view["wrong"])) == (["..#..", "....G"], [])


def test_on_a_slippery_floor_only_counting_gets_the_maze_right():
    for seed in range(3):
        wrong = {}
        for model in ("last", "counts"):
            race = race_of(layout="S.....\n.##.#.\n.....G\n", epsilon=1, model=model, seed=seed)
            race.tune({"slip": 0.3})
            race.advance(20_000)
            wrong[model] = len(view(race)["model_view"]["wrong"])
        assert wrong["counts"] == 0 < wrong["last"]


def test_the_shortcut_story_ends_as_it_is_told():
    race = race_of("shortcut-maze")
    race.advance(story("shortcut-maze")["ends_at"])
    assert view(race, "a")["grid"][3] == view(race, "a")["model_view"]["grid"][3] == ".#######."
    assert view(race, "b")["model_view"]["grid"][3] == ".########"


def test_a_drawn_wall_survives_the_storys_change():
    race = race_of("blocking-maze")
    race.advance(10)
    race.paint(Stroke(cells=[10], mark="#"))
    race.advance(2000)
    assert view(race)["grid"][1:4] == [".#.......", ".........", ".########"]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.lists(st.integers(0, 9), min_size=1), st.sampled_from("#.GS"))))
def test_no_drawing_loses_the_start_or_the_goal(strokes):
    layout = CORRIDOR
    for cells, mark in strokes:
        layout = painted(layout, Stroke(cells=cells, mark=mark))
    assert (layout.count("S"), layout.count("G")) == (1, 1)


def test_a_race_ends_and_its_frames_stay_small():
    race = race_of(layout="SG\n", a={"agent": "q-learning"})
    for _ in range(2):
        race.advance(MAX_RUN_STEPS - 1)
    assert view(race)["budget"]["real"] == MAX_RUN_STEPS
    assert view(race)["curves"]["goals"][-1] > 50_000
    assert len(view(race)["curves"]["lengths"]) <= 150
