"""Earlier work is reused only if all that it depended on is unchanged, in sweeps as in runs."""

import importlib
import json
import math
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium as gym
import pytest

import dynaloop as dl
from dynaloop.agents import checkpoint

RIG = """
import importlib, json, os, pathlib, sys
import gymnasium as gym

HERE = pathlib.Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "common"))
{top}

class Rig(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, path=None):
        self.path, self.steps = path, 0
        self.prize = float({prize})

    def reset(self, *, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        self.steps += 1
        {each_step}
        if self.steps == 15 and "BREAKS" in os.environ:
            raise KeyboardInterrupt
        return 0, self.prize, True, False, {{}}
"""
READ = "pathlib.Path({}).read_text()"
# For each way to come by a prize: the file that holds it, and the parts of `write_rig`.
SOURCES = {
    "file in env_args": ("data/p.txt", {"prize": READ.format("path"), "path": "data/p.txt"}),
    "folder in env_args": ("data/p", {"prize": READ.format("path, 'p'"), "path": "data"}),
    "working folder in env_args": ("p", {"prize": READ.format("path, 'p'"), "path": "."}),
    "file named in code": ("p.txt", {"prize": READ.format("'p.txt'")}),
    "file read on import": (
        "rigs/assets/p.txt",
        {"top": "P = (HERE / 'assets' / 'p.txt').read_text()", "prize": "P"},
    ),
    "file by a computed name": ("p1", {"prize": READ.format("f'p{1}'")}),
    "file by a computed name, read on import": (
        "rigs/rig.cfg",
        {"top": "P = pathlib.Path(__file__).with_suffix('.cfg').read_text()", "prize": "P"},
    ),
    "file by a computed name, read once": (
        "p",
        {
            "top": f"from functools import cache\np = cache(lambda: {READ.format('chr(112)')})",
            "prize": "p()",
        },
    ),
    "module in another folder": ("common/pay.py", {"top": "import pay", "prize": "pay.P"}),
    "package in another folder": (
        "common/pays/deep.py",
        {"top": "def p():\n    from pays.deep import P\n    return P", "prize": "p()"},
    ),
    "module by a computed name": (
        "common/pay.py",
        {"prize": "importlib.import_module('p' + 'ay').P"},
    ),
}


@pytest.fixture(autouse=True)
def with_checkpoints_and_no_leftover_modules(monkeypatch):
    monkeypatch.setattr(checkpoint, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "LARGEST_SHARE", math.inf)
    yield
    for name in ("pay", "pays", "pays.deep"):
        sys.modules.pop(name, None)
    gym.registry.pop("Mine-v0", None)


def write(file, text):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(text)


def set_prize(file, prize):
    write(file, f"P = {prize}" if file.endswith(".py") else str(prize))


def write_rig(top="", prize="1", each_step="pass", path=None):
    write("rigs/rig.py", RIG.format(top=top, prize=prize, each_step=each_step))
    arguments = {"path": path} if path else {}
    return {"env": "rigs/rig.py:Rig", "env_args": arguments, "steps": 20, "episodes": 2}


def swept(recipe, **options):
    rows = dl.sweep({"kind": "train", **recipe}, **options)["rows"]
    return [row["error"] or row["measured_return"] for row in rows]


def stopped(recipe, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("BREAKS", "")
        dl.train(**recipe, out="run")


@pytest.mark.parametrize("source", SOURCES)
def test_cells_run_again_after_an_edit_and_come_back_when_it_is_undone(source, ran):
    file, parts = SOURCES[source]
    recipe = write_rig(**parts)
    for prize, runs in ((1, 2), (1, 2), (2, 4), (1, 4)):
        set_prize(file, prize)
        assert (swept(recipe, seeds=2), len(ran)) == ([prize, prize], runs)


@pytest.mark.parametrize("source", SOURCES)
def test_a_run_goes_on_only_while_its_inputs_are_unchanged(source, monkeypatch, capsys):
    file, parts = SOURCES[source]
    recipe = write_rig(**parts)
    set_prize(file, 1)
    stopped(recipe, monkeypatch)
    set_prize(file, 2)
    with pytest.raises(dl.DynaloopError, match=rf"({file}|data) has changed"):
        dl.train(**recipe, out="run")
    set_prize(file, 1)
    assert dl.train(**recipe, out="run")["agents"]["dyna"]["measured_return"]["mean"] == 1
    assert "Going on from the checkpoint" in capsys.readouterr().err


@pytest.mark.parametrize(
    "parts",
    [
        {"path": "logs", "each_step": "pathlib.Path(self.path, os.urandom(4).hex()).touch()"},
        {"each_step": "with open('logs/a.log', 'a') as log: log.write('.')"},
        {"top": "LOG = os.open('logs/a.log', os.O_WRONLY)", "each_step": "os.write(LOG, b'.')"},
        {"each_step": "os.system('echo >> ' + 'logs/a.log')"},
    ],
    ids=["named folder", "log", "log opened on import", "another program"],
)
def test_what_a_run_writes_is_no_input(parts, ran, monkeypatch):
    write("logs/a.log", "")
    recipe = write_rig(**parts)
    stopped(recipe, monkeypatch)
    assert swept(recipe, seeds=2) == swept(recipe, seeds=2) == [1, 1]
    assert len(ran) == 2
    assert dl.train(**recipe, out="run")["folder"] == "run"


def test_an_edit_runs_only_the_cells_that_name_the_file(ran):
    recipe = write_rig(prize=READ.format("path")) | {"grid": {"env_args.path": ["a", "b"]}}
    set_prize("b", 5)
    for prize, runs in ((1, 2), (2, 3)):
        set_prize("a", prize)
        assert (swept(recipe), len(ran)) == ([prize, 5], runs)


def test_a_baselines_code_is_an_input(ran):
    write("base/rule.py", "from pay import P\ndef policy(observation): return P")
    recipe = {"kind": "train", "env": "lever.py:Lever", "steps": 5}
    for action, runs in ((0, 1), (0, 1), (1, 2)):
        set_prize("base/pay.py", action)
        (row,) = dl.sweep(recipe, baseline="base/rule.py:policy")["rows"]
        assert (round(row["baseline_return"]), len(ran)) == (action, runs)


def test_a_baseline_given_as_an_object_counts_with_the_module_of_its_class(monkeypatch):
    write("pay.py", "class Rule:\n    def __call__(self, observation): return 0")
    monkeypatch.syspath_prepend(os.getcwd())
    recipe = write_rig() | {"baseline": importlib.import_module("pay").Rule()}
    stopped(recipe, monkeypatch)
    write("pay.py", "class Rule:\n    def __call__(self, observation): return 0 * 1")
    with pytest.raises(dl.DynaloopError, match=r"pay\.py has changed|baseline was"):
        dl.train(**recipe, out="run")


def test_a_project_can_move(ran, monkeypatch, tmp_path_factory):
    file, parts = SOURCES["module in another folder"]
    set_prize(file, 1)
    swept(recipe := write_rig(**parts))
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "project"))
    assert (swept(recipe), len(ran)) == ([1], 1)


def test_workers_note_what_only_running_shows_in_every_cell():
    file, parts = SOURCES["module by a computed name"]
    recipe = write_rig(each_step=f"self.prize = {parts['prize']}")
    for prize in (1, 22):
        set_prize(file, prize)
        assert swept(recipe, seeds=2, workers=1) == [prize, prize]


def test_a_registered_environment_counts_with_its_module_and_arguments(ran):
    write_rig(top="import pay", prize="pay.P * path")
    sys.path.insert(0, os.path.abspath("rigs"))
    try:
        for prize, factor, runs in ((1, 1, 1), (1, 1, 1), (2, 1, 2), (2, 3, 3)):
            set_prize("common/pay.py", prize)
            gym.registry.pop("Mine-v0", None)
            gym.register("Mine-v0", "rig:Rig", kwargs={"path": factor})
            assert (swept({"env": "Mine-v0", "steps": 5}), len(ran)) == ([prize * factor], runs)
    finally:
        del sys.modules["rig"]


def test_a_notebooks_environment_runs_in_workers_as_it_is_now():
    cell = """
        import json, gymnasium as gym, dynaloop as dl, dynaloop.report.html
        dynaloop.report.html.plot_image = lambda plot: b""

        class Mine(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(1)
            def reset(self, *, seed=None, options=None): return 0, {}
            def step(self, action): return 0, PRIZE, True, False, {}

        gym.register("Mine-v0", Mine)
        gym.register("Outer-v0", lambda: gym.make("Mine-v0"))
        for PRIZE in (1, 1, 2):
            grid = {"env": ["Outer-v0", "Mine-v0", "__main__:Mine"]}
            rows = dl.sweep({"kind": "train", "steps": 5}, grid, workers=1)["rows"]
            print(json.dumps([row["error"] or row["measured_return"] for row in rows]))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(cell)], capture_output=True)
    assert [*map(json.loads, done.stdout.splitlines())] == [[1] * 3, [1] * 3, [2] * 3], done.stderr
    assert done.stderr.count(b"3 of 3 cells were finished earlier") == 1


def test_env_args_may_be_infinite(command, ran, monkeypatch):
    recipe = write_rig(prize="min(path, 7)", path=math.inf)
    stopped(recipe, monkeypatch)
    line = "--set env=rigs/rig.py:Rig --json"
    assert command(f"run run {line}")["agents"]["dyna"]["measured_return"]["mean"] == 7
    assert dl.run("run", env=recipe["env"])["recipe"]["env_args"] == {"path": math.inf}
    command("report run")
    for _ in range(2):
        rows = command("sweep rigs/rig.py:Rig --steps 5 --grid env_args.path=1,inf --json")["rows"]
        assert ([row["measured_return"] for row in rows], len(ran)) == ([1, 7], 2)
