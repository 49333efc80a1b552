"""The recommended agent's optimism bonuses: how much better than its record a pair might yet be.

Each is a share of a gap in value, so the units of reward do not matter. The constants were
chosen once, for all worlds; `benchmarks/tabular_steps.py` checks them on other seeds and tasks.

A loop collects its bonuses again and again, and terminating forfeits them. So a lasting bonus that
promises much more than the best terminal reward makes any loop beat the goal. Only the bonus for
new states, which fades quickly, may do so.
"""

import math

from dynaloop.core.compiled import inlined, larger
from dynaloop.tabular.layout import at
from dynaloop.tabular.model import steps_since_tried
from dynaloop.tabular.tables import Tables

OPTIMISM = 2.0  # times the best return that the rewards so far suggest
LASTING_OPTIMISM = 1.2  # times the best terminal reward; over 1, so even a near exit is questioned
LUCKY_OPTIMISM = 0.8  # times that reward too; under 1, as a slippery loop always stays uncertain
PAID_STEPS = 10  # steps' worth of the average cost, by which both of those may be larger
DISCOVERY_MEMORY = 30  # new outcomes after the last new state, at which the bonus for more halves
LUCKY_TERMINATION = 0.4  # the share of unseen outcomes that are assumed to end the episode well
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
    # What a loop pays for its steps, it can safely be promised.
    terminal, paid = run.top_terminal / OPTIMISM, PAID_STEPS * run.total_cost / max(run.real, 1)
    lasting = larger(LASTING_OPTIMISM * terminal + paid, OPTIMISM * run.best_step / (1 - run.gamma))
    gap = larger(min(lasting, run.top_value) - target, 0.0)
    bonus = min(unseen * discovery + changed, 1.0) * gap
    bonus = larger(bonus, unseen * discovery**4 * (run.top_value - target))
    if run.has_terminated:
        lucky = min(LUCKY_OPTIMISM * terminal + paid, run.top_terminal)
        bonus = larger(bonus, LUCKY_TERMINATION * unseen * (lucky - target))
    return bonus


@inlined
def add_acting_bonus(t: Tables, row: int) -> None:
    """Spend real steps where noise could have swapped the best action for the second best."""
    for action in range(len(t.scores)):
        count = larger(t.pairs[at(t, row, action)].count, 1.0)
        t.scores[action] += CLOSE_CALL * t.run[0].noise / math.sqrt(count)
        if action == t.run[0].last_action and not t.pairs[at(t, row, action)].first:
            t.scores[action] *= 1 + 1e-9  # keep going the same way: it reaches new ground sooner
