"""Every kind of discrete space, and action masks."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import Corridor, Scripted, blank

import dynaloop as dl
from dynaloop.core.spaces import Codec, describe, rebuild

SPACES = {
    "offset": Discrete(7, start=-3),
    "matrix": MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
    "bits": MultiBinary([2, 3]),
    "tuple": Tuple([Discrete(5), Discrete(3, start=1)]),
    "nested": Dict(b=Tuple([Discrete(2), MultiBinary(2)]), a=MultiDiscrete([3, 2])),
}
HUGE = {"past int64": MultiDiscrete([1000] * 12), "wide": Discrete(10**15), "400": MultiBinary(400)}


def distinct(space, count):
    space.seed(0)
    return list({repr(x): x for x in (space.sample() for _ in range(99))}.values())[:count]


leaves = st.one_of(
    st.builds(Discrete, st.integers(1, 4), start=st.integers(-5, 5)),
    st.builds(MultiBinary, st.integers(1, 3)),
    st.builds(MultiDiscrete, st.lists(st.integers(1, 3), min_size=1, max_size=3)),
)
trees = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(Tuple)
        | st.dictionaries(st.sampled_from("ab"), inner, min_size=1).map(Dict)
    ),
    max_leaves=3,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(trees)
def test_keys_number_a_space_one_to_one(space):
    codec = Codec(space, "observation")
    for key in range(min(codec.size, 100)):
        assert space.contains(codec.decode(key))
        assert codec.encode(codec.decode(key)) == key
    space.seed(0)
    assert 0 <= codec.encode(space.sample()) < codec.size
    assert describe(rebuild(describe(space))) == describe(space)


@pytest.mark.parametrize("space", (SPACES | HUGE).values(), ids=SPACES | HUGE)
def test_learns_saves_and_batches_with_any_observation_space(space, tmp_path):
    cells = distinct(space, 5)
    env = Corridor(space, cells)
    dl.DynaQ(env, seed=0, gamma=0.5).learn(1000).save(tmp_path / "a")
    agent = dl.load(tmp_path / "a")
    assert agent.q_values(cells[0])[1] == 0.5**3
    assert dl.evaluate(agent, env, 2).lengths.tolist() == [4, 4]
    for count in (1, 2, 4):
        stacked = concatenate(space, cells[:count], create_empty_array(space, count))
        for batch in (stacked, cells[:count]):
            assert agent.predict(batch, deterministic=True)[0].tolist() == [1] * count


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_learns_with_any_action_space(space):
    env = Corridor(Discrete(2), [0, 1], space, distinct(space, 2))
    agent = dl.DynaQ(env, seed=0).learn(1500)
    assert dl.evaluate(agent, env, 2).lengths.tolist() == [1, 1]
    actions, _ = agent.predict(np.zeros(3, int), deterministic=True)
    one_by_one = iterate(gym.vector.utils.batch_space(space, 3), actions)
    assert [space.contains(action) for action in one_by_one] == [True] * 3


def test_blackjack_has_704_cells():
    assert dl.DynaQ(gym.make("Blackjack-v1"), seed=0).learn(100).q_table.shape == (704, 2)


def test_dict_order_does_not_matter():
    parts = [("a", Discrete(2)), ("b", Discrete(3))]
    one, other = Codec(Dict(parts), "x"), Codec(Dict(parts[::-1]), "x")
    assert one.encode({"a": 1, "b": 0}) == other.encode({"b": 0, "a": 1}) == 3


def test_an_environment_may_return_one_mutated_array():
    class Reusing(gym.ObservationWrapper):
        buffer = np.zeros(1, int)

        def observation(self, observation):
            self.buffer[:] = observation
            return self.buffer

    env = Reusing(Corridor(MultiDiscrete([4]), [0, 1, 2, 3]))
    agent = dl.DynaQ(env, seed=0, gamma=0.5).learn(500)
    assert agent.q_table[:3, 1].tolist() == [0.25, 0.5, 1]


def test_a_huge_q_table_is_refused_with_the_alternative():
    agent = dl.DynaQ(observation_space=HUGE["wide"], action_space=Discrete(2))
    with pytest.raises(dl.DynaloopError, match="q_values"):
        _ = agent.q_table


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (Box(0, 1), Discrete(2), "observation space .* is not discrete"),
        (Discrete(2), Tuple([Discrete(2), Box(0, 1)]), "action space .* is not discrete"),
        (Discrete(2), MultiBinary(30), "too many"),
    ],
)
def test_unsupported_spaces_are_refused(observations, actions, message):
    with pytest.raises(dl.DynaloopError, match=message):
        dl.DynaQ(observation_space=observations, action_space=actions)


@pytest.mark.parametrize("agent_class", [dl.Dyna, dl.DynaQ, dl.DynaQPlus, dl.RTDP, dl.MCTS])
def test_taxi_never_takes_a_masked_action(agent_class):
    class Strict(gym.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return super().step(action)

    env = Strict(gym.make("Taxi-v4"))
    agent = agent_class(env, seed=0).learn(1000)
    assert dl.evaluate(agent, env, 3).samples == 3


@pytest.mark.parametrize("n_actions", [3, 4])
def test_a_masked_action_is_left_out_of_the_target_until_it_is_allowed_again(n_actions):
    agent = blank(dl.QLearning, n_actions=n_actions, alpha=1, gamma=1)
    agent.observe(1, 0, 9.0, 2, True, False)
    agent.observe(1, 1, 2.0, 2, True, False)
    agent.observe(0, 0, 0.0, 1, False, False, np.int8([0, 1, 1, 1][:n_actions]))
    agent.observe(0, 1, 0.0, 1, False, False, [True] * n_actions)
    assert agent.q_values(0)[:2].tolist() == [2, 9]


def test_an_action_masks_method_is_read():
    env = Scripted(lambda step, action: (0, float(action), False, False, {}), n_actions=3)
    env.action_masks = lambda: np.array([True, True, False])
    assert dl.DynaQ(env, seed=0).learn(200).predict(0, deterministic=True)[0] == 1
    ignoring = dl.DynaQ(env, seed=0, action_masks=False).learn(200)
    assert ignoring.predict(0, deterministic=True)[0] == 2


@pytest.mark.parametrize("mask", [[0, 0], [1, 1, 1]])
def test_a_useless_mask_is_refused(mask):
    with pytest.raises(dl.DynaloopError, match="allow at least one"):
        blank(dl.DynaQ).act(0, mask)
