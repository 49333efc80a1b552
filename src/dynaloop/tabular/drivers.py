"""Stepping a world for an agent: compiled for built-in worlds, in Python for any other.

Both drivers call the same `act` and `observe`, and give the same result bit for bit.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import gymnasium as gym

from dynaloop.core.compiled import undispatched
from dynaloop.core.contracts import Progress
from dynaloop.core.custody import fingerprint, take_custody, time_limit, time_limits
from dynaloop.core.seeds import derive_seed
from dynaloop.core.signals import checked_reward, mask_reader
from dynaloop.core.table_env import NEVER, TableEnv, as_table
from dynaloop.tabular import kernels
from dynaloop.tabular.memory import Memory

SLICE_SECONDS = 0.02  # slices grow to about this, so that Ctrl-C and progress are never far off
PYTHON_SLICE_STEPS = 256
LARGE_WORLD = 2000

Step = Callable[..., int]
"""`kernels.observe_then_act`, or a stand-in with its signature."""


class Driver:
    """Runs one agent in one environment, and remembers where the episode stands."""

    def __init__(self, env: gym.Env, memory: Memory, seed: int, use_masks: bool) -> None:
        self.env, self.memory, self.seed = env, memory, seed
        self.read_mask = mask_reader(env) if use_masks else lambda info: None
        self.row = 0  # where the Python driver is; 0 between episodes
        self.elapsed = -1  # how far the compiled driver is; -1 between episodes
        self._fast_step: Step | None = None
        self._left_as: list[Any] | None = None

    def learn(self, steps: int, episodes: int, step: Step, progress: Progress) -> None:
        memory = self.memory
        first_step = memory.count("real")
        last_step = min(first_step + steps, NEVER)
        last_episode = min(memory.count("episodes") + episodes, NEVER)
        compilable = step is kernels.observe_then_act and type(memory.rows) is not dict
        world = as_table(self.env) if compilable else None
        if world is not None and world.mdp[:2] != (memory.states.size, memory.actions.size):
            world = None  # its spaces were redeclared, and only the Python driver checks them
        if steps and episodes and self._left_as != fingerprint(self.env):
            self._start_afresh()
        size = max(1, 200_000 // self._work_per_step()) if world else 1
        while (done := memory.count("real")) < last_step and memory.count(
            "episodes"
        ) < last_episode:
            self._left_as = None  # if this slice is cut short, the episode's state is unknown
            began, until = perf_counter(), min(done + size, last_step)
            if world is not None:
                self._run_compiled(world, until, last_episode)
            else:
                self._run_in_python(step, min(until - done, PYTHON_SLICE_STEPS), last_episode)
            seconds, taken = perf_counter() - began, memory.count("real") - done
            size = max(1, min(4 * size, int(taken * SLICE_SECONDS / max(seconds, 1e-9))))
            self._left_as = fingerprint(self.env)
            progress(done + taken - first_step, steps)

    def _work_per_step(self) -> int:
        count = self.memory.count
        searched = max(1, count("simulations")) * (count("rollout_depth") + 1)
        return count("planning_steps") + searched

    def _start_afresh(self) -> None:
        """Begin an episode. The seed differs each time, so that no luck is replayed."""
        take_custody(self.env)
        self.memory.set_parameters({"episode_length": 0, "episode_return": 0.0})
        self.memory.reserve(1)
        self.row = self._reset(derive_seed(self.seed, "world", self.memory.count("real")))
        self.elapsed = 0

    def _reset(self, seed: int | None) -> int:
        observation, info = self.env.reset(seed=seed)
        return self.memory.enter(self.memory.states.encode(observation), self.read_mask(info))

    def _run_compiled(self, world: TableEnv, last_step: int, last_episode: int) -> None:
        memory, limit = self.memory, time_limit(self.env) or NEVER
        while memory.count("real") < last_step and memory.count("episodes") < last_episode:
            if memory.count("states") > LARGE_WORLD:  # room for it all, which spares later copies
                outcomes = len(world.mdp.next_state) + 2 * memory.actions.size
                memory.grow(states=world.mdp.n_states + 3, outcomes=outcomes)
            memory.reserve(1)
            if self.elapsed < 0:
                world.change_if_due()
            self.elapsed = kernels.run_in_table(
                memory.tables,
                memory.queue,
                memory.tree,
                memory.rows,
                world.mdp,
                world.position,
                limit,
                self.elapsed,
                last_step,
                last_episode,
            )
        for wrapper in time_limits(self.env):
            wrapper._elapsed_steps = max(self.elapsed, 0)

    def _run_in_python(self, step: Step, steps: int, last_episode: int) -> None:
        memory = self.memory
        memory.reserve(steps)
        t, queue, tree = memory.tables, memory.queue, memory.tree
        if step is kernels.observe_then_act:
            like = (t, queue, tree, 0, 0, 0.0, 0, False, False, False)
            step = self._fast_step = self._fast_step or undispatched(step, *like)
        env_step, read_mask, enter = self.env.step, self.read_mask, memory.enter
        encode, decode = memory.states.encode, memory.actions.decode
        real, episodes = memory.count("real"), memory.count("episodes")
        last_step, row, action = real + steps, self.row, -1
        try:
            while real < last_step and episodes < last_episode:
                if action < 0:
                    row = row or self._reset(None)
                    action = step(t, queue, tree, 0, 0, 0.0, row, False, False, True)
                observation, reward, terminated, truncated, info = env_step(decode(action))
                real += 1
                reward, terminated = checked_reward(reward), bool(terminated)
                next_row = enter(encode(observation), None if terminated else read_mask(info))
                ends = terminated or bool(truncated)
                then_act = not ends and real < last_step
                action = step(
                    t, queue, tree, row, action, reward, next_row, terminated, ends, then_act
                )
                row = 0 if ends else next_row
                episodes += ends
        finally:
            memory.tables.run["real"] = real  # a step that was refused was still taken
        self.row = row
