"""Arrays that an environment overwrites, and the types of the actions that it is given."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from masked_envs import QUICK

import dynaloop as dl

FORMS = {
    "array": (lambda space: space, lambda array: array),
    "view": (lambda space: space, lambda array: array[:]),
    "dict": (lambda space: Dict(at=space), lambda array: {"at": array}),
    "tuple": (lambda space: Tuple([space, Discrete(4)]), lambda array: (array, int(array[0]))),
}


class Cells(gym.ObservationWrapper):
    def __init__(self, engine, form, reuses):
        super().__init__(gym.make("FrozenLake-v1"))
        space = MultiDiscrete([4, 4]) if engine == "tabular" else Box(0, 3, (2,))
        self.observation_space, self.packed = FORMS[form][0](space), FORMS[form][1]
        self.array, self.reuses = np.zeros(2, space.dtype), reuses

    def observation(self, cell):
        self.array[:] = divmod(cell, 4)
        return self.packed(self.array if self.reuses else self.array.copy())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("engine", ["tabular", "neural"])
def test_a_reused_array_teaches_what_fresh_ones_do(engine, form):
    def experience(reuses):
        env = Cells(engine, form, reuses)
        agent, (observation, _) = dl.Dyna(env, seed=0), env.reset(seed=0)
        for _ in range(30):
            action = agent.act(observation)
            following, reward, terminated, truncated, _ = env.step(action)
            agent.observe(observation, action, reward, following, terminated, truncated)
            observation = env.reset()[0] if terminated or truncated else following
        return agent.experience_checksum(), dl.Dyna(env, seed=0).learn(1).experience_checksum()

    assert experience(reuses=True) == experience(reuses=False)


def test_an_action_that_the_environment_overwrites_is_learned_as_it_was_chosen():
    agent = dl.DynaQ(observation_space=Discrete(2), action_space=MultiDiscrete([2, 2]), seed=0)
    action = agent.act(0)
    chosen, action[:] = action.copy(), 1 - action
    agent.observe(0, action, 1.0, 1, True, False)
    assert np.flatnonzero(agent.q_values(0)).tolist() == [chosen @ [2, 1]]


def test_an_observation_that_is_lost_is_not_guessed():
    agent = dl.DynaQ(env := Cells("tabular", "array", reuses=True))
    observation, _ = env.reset(seed=0)
    with pytest.raises(dl.DynaloopError, match="copy it before"):
        for _ in range(100):
            following, reward, terminated, truncated, _ = env.step(2)
            agent.observe(observation, 2, reward, following, terminated, truncated)
            observation = env.reset()[0] if terminated or truncated else following


class Strict(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.observation = observation_space.sample()

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        assert action.dtype == self.action_space.dtype and action in self.action_space
        return self.observation, 0.0, False, True, {}


@pytest.mark.parametrize(
    "spaces",
    [
        (Box(0, 1), Discrete(4, start=-1, dtype=np.int32)),
        (Discrete(2), Discrete(4, start=-1, dtype=np.int32)),
        (Discrete(2), Discrete(200, dtype=np.uint8)),
        (Discrete(2), MultiDiscrete([2, 3], dtype=np.int8)),
    ],
)
def test_actions_have_the_spaces_dtype(spaces, tmp_path):
    env = Strict(*spaces)
    agent = dl.Dyna(env, seed=0, **(QUICK if isinstance(spaces[0], Box) else {})).learn(1)
    agent.save(tmp_path / "agent")
    for policy in (agent, dl.load(tmp_path / "agent")):
        env.step(policy.act(env.observation))
        env.step(policy.predict(env.observation)[0])
        assert policy.predict(np.array([env.observation] * 3))[0].dtype == spaces[1].dtype
