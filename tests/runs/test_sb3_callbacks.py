"""What a callback written for Stable-Baselines3 reads, checked without that package."""

import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from tensorboard_logs import scalars

import dynaloop as dl


class Foreign:
    """The public hooks of Stable-Baselines3's BaseCallback, with nothing of ours behind them."""

    n_calls = 0

    def __init__(self, each_step):
        self.each_step, self.answers = each_step, []

    def init_callback(self, model):
        self.model, self.training_env, self.logger = model, model.get_env(), model.logger

    def on_training_start(self, locals_, globals_):
        self.locals = locals_

    def on_step(self):
        self.n_calls += 1
        self.answers.append(self.each_step(self))
        return True

    on_rollout_start = on_rollout_end = on_training_end = lambda self: None


class Corridor(gym.Env):
    """Step n of an episode pays n wages. By turns, episodes terminate at 2 and are cut at 3."""

    action_space = Discrete(2)

    def __init__(self, continuous=False):
        self.wage, self.episodes, self.buffer = 1, 0, np.zeros(1, np.float32)
        self.continuous = continuous
        self.observation_space = Box(0, 3, (1,)) if continuous else Discrete(4)

    def show(self, cell):
        self.cell = self.buffer[0] = cell
        return self.buffer if self.continuous else cell

    def reset(self, *, seed=None, options=None):
        return self.show(0), {}

    def step(self, action):
        seen = self.show(self.cell + 1)
        terminated, truncated = self.cell == 2 and self.episodes % 2 == 0, self.cell == 3
        self.episodes += terminated or truncated
        return seen, self.wage * self.cell, terminated, truncated, {"is_success": terminated}

    def wage_times(self, factor, plus=0):
        return self.wage * factor + plus

    def render(self):
        return f"cell {self.cell}"


@pytest.fixture(params=[False, True], ids=["tabular", "neural"])
def agent(request):
    agent = dl.Dyna(gym.wrappers.TimeLimit(Corridor(request.param), 10), seed=0)
    agent.use_every_step = lambda now: None  # spares compiling a round for these shapes
    return agent


def test_the_info_at_an_episodes_end(agent):
    agent.learn(6, seen := Foreign(lambda self: self.locals["infos"][0]))
    assert [info["TimeLimit.truncated"] for info in seen.answers] == [0, 0, 0, 0, 1, 0]
    ends = {n: info for n, info in enumerate(seen.answers, 1) if "episode" in info}
    assert {n: (i["episode"]["r"], i["episode"]["l"]) for n, i in ends.items()} == {
        2: (3, 2),
        5: (6, 3),
    }
    assert 0 < ends[2]["episode"]["t"] < ends[5]["episode"]["t"]
    last = [np.sum(info.get("terminal_observation", -1)) for info in seen.answers]
    assert last == [-1, 2, -1, -1, 3, -1]
    assert list(agent.ep_info_buffer) == [info["episode"] for info in ends.values()]
    assert list(agent.ep_success_buffer) == [True, False]


def test_an_episode_that_began_in_an_earlier_call_is_counted_whole(agent):
    agent.learn(4).learn(1, seen := Foreign(lambda self: list(self.model.ep_info_buffer)))
    assert [(episode["r"], episode["l"]) for episode in seen.answers[0]] == [(3, 2), (6, 3)]


def test_the_buffers_hold_the_last_hundred_and_a_monitors_own_figures():
    env = gym.wrappers.TransformReward(gym.wrappers.RecordEpisodeStatistics(Corridor()), np.sign)
    agent = dl.Dyna(env).learn(302, Foreign(id))
    assert [episode["r"] for episode in agent.ep_info_buffer] == [6, 3] * 50
    assert list(agent.ep_success_buffer) == [False, True] * 50


def test_the_training_env_reaches_inside(agent):
    def curriculum(self):
        env = self.training_env
        env.set_attr("wage", 10 * self.n_calls)
        assert env.envs == [agent.env] and env.num_envs == self.model.n_envs == 1
        assert env.has_attr("wage") and not env.has_attr("salary")
        assert env.env_is_wrapped(gym.wrappers.TimeLimit) == [True]
        inside = env.get_attr("cell", 0), env.env_method("wage_times", 2, plus=1, indices=[0])
        return self.locals["rewards"][0], *inside, env.render(mode="rgb_array")

    agent.learn(2, seen := Foreign(curriculum))
    assert seen.answers == [(1, [1], [21], "cell 1"), (20, [2], [41], "cell 2")]


def test_means_are_taken_between_dumps():
    def log(self):
        for value in (self.n_calls, None, 0, 2 * self.n_calls):
            self.logger.record_mean("mine/mean", value)
        self.logger.record("mine/hidden", 5, exclude=("stdout", "tensorboard"))
        held = self.logger.name_to_value["mine/hidden"]
        self.logger.dump(self.n_calls)
        return held, self.logger.get_dir()

    dl.Dyna(Corridor(), tensorboard_log="logs").learn(3, seen := Foreign(log))
    assert seen.answers[0] == (5, str(Path("logs/dyna_1")))
    assert scalars("logs/dyna_1")["mine/mean"] == {1: 1, 2: 2, 3: 3}
    assert "mine/hidden" not in scalars("logs/dyna_1")


def test_media_and_the_writer_itself(monkeypatch):
    theirs = SimpleNamespace(TensorBoardOutputFormat=type("Theirs", (), {}))
    monkeypatch.setitem(sys.modules, "stable_baselines3.common.logger", theirs)

    def log(self):
        image = {"image": np.zeros((4, 4, 3), np.uint8), "dataformats": "HWC"}
        settings = {"rate": self.model.learning_rate, "gamma": self.model.gamma}
        tuned = {"hparam_dict": settings, "metric_dict": {"rollout/ep_len_mean": 0}}
        self.logger.record("mine/image", type("Image", (), image)())
        self.logger.record("hparams", type("HParam", (), tuned)())
        self.logger.record("mine/histogram", np.arange(5))
        self.logger.record("mine/reward", self.locals["rewards"])
        (output,) = self.logger.output_formats
        assert isinstance(output, theirs.TensorBoardOutputFormat)
        output.writer.add_scalar("mine/direct", self.model.gamma, 1)

    dl.Dyna(Corridor(), gamma=0.5, tensorboard_log="logs").learn(1, Foreign(log))
    logged = scalars("logs/dyna_1")
    assert (logged["mine/direct"], logged["mine/reward"]) == ({1: 0.5}, {1: 1})
    assert {"mine/image", "mine/histogram", "_hparams_/session_start_info"} <= set(logged)


def test_saving_to_a_folder_made_for_it_but_not_over_a_run():
    Path("best").mkdir()
    agent = dl.Dyna(Corridor()).learn(3, Foreign(lambda self: self.model.save("best")))
    assert dl.load("best").budget.real == 3
    Path("best/result.json").touch()
    with pytest.raises(dl.DynaloopError, match="Cannot write"):
        agent.save("best")
