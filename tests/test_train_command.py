import json
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import dynaloop as dl
from dynaloop.cli.app import main

OWN_ENV = """
    import pathlib, gymnasium as gym

    class Lever(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

        def __init__(self, breaks_at=None):
            self.steps, self.breaks_at = 0, breaks_at
            print("connecting to the rig")

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            self.steps += 1
            if self.steps == 100:
                pathlib.Path("under-way").touch()
            return 0, float("nan") if self.steps == self.breaks_at else action, True, False, {}
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("rig.py").write_text(textwrap.dedent(OWN_ENV))


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dynaloop", *arguments])
        main()
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


def only_agent(result):
    (agent,) = result["agents"].values()
    return agent


def test_taxi_is_solved_measured_and_reported(command):
    assert "Verdict: better" in command("train", "Taxi-v4")
    agent = only_agent(json.loads(Path("runs/Taxi-v4/result.json").read_text()))
    assert agent["measured_return"]["mean"] >= 7.5
    assert agent["exact"]["optimal_value"] == pytest.approx(6.327464, abs=1e-6)
    assert dl.load("runs/Taxi-v4").budget.real == agent["budget"]["real"]
    report = Path("runs/Taxi-v4/report.html").read_text()
    assert report.count("<img") >= 2
    assert "http" not in report.replace("svg+xml;base64", "").split("<img")[0]


@pytest.mark.parametrize("name", ["rig.py:Lever", "rig:Lever"])
def test_a_users_own_env_and_its_prints_stay_off_stdout(command, name):
    agent = only_agent(command("train", name, "--steps", "200", "--seeds", "3", "--json"))
    assert agent["measured_return"]["per_seed"] == [1, 1, 1]
    assert agent["budget"]["real"] == 600
    assert agent["budget"]["evaluation"] == 3 * (
        2 * 200 + 4 * 10
    )  # three rivals and the untrained policy
    assert len(agent["saves"]) == 3


def test_a_recipe_cannot_run_code_unless_the_command_line_names_it(command):
    folder = command("train", "rig.py:Lever", "--steps", "9", "--json")["folder"]
    with pytest.raises(SystemExit, match="may not run code"):
        command("run", folder)
    assert command("run", folder, "--set", "env=rig.py:Lever", "--json")["agents"]


def test_a_run_folder_reproduces_itself_even_without_the_maze_file(command):
    Path("my maze.txt").write_text("S..\n.#.\n..G\n")
    first = command("train", "my maze.txt", "--set", "env_args.slip=0.2", "--seeds", "2", "--json")
    Path("my maze.txt").unlink()
    again = command("run", f"{first['folder']}/recipe.toml", "--json")
    assert again["agents"] == first["agents"]
    assert "report.html" in command("report", first["folder"])


def test_a_run_folder_is_never_overwritten(command):
    arguments = ("train", "FrozenLake-v1", "--steps", "10", "--json")
    folders = [Path(command(*arguments)["folder"]).name for _ in range(2)]
    assert folders == ["FrozenLake-v1", "FrozenLake-v1-2"]
    with pytest.raises(SystemExit, match="already holds files"):
        command(*arguments, "--out", "runs/FrozenLake-v1")


@pytest.mark.parametrize("env", ["Blackjack-v1", "CliffWalking-v1", "dynaloop/DynaMaze-v0"])
def test_a_single_step_still_gives_a_report(command, env):
    assert "report.html" in command("train", env, "--steps", "1", "--set", "episodes=2")


def test_users_text_stays_text(command):
    title = "<script>[bold]$x_$ :smile:"
    arguments = ["--set", f"title={title}", "--set", "agents._$a_$<b>.agent=dyna-q"]
    assert title in command("run", "blocking-maze", "--set", "seeds=2", *arguments, "--out", "o")
    report = Path("o/report.html").read_text()
    assert "<script>" not in report
    assert "<b>" not in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train taxi", "Did you mean 'Taxi-v4'"),
        ("train Taxi-v3", "Did you mean 'Taxi-v4'"),
        ("train Taxi-v4 --agent dynaq", "Did you mean 'dyna-q'"),
        ("train Taxi-v4 --set gama=0.9", "Did you mean 'gamma'"),
        ("train Taxi-v4 --set gamma=2", "gamma cannot be 2"),
        ("train Taxi-v4 --set gamma", "key=value"),
        ("train Taxi-v4 --steps 0", "steps cannot be 0"),
        ("train Taxi-v4 --set env_args.rain=true", "unexpected keyword argument 'rain'"),
        ("train Pendulum-v1 --agent dyna-q", "not discrete"),
        ("train missing.txt", "Cannot read the maze"),
        ("train missing.py:Env", "no Python file"),
        ("train missing.module:Env", "Cannot import"),
        ("train rig.py:Leaver", "no class 'Leaver'"),
        ("run dyna-mace", "Did you mean 'dyna-maze'"),
        ("run rig.py", "not valid TOML"),
        ("run dyna-maze --set planning_steps=3", "would change nothing"),
    ],
)
def test_bad_input_gets_a_short_error_and_leaves_no_folder(command, arguments, message):
    with pytest.raises(SystemExit, match=message):
        command(*arguments.split())
    assert not list(Path().glob("runs/*"))


def test_a_nan_reward_stops_the_run_and_keeps_the_agent(command):
    with pytest.raises(SystemExit, match="reward was nan"):
        command("train", "rig.py:Lever", "--set", "env_args.breaks_at=70", "--out", "kept")
    assert dl.load("kept").budget.real == 70
    assert "report.html" in command("report", "kept")


def test_ctrl_c_keeps_the_agent():
    arguments = ["train", "rig.py:Lever", "--steps", "1000000000", "--out", "kept"]
    # A test runner in the background passes on "ignore Ctrl-C".
    script = (
        "import signal, dynaloop.cli.app as cli;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); cli.main()"
    )
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as process:
        while not Path("under-way").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert dl.load("kept").predict(0, deterministic=True)[0] == 1


def test_import_and_help_load_nothing_heavy():
    script = (
        "import sys, dynaloop.cli.app as cli; cli.app(['--help']);"
        "sys.exit(bool({'numba', 'jax', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize("source", ["kept", "kept/agent.safetensors"])
def test_an_unfinished_run_is_exported_only_by_force(command, source, capsys):
    with pytest.raises(SystemExit):
        command(
            "train", "rig.py:Lever", "--set", "env_args.breaks_at=70", "--json", "--out", "kept"
        )
    with pytest.raises(SystemExit, match=r"kept is unfinished.*--force"):
        command("export", source, "policy.py")
    assert not Path("policy.py").exists()
    dl.export(source, "policy.py", force=True)
    assert "kept is unfinished" in capsys.readouterr().err
    assert Path("policy.py").exists()
