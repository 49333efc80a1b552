import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from tensorboard_logs import scalars
from toy_envs import Counting, Scripted

import dynaloop as dl
from dynaloop.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EvalCallback,
    EveryNTimesteps,
    StopTrainingOnMaxEpisodes,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
)

MAZE = {"id": "dynaloop/BlockingMaze-v0", "slip": 0.1, "max_episode_steps": 150}
PENDULUM = {"id": "Pendulum-v1", "max_episode_steps": 30}
QUICK = {"model_updates": 3, "planning_updates": 3}


class Diary(BaseCallback):
    def __init__(self):
        super().__init__()
        self.events, self.rewards = "", []

    def _on_training_start(self):
        self.events += "<"

    def _on_rollout_start(self):
        self.events += "("

    def _on_step(self):
        self.events += "x" if self.locals["dones"][0] else "."
        self.rewards.append(self.locals["rewards"][0])
        assert self.n_calls == self.num_timesteps
        return True

    def _on_rollout_end(self):
        self.events += ")"

    def _on_training_end(self):
        self.events += ">"


def counter():
    """The reward is the number of the step, and every third ends an episode."""
    return Scripted(lambda step, action: (0, step, step % 3 == 0, False, {}))


def test_the_hooks_come_in_order_with_each_steps_data():
    dl.Dyna(counter()).learn(7, diary := Diary())
    assert diary.events == "<(..x)(..x)(.)>"
    assert diary.rewards == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("false", [False, np.False_])
def test_false_stops_and_none_does_not(false):
    def until_five(locals_, globals_):
        return false if locals_["self"].num_timesteps == 5 else None

    assert dl.Dyna(counter()).learn(100, [until_five, diary := Diary()]).budget.real == 5
    assert diary.n_calls == 5


@pytest.mark.parametrize(
    ("world", "steps", "settings"),
    [(MAZE, 1500, {}), ({"id": "Taxi-v4"}, 600, {}), (PENDULUM, 120, QUICK)],
)
def test_callbacks_and_logs_change_nothing_but_the_evaluation_budget(world, steps, settings):
    trial = Counting(gym.make(**world))
    measuring = EvalCallback(trial, eval_freq=53, n_eval_episodes=1, verbose=0)
    agent = dl.Dyna(gym.make(**world), seed=0, tensorboard_log="logs", **settings)
    third = steps // 3
    agent.learn(third, measuring).learn(third, [measuring, lambda *_: True]).learn(third, measuring)
    assert measuring.evaluations_timesteps == list(range(53, steps + 1, 53))
    assert agent.budget.evaluation == trial.steps > 0
    agent.budget.evaluation = 0
    plain = dl.Dyna(gym.make(**world), seed=0, **settings).learn(steps)
    assert agent.to_bytes() == plain.to_bytes()
    logged = scalars(f"logs/{agent.name}_1")
    assert list(logged["eval/mean_reward"].values()) == pytest.approx(measuring.mean_rewards)
    if settings:
        assert (
            list(logged["train/imagined_return"])
            == [one.step for one in agent.rounds[:-1]]
            == [50, 100]
        )


def scripted_trials(returns):
    return Scripted(lambda step, action: (0, returns[step - 1], True, False, {}))


def test_the_best_agent_is_kept_and_a_threshold_stops():
    measuring = EvalCallback(
        scripted_trials([1, 3, 2, 7, 9]),
        callback_on_new_best=StopTrainingOnRewardThreshold(7),
        n_eval_episodes=1,
        eval_freq=10,
        log_path="out",
        best_model_save_path="out",
    )
    agent = dl.Dyna(counter()).learn(35, [measuring, CheckpointCallback(15, "out", "mine")])
    assert dl.load("out/best_model.safetensors").budget.real == 20
    assert dl.load("out/mine_30_steps.safetensors").budget.real == 30
    assert agent.learn(100, measuring).budget.real == 40
    assert np.load("out/evaluations.npz")["results"].tolist() == [[1], [3], [2], [7]]


@pytest.mark.parametrize(("min_evals", "stops_after"), [(0, 5), (3, 6)])
def test_no_improvement_stops(min_evals, stops_after):
    patience = StopTrainingOnNoModelImprovement(2, min_evals)
    trials = scripted_trials([1, 3, 2, 3, 1, 1, 1])
    measuring = EvalCallback(trials, None, patience, n_eval_episodes=1, eval_freq=1)
    assert dl.Dyna(counter()).learn(100, measuring).budget.real == stops_after


def test_episodes_and_periods_are_counted():
    seen = []
    every_four = EveryNTimesteps(4, lambda locals_, _: seen.append(locals_["self"].num_timesteps))
    assert dl.Dyna(counter()).learn(99, [every_four, StopTrainingOnMaxEpisodes(3)]).budget.real == 9
    assert seen == [4, 8]


def test_a_resumed_run_remembers_its_best_and_that_it_had_stopped(eager):
    def run(returns):
        options = {"n_eval_episodes": 1, "eval_freq": 6, "best_model_save_path": "."}
        patience = StopTrainingOnNoModelImprovement(1)
        measuring = EvalCallback(scripted_trials(returns), None, patience, **options)
        agent = dl.Dyna(counter(), seed=0, tensorboard_log="logs")
        return agent.learn(100, measuring, checkpoint="run").budget.real

    with pytest.raises(IndexError):
        run([1, 5])
    assert run([2, 3]) == run([]) == 24
    assert dl.load("best_model.safetensors").budget.real == 12
    assert [path.name for path in Path("logs").iterdir()] == ["dyna_1"]
    assert scalars("logs/dyna_1")["eval/mean_reward"] == {6: 1, 12: 5, 18: 2, 24: 3}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda env: EvalCallback(Counting(env)), "training environment"),
        (lambda env: EvalCallback(gym.make("Taxi-v4")), "has the observation_space"),
        (lambda env: StopTrainingOnRewardThreshold(1), "Pass it to an EvalCallback"),
        (lambda env: type("Eval", (), {"__module__": "stable_baselines3"})(), "dynaloop.callbacks"),
        (lambda env: Diary, "not a callback"),
        (lambda env: CheckpointCallback(0, "."), "save_freq cannot be 0"),
    ],
)
def test_a_mistake_shows_before_any_real_step(make, message):
    env = counter()
    with pytest.raises(dl.DynaloopError, match=message):
        dl.Dyna(env).learn(10, make(env))
    assert env.steps == 0


def test_the_log_holds_the_mean_of_the_last_hundred_episodes():
    def own_scalar(locals_, globals_):
        locals_["self"].logger.record("mine/seven", 7)

    agent = dl.Dyna(counter(), tensorboard_log="logs").learn(100).learn(500, own_scalar)
    logged = scalars("logs/dyna_1")
    # Episode n returns 9n - 3.
    expected = {3 * n: 9 * (n + max(n - 99, 1)) / 2 - 3 for n in range(4, 201, 4)}
    assert logged["rollout/ep_rew_mean"] == expected
    assert set(logged["rollout/ep_len_mean"].values()) == {3}
    assert logged["budget/imagined"][600] == agent.budget.imagined
    assert logged["mine/seven"][600] == 7
    dl.Dyna(counter(), tensorboard_log="logs").learn(9).learn(9, tb_log_name="b")
    assert sorted(path.name for path in Path("logs").iterdir()) == ["b_1", "dyna_1", "dyna_2"]


def test_train_logs_each_seed_in_its_folder():
    result = dl.train("FrozenLake-v1", "out", steps=300, seeds=2, episodes=9, tensorboard=True)
    for seed, mean in enumerate(result["agents"]["dyna"]["measured_return"]["per_seed"]):
        logged = scalars(f"out/tensorboard/1-dyna-seed-{seed}")
        assert logged["eval/mean_reward"] == {300: pytest.approx(mean)}
        assert logged["rollout/ep_len_mean"]


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(dl.DynaloopError, match=r"dynaloop\[tensorboard\]"):
        dl.Dyna(counter(), tensorboard_log="logs")
