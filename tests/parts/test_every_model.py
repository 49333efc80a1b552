"""The same checks over the affine, the neural and the log-fitted models, against their worlds."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from plants import OVEN_GOAL, Oven

import dynaloop as dl


class Case(NamedTuple):
    model: Any
    world: gym.Env  # takes the model's actions, and gives its observations
    imagined_task: gym.Env
    true_task: gym.Env
    policy: Any


@pytest.fixture(params=["affine", "neural", "fitted"])
def case(request):
    get = request.getfixturevalue
    if request.param == "affine":
        model, cart = get("rehearsal").model, gym.make("dynaloop/Cart-v0")
        task = model.as_env(dl.QuadraticCost([1, 0.1], [0.0025]))
        return Case(model, cart, task, cart, get("rehearsal").policies["imagined"].policy)
    if request.param == "neural":
        model, world = get("neural").model, gym.make("Pendulum-v1")
        return Case(model, world, model.as_env(), world, get("neural"))
    model = get("fitted").model
    tasks = model.as_env(OVEN_GOAL), model.as_env(OVEN_GOAL, plant=Oven())
    return Case(model, Oven(), *tasks, get("improved").controller)


def episodes(world, count=4, steps=60):
    """Each random action is held for ten steps."""
    world.action_space.seed(0)
    rows = []
    for episode in range(count):
        before = world.reset(seed=episode)[0]
        for action in np.repeat([world.action_space.sample() for _ in range(steps // 10)], 10, 0):
            rows.append((before, action, before := world.unwrapped.step(action)[0], episode))
    return dl.Transitions(*zip(*rows, strict=True))


def test_held_out_rollouts_beat_standing_still(case):
    errors = case.model.rollout_errors(episodes(case.world))
    assert [each.length for each in errors] == list(range(1, 51))
    assert (np.array(errors[9].model) < 0.25 * np.array(errors[9].standing_still)).all()


def test_simulate_follows_the_world_row_for_row(case):
    log = episodes(case.world, count=1, steps=20)
    simulated = case.model.simulate(log.actions, start=log.states[0])
    assert simulated.shape == log.states.shape and (simulated[0] == log.states[0]).all()
    assert (np.abs(simulated - log.states).mean(axis=0) < 0.2 * log.states.std(axis=0)).all()


def test_a_batch_is_its_rows_and_a_step_changes_no_argument(case):
    log, model = episodes(case.world, steps=10), case.model
    seen, action = log.states[::10], log.actions[::10]
    noise = np.random.default_rng(0).normal(size=seen.shape)
    state = model.observe(model.observe(None, None, seen), action, log.next_states[::10])
    kept = np.array(state)
    following, together = model.step(state, action, noise)
    assert (state == kept).all() and following.shape == state.shape
    for row in range(len(seen)):
        alone = model.step(state[[row]], action[[row]], noise[[row]])[1]
        assert alone[0] == pytest.approx(together[row], abs=1e-4)


def test_what_is_observed_moves_the_prediction(case):
    log, model = episodes(case.world, count=1, steps=10), case.model
    start, shift = model.observe(None, None, log.states[:1]), np.eye(model.sizes[0])[-1:]
    states = [
        model.observe(start, log.actions[:1], log.next_states[:1] + k * shift) for k in (0, 1)
    ]
    plain, shifted = (model.step(state, log.actions[1:2], 0.0)[1] for state in states)
    assert (shifted - plain)[0, -1] == pytest.approx(1, abs=0.2)


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_as_env_is_a_seeded_gymnasium_environment_whose_returns_are_imagined(case):
    check_env(case.imagined_task, skip_render_check=True)
    imagined, again = (dl.evaluate(case.policy, case.imagined_task, 2) for _ in range(2))
    assert (imagined.returns == again.returns).all() and "imagined return" in str(imagined)
    assert "measured return" in str(dl.evaluate(case.policy, case.true_task, 1))


def test_a_policy_earns_in_the_model_what_it_earns_in_the_world(case):
    returns = []
    start = case.true_task.reset(seed=3)[0]
    options = {"observation": start[: case.model.sizes[0]]}
    for task, seen in (
        (case.true_task, start),
        (case.imagined_task, case.imagined_task.reset(seed=0, options=options)[0]),
    ):
        state, rewards = None, []
        for _ in range(15):
            action, state = case.policy.predict(seen, state, deterministic=True)
            seen, reward, *_ = task.step(action)
            rewards.append(reward)
        returns.append(sum(rewards))
    assert returns[1] == pytest.approx(returns[0], rel=0.1)


def test_wrong_sizes_are_refused(case):
    for call in (
        lambda: case.model.simulate(np.zeros((5, 7))),
        lambda: case.model.simulate([0.0], start=np.zeros(7)),
        lambda: case.model.simulate([np.nan]),
        lambda: case.model.rollout_errors(dl.Transitions(*np.zeros((3, 5, 7)))),
        lambda: (case.imagined_task.reset(), case.imagined_task.step(np.zeros(7))),
    ):
        with pytest.raises(dl.DynaloopError, match="Give"):
            call()


def test_as_env_refuses_what_another_model_takes(rehearsal, neural):
    for model in (rehearsal.model, neural.model):
        with pytest.raises(dl.DynaloopError):
            model.as_env(OVEN_GOAL)
