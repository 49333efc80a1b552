"""A cache saves time. It never fails a run, and never answers for other inputs."""

import importlib.util
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import dynaloop as dl
from dynaloop.core import compiled
from dynaloop.neural import compilation

KERNEL = "def double(x):\n    return 2 * x\n"
ON_UNTRIED_NUMBA = """
import sys, numba, gymnasium as gym, dynaloop as dl
numba.version_info = numba.version_info._replace(short=(9, 0))
print(dl.DynaQ(gym.make("FrozenLake-v1"), seed=0).learn(3000).experience_checksum())
assert "dynaloop.core.internals.numba" not in sys.modules
"""
CALLER = """
from dynaloop.core.compiled import kernel
from dynaloop.data.callee import callee
print(kernel(lambda: callee())())
"""
CALLEE = "from dynaloop.core.compiled import inlined\n@inlined\ndef callee(): return {}\n"


def fresh_kernel():
    spec = importlib.util.spec_from_file_location("doubling", Path("doubling.py").resolve())
    module = sys.modules["doubling"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return compiled.kernel(module.double, allocates=True)


def zeroed_in_the_middle(content):
    middle = len(content) // 2
    return content[: middle - 40] + bytes(80) + content[middle + 40 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:60], zeroed_in_the_middle])
def test_a_damaged_kernel_is_compiled_again_and_replaced(suffix, damage, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    Path("doubling.py").write_text(KERNEL)
    fresh_kernel()(1)
    (file,) = Path().rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    for hits in (0, 1):
        kernel = fresh_kernel()
        assert kernel(21) == 42
        assert sum(kernel.stats.cache_hits.values()) == hits


def test_bounds_checks_never_reuse_an_unchecked_kernel(monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    Path("doubling.py").write_text("def double(x):\n    return 2 * x[1]\n")
    short = np.ones(2)[:1]
    monkeypatch.setattr("numba.config.BOUNDSCHECK", 0)
    assert fresh_kernel()(short) == 2
    monkeypatch.setattr("numba.config.BOUNDSCHECK", 1)
    with pytest.raises(IndexError):
        fresh_kernel()(short)


def test_an_edit_to_inlined_code_in_any_folder_outdates_its_callers():
    shutil.copytree(dl.__path__[0], "dynaloop", ignore=shutil.ignore_patterns("__pycache__"))
    Path("caller.py").write_text(CALLER)
    for answer in (1, 22):
        Path("dynaloop/data/callee.py").write_text(CALLEE.format(answer))
        assert int(subprocess.check_output([sys.executable, "caller.py"])) == answer


def test_an_untried_numba_gives_the_same_run_through_its_public_api():
    arguments = [sys.executable, "-c", ON_UNTRIED_NUMBA]
    plain = subprocess.run(arguments, capture_output=True, text=True, check=True)
    agent = dl.DynaQ(gym.make("FrozenLake-v1"), seed=0).learn(3000)
    assert agent.q_table.any()
    assert int(plain.stdout) == agent.experience_checksum()
    assert "has not been tried on Numba" in plain.stderr


def test_kernels_run_where_no_folder_can_be_written(monkeypatch):
    Path("doubling.py").write_text(KERNEL)
    Path("__pycache__").touch()
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, os.path.abspath("__pycache__"))
    assert fresh_kernel()(21) == 42
    assert not any(Path().rglob("*.nbi"))


@pytest.fixture
def compile_doubling(monkeypatch):
    """Compiles as a new process would, and says whether the program came from the disk."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.getcwd())
    options = {"jax_persistent_cache_min_compile_time_secs": 0, "jax_compilation_cache_dir": None}
    before, events = {name: jax.config.values[name] for name in options}, []
    for option in options.items():
        jax.config.update(*option)
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

    def run():
        events.clear()
        with warnings.catch_warnings(action="error"):
            assert compilation.compile_cached(jax.jit(lambda x: 2 * x).lower(3.0), {})(3.0) == 6
        return "/jax/compilation_cache/cache_hits" in events

    yield run
    for option in before.items():
        jax.config.update(*option)


@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:-9], zeroed_in_the_middle])
def test_a_damaged_jax_entry_is_compiled_again_and_replaced(compile_doubling, damage):
    assert [compile_doubling(), compile_doubling()] == [False, True]
    (entry,) = Path("dynaloop/jax").glob("*-cache")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compile_doubling(), compile_doubling()] == [False, True]


@pytest.mark.parametrize("with_time_of_use", [True, False])  # 0.1.0 left none
def test_old_jax_entries_make_room(compile_doubling, monkeypatch, with_time_of_use):
    monkeypatch.setattr(compilation, "MAX_CACHE_BYTES", 100_000)
    (folder := Path("dynaloop/jax")).mkdir(parents=True)
    for number in range(20):
        (folder / f"old-{number}-cache").write_bytes(bytes(10_000))
        if with_time_of_use:
            (folder / f"old-{number}-atime").write_bytes(bytes(8))
    assert [compile_doubling(), compile_doubling()] == [False, True]
    size = sum(entry.stat().st_size for entry in folder.glob("*-cache"))
    assert 50_000 * with_time_of_use < size <= 100_000


def test_jax_compiles_where_no_folder_can_be_written(compile_doubling):
    Path("dynaloop").touch()
    assert [compile_doubling(), compile_doubling()] == [False, False]


def test_the_users_jax_cache_holds_their_programs_and_ours_a_folder_in_it(compile_doubling):
    jax.config.update("jax_compilation_cache_dir", "theirs")
    compile_doubling()
    jax.jit(lambda x: 3 * x)(1.0)
    reset_cache()
    entries = sorted(entry.parent.as_posix() for entry in Path().rglob("*-cache"))
    assert entries == ["theirs", "theirs/dynaloop/jax"]


def config(reward):
    box = spaces.Box(-9, 9, (2,))
    learner = dl.Dyna(observation_space=box, action_space=box, reward=reward).learner
    return learner.config_of(learner.plain)


def paid(config):
    return float(jax.jit(lambda x: config.known_reward(x, x, x))(jnp.zeros(2)))


@pytest.mark.parametrize("goal", [[1.0], np.ones(2, np.float32), np.ones(5000)], ids=len)
def test_each_agent_plans_on_the_reward_function_as_it_was_when_handed_over(goal):
    def reward(observation, action, following):
        target = goal[-1] if isinstance(goal, list) else jnp.asarray(goal)[-1]
        return following[0] - target

    first, same = config(reward), config(lambda *step: reward(*step))
    goal[-1] = 1.0000002
    second = config(reward)
    assert len({first, same}) == 1  # which is one compiled round
    assert second != first
    assert (paid(first), paid(second)) == (-1, -np.float32(1.0000002))


def test_functions_that_call_back_into_python_share_no_round():
    def paying(amount):
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        return lambda *step: jax.pure_callback(lambda: np.float32(amount), shape)

    assert config(paying(1)) != config(paying(2))
