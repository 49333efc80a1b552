"""A cache saves time. It never fails a run, and never answers for other inputs."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import dynaloop as dl
from dynaloop.core.kernel_cache import cached
from dynaloop.neural import disk_cache

KERNEL = "def double(x):\n    return 2 * x\n"
JAX_PROGRAM = """
import warnings, jax
from dynaloop.neural import compilation
from dynaloop.neural import disk_cache
warnings.simplefilter("error")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
disk_cache.MAX_BYTES = 100_000
with compilation.compiled_context():
    assert jax.jit(lambda x: 2 * x)(3.0) == 6
"""


def fresh_kernel():
    spec = importlib.util.spec_from_file_location("doubling", Path("doubling.py").resolve())
    module = sys.modules["doubling"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return cached(module.double)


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


def test_kernels_run_where_no_folder_can_be_written(monkeypatch):
    Path("doubling.py").write_text(KERNEL)
    Path("__pycache__").touch()
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, os.path.abspath("__pycache__"))
    assert fresh_kernel()(21) == 42
    assert not any(Path().rglob("*.nbi"))


def test_jax_entries_are_replaced_when_cut_off_and_evicted_when_too_many():
    def run():
        own = {k: v for k, v in os.environ.items() if not k.startswith("JAX_COMPILATION")}
        home = {"XDG_CACHE_HOME": os.getcwd()}
        subprocess.run([sys.executable, "-c", JAX_PROGRAM], env=own | home, check=True)

    run()
    (entry,) = Path("dynaloop/jax").glob("*lambda*-cache")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-9])
    for number in range(200_000 // len(whole)):  # without a time of use, as 0.1.0 left them
        entry.with_name(f"old-{number}-cache").write_bytes(whole)
    run()
    assert disk_cache._is_whole(entry.read_bytes())
    assert 50_000 < sum(each.stat().st_size for each in entry.parent.glob("*-cache")) <= 100_000


def test_jax_is_given_no_folder_that_cannot_be_written(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", "file")
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        disk_cache.use_disk_cache.__wrapped__()
        assert jax.config.jax_compilation_cache_dir is None
    finally:
        jax.config.update("jax_compilation_cache_dir", before)


def design(reward):
    box = spaces.Box(-9, 9, (2,))
    return dl.Dyna(observation_space=box, action_space=box, reward=reward).learner.design


def paid(design):
    return float(jax.jit(lambda x: design.known_reward(x, x, x))(jnp.zeros(2)))


@pytest.mark.parametrize("goal", [[1.0], np.ones(2, np.float32), np.ones(5000)], ids=len)
def test_each_agent_plans_on_the_reward_function_as_it_was_when_handed_over(goal):
    def reward(observation, action, following):
        target = goal[-1] if isinstance(goal, list) else jnp.asarray(goal)[-1]
        return following[0] - target

    first, same = design(reward), design(lambda *step: reward(*step))
    goal[-1] = 1.0000002
    second = design(reward)
    assert len({first, same}) == 1  # which is one compiled round
    assert second != first
    assert (paid(first), paid(second)) == (-1, -np.float32(1.0000002))


def test_functions_that_call_back_into_python_share_no_round():
    def paying(amount):
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        return lambda *step: jax.pure_callback(lambda: np.float32(amount), shape)

    assert design(paying(1)) != design(paying(2))
