"""The recommended agent's bonuses: how much better than its record a pair might yet be.

Each is a share of a gap in value, so the units of reward do not matter. The constants were
chosen once, for all worlds; `benchmarks/tabular_steps.py` checks them on other seeds and tasks.
"""

import math

from dynaloop.core.compiled import inlined, larger
from dynaloop.tabular.layout import at
from dynaloop.tabular.model import steps_since_tried
from dynaloop.tabular.tables import Tables

DISCOVERY_MEMORY = 30  # new outcomes after the last new state, at which hope for more has halved
LUCKY_ENDING = 0.4  # the share of unseen outcomes that are hoped to end the episode well
RETRY_PERIOD = 25  # real steps for each known pair, after which a pair is worth another try
BLOCKED_URGENCY = 12  # an action that did nothing is cheap to try, and is where doors open
CLOSE_CALL = 4.0  # standard errors within which two actions are both still worth trying


@inlined
def planning_bonus(t: Tables, first: int, target: float) -> float:
    """For outcomes not yet seen, and for changes since the pair was last tried."""
    run, outcome = t.run[0], t.outcomes[first]
    # Near 0 in a deterministic world, where one try tells all.
    novelty = (run.novelties + 1) / (run.novelty_chances + 1)
    unseen = novelty / (t.pairs[at(t, outcome.row, outcome.action)].count + novelty)
    discovery = 1 / (1 + ((run.outcomes - run.outcomes_at_discovery) / DISCOVERY_MEMORY) ** 2)
    waited = steps_since_tried(t, outcome.row, outcome.action) / (RETRY_PERIOD * run.tried)
    changed = (1 - run.gamma) * waited**2
    if outcome.next_row == outcome.row and not outcome.sibling:
        changed *= BLOCKED_URGENCY
    bonus = min(unseen * discovery + changed, 1.0) * larger(run.top_value - target, 0.0)
    if run.has_terminated:
        bonus = larger(bonus, LUCKY_ENDING * unseen * (run.top_ending - target))
    return bonus


@inlined
def add_acting_bonus(t: Tables, row: int) -> None:
    """Spend real steps where noise could have swapped the best action for the second best."""
    for action in range(len(t.scores)):
        count = larger(t.pairs[at(t, row, action)].count, 1.0)
        t.scores[action] += CLOSE_CALL * t.run[0].noise / math.sqrt(count)
        if action == t.run[0].last_action and not t.pairs[at(t, row, action)].first:
            t.scores[action] *= 1 + 1e-9  # keep going the same way: it reaches new ground sooner
