"""The agents and checkpoints in tests/saved open whole, and go on learning."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import load_file

import dynaloop as dl
from dynaloop.core import store
from dynaloop.runs import checkpoints

SAVED = Path(__file__).parents[1] / "saved"
LAKE = {"steps": 600, "seeds": 2, "episodes": 5, "threads": 1}


@pytest.fixture
def unfinished(monkeypatch):
    monkeypatch.setattr(checkpoints, "library_version", lambda name: "0.1.0")
    return shutil.copytree(SAVED / "unfinished-1", Path("run"))


def test_a_tabular_agent():
    agent = dl.load(SAVED / "agent-tabular-1.safetensors", gym.make("FrozenLake-v1"))
    assert agent.budget == dl.Budget(real=3000, imagined=213_049)
    counts = {o.next_observation: o.times_seen for o in agent.model.outcomes(14, 1)}
    assert counts == {13: 10, 15: 9, 14: 7}
    assert agent.greedy_policy()[[0, 1, 4, 8, 14]].tolist() == [0, 3, 0, 3, 1]
    assert agent.learn(10).budget.real == 3010


def test_a_neural_agent():
    agent = dl.load(SAVED / "agent-neural-1.safetensors", gym.make("Pendulum-v1"))
    assert agent.budget == dl.Budget(real=60, imagined=64_400)
    assert agent.episodes.lengths.tolist() == [25, 25]
    assert agent.predict([0.6, 0.8, -1.0], deterministic=True)[0] == pytest.approx(-1.95317)
    assert agent.learn(10).budget.real == 70


def test_a_neural_agent_is_saved_under_the_same_keys():
    dl.load(SAVED / "agent-neural-1.safetensors").save("again.safetensors")
    old, new = load_file(SAVED / "agent-neural-1.safetensors"), load_file("again.safetensors")
    del old["crc32"], new["crc32"]
    np.testing.assert_equal(new, old)


def test_a_checkpoint_puts_the_world_back():
    shutil.copy(SAVED / "checkpoint-1.safetensors", "run")
    env = gym.make("dynaloop/BlockingMaze-v0")
    agent = dl.DynaQ(env, seed=0).learn(1500, checkpoint="run")
    assert env.unwrapped.position[["state", "steps"]].item() == (40, 1500)
    assert env.unwrapped.settings.later_layout is None  # the wall has moved
    assert agent.learn(10).budget.real == 1510


def test_an_unfinished_run(unfinished, monkeypatch):
    taken, lake = [], gym.make("FrozenLake-v1").unwrapped
    step, kept = type(lake).step, dl.load(next(unfinished.glob("*/learning-1*"))).budget.real
    monkeypatch.setattr(type(lake), "step", lambda *a: taken.append(1) or step(*a))
    monkeypatch.setattr("dynaloop.api.running.write_report", lambda *_: None)
    budget = dl.train("FrozenLake-v1", unfinished, **LAKE)["agents"]["dyna"]["budget"]
    assert budget["real"] == 1200
    assert 600 - kept < len(taken) < 600 - kept + budget["evaluation"]


@pytest.mark.parametrize("name", ["unfinished.json", "*/finished-*", "*/learning-*"])
def test_a_newer_version_is_refused_and_kept(unfinished, name):
    (path,) = unfinished.glob(name)
    if path.suffix == ".json":
        path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    else:
        header, arrays = store.unpack(path)
        path.write_bytes(store.pack(header | {"format": 2}, arrays))
    newer = path.read_bytes()
    with pytest.raises(dl.DynaloopError, match="Upgrade"):
        dl.train("FrozenLake-v1", unfinished, **LAKE)
    assert path.read_bytes() == newer
