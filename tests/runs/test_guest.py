"""Using dynaloop from Python leaves the user's process as it was."""

import subprocess
import sys
from pathlib import Path

import dynaloop as dl

ENV = """
import gymnasium as gym

class Rig(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        import importlib, sys
        sys.modules.pop("NEIGHBOUR", None)  # so that every step needs the path
        return 0, importlib.import_module("NEIGHBOUR").PRIZE, True, False, {}
"""
PROGRAM = """
import gc, logging, os, random, signal, sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor

# What libraries do when they are imported is their own affair.
import gymnasium, matplotlib.figure, numpy, rich.console, scipy.special, scipy.sparse.linalg

def process():
    return {
        "path": sys.path.copy(),
        "finders": sys.meta_path.copy(),
        "variables": set(os.environ.items()),
        "folder": os.getcwd(),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "warnings": warnings.filters.copy(),
        "logging": (logging.root.level, logging.root.handlers.copy()),
        "matplotlib": dict(matplotlib.rcParams.copy().find_all("^(?!backend$)")),
        "backend": matplotlib.get_backend(auto_select=False),
        "random": hash(random.getstate()),
        "numpy": (hash(repr(numpy.random.get_state())), numpy.geterr()),
        "collector": gc.get_threshold(),
        "streams": (sys.stdout, sys.stderr, sys.stdout.errors, sys.excepthook),
    }

def unchanged(call, but=()):
    before, result = process(), call()
    changed = [name for name, now in process().items() if now != before[name]]
    assert changed in ([], list(but)), changed
    return result

dl = unchanged(lambda: __import__("dynaloop"))
quick = {"steps": 20, "episodes": 2}

def trained(env, **more):
    return dl.train(env, **quick, **more)["agents"]["dyna"]["measured_return"]["mean"]

assert unchanged(lambda: trained("rigs/rig.py:Rig", baseline="rules/rule.py:policy")) == 3
assert unchanged(lambda: trained("rigs/rig.py:Rig", seeds=2, threads=2)) == 3
assert unchanged(lambda: trained("here:Rig")) == 5
assert unchanged(lambda: dl.train("dynaloop/DynaMaze-v0", **quick))
assert unchanged(lambda: dl.solve(dl.known_model(gymnasium.make("FrozenLake-v1")), gamma=1))

def failing():
    try:
        dl.train("rigs/rig.py:Missing")
    except dl.DynaloopError as error:
        return error

assert unchanged(failing)

def overlapping():
    \"""One run ends while another is between two steps.\"""
    began, other_ended = threading.Event(), threading.Event()
    rig = sys.modules["_user_rig"].Rig

    def reset(self, **_):
        began.set()
        other_ended.wait()
        return 0, {}

    rig.reset = reset
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(trained, "rigs/rig.py:Rig")
        began.wait()
        try:
            trained("here:Rig")
        finally:
            other_ended.set()
        return slow.result()

assert unchanged(overlapping) == 3
swept = unchanged(lambda: dl.sweep("rigs/rig.py:Rig", {"epsilon": [0, 1]}, workers=1, **quick))
assert [row["measured_return"] for row in swept["rows"]] == [3, 3]
unchanged(lambda: dl.compare(swept, env="rigs/rig.py:Rig", fresh_seeds=0))

import distributed

local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **local) as dask:
    remote = lambda: dl.sweep("here:Rig", cluster=dask.scheduler_address, **quick)
    rows = unchanged(remote, but=["random"])["rows"]  # from which Dask's scheduler draws
assert rows[0]["measured_return"] == 5, rows
"""


def test_nothing_lasts_and_an_environment_still_finds_its_neighbours():
    files = {
        "rigs/rig.py": ENV.replace("NEIGHBOUR", "beside"),
        "rigs/beside.py": "PRIZE = 3",
        "here.py": ENV.replace("NEIGHBOUR", "also_here"),
        "also_here.py": "PRIZE = 5",
        "rules/rule.py": "def policy(_):\n    from choice import ACTION\n    return ACTION",
        "rules/choice.py": "ACTION = 0",
        "elsewhere/program.py": PROGRAM,  # so that the working folder is not on the path
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    done = subprocess.run([sys.executable, "elsewhere/program.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_environments_in_two_folders_each_get_their_own_neighbours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = (
        "import gymnasium as gym, twin_pay\n"
        "def pay(reward):\n"
        "    from twin_parts.bonus import BONUS\n"
        "    return twin_pay.PAY + BONUS\n"
        "def make(): return gym.wrappers.TransformReward(gym.make('FrozenLake-v1'), pay)\n"
    )
    for version in (1, 2):
        (folder := tmp_path / f"v{version}" / "twin_parts").mkdir(parents=True)
        (folder / "bonus.py").write_text(f"BONUS = {10 * version}")
        (folder.parent / "twin_pay.py").write_text(f"PAY = {version}")
        (folder.parent / "world.py").write_text(code)
    names = [f"v{version}/world.py:make" for version in (1, 2)]
    settings = {"steps": 20, "episodes": 2, "max_episode_steps": 1}
    runs = [dl.train(name, **settings)["agents"]["dyna"] for name in (*names, names[0])]
    assert [run["measured_return"]["mean"] for run in runs] == [11, 22, 11]
    rows = dl.sweep(names[0], {"env": names}, seeds=2, workers=1, **settings)["rows"]
    assert [row["measured_return"] for row in rows] == [11, 11, 22, 22]
