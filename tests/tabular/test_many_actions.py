"""Sparse tables, against dense ones and against the size of what was tried."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

import dynaloop as dl
from dynaloop.core import store
from dynaloop.core.table_env import TableEnv
from dynaloop.tabular import memory, watching

ACTIONS = 45


class Tangle(gym.Env):
    """Twelve states of very unequal fame, with noise and, if asked, masks that keep changing."""

    action_space = gym.spaces.Discrete(ACTIONS)

    def __init__(self, declared_states, masked):
        self.observation_space, self.masked = gym.spaces.Discrete(declared_states), masked
        rng = np.random.default_rng(0)
        self.leads_to = rng.geometric(0.4, (12, ACTIONS, 2)).clip(max=12) - 1
        self.rewards = rng.normal(size=(12, ACTIONS))

    def _info(self):
        mask = np.arange(ACTIONS) % (1 + 3 * self.state) == self.np_random.integers(2) * self.state
        return {"action_mask": mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, self._info()

    def step(self, action):
        reward = self.rewards[self.state, action]
        self.state = int(self.leads_to[self.state, action, int(self.np_random.random() < 0.2)])
        return self.state, reward, self.np_random.random() < 0.1, False, self._info()


class Endless(gym.Env):
    """Nearly every state is new."""

    observation_space = gym.spaces.Discrete(10**6)

    def __init__(self, actions):
        self.action_space = gym.spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        state = int(self.np_random.integers(10**6))
        return state, 1.0, state % 10 == 0, False, {}


def actions_of(agent, **others):
    return [agent.predict(state, deterministic=True, **others)[0] for state in range(12)]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (dl.Dyna, {}),
        (dl.DynaQ, {"initial_value": 2, "search_control": "trajectory", "alpha": 0.3}),
        (dl.DynaQPlus, {"bonus": "acting", "kappa": 0.1}),
        (dl.RTDP, {"initial_value": 3}),
        (dl.MCTS, {"simulations": 10, "initial_value": 1, "rollout_depth": 2}),
    ],
)
def test_sparse_tables_learn_what_dense_ones_do(kind, settings, masked, tmp_path):
    dense, sparse = (kind(Tangle(n, masked), seed=0, **settings).learn(1500) for n in (12, 5000))
    assert sparse.memory.is_sparse and not dense.memory.is_sparse
    sparse.save(tmp_path / "agent")
    odd = np.arange(ACTIONS) % 2
    for agent in (sparse, dl.load(tmp_path / "agent")):
        assert np.array_equal(agent.q_table[:12], dense.q_table)
        assert np.array_equal(
            watching.steps_since_tried(agent)[:12], watching.steps_since_tried(dense), True
        )
        assert actions_of(agent) == actions_of(dense)
        assert actions_of(agent, action_masks=odd) == actions_of(dense, action_masks=odd)
        assert agent.policy_summary()[1] == pytest.approx(dense.policy_summary()[1])


def test_dyna_q_plus_finds_the_best_of_many_actions_in_a_compiled_world(monkeypatch):
    monkeypatch.setattr(memory, "FEW_PAIRS", 0)
    world = dl.known_model(gym.make("dynaloop/Garnet-v0", states=3, actions=70, branching=1))
    agent = dl.DynaQPlus(TableEnv(world), seed=0, gamma=0.5, kappa=0.1, epsilon=0).learn(5000)
    assert agent.memory.is_sparse
    assert np.array_equal(agent.greedy_policy(), dl.solve(world, 0.5).policy)


def test_a_dense_save_goes_on_learning_where_new_tables_would_be_sparse(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(memory, "FEW_ACTIONS", ACTIONS)
        dl.Dyna(Tangle(5000, True), seed=0).learn(200).save(tmp_path / "dense")
    dl.Dyna(Tangle(5000, True), seed=0).learn(200).save(tmp_path / "sparse")
    dense, sparse = (dl.load(tmp_path / n, Tangle(5000, True)) for n in ("dense", "sparse"))
    assert np.array_equal(dense.learn(200).q_table, sparse.learn(200).q_table)


@pytest.mark.parametrize("actions", [1000, 10_000])
@pytest.mark.parametrize("kind", [dl.Dyna, dl.DynaQPlus])
def test_memory_and_saves_follow_the_pairs_tried(kind, actions):
    kind(Endless(actions), seed=0).learn(20).predict(0)  # compiling takes memory too
    steps = 2000
    tracemalloc.start()
    try:
        agent = kind(Endless(actions), seed=0).learn(steps)
        agent.predict(0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25e6  # Q alone, if dense, would take 16 MB for each 1,000 actions
    assert len(agent.to_bytes()) < 500 * steps
    with pytest.raises(dl.DynaloopError, match="q_values"):
        agent.q_table  # noqa: B018


@pytest.mark.parametrize("name", ["blocks.first", "blocks.length", "owners"])
@pytest.mark.parametrize("value", [1, 60_000])
def test_a_wild_block_never_reaches_compiled_code(name, value, tmp_path):
    dl.Dyna(Tangle(5000, False), seed=0).learn(200).save(path := tmp_path / "agent")
    header, arrays = store.unpack(path)
    path.write_bytes(store.pack(header, arrays | {name: np.full_like(arrays[name], value)}))
    with pytest.raises(dl.DynaloopError, match="damaged"):
        dl.load(path)
