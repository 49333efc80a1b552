import gymnasium as gym
import numpy as np
import pytest

import dynaloop as dl
from dynaloop.core import store


@pytest.fixture
def save(tmp_path):
    agent = dl.PrioritizedSweeping(gym.make("FrozenLake-v1"), seed=0).learn(2000)
    agent.save(tmp_path / "lake")
    return tmp_path / "lake"


def test_every_flipped_byte_and_cut_is_noticed(save):
    whole, rng = save.read_bytes(), np.random.default_rng(0)
    for place in rng.integers(len(whole), size=100):
        flipped = whole[:place] + bytes([whole[place] ^ 0x11]) + whole[place + 1 :]
        for broken in (flipped, whole[:place]):
            save.write_bytes(broken)
            with pytest.raises(dl.DynaloopError, match="damaged"):
                dl.load(save)


@pytest.mark.parametrize(
    "name",
    [
        *(f"outcomes.{field}" for field in ("row", "next_row", "action", "sibling", "continues")),
        *(f"run.{field}" for field in ("states", "outcomes", "tried", "queued", "start_row")),
        *("pairs.first", "tried", "keys"),
    ],
)
def test_a_wild_index_never_reaches_compiled_code(save, name):
    header, arrays = store.unpack(save)
    arrays[name] = np.full_like(arrays[name], np.iinfo(arrays[name].dtype).max)
    save.write_bytes(store.pack(header, arrays))
    with pytest.raises(dl.DynaloopError, match="damaged"):
        dl.load(save)


def test_a_save_for_other_spaces_is_refused(save):
    with pytest.raises(dl.DynaloopError, match=r"Discrete\(16\).*Discrete\(64\)"):
        dl.load(save, env=gym.make("FrozenLake8x8-v1"))


def test_a_save_from_the_future_asks_for_an_upgrade(save):
    header, arrays = store.unpack(save)
    save.write_bytes(store.pack(header | {"format": 99}, arrays))
    with pytest.raises(dl.DynaloopError, match="Upgrade"):
        dl.load(save)


def test_a_loaded_agent_saves_and_plans_as_the_original_does(tmp_path):
    agent = dl.PrioritizedSweeping(gym.make("Taxi-v4"), seed=0, planning_steps=1).learn(3000)
    agent.save(tmp_path / "taxi")
    loaded, before = dl.load(tmp_path / "taxi"), agent.q_table
    assert loaded.to_bytes() == agent.to_bytes()
    assert np.array_equal(loaded.plan(500).q_table, agent.plan(500).q_table)
    assert not np.array_equal(agent.q_table, before)


def test_a_missing_save_is_named(tmp_path):
    with pytest.raises(dl.DynaloopError, match="no save at"):
        dl.load(tmp_path / "nothing")


def test_a_failed_write_leaves_the_old_save(save, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    agent = dl.load(save, env=gym.make("FrozenLake-v1")).learn(10)
    monkeypatch.setattr(store.os, "fsync", full_disk)
    with pytest.raises(dl.DynaloopError, match="No space left"):
        agent.save(save)
    assert dl.load(save).budget.real == 2000
    assert list(save.parent.iterdir()) == [save]
