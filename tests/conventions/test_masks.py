"""No forbidden action, in any form of mask. The truth is the list of allowed actions itself."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from masked_envs import CASES, QUICK, Rules, masked_agent, own_loop

import dynaloop as dl
from dynaloop.agents.masks import ActionMasks
from dynaloop.callbacks import EvalCallback
from dynaloop.core.spaces import Codec
from dynaloop.evaluation.policies import open_loop_policies


@st.composite
def masked_spaces(draw, depth=2):
    """A space, and a mask in the form that its `sample` takes."""

    def some(size):
        flags = draw(st.lists(st.booleans(), min_size=size, max_size=size).filter(any))
        return np.int8(flags)

    kind = draw(st.sampled_from("DMGB" + "TK" * bool(depth)))
    sizes = draw(st.lists(st.integers(1, 3), min_size=1, max_size=2))
    if kind == "D":
        return Discrete(sizes[0], start=draw(st.integers(-2, 2))), some(sizes[0])
    if kind == "M":
        return MultiDiscrete(sizes, start=sizes), tuple(map(some, sizes))
    if kind == "G":
        return MultiDiscrete([[size] for size in sizes]), tuple((some(size),) for size in sizes)
    if kind == "B":
        return MultiBinary(len(sizes)), np.int8(sizes) - 1
    parts, masks = zip(*(draw(masked_spaces(depth - 1)) for _ in sizes), strict=True)
    masks = [draw(st.sampled_from([mask, mask, None])) for mask in masks]
    if kind == "T":
        return Tuple(parts), tuple(masks)
    return Dict(list(zip("ba", parts, strict=False))), dict(zip("ba", masks, strict=False))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(masked_spaces(depth=1))
def test_a_mask_allows_just_what_gymnasium_samples_under_it(case):
    space, mask = case
    codec, reading = Codec(space, "action"), ActionMasks(Discrete(1), space).given(0, mask)
    allowed = set(np.flatnonzero(list(reading)).tolist())
    space.seed(0)
    assert {codec.encode(space.sample(mask)) for _ in range(15 * len(allowed))} == allowed


@pytest.mark.parametrize("name", CASES)
def test_no_forbidden_action_in_learning_or_evaluation(name):
    env, steps = Rules(name), 120 if "neural" in name else 400
    agent = dl.Dyna(env, seed=0, **(QUICK if "neural" in name else {}))
    agent.learn(steps, EvalCallback(Rules(name), eval_freq=steps // 2, verbose=0))
    assert env.taken == env.every_allowed_action()
    assert dl.evaluate(agent, Rules(name), 5).lengths.tolist() == [10] * 5


@pytest.mark.parametrize("name", CASES)
def test_no_forbidden_action_in_a_loop_of_ones_own_nor_from_predict(name, tmp_path):
    env = Rules(name)
    agent = dl.Dyna(env, seed=0, **(QUICK if "neural" in name else {}))
    own_loop(agent, env, 60)
    agent.save(tmp_path / "agent")
    for policy, deterministic in itertools.product((agent, dl.load(tmp_path / "agent")), (0, 1)):
        situations = [env.put(state) for state in range(Rules.STATES)]
        observations, masks = map(list, zip(*situations, strict=True))
        if env.source == "observation":
            stack = gym.vector.utils.create_empty_array(env.observation_space, len(masks))
            observations = gym.vector.utils.concatenate(env.observation_space, observations, stack)
            masks = None
        batch, _ = policy.predict(observations, deterministic=deterministic, action_masks=masks)
        space = gym.vector.utils.batch_space(env.action_space, len(situations))
        for state, action in enumerate(gym.vector.utils.iterate(space, batch)):
            observation, mask = situations[state]
            one, _ = policy.predict(observation, deterministic=deterministic, action_masks=mask)
            assert env.allows(state, action)
            assert env.allows(state, one)


@pytest.mark.parametrize("name", [name for name in CASES if "neural" not in name])
def test_open_loop_rivals_take_every_allowed_action_and_no_other(name):
    env = Rules(name)
    for rival in open_loop_policies(env.action_space, seed=0).values():
        dl.evaluate(rival, env, 20)
    assert env.taken == env.every_allowed_action()


@pytest.mark.parametrize("name", ["pair method", "tuple info", "runs observation"])
def test_a_policy_of_ones_own_gets_the_mask_as_the_environment_spells_it(name):
    env = Rules(name)

    def first_allowed(observation, action_masks):
        runs = np.split(np.hstack(action_masks), env.action_space.nvec[:1])
        return np.array([run.argmax() for run in runs])

    assert dl.evaluate(first_allowed, env, 3).lengths.tolist() == [10] * 3


def test_a_batch_of_masks_may_be_stacked_as_vector_environments_stack_it():
    space = Dict(a=MultiDiscrete([2, 2]), b=Discrete(3))
    agent = dl.DynaQ(observation_space=Discrete(2), action_space=space)
    masks = {"a": (np.eye(2), np.eye(2)[::-1]), "b": np.eye(3)[1:], "_b": np.ones(2, bool)}
    actions, _ = agent.predict([0, 1], action_masks=masks)
    assert (actions["a"].tolist(), actions["b"].tolist()) == ([[0, 1], [1, 0]], [1, 2])


def test_every_mask_that_is_given_binds():
    env = Rules("discrete info")
    outer = gym.wrappers.TimeLimit(gym.Wrapper(env), 7)
    outer.env.action_masks = lambda: [True, True, True, False]
    dl.Dyna(outer, seed=0).learn(300)
    assert env.taken == {pair for pair in env.every_allowed_action() if pair[1] != (1,)}


@pytest.mark.parametrize("name", ["discrete method", "neural method"])
def test_a_mask_changed_between_calls_binds_at_once(name):
    env = Rules(name)
    agent = masked_agent(env, 3)
    for action in (0, 1, 2, 3, 0):
        env.rules[:] = np.eye(4)[action]
        env.taken.clear()
        agent.learn(1)
        assert [taken for _, taken in env.taken] == [(action - 2,)]


def test_the_greedy_policy_obeys_the_masks_in_observations_never_seen():
    seen = Dict(action_mask=MultiBinary(3))
    policy = dl.DynaQ(observation_space=seen, action_space=Discrete(3), seed=0).greedy_policy()
    assert all(key >> (2 - action) & 1 for key, action in enumerate(policy) if key)


@pytest.mark.parametrize("name", ["discrete method", "neural method"])
def test_the_mask_after_the_last_step_may_allow_nothing(name):
    env = Rules(name)
    allowed = env.action_masks
    env.action_masks = lambda: allowed() * (env.steps < 10)
    assert masked_agent(env, 30).episode_count == 3


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (MultiDiscrete([2, 3]), [1, 1, 1, 1], "6 flags.*or 5"),
        (MultiDiscrete([2, 3]), [0, 0, 1, 1, 1], "forbids every action"),
        (MultiBinary(3), np.array([True, False, True]), "does not fit"),
        (Discrete(2), [0.0, -np.inf], "does not fit"),
        (Discrete(2), "ab", "does not fit"),
        (Dict(a=Discrete(2)), {"b": [1, 1]}, "does not fit"),
    ],
)
def test_a_mask_that_says_nothing_clear_is_refused(space, mask, message):
    with pytest.raises(dl.DynaloopError, match=message):
        dl.DynaQ(observation_space=Discrete(2), action_space=space).act(0, mask)


def test_four_flags_in_info_that_repeat_the_method_are_read_as_the_methods():
    world = gym.Env()
    world.action_space, world.action_masks = MultiBinary(2), lambda: np.array([1, 0, 1, 1])
    masks = ActionMasks(Discrete(1), world.action_space, world)
    assert list(masks.of_step(0, {"action_mask": world.action_masks()})) == [1, 1, 0, 0]


def test_a_mask_in_info_may_have_the_methods_name():
    class Plural(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            return 0, {"action_masks": [False, True, False]}

        def step(self, action):
            return 0, float(action == 1), True, False, {}

    assert dl.Dyna(Plural(), seed=0).learn(50).episodes.returns.min() == 1
    assert dl.evaluate(lambda seen, action_masks: action_masks.index(True), Plural(), 2).mean == 1
