"""A pickled or deep-copied agent goes on as the original would, and shares nothing with it."""

import copy
import pickle

import gymnasium as gym
import joblib
import numpy as np
import pytest
from neural_probes import Mass
from tensorboard_logs import scalars

import dynaloop as dl

QUICK = {"seed": 0, "model_updates": 10, "planning_updates": 5}


def pickled(agent):
    return pickle.loads(pickle.dumps(agent))


def through_read_only_memory(agent):
    buffers = []
    data = pickle.dumps(agent, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[bytes(buffer) for buffer in buffers])


class MaskedTaxi(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("Taxi-v4"))

    def action_masks(self):
        return self.unwrapped.action_mask(self.unwrapped.s)


class LastOutcome(dict):
    def update(self, observation, action, *outcome):
        self[observation, action] = outcome

    def sample(self, observation, action):
        return self.get((observation, action))


def lake():
    return gym.make("FrozenLake-v1")


def maze():
    return gym.make("dynaloop/DynaMaze-v0")


AGENTS = {
    "dyna": lambda: dl.Dyna(lake(), seed=0),
    "compiled world": lambda: dl.DynaQPlus(maze(), seed=0),
    "racetrack": lambda: dl.DynaQ(gym.make("dynaloop/Racetrack-v0"), seed=0),
    "tuples": lambda: dl.PrioritizedSweeping(gym.make("Blackjack-v1"), seed=0),
    "search": lambda: dl.MCTS(lake(), seed=0, simulations=5),
    "masks": lambda: dl.DynaQ(MaskedTaxi(), seed=0),
    "masks ignored": lambda: dl.DynaQ(MaskedTaxi(), seed=0, action_masks=False),
    "own model": lambda: dl.DynaQ(maze(), seed=0, model=LastOutcome()),
    "neural": lambda: dl.Dyna(gym.make("Pendulum-v1"), **QUICK),
    "normalised": lambda: dl.Dyna(gym.wrappers.NormalizeObservation(Mass()), **QUICK),
    "reward function": lambda: dl.Dyna(Mass(), reward=lambda o, a, n: -(o[0] ** 2), **QUICK),
}


@pytest.mark.parametrize("copied", [copy.deepcopy, pickled])
@pytest.mark.parametrize("first_steps", [0, 67])
@pytest.mark.parametrize("name", AGENTS)
def test_a_copy_goes_on_alike_and_apart(name, first_steps, copied):
    expected = AGENTS[name]().learn(first_steps).learn(45).to_bytes()
    agent = AGENTS[name]().learn(first_steps)
    before, twin = agent.to_bytes(), copied(agent)
    assert twin.learn(45).to_bytes() == expected
    assert agent.to_bytes() == before
    assert agent.learn(45).to_bytes() == expected


@pytest.mark.parametrize("name", ["dyna", "neural"])
def test_a_copy_predicts_alike_and_can_write_to_what_came_read_only(name):
    agent = AGENTS[name]().learn(67)
    observations = [agent.observation_space.sample()] * 50
    agent.predict(observations)
    twin = through_read_only_memory(agent)
    assert np.array_equal(twin.predict(observations)[0], agent.predict(observations)[0])
    assert twin.learn(45).to_bytes() == agent.learn(45).to_bytes()


def test_an_agent_without_an_environment_is_copied_between_act_and_observe():
    spaces = {"observation_space": gym.spaces.Discrete(3), "action_space": gym.spaces.Discrete(2)}
    agent = dl.Dyna(**spaces, seed=0)
    action = agent.act(0)
    agents = agent, pickled(agent), copy.deepcopy(agent)
    for each in agents:
        each.observe(0, action, 1.0, 2, True, False)
    assert len({each.to_bytes() for each in agents}) == 1


def test_joblibs_workers_learn_as_this_process_does(recwarn):
    names = "dyna", "compiled world", "racetrack", "reward function"
    agents = [AGENTS[name]().learn(67) for name in names]
    parallel = joblib.Parallel(2, batch_size=4, max_nbytes=1000)  # larger arrays come read-only
    returned = parallel(joblib.delayed(agent.learn)(45) for agent in agents)
    for agent, twin in zip(agents, returned, strict=True):
        assert twin is not agent and twin.to_bytes() == agent.learn(45).to_bytes()
    assert not [each for each in recwarn if "has changed" in str(each.message)]


def test_a_goal_that_was_changed_later_is_not_taken_up_in_silence():
    goal = np.zeros(1)
    agent = dl.Dyna(Mass(), reward=lambda o, a, n: -((o[:1] - goal) ** 2), **QUICK)
    goal += 1
    assert copy.deepcopy(agent).learner.own_parts == agent.learner.own_parts
    with pytest.warns(UserWarning, match="has changed since the agent was made"):
        assert pickled(agent).learner.own_parts != agent.learner.own_parts


@pytest.mark.parametrize("copied", [copy.deepcopy, pickled])
def test_a_copy_taken_while_logging_has_its_own_folder(tmp_path, copied):
    twins = []

    def take_copy(local, _):
        if local["self"].num_timesteps == 130:
            twins.append(copied(local["self"]))

    agent = dl.Dyna(lake(), seed=0, tensorboard_log=tmp_path).learn(300, take_copy)
    logged = scalars(tmp_path / "dyna_1")
    assert twins[0].learn(170).to_bytes() == agent.to_bytes()
    assert scalars(tmp_path / "dyna_1") == logged
    assert min(scalars(tmp_path / "dyna_2")["rollout/ep_rew_mean"]) > 130


class Remade(Mass, gym.utils.EzPickle):
    """Pickles only its arguments, as MuJoCo's environments do."""


def test_in_an_environment_that_comes_back_fresh_a_new_episode_begins():
    twin = pickled(dl.Dyna(Remade(), **QUICK).learn(7)).learn(30)
    assert twin.episodes.lengths.tolist() == [30]
