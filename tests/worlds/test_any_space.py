"""Random nested spaces and masks: each learns, acts legally, saves, resumes and exports."""

import itertools
import math
from pathlib import Path
from tempfile import mkdtemp

import gymnasium as gym
import numpy as np
import pytest
from exports import Exports, needs_compiler
from gymnasium import spaces
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import dynaloop as dl
from dynaloop.core.spaces import leaves, numbers_of
from dynaloop.models.actions import Actions
from dynaloop.models.observations import Observations

TINY = {"members": 2, "model_width": 8, "policy_width": 8, "horizon": 2, "round_steps": 20}
TINY |= {"model_updates": 3, "planning_updates": 10, "actor_rate": 0.1, "seed": 0}

shapes = st.sampled_from([(), (1,), (3,), (2, 2)])
leaf_spaces = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 9), start=st.integers(-2, 2)),
    st.lists(st.integers(1, 7), min_size=1, max_size=4).map(spaces.MultiDiscrete),
    st.integers(1, 4).map(spaces.MultiBinary),
    st.builds(spaces.Box, st.just(-3), st.integers(-3, 40), shapes, st.just(np.int32)),
    st.builds(spaces.Box, st.just(0.1), st.just(7.3), shapes, st.sampled_from(["f", "d"])),
)
nested_spaces = st.recursive(
    leaf_spaces,
    lambda inner: st.lists(inner, min_size=1, max_size=3).flatmap(
        lambda parts: st.sampled_from(
            [spaces.Tuple(parts), spaces.Dict(list(zip("zam", parts, strict=False)))]
        )
    ),
    max_leaves=4,
)


def gymnasium_mask(space, rng):
    """What `space.sample(mask=)` takes, with one value of each dimension surely allowed."""
    if isinstance(space, spaces.Dict):
        return {name: gymnasium_mask(part, rng) for name, part in space.items()}
    if isinstance(space, spaces.Tuple | spaces.MultiDiscrete):
        return tuple(gymnasium_mask(part, rng) for part in space)
    if isinstance(space, spaces.Discrete):
        return rng.permutation(np.append(1, rng.integers(0, 2, space.n - 1))).astype(np.int8)
    is_bits = isinstance(space, spaces.MultiBinary)
    return rng.integers(0, 3, space.shape).astype(np.int8) if is_bits else None


def obeys(space, action, mask):
    if isinstance(space, spaces.Dict | spaces.Tuple | spaces.MultiDiscrete):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return all(obeys(space[key], action[key], mask[key]) for key in keys)
    if isinstance(space, spaces.Discrete):
        return mask[action - space.start] == 1
    return mask is None or ((mask == 2) | (mask == action)).all()


class Dice(gym.Env):
    """Shows random observations and masks, and refuses any action that is not legal."""

    def __init__(self, observation_space, action_space, masked):
        self.observation_space, self.action_space = observation_space, action_space
        self.masked = masked

    def show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.mask = gymnasium_mask(self.action_space, self.np_random) if self.masked else None
        return self.observation_space.sample(), {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.mask is None or obeys(self.action_space, action, self.mask)
        self.time += 1
        seen, info = self.show()
        return (
            seen,
            np.sin(numbers_of(self.action_space, action)).sum(),
            False,
            self.time == 10,
            info,
        )


def flags_of(space, mask):
    """The same mask with a flag for each value, in the order of a Dict's sorted names."""
    if isinstance(space, spaces.Dict | spaces.Tuple | spaces.MultiDiscrete):
        keys = sorted(space) if isinstance(space, spaces.Dict) else range(len(space))
        return [own for key in keys for own in flags_of(space[key], mask[key])]
    if isinstance(space, spaces.MultiBinary):
        return [[bit != 1, bit != 0] for bit in mask]
    return [] if mask is None else [list(mask == 1)]


def onnx_inputs(session, flat, parts, state):
    given = {}
    for each in session.get_inputs():
        if each.name == "observation":
            given[each.name] = flat[None].astype("d" if "double" in each.type else "f")
        elif each.name == "state":
            given[each.name] = np.zeros((1, each.shape[1])) if state is None else state
        elif math.prod(map(len, parts)) <= 256:
            given[each.name] = np.array([[all(own) for own in itertools.product(*parts)]])
        else:
            given[each.name] = np.concatenate(parts)[None]
    return given


MANY = spaces.Dict(z=spaces.MultiDiscrete([9] * 20), a=spaces.Box(0, 9, (2,), int))
MIXED = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 2, (2,)), spaces.MultiBinary(2)])


@needs_compiler
@settings(max_examples=5, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(nested_spaces, nested_spaces, st.booleans(), st.sampled_from([0, 0, 2]))
@example(spaces.MultiDiscrete([2000, 3]), MANY, True, 0)
@example(MIXED, MIXED, True, 2)
def test_any_spaces_learn_legally_resume_and_export(seen, acted, masked, history):
    onnxruntime, folder = pytest.importorskip("onnxruntime"), Path(mkdtemp())
    masked = masked and not all(isinstance(leaf, spaces.Box) for leaf in leaves(acted))
    env = Dice(seen, acted, masked)
    dl.NeuralDyna(env, history=history, **TINY).learn(20).save(folder / "agent")
    agent = dl.load(folder / "agent", env=env).learn(20)
    assert agent.to_bytes() == dl.NeuralDyna(env, history=history, **TINY).learn(40).to_bytes()
    assert dl.evaluate(agent, env, 2).imagined is not None

    exports = Exports(agent, folder)
    dl.export(agent, folder / "policy.onnx")
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    (observation, info), state, onnx_state = env.reset(seed=5), None, None
    for _ in range(9):
        mask, flat = info["action_mask"], Observations(seen).flat(observation)
        action, state = agent.predict(observation, state, deterministic=True, action_masks=mask)
        expected, parts = numbers_of(acted, action), flags_of(acted, mask) if masked else []
        if masked and [len(own) for own in parts] != [2, 2]:  # which has two readings
            flags = np.concatenate(parts)
            assert exports.step_masked(flat, flags, flags) == pytest.approx(expected, rel=1e-6)
        elif not masked:
            assert exports.step(flat) == pytest.approx(expected, rel=1e-6)
        result, *kept = session.run(None, onnx_inputs(session, flat, parts, onnx_state))
        assert result[0] == pytest.approx(expected, abs=1e-3)
        (observation, *_, info), onnx_state = env.step(action), kept[0] if kept else None


@settings(max_examples=40, derandomize=True, deadline=None)
@given(nested_spaces, st.integers(0, 1000))
def test_rows_agree_with_gymnasium_and_come_back(space, seed):
    space.seed(seed)
    element, observations, actions = space.sample(), Observations(space), Actions(space)
    flat = observations.flat(element)
    assert flat == pytest.approx(spaces.flatten(space, element))
    for again in (observations.restore(flat), actions.to_world(actions.from_world(element))):
        assert space.contains(again)
        assert numbers_of(space, again) == pytest.approx(numbers_of(space, element))


def test_the_cost_follows_the_sum_of_the_parts():
    assert Actions(MANY).size == 20 * 9 + 2
    assert Actions(spaces.Box(0, 10**6, (3,), int)).size == 3


@pytest.mark.parametrize(
    ("seen", "acted", "settings", "engine"),
    [
        (spaces.MultiDiscrete([30, 30]), spaces.Discrete(4), {}, dl.TabularDyna),
        (spaces.Discrete(10**6), spaces.Discrete(4), {}, dl.TabularDyna),
        (spaces.MultiDiscrete([11] * 6), spaces.Discrete(7), {}, dl.NeuralDyna),
        (spaces.MultiDiscrete([11] * 6), spaces.Discrete(7), {"epsilon": 0.1}, dl.TabularDyna),
        (spaces.Discrete(5), spaces.MultiBinary(30), {}, dl.NeuralDyna),
        (spaces.Discrete(5), spaces.Box(0, 1), {}, dl.NeuralDyna),
        (spaces.Discrete(5), spaces.Discrete(2), {"history": 2}, dl.NeuralDyna),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), spaces.Discrete(7), {}, dl.NeuralDyna),
    ],
)
def test_a_table_serves_while_it_can_be_filled(seen, acted, settings, engine):
    assert type(dl.Dyna(observation_space=seen, action_space=acted, **settings)) is engine


def test_clipped_actions_keep_the_bounds_beneath():
    agent = dl.Dyna(gym.wrappers.ClipAction(gym.make("Pendulum-v1")))
    assert agent.action_space == spaces.Box(-2, 2, (1,))


def test_text_is_left_out_with_a_warning(tmp_path):
    seen = spaces.Dict(mission=spaces.Text(9), place=spaces.Box(0, 1, (2,)))
    env = Dice(seen, spaces.Discrete(2), masked=False)
    with pytest.warns(UserWarning, match="ignores the text"):
        dl.Dyna(env, seed=0).save(tmp_path / "agent")
        assert dl.load(tmp_path / "agent", env=env).act({"mission": "go", "place": [0, 1]}) in (
            0,
            1,
        )
