"""Learning in copies of a world that step together, for either engine."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from dynaloop.agents.driver import Driver, Quota
from dynaloop.agents.masks import Mask
from dynaloop.core.copies import Copies, Outcome, Start
from dynaloop.core.seeds import reset_seed

Ready = tuple[Any, Mask | None] | None
"""A copy's observation and mask. None if its next step is only a reset."""


class VectorDriver(Driver):
    """All copies step at once, and the agent then takes in their steps one by one.

    So callbacks and learning rounds come at the same counts of steps as with one copy.
    """

    env: Copies

    def __init__(self, agent: Any) -> None:
        super().__init__(agent.conventions, agent.seed)
        self._agent, self._ended = agent, True
        self._has_method = self.masks.obey and self.env.has("action_masks")
        self._ready: list[Ready] = []
        self._actions: list[Any] = [None] * self.env.num_envs
        self._waiting: deque[tuple[int, Any, Mask | None, Outcome]] = deque()

    @property
    def episode_length(self) -> int:
        return int(not self._ended)

    @property
    def can_resume_exactly(self) -> bool:
        return not self._waiting

    @property
    def is_spent(self) -> bool:
        stepping = self.env.num_envs - sum(each is None for each in self._ready)
        return not self._waiting and self._agent.budget.real + stepping > self.most_steps

    def _position(self) -> None: ...

    def _return_to(self, position: Any) -> None: ...

    def _fingerprint(self) -> list[Any]:
        return self.env.fingerprint()

    def _arrive(self, starts: list[Start | None]) -> None:
        told = self.env.call("action_masks") if self._has_method else [None] * len(starts)
        self._ready = [
            start and (deepcopy(start[0]), self.masks.of_copy(*start, own))
            for start, own in zip(starts, told, strict=True)
        ]

    def _step_all(self) -> None:
        agent = self._agent
        if not self._ready:
            agent.abandon_episodes()
            seed = reset_seed(self.seed, "world", agent.budget.real) % 2**31
            self._arrive([*self.env.reset_all(seed)])
        stepping = {lane: each for lane, each in enumerate(self._ready) if each is not None}
        self._ready = []  # which stays so if the step fails
        for lane, (seen, mask) in stepping.items():
            agent.enter_lane(lane)
            self._actions[lane] = agent.act(seen, mask)
        outcomes, starts = self.env.step_all(deepcopy(self._actions))
        self._waiting.extend((lane, *each, outcomes[lane]) for lane, each in stepping.items())
        self._arrive(starts)

    def _take_in(self, learn: bool) -> None:
        lane, seen, mask, outcome = self._waiting.popleft()
        self._ended = bool(outcome.terminated or outcome.truncated)
        self.last_step = (self._actions[lane], *outcome)
        following = None if self._ended or not self._ready else self._ready[lane]
        self._agent.enter_lane(lane)
        step = seen, mask, self._actions[lane], outcome, following and following[1]
        self._agent.observe_copy(*step, learn)

    def run(self, quota: Quota, report: Callable[[], None]) -> None:
        stepped = False
        try:
            while not quota.reached_by(self._agent):
                if self._waiting:
                    self._take_in(learn=True)
                elif not stepped and self._ready and self._left_as != self._fingerprint():
                    self._ready = []  # someone else has used the copies
                else:
                    stepped = True
                    self._step_all()
                if not self._waiting:
                    report()
        finally:
            self._left_as = None if stepped else self._left_as
        if stepped:
            self._left_as = self._fingerprint()

    def settle(self) -> None:
        while self._waiting:
            self._take_in(learn=False)
        self._agent.enter_lane(0)
