"""The policy has learned from every step that it was given, wherever learning stops."""

import numpy as np
import pytest
from neural_probes import Exit, Mass

import dynaloop as dl
from dynaloop.callbacks import CheckpointCallback, EvalCallback
from dynaloop.neural import learner

QUICK = {"seed": 0, "model_updates": 10, "planning_updates": 5}
STATES = np.array([[-0.8, 0, 7], [0, 0, 7], [0.8, 0, 7]])


def actions(agent):
    return agent.predict(STATES, deterministic=True)[0].ravel().tolist()


@pytest.fixture
def rounds_run(monkeypatch):
    run, calls = learner.run_round, []
    monkeypatch.setattr(learner, "run_round", lambda *given: calls.append(1) or run(*given))
    return calls


def test_steps_short_of_the_first_round_are_learned_from(tmp_path, rounds_run):
    agent = dl.Dyna(Mass(), seed=0, round_steps=250).learn(240)
    assert len(rounds_run) == 1
    idle = dl.evaluate(dl.Dyna(Mass()), Mass(), 20, seed=0).mean
    assert dl.evaluate(agent, Mass(), 20, seed=0).mean > idle / 2
    expected = agent.model.predict(STATES[2], [2.0]).observation
    assert expected == pytest.approx([0.82, 0.2, 7], abs=0.01)
    agent.save(tmp_path / "agent")
    assert actions(dl.load(tmp_path / "agent")) == actions(agent)
    assert len(rounds_run) == 1
    assert actions(dl.Dyna(Mass(), seed=0, round_steps=240).learn(240)) == actions(agent)


@pytest.mark.parametrize("steps", [2, 3, 7, 49, 50, 51, 99])
def test_the_last_round_knows_the_last_step(steps):
    agent = dl.Dyna(Mass(), **QUICK).learn(steps)
    assert [one.step for one in agent.rounds] == [*range(50, steps, 50), steps]


def test_single_steps_cost_no_more_rounds_and_end_the_same(rounds_run):
    agent = dl.Dyna(Mass(), **QUICK)
    for _ in range(120):
        agent.learn(1)
    assert len(rounds_run) == 3  # at 2, 50 and 100
    assert agent.to_bytes() == dl.Dyna(Mass(), **QUICK).learn(120).to_bytes()


def test_asking_for_an_action_in_a_callback_or_a_loop_of_ones_own_runs_no_round(rounds_run):
    agent = dl.Dyna(Mass(), **QUICK).learn(30)
    agent.learn(19, lambda *_: bool(actions(agent)))
    for _ in range(5):
        actions(agent)
        agent.observe(STATES[0], [0.0], 0.0, STATES[1], False, True, learn=False)
    assert len(rounds_run) == 2  # at 30 and 49


def test_callbacks_measure_and_save_the_policy_that_stopping_there_would_give(tmp_path):
    measuring = EvalCallback(Mass(), eval_freq=40, best_model_save_path=tmp_path, verbose=0)
    dl.Dyna(Mass(), **QUICK).learn(45, [CheckpointCallback(35, tmp_path), measuring])
    for name, steps in (("rl_model_35_steps", 35), ("best_model", 40)):
        saved = dl.load(tmp_path / f"{name}.safetensors")
        assert actions(saved) == actions(dl.Dyna(Mass(), **QUICK).learn(steps)) != [0, 0, 0]


def test_a_checkpoint_between_rounds_holds_the_policy_and_resumes_exactly(tmp_path):
    path = tmp_path / "run"
    first = dl.Dyna(Mass(), **QUICK).learn(60, checkpoint=path)
    assert actions(dl.load(path)) == actions(first)
    resumed = dl.Dyna(Mass(), **QUICK).learn(110, checkpoint=path)
    assert resumed.to_bytes() == dl.Dyna(Mass(), **QUICK).learn(110).to_bytes()


def test_remember_must_be_told_the_terminations_and_learns_from_them():
    env, rows = Exit(1.0), []
    env.action_space.seed(0)
    for seed in range(25):
        state, over = env.reset(seed=seed)[0], False
        while not over:
            action = env.action_space.sample()
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((state, action, following, reward, terminated))
            state, over = following, terminated or truncated
    *columns, rewards, ended = zip(*rows[:200], strict=True)
    agent = dl.Dyna(env, seed=0)
    with pytest.raises(dl.DynaloopError, match="which steps terminated"):
        agent.remember(dl.Transitions(*columns), rewards)
    assert agent.learner.experience.count == 0
    agent.remember(dl.Transitions(*columns), rewards, ended)
    assert dl.evaluate(agent, env, 20).mean == 25
