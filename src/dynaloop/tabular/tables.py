"""Everything a tabular agent knows, as arrays that compiled code can work on.

A state gets the next free *row* when it is first seen, so memory follows the visited states.
Row 0 and outcome 0 mean "none"; row 0's value stays 0, and is the value after termination.
"""

from typing import Any, NamedTuple

import numpy as np

from dynaloop.core.compiled import inlined

# Choices are integers, because Numba cannot cache a kernel that is passed a function.
COUNTS, LAST, REPLAY, GIVEN = range(4)
UNIFORM, CYCLE, TRAJECTORY, SWEEPING = range(4)
GREEDY, RTDP, ROLLOUTS, UCT, BELLMAN_UCT = range(5)

Transition = tuple[int, int, float, int, bool]  # row, action, reward, next row, terminated


def _record(**fields: str) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


PARAMETERS = {
    "gamma": "f8",
    "alpha": "f8",  # 0 asks for a step size that falls with the pair's count
    "epsilon": "f8",
    "planning_kappa": "f8",
    "acting_kappa": "f8",
    "exploration": "f8",
    "planning_steps": "i8",
    "simulations": "i8",
    "rollout_depth": "i8",
    "model": "u1",
    "search_control": "u1",
    "decision": "u1",
    "expected": "?",  # planning averages over outcomes instead of drawing one
    "optimistic": "?",
    "undiscounted": "?",  # gamma is then moved by `scales`
    "scales_kappa": "?",  # and so is kappa
    "direct": "?",  # real steps update Q directly, not by way of the model
}
COUNTERS = {
    "random": "u8",
    "real": "i8",
    "imagined": "i8",
    "states": "i8",
    "outcomes": "i8",
    "tried": "i8",
    "episodes": "i8",
    "episode_length": "i8",
    "episode_return": "f8",
    "start_row": "i8",
    "trajectory_row": "i8",
    "cycle": "i8",
    "queued": "i8",
    "linked": "i8",
    "traced": "i8",
    "novelties": "f8",  # times that a tried pair gave a new outcome
    "novelty_chances": "f8",  # times that one could have, each weighed by 1 / (count + 1)
    "theta": "f8",  # these two are settings, except in the optimistic agent, which moves them
    "initial_value": "f8",
    "best_terminal": "f8",  # this and the next ten set the size of bonuses
    "best_step": "f8",
    "total_cost": "f8",
    "top_value": "f8",
    "top_terminal": "f8",
    "noise": "f8",
    "repeats": "i8",
    "last_action": "i8",
    "states_at_discovery": "i8",
    "outcomes_at_discovery": "i8",
    "has_terminated": "?",
    "step_is_over": "?",  # so the next act or observe starts a new trace
    "masked": "?",
    "branches": "?",  # some pair has more than one outcome
}
LOOP_COUNTERS = {  # kept only when undiscounted
    "marked_row": "i8",
    "has_loop": "?",
    "has_free_step": "?",  # one that neither costs nor terminates
    "has_cost": "?",
}
RUN = _record(slots="i8", **PARAMETERS, **COUNTERS, **LOOP_COUNTERS)

PAIR = _record(count="f8", tried_at="u4", first="u4")  # tried_at wraps round after 2**32 steps
BLOCK = _record(first="u4", length="u4")
FIRST_BLOCK = 2  # slots: one for a tried action, and one for the rest
OUTCOME = _record(
    reward="f8",
    count="f8",
    next_row="u4",
    row="u4",
    sibling="u4",  # the pair's next outcome
    action="u2",
    continues="u1",
    recent="u1",  # how much of the count is suspected to follow a change in the world
)
EPISODE = _record(end_step="i8", length="i8", total_reward="f8")
UPDATE = _record(
    imagined="?",
    row="i8",
    action="i8",
    reward="f8",
    bonus="f8",
    target="f8",
    step_size="f8",
    before="f8",
    after="f8",
)


class Tables(NamedTuple):
    """Kernels reach the tables of "rows by actions" through `layout`, as they may be sparse."""

    run: np.ndarray  # one RUN
    q: np.ndarray  # rows by actions
    values: np.ndarray  # each row's largest allowed Q; read it through `state_value`
    blocked: np.ndarray  # rows by actions, from the latest action mask
    visits: np.ndarray  # real steps taken from each row
    pairs: np.ndarray  # rows by actions of PAIR
    evidence: np.ndarray  # rows by actions: log odds that the pair's behaviour has changed
    outcomes: np.ndarray  # OUTCOME, in the order first seen
    tried: np.ndarray  # the first outcome of each pair that the model can be asked about
    episodes: np.ndarray  # EPISODE
    trace: np.ndarray  # UPDATE, for those of the latest real step; empty unless watched
    scores: np.ndarray  # scratch, one for each action
    # The rest are None unless the tables are sparse.
    blocks: Any = None  # each row's BLOCK of slots
    owners: Any = None  # each slot's action plus 1, or 0
    mask_bits: Any = None  # rows by bytes: a bit for each blocked action
    row_values: Any = None  # scratch by action: for row 0, and for any other
    row_blocked: Any = None  # likewise


class Queue(NamedTuple):
    """What prioritized sweeping adds: a max-heap counted from 1, and lists of predecessors."""

    items: np.ndarray
    priorities: np.ndarray
    places: np.ndarray  # each item's place in the heap, or 0
    first_predecessor: np.ndarray  # for each row, an outcome that leads to it
    next_predecessor: np.ndarray  # for each outcome, another that leads to the same row
    spread_values: np.ndarray  # each row's value when its predecessors last heard of it


def empty_tables(n_actions: int, sparse: bool) -> Tables:
    """With enough room that a small world never has to grow them."""
    width = 1 if sparse else n_actions
    rows, outcomes, run = 1 + 1024 // width, 1024, np.zeros(1, RUN)
    run["states"] = run["outcomes"] = run["linked"] = 1
    t = Tables(
        run=run,
        q=np.zeros((rows, width)),
        values=np.zeros(rows),
        blocked=np.zeros((rows, width), np.bool_),
        visits=np.zeros(rows, np.uint32),
        pairs=np.zeros((rows, width), PAIR),
        evidence=np.zeros((rows, width), np.float32),
        outcomes=np.zeros(outcomes, OUTCOME),
        tried=np.zeros(outcomes, np.uint32),
        episodes=np.zeros(512, EPISODE),
        trace=np.zeros(0, UPDATE),
        scores=np.zeros(n_actions),
    )
    if not sparse:
        return t
    blocks = np.zeros(rows, BLOCK)
    run["slots"] = blocks["length"][0] = FIRST_BLOCK
    return t._replace(
        blocks=blocks,
        owners=np.zeros(rows, np.uint16),
        mask_bits=np.zeros((rows, -(-n_actions // 8)), np.uint8),
        row_values=np.zeros((2, n_actions)),
        row_blocked=np.zeros((2, n_actions), np.bool_),
    )


def queue_length(t: Tables) -> int:
    """An item is a row or an outcome, depending on the kind of backup."""
    return max(len(t.values), len(t.outcomes))


def empty_queue(t: Tables) -> Queue:
    dtypes = ("u4", "f8", "u4", "u4", "u4", "f8")
    return Queue(*(np.zeros(queue_length(t), dtype) for dtype in dtypes))


def sized_by(t: Tables) -> dict[str, tuple[str, ...]]:
    """For each counter, the tables whose used length it bounds."""
    of_states, of_pairs = ("values", "visits"), ("q", "blocked", "pairs", "evidence")
    others = {"outcomes": ("outcomes", "tried"), "episodes": ("episodes",)}
    if t.blocks is None:
        return {"states": of_states + of_pairs, **others}
    return {"states": (*of_states, "blocks", "mask_bits"), "slots": (*of_pairs, "owners"), **others}


def grown(array: np.ndarray, length: int) -> np.ndarray:
    """A copy that is `length` long. The system backs its zeros with memory only once written."""
    if length <= len(array):
        return array
    larger, used = np.zeros((length, *array.shape[1:]), array.dtype), array.view(np.uint8)
    if used.any():
        larger[: len(array)].view(np.uint8)[:] = used  # as bytes: records copy slowly, by field
    return larger


@inlined
def has_room(t: Tables) -> bool:
    """Whether one more real step is sure to fit."""
    run = t.run[0]
    return (
        run.states + 2 <= len(t.values)
        and run.outcomes + len(t.scores) <= len(t.outcomes)
        and (t.blocks is None or run.slots + 2 * (len(t.scores) + FIRST_BLOCK) <= len(t.q))
        and run.episodes < len(t.episodes)
    )
