"""The goal for a discrete log: what counts as reward, and how much evidence a change needs."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from dynaloop.core.errors import DynaloopError, unknown
from dynaloop.core.settings import Settings
from dynaloop.data.decisions import ENDED, JOINER, DecisionLayout, Decisions, Steps
from dynaloop.data.goal_file import GoalFile, quoted

MIN_VISITS = 15
MAX_PAIRS = 10_000_000
Amounts = Annotated[
    dict[str, Annotated[float, Field(ge=-1e30, le=1e30)]], Field(default_factory=dict)
]

TEMPLATE = """\
# What a better policy means for this log.
format = 1
gamma = {gamma}  # the worth of a reward one step later; 1 needs episodes that all end
min_visits = {visits}  # an action logged fewer times than this in a state keeps its logged share

# Each of these is added to a row's logged reward. A cost is a negative reward.
[action_reward]
# {action} = -1

[state_reward]
# {state} = -1

[reward_per_unit]  # times the number in a state column
# {column} = -0.01
"""


class DiscreteGoal(Settings):
    format: Literal[1] = 1
    gamma: Annotated[float, Field(ge=0, le=1)]
    min_visits: Annotated[int, Field(ge=1)] = MIN_VISITS
    action_reward: Amounts
    state_reward: Amounts
    reward_per_unit: Amounts

    def rewarded(self, log: Decisions, layout: DecisionLayout) -> Steps:
        """The log's steps, with the stated rewards added."""
        by_state = np.array([self.state_reward.get(label, 0.0) for label in log.states])
        for column, rate in self.reward_per_unit.items():
            place = list(layout.state).index(column)
            by_state += [rate * _amount(label.split(JOINER)[place], column) for label in log.states]
        by_action = np.array([self.action_reward.get(label, 0.0) for label in log.actions])
        steps = log.steps
        return steps._replace(reward=steps.reward + by_state[steps.state] + by_action[steps.action])


def _amount(label: str, column: str) -> float:
    try:
        if np.isfinite(amount := float(label)):
            return amount
    except ValueError:
        pass
    raise DynaloopError(
        f"reward_per_unit needs numbers, but the column {column!r} holds {label!r}. Use "
        "state_reward."
    )


def all_end(steps: Steps) -> bool:
    return bool((steps.next_state[steps.lasts] == ENDED).all())


def goal_template(log: Decisions, layout: DecisionLayout) -> str:
    labels = {"action": log.actions[-1], "state": log.states[-1], "column": layout.state[0]}
    return TEMPLATE.format(
        gamma=1 if all_end(log.steps) else 0.99,
        visits=MIN_VISITS,
        **{role: quoted(label) for role, label in labels.items()},
    )


def read_goal(file: GoalFile, log: Decisions, layout: DecisionLayout) -> DiscreteGoal:
    goal = file.checked(DiscreteGoal, json.loads(json.dumps(file.values, default=str)))
    known = {
        "action_reward": log.actions,
        "state_reward": log.states,
        "reward_per_unit": list(layout.state),
    }
    for table, labels in known.items():
        for label in sorted(set(getattr(goal, table)) - set(labels))[:1]:
            raise file.error((table, label), unknown("name", label, labels[:50]))
    if goal.gamma == 1 and not all_end(log.steps):
        raise file.error(
            ("gamma",), "Some episodes were cut before their end. Give a gamma under 1."
        )
    if not goal.rewarded(log, layout).reward.any():
        raise file.error(
            ("action_reward",),
            "Every reward is zero. State rewards or costs here, or fit with --reward.",
        )
    return goal


def stored_log(stored: Mapping[str, Any]) -> Decisions:
    """The log that a discrete model.json holds."""
    types = {name: float if name == "reward" else np.int64 for name in Steps._fields}
    steps = Steps(**{name: np.array(stored["steps"][name], kind) for name, kind in types.items()})
    return Decisions(steps, stored["states"], stored["actions"], stored["source"])
