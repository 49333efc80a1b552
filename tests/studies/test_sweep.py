import csv
import errno
import os
import time
from pathlib import Path

import numpy as np
import pytest

import dynaloop as dl
from dynaloop.runs.recipe import modules_by_kind
from dynaloop.runs.studies.grid import parse_axes

SAVED = Path(__file__).parents[1] / "saved"
LAKE = "sweep FrozenLake-v1 --set steps=200 --set episodes=5 --json"
LEVER = "sweep lever.py:Lever --set steps=20 --set episodes=2 --json"
MAZE = {"env": "dynaloop/DynaMaze-v0", "agent": "dyna-q"}
TRIALS = {"old": str(SAVED / "logs/old.csv"), "new": str(SAVED / "logs/new.csv")}
DECISIONS = str(SAVED / "logs/decisions.csv")
RIG = {"logs": str(SAVED / "logs/rig.csv"), "inputs": ["power"], "outputs": ["temperature"]}


def earlier(folder):
    return {"model": str(SAVED / folder), "goal": str(SAVED / folder / "goal.toml")}


EVERY_KIND = {
    "train": (MAZE | {"steps": 300, "episodes": 1}, {"planning_steps": [0, 9]}, "imagined_steps"),
    "planners": (MAZE | {"steps": 60, "computation": 99}, {"gamma": [0.5, 0.9]}, "optimal_value"),
    "maze-scaling": (MAZE | {"scales": [1]}, {"planning_steps": [5, 50]}, "updates"),
    "racetrack": (
        {"seeds": 1, "steps": 50, "env_args": {"layout": "S...G"}},
        {"steps": [20, 60]},
        "updates",
    ),
    "cart": ({"updates": 2, "surface_points": 2}, {"horizon": [2, 9]}, "imagined_steps"),
    "cart-horizons": (
        {"horizons": [3], "quadratic_drags": [0], "collections": ["broad"], "updates": 2},
        {"cart.mass": [1, 2]},
        "measured_cost",
    ),
    "expected-vs-sample": ({"runs": 5}, {"branching": [[2], [9]]}, "theory"),
    "trajectory-sampling": (
        {"states": [20], "branching": [2], "tasks": 2},
        {"termination": [0.1, 0.5]},
        "last_value",
    ),
    "fit": (RIG, {"warmup": [5]}, "held_out_rmse"),
    "fit-discrete": (
        {"logs": DECISIONS, "action": "action"},
        {"state": ["state", "ward"]},
        "pairs_with_evidence",
    ),
    "improve": (earlier("fit"), {"goal.inputs.power.max": [80, 90]}, "imagined_cost"),
    "improve-discrete": (earlier("fit-discrete"), {"goal.min_visits": [5, 999]}, "changed_states"),
    "verdict": (
        TRIALS | {"policy": str(SAVED / "improve")},
        {"new": list(TRIALS.values())},
        "new_cost",
    ),
    "verdict-discrete": (
        {"policy": str(SAVED / "improve-discrete"), "old": DECISIONS},
        {"new": [DECISIONS]},
        "new_value",
    ),
}


@pytest.mark.parametrize("kind", modules_by_kind())
def test_every_kind_gives_rows_that_answer_to_the_grid(kind, ran, command):
    recipe, grid, column = EVERY_KIND[kind]
    found = dl.sweep({"kind": kind, **recipe}, grid, out="s")
    ((key, values),) = grid.items()
    assert [row["error"] for row in found["rows"] if row["error"]] == []
    by_value = {repr(row[key]): row[column] for row in found["rows"]}
    assert list(by_value) == list(map(repr, values))
    assert len(set(by_value.values()) - {None}) == len(values)
    assert f"a sweep over {key}" in Path("s/report.html").read_text()
    assert command("sweep s --json")["rows"] == found["rows"]
    assert len(ran) == len(values)


def test_a_cell_is_the_run_that_train_gives(command, ran):
    rows = command(f"{LAKE} --grid gamma=0.5,0.9 --seeds 3 --set seed=4")["rows"]
    trained = dl.train(
        "FrozenLake-v1", gamma=0.9, steps=200, episodes=5, seed=4, seeds=3, threads=1
    )
    agent, mine = trained["agents"]["dyna"], [row for row in rows if row["gamma"] == 0.9]
    assert [row["seed"] for row in mine] == [4, 5, 6]
    assert [row["measured_return"] for row in mine] == agent["measured_return"]["per_seed"]
    assert sum(row["imagined_steps"] for row in mine) == agent["budget"]["imagined"]
    assert dl.load(Path("runs/FrozenLake-v1-sweep", mine[0]["folder"])).seed == 4


def test_finished_cells_are_not_run_again_when_the_grid_grows_or_turns(command, ran):
    first = command(f"{LAKE} --grid gamma=0.5,0.9 --seeds 2")
    assert len(ran) == 4
    grown = command(f"{LAKE} --grid epsilon=0.2,0 --grid gamma=0.9,0.7,0.5 --seeds 3")
    assert len(ran) == 18  # 0 is epsilon's default
    assert all(row | {"epsilon": 0} in grown["rows"] for row in first["rows"])
    Path(grown["folder"], grown["rows"][0]["folder"], "details.json").write_text("{")
    assert command(f"sweep {grown['folder']} --json")["rows"] == grown["rows"]
    assert len(ran) == 19


def test_one_agents_setting_does_not_repeat_the_others(ran):
    agents = {"plain": {"agent": "q-learning"}, "planner": {}}
    recipe = {"kind": "train", **MAZE, "steps": 50, "episodes": 1, "agents": agents}
    rows = dl.sweep(recipe, {"agents": {"planner": {"planning_steps": np.array([1, 2])}}})["rows"]
    assert [(row["label"], row["agents.planner.planning_steps"]) for row in rows] == [
        ("plain", None),
        ("planner", 1),
        ("planner", 2),
    ]
    assert len(ran) == 3


@pytest.mark.parametrize("changed", ["lever.py", "prices.py", "bonus.txt"])
def test_a_cell_whose_input_changed_is_not_finished(changed, command, ran):
    Path("bonus.txt").write_text("1")
    line = f"{LEVER} --set env_args.bonus_file=bonus.txt"
    command(line)
    Path(changed).touch()
    command(line)
    assert len(ran) == 1
    Path(changed).write_text(Path(changed).read_text() + "\n")
    command(line)
    assert len(ran) == 2


def test_a_changed_log_or_goal_is_noticed(ran):
    Path("log.csv").write_text(log := Path(DECISIONS).read_text())
    recipe = {"kind": "fit-discrete", "logs": "log.csv", "state": "state", "action": "action"}
    steps = dl.sweep(recipe)["rows"][0]["real_steps"]
    Path("log.csv").write_text("".join(log.splitlines(keepends=True)[:-5]))
    assert dl.sweep(recipe)["rows"][0]["real_steps"] == steps - 5
    for visits in (5, 999):
        Path("goal.toml").write_text(f"gamma = 1\nmin_visits = {visits}")
        recipe = {"kind": "improve-discrete", **earlier("fit-discrete"), "goal": "goal.toml"}
        assert bool(dl.sweep(recipe)["rows"][0]["changed_states"]) == (visits == 5)


def test_an_input_that_changes_under_a_cell_fails_it(ran):
    (row,) = dl.sweep("lever.py:Lever", steps=5, env_args={"trouble": "edits"})["rows"]
    assert "prices.py changed while the sweep ran" in row["error"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grid gamma=0.5,7", "Nothing was run. At gamma=7: The setting gamma cannot be 7"),
        ("--grid gama=0.5", "Did you mean 'gamma'"),
        ("--grid env=Taxi-v4,Taxy-v4", "Did you mean 'Taxi-v4'"),
        ("--grid env_args.wet=true", "Cannot make FrozenLake-v1"),
        ("--grid gamma", "Write it as key=a,b,c"),
        ("--grid steps=5,6", "both set and in the grid"),
        ("--grid seeds=1,2", "one count"),
        ("--grid gamma=nan", "gamma cannot be nan"),
        ("--seeds 0", "seeds cannot be 0"),
        ("--workers 0", "workers cannot be 0"),
        ("--workers 2 --cluster x", "Give either"),
        ("--out .", "holds files, and no sweep"),
    ],
)
def test_bad_input_is_refused_before_any_cell_runs(options, message, command, ran):
    with pytest.raises(SystemExit, match=message):
        command(f"{LAKE} {options}")
    assert not ran
    assert not Path("runs").exists()


def test_more_refusals(ran):
    began = time.process_time()
    for grid, seeds in (({"steps": range(10**12)}, 1), ({"a": [1]}, 10**15)):
        with pytest.raises(dl.DynaloopError, match="the limit is 200,000"):
            dl.sweep("cart", grid, seeds=seeds)
    assert time.process_time() - began < 5
    with pytest.raises(dl.DynaloopError, match=r"same result\. Set fresh_starts"):
        dl.sweep("cart", seeds=2)
    with pytest.raises(dl.DynaloopError, match="Did you mean 'dyna-maze'"):
        dl.sweep("dyna-mase")
    with pytest.raises(dl.DynaloopError, match=r"At goal\.gamma=2"):
        dl.sweep({"kind": "improve-discrete", **earlier("fit-discrete")}, {"goal.gamma": [1, 2]})
    assert not ran


def test_a_folder_that_only_looks_like_a_sweep_is_left_alone(ran):
    Path("mine/cells").mkdir(parents=True)
    Path("mine/results.csv").write_text("precious")
    with pytest.raises(dl.DynaloopError, match="holds files, and no sweep"):
        dl.sweep("cart", out="mine")
    assert Path("mine/results.csv").read_text() == "precious"


def test_a_file_never_runs_code(command, ran):
    Path("lever.py").write_text("open('was-run', 'w')")
    Path("r.toml").write_text('kind = "train"\n[grid]\nenv = ["Taxi-v4", "lever.py:Lever"]')
    with pytest.raises(SystemExit, match="may not run code"):
        command("sweep r.toml")
    assert not Path("was-run").exists()
    with pytest.raises(SystemExit, match="dynaloop sweep"):
        command("run r.toml")


def test_seeds_that_stand_for_several_tasks_do_not_overlap(ran):
    recipe = {"kind": "trajectory-sampling", **EVERY_KIND["trajectory-sampling"][0]}
    assert {row["seed"] for row in dl.sweep(recipe, seeds=3)["rows"]} == {0, 2, 4}


def test_values_as_people_type_them():
    typed = ["a=1, 2.5,1e3", "b=[x, y]", "c=True,false", "d=\"p,q\",'r'", "e=[1,2],[3]", "a=7,"]
    assert parse_axes(typed) == {
        "a": [1, 2.5, 1000, 7],
        "b": ["x", "y"],
        "c": [True, False],
        "d": ["p,q", "r"],
        "e": [[1, 2], [3]],
    }


def test_users_text_stays_text(ran):
    labels = ["=1+1", "<b>é;@x", "-2"]
    recipe = {"kind": "train", "env": "Taxi-v4", "steps": 10, "episodes": 1}
    dl.sweep(recipe | {"agents": {label: {} for label in labels}}, out="s")
    with open("s/results.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["'=1+1", "<b>é;@x", "'-2"]
    assert float(rows[0]["measured_return"]) < 0
    assert "<b>" not in Path("s/report.html").read_text()


def test_a_full_disk_stops_the_sweep_and_loses_nothing(command, ran, monkeypatch):
    def fsync(descriptor):
        if len(ran) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="disk is full"):
        patch.setattr(os, "fsync", fsync)
        command(f"{LAKE} --seeds 5")
    resumed = command(f"{LAKE} --seeds 5")
    assert len(ran) == 6
    assert resumed["rows"] == command(f"{LAKE} --seeds 5 --out whole")["rows"]
