"""Stepping a world for an agent: compiled for built-in worlds, in Python for any other.

Both drivers call the same `act` and `observe`, and give the same result bit for bit.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from dynaloop.agents.conventions import Conventions
from dynaloop.agents.driver import SLICE_SECONDS, Driver, Quota
from dynaloop.core.compiled import undispatched
from dynaloop.core.ownership import count_toward_time_limits, take_ownership, time_limit
from dynaloop.core.protocols import NEVER
from dynaloop.core.signals import checked_reward
from dynaloop.core.table_env import TableEnv, as_table
from dynaloop.tabular import kernels
from dynaloop.tabular.memory import Memory

PYTHON_SLICE_STEPS = 256
LARGE_WORLD = 2000

Step = Callable[..., int]
"""`kernels.observe_then_act`, or a stand-in with its signature."""


class TabularDriver(Driver):
    def __init__(self, conventions: Conventions, memory: Memory, seed: int) -> None:
        super().__init__(conventions, seed)
        self.memory = memory
        self.row = 0  # where the agent is; 0 between episodes
        self._fast_step: Step | None = None
        self._since_pause = 0  # steps since a slice last ended with an episode
        # A built-in world is seeded once: its random numbers are part of its saved state.
        self._seeds_each_reset = not isinstance(self.env.unwrapped, TableEnv)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fast_step": None}  # machine code belongs to one process

    @property
    def episode_length(self) -> int:
        return self.memory.count("episode_length")

    def _position(self) -> int:
        return self.row

    def _return_to(self, position: Any) -> None:
        if not 0 <= position < self.memory.count("states"):
            raise ValueError("its position is not among its states")
        self.row = int(position)

    def run(self, quota: Quota, step: Step, report: Callable[[], None]) -> None:
        memory = self.memory
        compilable = step is kernels.observe_then_act and type(memory.rows) is not dict
        world = as_table(self.env) if compilable and not quota.watched else None
        if world is not None and world.table[:2] != (memory.states.size, memory.actions.size):
            world = None  # its spaces were redeclared, and only the Python driver checks them
        size = max(1, 200_000 // self._work_per_step()) if world else 1
        first = memory.count("real")
        while (done := memory.count("real")) < quota.step and (
            memory.count("episodes") < quota.episode
        ):
            undisturbed, self._left_as = self._left_as == self._fingerprint(), None
            if not undisturbed:
                self._start_afresh()
            elif done == first and self._mask_may_have_changed:
                self._enter(self.last_step[1], self.last_step[5])
            began, until = perf_counter(), min(done + size, quota.step)
            if world is not None and not world.is_masked:
                self._run_compiled(world, until, quota.episode)
            else:
                self._run_in_python(step, min(until - done, PYTHON_SLICE_STEPS), quota.episode)
            seconds, taken = perf_counter() - began, memory.count("real") - done
            size = max(1, min(4 * size, int(taken * SLICE_SECONDS / max(seconds, 1e-9))))
            self._left_as = self._fingerprint()
            report()

    def _work_per_step(self) -> int:
        count = self.memory.count
        searched = max(1, count("simulations")) * (count("rollout_depth") + 1)
        return count("planning_steps") + searched

    def _start_afresh(self) -> None:
        """Abandon any episode under way, and begin one."""
        take_ownership(self.env)
        self.memory.set_parameters({"episode_length": 0, "episode_return": 0.0})
        self.memory.reserve(1)
        self.row = self._reset(self.memory.count("real"), seeded=True)

    def _reset(self, real_steps: int, seeded: bool) -> int:
        observation, info = self._reset_env(real_steps, seeded)
        return self._enter(observation, info)

    def _enter(self, observation: Any, info: dict[str, Any]) -> int:
        key = self.memory.states.encode(observation)
        return self.memory.enter(key, self.masks.of_step(observation, info))

    def _run_compiled(self, world: TableEnv, last_step: int, last_episode: int) -> None:
        memory, limit = self.memory, time_limit(self.env) or NEVER
        elapsed, first_step = self.episode_length if self.row else -1, memory.count("real")
        while memory.count("real") < last_step and memory.count("episodes") < last_episode:
            if memory.count("states") > LARGE_WORLD:  # room for it all, which spares later copies
                outcomes = len(world.table.next_state) + 2 * memory.actions.size
                memory.grow(states=world.table.n_states + 3, outcomes=outcomes)
            memory.reserve(1)
            if elapsed < 0:
                world.change_if_due()
                if world.is_masked:
                    break
            parts = *memory.parts, memory.rows, world.table, world.position
            elapsed = kernels.run_in_table(*parts, limit, elapsed, last_step, last_episode)
        self.row = memory.find(world.position["state"].item()) if elapsed >= 0 else 0
        taken = memory.count("real") - first_step
        count_toward_time_limits(self.env, min(elapsed, taken), new_episode=elapsed <= taken)

    def _run_in_python(self, step: Step, steps: int, last_episode: int) -> None:
        memory = self.memory
        memory.reserve(steps)
        t, queue, tree = memory.parts
        if step is kernels.observe_then_act:
            like = (t, queue, tree, 0, 0, 0.0, 0, False, False, False)
            step = self._fast_step = self._fast_step or undispatched(step, *like)
        env_step, read_mask, enter = self.world.step, self.masks.of_step, memory.enter
        encode, decode = memory.states.encode, memory.actions.decode
        real, episodes = memory.count("real"), memory.count("episodes")
        last_step, row, action = real + steps, self.row, -1
        # Checkpoints need slices that end with an episode, so one that is half done ends there.
        pause_from = real + steps // 2 - self._since_pause
        try:
            while real < last_step and episodes < last_episode:
                if action < 0:
                    row = row or self._reset(real, self._seeds_each_reset)
                    action = step(t, queue, tree, 0, 0, 0.0, row, False, False, True)
                chosen = decode(action)
                observation, reward, terminated, truncated, info = answer = env_step(chosen)
                real += 1
                reward, terminated = checked_reward(reward), bool(terminated)
                key, ends = encode(observation), terminated or bool(truncated)
                next_row = enter(key, None if terminated else read_mask(observation, info, ends))
                then_act = not ends and real < last_step
                action = step(
                    t, queue, tree, row, action, reward, next_row, terminated, ends, then_act
                )
                row = 0 if ends else next_row
                episodes += ends
                if ends and real >= pause_from:
                    break
        finally:
            memory.tables.run["real"] = real  # a step that was refused was still taken
        self.row, self.last_step = row, (chosen, *answer)
        self._since_pause = self._since_pause + steps if row else 0
