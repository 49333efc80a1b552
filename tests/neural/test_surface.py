"""Budgets, pieces, saves, a user's own loop, and bad input."""

import json
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from neural_probes import Faulty, Gamble, Mass, Probe

import dynaloop as dl
from dynaloop.cli.app import main
from dynaloop.neural import compilation

QUICK = {"seed": 0, "model_updates": 10, "planning_updates": 5}
STATES = np.column_stack([np.random.default_rng(0).uniform(-1, 1, (20, 2)), np.full(20, 7.0)])


def actions(agent):
    return agent.predict(STATES, deterministic=True)[0]


def test_pieces_equal_one_run_and_budgets_are_exact():
    env = Mass()
    pieces = dl.Dyna(env, **QUICK).learn(37)
    pieces.predict(STATES)
    pieces.learn(13).learn(0).learn(73)
    assert pieces.budget.real == env.steps == 123
    assert pieces.to_bytes() == dl.Dyna(Mass(), **QUICK).learn(123).to_bytes()
    assert pieces.episodes.end_steps.tolist() == [30, 60, 90, 120]
    assert pieces.learn(1000, episodes=2).budget.real == 180


def test_more_data_and_other_rates_compile_nothing():
    dl.Dyna(Mass(), **QUICK).learn(50)
    compiled = compilation._compiled.cache_info().misses
    dl.Dyna(Mass(), gamma=0.9, round_steps=3000, **QUICK).learn(9000)
    assert compilation._compiled.cache_info().misses == compiled


@pytest.mark.parametrize("steps", [30, 90])
def test_a_save_resumes_bit_for_bit(tmp_path, steps):
    dl.Dyna(Mass(), **QUICK).learn(steps).save(tmp_path / "agent")
    resumed = dl.load(tmp_path / "agent", env=Mass()).learn(150 - steps)
    assert resumed.to_bytes() == dl.Dyna(Mass(), **QUICK).learn(150).to_bytes()


def test_a_save_acts_without_an_environment_and_refuses_another(tmp_path):
    agent = dl.Dyna(Mass(), **QUICK).learn(55)
    agent.save(tmp_path / "agent")
    assert (actions(dl.load(tmp_path / "agent")) == actions(agent)).all()
    with pytest.raises(dl.DynaloopError, match="no environment"):
        dl.load(tmp_path / "agent").learn(1)
    with pytest.raises(dl.DynaloopError, match="save is for the action_space"):
        dl.load(tmp_path / "agent", env=Gamble())


def test_a_saved_agent_asks_for_its_function_before_a_real_step(tmp_path):
    dl.Dyna(Mass(), reward=lambda *step: 0.0, **QUICK).save(tmp_path / "agent")
    env = Mass()
    with pytest.raises(dl.DynaloopError, match="your own reward"):
        dl.load(tmp_path / "agent", env=env).learn(10)
    assert env.steps == 0


def test_evaluating_in_mid_episode_invents_no_transition():
    env = Mass()
    agent = dl.Dyna(env, **QUICK).learn(10)
    dl.evaluate(agent, env, 1)
    steps = agent.learn(10).learner.experience.steps()
    assert steps.next_state[:, :2] == pytest.approx(
        steps.state[:, :2] @ Mass.A.T + 6 * steps.action @ Mass.B.T
    )


def test_a_loop_of_ones_own_equals_learn_even_with_a_reused_array():
    taught = dl.Dyna(Mass(), **QUICK).learn(100)
    agent = dl.Dyna(
        observation_space=Mass.observation_space, action_space=Mass.action_space, **QUICK
    )
    steps, before, after = taught.learner.experience.steps(), np.zeros(3), np.zeros(3)
    for index in range(100):
        before[:], after[:] = steps.state[index], steps.next_state[index]
        outcome = steps.reward[index], after, False, index % 30 == 29
        agent.observe(before, agent.act(before), *outcome)
    assert (actions(agent) == actions(taught)).all()
    assert agent.budget == taught.budget


def test_earlier_transitions_seed_the_model_for_free():
    rng = np.random.default_rng(0)

    def plant(states, forces):
        return np.column_stack([states[:, :2] @ Mass.A.T + forces @ Mass.B.T, states[:, 2]])

    data = dl.collect(plant, STATES[:10], rng.uniform(-6, 6, (10, 10, 1)))
    agent = dl.Dyna(Mass(), **QUICK).remember(data, -(data.states[:, 0] ** 2), False)
    assert (agent.budget.real, len(agent.rounds)) == (0, 2)
    errors = agent.model.rollout_errors(
        dl.collect(plant, STATES[10:], rng.uniform(-2, 2, (10, 5, 1)))
    )
    assert [error.length for error in errors] == [1, 2, 3, 4, 5]
    assert max(errors[-1].model) < 0.01 < errors[-1].standing_still[0]
    with pytest.raises(dl.DynaloopError, match="100 transitions, 3 rewards"):
        agent.remember(data, [1, 2, 3], terminated=False)


def train(monkeypatch, capsys, folder):
    command = "dynaloop train Pendulum-v1 --steps 100 --seeds 2 --json --set episodes=2 "
    command += "--set model_updates=10 --set planning_updates=5 --out"
    monkeypatch.setattr(sys, "argv", [*command.split(), str(folder)])
    main()
    return json.loads(capsys.readouterr().out)["agents"]["neural-dyna"]


def test_train_reports_and_batched_seeds_learn_the_same(tmp_path, monkeypatch, capsys):
    in_turn = train(monkeypatch, capsys, tmp_path / "in-turn")
    assert (in_turn["budget"]["real"], in_turn["budget"]["evaluation"]) == (200, 4800)
    report = (tmp_path / "in-turn" / "report.html").read_text()
    assert "Imagined against measured return" in report
    assert "Model error against rollout length" in report
    assert dl.load(tmp_path / "in-turn").budget.real == 100
    monkeypatch.setattr("jax.default_backend", lambda: "gpu")
    compiled = compilation._compiled.cache_info().misses
    batched = train(monkeypatch, capsys, tmp_path / "batched")
    assert compilation._compiled.cache_info().misses == compiled + 1  # for both seeds at once
    expected = in_turn["measured_return"]["per_seed"]
    assert batched["measured_return"]["per_seed"] == pytest.approx(expected, rel=0.01)


def test_dict_observations_work_one_at_a_time_and_in_batches(tmp_path):
    space = spaces.Dict(gear=spaces.Discrete(2, start=1), speed=spaces.Box(-np.inf, np.inf, (1,)))
    env = gym.wrappers.TransformObservation(
        Mass(), lambda seen: {"gear": 1 + int(seen[0] > 0), "speed": seen[1:2]}, space
    )
    dl.Dyna(env, **QUICK).learn(50).save(tmp_path / "agent")
    agent = dl.load(tmp_path / "agent", env=env)
    one, _ = agent.predict({"gear": 2, "speed": [0.5]}, deterministic=True)
    batch, _ = agent.predict({"gear": [1, 2], "speed": [[0.0], [0.5]]}, deterministic=True)
    assert batch.shape == (2, 1) and batch[1] == pytest.approx(one)
    assert space.contains(agent.model.predict({"gear": 2, "speed": [0.5]}, one).observation)
    with pytest.raises(dl.DynaloopError, match="does not fit"):
        agent.predict({"gear": 3, "speed": [0.5]})


def test_masked_actions_are_never_chosen():
    agent = dl.Dyna(Gamble(), seed=0)
    assert {agent.act(state, [False, True]) for state in STATES} == {6}


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"reward": np.nan}, "reward was nan"), ({"state": np.inf}, "NaN or infinity")],
)
def test_a_bad_step_stops_the_run_and_keeps_the_policy(fault, message):
    agent = dl.Dyna(Faulty(**fault), **QUICK).learn(50)
    before = actions(agent)
    with pytest.raises(dl.DynaloopError, match=message):
        agent.learn(50)
    assert agent.budget.real == 55 and (actions(agent) == before).all()
    assert agent.learn(50).budget.real == 105


def test_divergence_stops_the_run_and_keeps_the_policy():
    agent = dl.Dyna(Mass(), **QUICK).learn(50)
    before = actions(agent)
    agent.learner.settings = agent.settings.model_copy(update={"model_rate": 1e30})
    with pytest.raises(dl.DynaloopError, match="diverged at step 100"):
        agent.learn(500)
    assert agent.budget.real == 100 and (actions(agent) == before).all()


@pytest.mark.parametrize("absurd", [-1e12, 1e12])
def test_learning_goes_on_after_a_glitch_made_it_diverge(tmp_path, absurd):
    agent = dl.Dyna(Faulty(reward=absurd), seed=0)
    with pytest.raises(dl.DynaloopError, match="1 of the stored steps, first in number 55"):
        agent.learn(200)
    agent.save(tmp_path / "agent")
    agent = dl.load(tmp_path / "agent", env=Mass()).learn(350)
    assert dl.evaluate(agent, Mass(), 20).mean > -6  # the best is about -5.3
    assert agent.learner.experience.table[54, -3] == absurd


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"observation_space": spaces.Box(0, 255, (32, 32, 3), np.uint8)}, "images are not"),
        ({"observation_space": spaces.Box(0, 1, (84, 84))}, "images are not"),
        ({"observation_space": spaces.Text(5)}, "type Text"),
        ({"action_space": spaces.Box(-np.inf, np.inf, (1,))}, "no bounds"),
        ({"action_space": spaces.Text(2)}, "Cannot act in"),
        ({"reward": lambda seen, action, then: np.cos(seen[0])}, "jax.numpy"),
        ({"termination": lambda seen, action, then: seen > 0}, "one number"),
        ({"gama": 0.9}, "Did you mean 'gamma'"),
    ],
)
def test_what_cannot_work_is_refused_at_once(given, message):
    usual = {"observation_space": Probe.observation_space, "action_space": Probe.action_space}
    with pytest.raises(dl.DynaloopError, match=message):
        dl.Dyna(**usual | given)
