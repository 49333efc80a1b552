"""Check the agents against Stable-Baselines3's own code and habits. Needs that package."""

import os
from contextlib import chdir
from tempfile import TemporaryDirectory

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common import callbacks, logger
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.results_plotter import load_results

import dynaloop as dl


class Corridor(gym.Env):
    """Ignores actions, so that any learner sees the same. Episodes end in both ways by turns."""

    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(2)
    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell += 1
        terminated, truncated = self.cell == 3 and self.episodes % 2 == 0, self.cell == 5
        self.episodes += terminated or truncated
        return self.cell, self.cell / 2, terminated, truncated, {"is_success": terminated}

    def scaled(self, factor):
        return factor * self.episodes


class Recorder(callbacks.BaseCallback):
    def _on_training_start(self):
        self.seen = []

    def _on_step(self):
        info, env = dict(self.locals["infos"][0]), self.training_env
        info.get("episode", {}).pop("t", None)
        self.logger.record_mean("mine/reward", self.locals["rewards"][0])
        arrays = [self.locals[name] for name in ("actions", "new_obs", "rewards", "dones")]
        inside = env.get_attr("episodes"), env.env_method("scaled", 2), env.num_envs, len(env.envs)
        step = [array.shape for array in arrays], arrays[2][0], arrays[3][0], info
        self.seen.append((self.n_calls, self.num_timesteps, *step, inside))
        return True

    def _on_training_end(self):
        self.seen.append([(episode["r"], episode["l"]) for episode in self.model.ep_info_buffer])
        self.seen.append(list(self.model.ep_success_buffer))


class Documented(callbacks.BaseCallback):
    """Does what the custom callbacks in Stable-Baselines3's guide do."""

    def _on_training_start(self):
        os.makedirs("best", exist_ok=True)
        settings = {"learning rate": self.model.learning_rate, "gamma": self.model.gamma}
        self.logger.record("hparams", logger.HParam(settings, {"rollout/ep_len_mean": 0}))
        (self.board,) = [
            output
            for output in self.logger.output_formats
            if isinstance(output, logger.TensorBoardOutputFormat)
        ]

    def _on_step(self):
        if self.n_calls % 100 == 0:
            assert len(load_results(".")) == len(self.model.ep_info_buffer)
            self.model.save("best")
            image = self.training_env.render(mode="rgb_array")
            self.logger.record("mine/image", logger.Image(image, "HWC"), exclude=("stdout", "csv"))
            self.logger.record("mine/figure", logger.Figure(plt.figure(), close=True))
            self.logger.record("mine/video", logger.Video(torch.zeros(1, 2, 3, 8, 8), fps=4))
            self.logger.record("mine/histogram", torch.arange(5.0))
            self.logger.dump(self.num_timesteps)
            self.board.writer.add_text("mine/direct", "words", self.num_timesteps)
            self.board.writer.flush()
        return True


class Trial(callbacks.EvalCallback):
    """Optuna's examples subclass this one."""


class Drawn(gym.Wrapper):
    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def compare_with_dqn():
    DQN("MlpPolicy", Corridor(), learning_starts=1000).learn(600, theirs := Recorder())
    dl.Dyna(Corridor()).learn(600, ours := Recorder())
    assert ours.seen == theirs.seen
    print("A callback sees the same 600 steps as under DQN")


def follow_the_guide(name):
    trial = Trial(Monitor(gym.make(name)), eval_freq=100, n_eval_episodes=2, verbose=0)
    agent = dl.Dyna(Drawn(Monitor(gym.make(name), ".")), seed=0, tensorboard_log="logs")
    agent.learn(200, [Documented(), trial])
    logged = b"".join(path.read_bytes() for path in agent.logger.folder.iterdir())
    for tag in ("mine/image", "mine/figure", "mine/histogram", "mine/direct", "_hparams_", "eval/"):
        assert tag.encode() in logged, tag
    assert dl.load("best").budget.real == 200 and np.isfinite(trial.last_mean_reward)
    mean, _ = evaluate_policy(agent, agent.get_env(), 2)
    print(f"{name}: the guide's callbacks ran, and the policy earns {mean:.2f}")


with TemporaryDirectory() as folder, chdir(folder):
    compare_with_dqn()
    follow_the_guide("FrozenLake-v1")
    follow_the_guide("CartPole-v1")

for name in ("Taxi-v4", "Blackjack-v1"):
    agent = dl.Dyna(gym.make(name), seed=0).learn(20_000)
    for copies in (1, 4):
        mean, deviation = evaluate_policy(agent, make_vec_env(name, copies, seed=0), 4000)
        print(f"{name}, {copies} at once: {mean:.2f} ± {deviation:.2f}")
