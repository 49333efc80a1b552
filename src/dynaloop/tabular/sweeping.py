"""Prioritized sweeping: work backwards from the values that changed most."""

from dynaloop.core.compiled import inlined, signed, unsigned
from dynaloop.tabular.backups import back_up, expectations, state_value
from dynaloop.tabular.layout import at
from dynaloop.tabular.tables import Queue, Tables


@inlined
def _put(queue: Queue, place: int, item: int, priority: float) -> None:
    queue.items[place], queue.priorities[place], queue.places[item] = item, priority, place


@inlined
def _push(t: Tables, queue: Queue, item: int, priority: float) -> None:
    """Queue an item whose priority is over theta. It sits there once, at its highest priority."""
    run, place = t.run[0], signed(queue.places[item])
    if priority <= (queue.priorities[place] if place else run.theta):
        return
    if not place:
        run.queued += 1
        place = run.queued
    while place > 1 and queue.priorities[place >> 1] < priority:
        _put(queue, place, queue.items[place >> 1], queue.priorities[place >> 1])
        place >>= 1
    _put(queue, place, item, priority)


@inlined
def _pop(t: Tables, queue: Queue) -> int:
    run, top = t.run[0], queue.items[1]
    item, priority = queue.items[run.queued], queue.priorities[run.queued]
    run.queued -= 1
    place = signed(1)
    while 2 * place <= run.queued:
        child = 2 * place
        child += child < run.queued and queue.priorities[child + 1] > queue.priorities[child]
        if queue.priorities[child] <= priority:
            break
        _put(queue, place, queue.items[child], queue.priorities[child])
        place = child
    _put(queue, place, item, priority)
    queue.places[top] = 0
    return top


@inlined
def _link_new_outcomes(t: Tables, queue: Queue) -> None:
    """Enter each outcome that the model has gained as a predecessor of its next state."""
    run = t.run[0]
    for index in range(run.linked, run.outcomes):
        outcome = t.outcomes[index]
        if outcome.continues:
            queue.next_predecessor[index] = queue.first_predecessor[outcome.next_row]
            queue.first_predecessor[outcome.next_row] = index
    run.linked = run.outcomes


@inlined
def _queue_pair(t: Tables, queue: Queue, row: int, action: int) -> None:
    first = t.pairs[at(t, row, action)].first
    _push(t, queue, first, abs(expectations(t, first)[0] - t.q[at(t, row, action)]))


@inlined
def _sweep_pairs(t: Tables, queue: Queue, updates: int) -> None:
    """Sample backups, queued by pair, as in Sutton and Barto's section 8.4."""
    for _ in range(updates):
        if not t.run[0].queued:
            return
        first = _pop(t, queue)
        back_up(t, first)
        index = queue.first_predecessor[t.outcomes[first].row]
        while index:
            _queue_pair(t, queue, t.outcomes[index].row, t.outcomes[index].action)
            index = queue.next_predecessor[index]


@inlined
def queue_state(t: Tables, queue: Queue, row: int) -> None:
    _push(t, queue, row, abs(state_value(t, row) - queue.spread_values[row]))


@inlined
def _sweep_states(t: Tables, queue: Queue, updates: int) -> None:
    """Expected backups, queued by state (van Seijen and Sutton, 2013): right under noise.

    The last state's predecessors are all updated, even if that takes a few more than `updates`.
    """
    run = t.run[0]
    enough = run.imagined + updates
    while run.queued and run.imagined < enough:
        row = _pop(t, queue)
        queue.spread_values[row] = state_value(t, row)
        index = queue.first_predecessor[row]
        while index:
            outcome = t.outcomes[index]
            back_up(t, t.pairs[at(t, outcome.row, outcome.action)].first)
            queue_state(t, queue, outcome.row)
            index = queue.next_predecessor[index]


@inlined
def notice(t: Tables, queue: Queue, row: int, action: int) -> None:
    """Queue what a real step from this pair has put out of date."""
    if t.run[0].expected:
        queue_state(t, queue, unsigned(row))
    else:
        _queue_pair(t, queue, unsigned(row), action)


@inlined
def sweep(t: Tables, queue: Queue, updates: int) -> None:
    _link_new_outcomes(t, queue)
    if t.run[0].expected:
        _sweep_states(t, queue, updates)
    else:
        _sweep_pairs(t, queue, updates)
