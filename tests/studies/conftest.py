import json
import sys
import textwrap
from pathlib import Path

import pytest

from dynaloop.cli.app import main
from dynaloop.runs.studies import running
from dynaloop.runs.workers import caught

RIG = """
    import os, pathlib, signal, time
    import gymnasium as gym
    from prices import PRIZE

    class Lever(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

        def __init__(self, trouble="", bonus_file=None, pause=0):
            print("connecting to the rig")
            time.sleep(600 * (trouble == "silent"))
            self.trouble, self.pause = trouble, pause
            self.prize = PRIZE + (float(pathlib.Path(bonus_file).read_text()) if bonus_file else 0)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            if self.trouble and not os.path.exists("mended"):
                if self.trouble == "dies":
                    os.kill(os.getpid(), signal.SIGKILL)
                if self.trouble == "edits":
                    pathlib.Path("prices.py").write_text("PRIZE = 500")
                elif self.trouble == "hangs":
                    pathlib.Path(f"pid-{os.getpid()}").touch()
                    time.sleep(600)
                else:
                    raise RuntimeError("=the cable fell out")
            time.sleep(self.pause)
            return 0, self.prize * action + self.np_random.normal(0, 0.1), True, False, {}
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "prices", raising=False)
    Path("lever.py").write_text(textwrap.dedent(RIG))
    Path("prices.py").write_text("PRIZE = 1")


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    """They take most of a small sweep's time. The docs' examples draw them."""
    monkeypatch.setattr("dynaloop.report.html.plot_image", lambda plot: b"")


@pytest.fixture
def ran(monkeypatch):
    """Runs cells in this process, which saves starting workers, and lists those that ran."""
    cells = []

    def in_this_process(work, jobs, count, seconds):
        for job in jobs:
            cells.append(job[0])
            yield job, caught(work, job)

    monkeypatch.setattr(running, "in_processes", in_this_process)
    return cells


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["dynaloop", *line.split()])
        main()
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in line else printed

    return run
