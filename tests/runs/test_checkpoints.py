"""`learn(checkpoint=...)`. The truth is always the same run left alone."""

import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import Counting

import dynaloop as dl
from dynaloop.agents import checkpoint
from dynaloop.callbacks import EveryNTimesteps
from dynaloop.core import store

pytestmark = pytest.mark.usefixtures("eager")
QUICK = {"model_updates": 3, "planning_updates": 3}


class Walk(gym.Env):
    """Has a generator of its own, as many users' environments do. It may never end."""

    observation_space, action_space = gym.spaces.Discrete(7), gym.spaces.Discrete(2)

    def __init__(self, ends=True):
        self.ends, self.dice = ends, random.Random()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.dice.seed(seed)
        self.at = 3
        return self.at, {}

    def step(self, action):
        self.at = (self.at + self.dice.choice([-1, 1, 2 * action - 1])) % 7
        return self.at, float(self.at == 6), self.ends and self.at in (0, 6), False, {}


class WalkWithState(Walk):
    def checkpoint_state(self):
        return [self.at, self.dice.getstate()[1]]

    def restore_state(self, state):
        self.at = state[0]
        self.dice.setstate((3, tuple(state[1]), None))


def interrupted(agent, steps, at):
    def ctrl_c(done, total):
        if done >= at:
            raise KeyboardInterrupt

    # A period of a few steps gives even a compiled world many places to stop.
    pauses = EveryNTimesteps(37, [])
    with pytest.raises(KeyboardInterrupt):
        agent.learn(steps, pauses, checkpoint="run", progress=ctrl_c)


MAKERS = {
    "taxi": lambda: dl.Dyna(gym.make("Taxi-v4", is_rainy=True), seed=1),
    "blackjack": lambda: dl.DynaQ(gym.make("Blackjack-v1"), seed=1),
    "own generator": lambda: dl.PrioritizedSweeping(Walk(), seed=1),
    "endless with state": lambda: dl.Dyna(WalkWithState(ends=False), seed=1),
    "changing maze": lambda: dl.DynaQPlus(gym.make("dynaloop/BlockingMaze-v0", slip=0.1), seed=1),
    "wrapped world": lambda: dl.DynaQ(Counting(gym.make("dynaloop/RiverSwim-v0")), seed=1),
    "time limit": lambda: dl.Dyna(gym.make("dynaloop/RiverSwim-v0"), seed=1),
    "pendulum": lambda: dl.Dyna(gym.make("Pendulum-v1", max_episode_steps=70), seed=1, **QUICK),
}


@pytest.mark.parametrize("name", MAKERS)
def test_a_run_stopped_again_and_again_ends_as_if_left_alone(name):
    make, steps = MAKERS[name], 400 if name == "pendulum" else 2500
    kept = []
    for share in (0.2, 0.55, 0.9):
        interrupted(make(), steps, share * steps)
        kept.append(dl.load("run").budget.real)
    assert kept == sorted(kept)
    assert 0.8 * steps <= kept[-1] < steps
    assert make().learn(steps, checkpoint="run").to_bytes() == make().learn(steps).to_bytes()


def test_no_step_before_the_checkpoint_is_taken_again():
    interrupted(dl.Dyna(Counting(Walk()), seed=0), 1000, 600)
    kept, env = dl.load("run").budget.real, Counting(Walk())
    for _ in range(2):
        assert dl.Dyna(env, seed=0).learn(1000, checkpoint="run").budget.real == 1000
        assert env.steps == 1000 - kept < 450


def test_an_endless_episode_is_kept_too_and_the_cut_is_told(monkeypatch):
    monkeypatch.setattr(checkpoint, "ENDLESS_SECONDS", 0)
    interrupted(dl.Dyna(Walk(ends=False), seed=0), 1000, 600)
    assert dl.load("run").budget.real >= 600
    with pytest.warns(match="a new episode began"):
        agent = dl.Dyna(Walk(ends=False), seed=0).learn(1000, checkpoint="run")
    assert agent.visit_counts.sum() == 1000


def test_calls_in_a_row_share_a_checkpoint():
    agent = dl.Dyna(Walk(), seed=0)
    for _ in range(3):
        agent.learn(101, checkpoint="run")
    assert agent.to_bytes() == dl.Dyna(Walk(), seed=0).learn(303).to_bytes()
    assert dl.Dyna(Walk(), seed=0).learn(303, checkpoint="run").to_bytes() == agent.to_bytes()


@pytest.mark.parametrize(
    ("slippery", "settings", "steps", "message"),
    [
        (True, {"seed": 1}, 200, "seed was 0, and is now 1"),
        (True, {"seed": 0, "gamma": 0.5}, 200, "gamma was 0.99, and is now 0.5"),
        (False, {"seed": 0}, 200, "is_slippery was"),
        (True, {"seed": 0}, 50, "past the 50"),
    ],
)
def test_another_runs_checkpoint_is_neither_used_nor_lost(slippery, settings, steps, message):
    dl.Dyna(gym.make("FrozenLake-v1", is_slippery=True), seed=0).learn(100, checkpoint="run")
    before = Path("run").read_bytes()
    other = dl.Dyna(gym.make("FrozenLake-v1", is_slippery=slippery), **settings)
    with pytest.raises(dl.DynaloopError, match=message):
        other.learn(steps, checkpoint="run")
    assert Path("run").read_bytes() == before


def test_an_agent_that_was_told_other_things_does_not_go_on_from_it():
    dl.Dyna(Walk(), seed=0).learn(100, checkpoint="run")
    told = dl.Dyna(Walk(), seed=0)
    told.observe(0, 0, 1.0, 1, True, False)
    with pytest.raises(dl.DynaloopError, match="other experience"):
        told.learn(200, checkpoint="run")


def test_a_plain_save_is_not_overwritten():
    dl.Dyna(Walk(), seed=0).learn(10).save("run")
    with pytest.raises(dl.DynaloopError, match="not a checkpoint"):
        dl.Dyna(Walk(), seed=0).learn(100, checkpoint="run")


@pytest.mark.parametrize("wild", [{"position": 10**6}, {"world": [10**6, 0, 0, 0]}])
def test_a_wild_place_never_reaches_compiled_code(wild):
    MAKERS["time limit"]().learn(50, checkpoint="run")
    header, arrays = store.unpack("run")
    header["checkpoint"]["place"] |= wild
    Path("run").write_bytes(store.pack(header, arrays))
    with pytest.raises(dl.DynaloopError, match="damaged"):
        MAKERS["time limit"]().learn(100, checkpoint="run")


def test_none_is_not_taken_for_a_part():
    with pytest.raises(dl.DynaloopError, match="model cannot be None"):
        dl.DynaQ(Walk(), model=None)


def test_one_loop_serves_both_engines():
    for space in (gym.spaces.Discrete(2), gym.spaces.Box(0, 1, ())):
        agent = dl.Dyna(observation_space=space, action_space=gym.spaces.Discrete(2))
        agent.observe(0, agent.act(0, [0, 1]), 1, 1, False, False, next_action_mask=np.ones(2))
        assert agent.budget.real == 1


def test_a_refusal_shows_where_two_long_values_differ():
    dl.Dyna(gym.make("FrozenLake-v1"), seed=0).learn(10, checkpoint="lake")
    clipped = gym.wrappers.ClipReward(gym.make("FrozenLake-v1"), 0, 0.5)
    with pytest.raises(dl.DynaloopError, match="in ClipReward"):
        dl.Dyna(clipped, seed=0).learn(10, checkpoint="lake")
