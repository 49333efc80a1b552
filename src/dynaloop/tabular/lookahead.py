"""Planning at decision time: RTDP, Monte Carlo tree search with UCT, and plain rollouts."""

import math
from typing import NamedTuple

import numpy as np

from dynaloop.core.compiled import Record, inlined, larger, random_bits, signed, unsigned
from dynaloop.tabular.backups import back_up, move_towards, state_value
from dynaloop.tabular.layout import at, by_action
from dynaloop.tabular.model import sample_outcome
from dynaloop.tabular.policy import best_action
from dynaloop.tabular.tables import BELLMAN_UCT, ROLLOUTS, Tables

NODE = np.dtype(
    [
        ("row", "u4"),
        ("parent", "u4"),
        ("sibling", "u4"),  # another child of the same parent and action
        ("action", "u4"),  # the parent's action, which led here
        ("reward", "f8"),  # on the way here, in the current simulation
        ("visits", "f8"),
        ("value", "f8"),
    ],
    align=True,
)
EDGE = np.dtype([("visits", "f8"), ("value", "f8"), ("child", "u4")], align=True)


class Tree(NamedTuple):
    """Node 0 is the root. Each simulation adds at most one node."""

    nodes: np.ndarray
    edges: np.ndarray  # nodes by actions


def empty_tree(simulations: int, n_actions: int) -> Tree:
    return Tree(np.zeros(simulations + 1, NODE), np.zeros((simulations + 1, n_actions), EDGE))


@inlined
def _greedy_action(t: Tables, row: int) -> int:
    q, blocked = by_action(t, t.q, row)
    return best_action(q, blocked, random_bits(t.run[0]))


@inlined
def real_time_dynamic_programming(t: Tables, row: int) -> None:
    """Update every action of this state, and of `rollout_depth` more along a greedy trial (8.7)."""
    run = t.run[0]
    for _ in range(run.rollout_depth + 1):
        for action in range(len(t.scores)):
            if t.pairs[at(t, row, action)].first:
                back_up(t, t.pairs[at(t, row, action)].first)
        first = t.pairs[at(t, row, _greedy_action(t, row))].first
        if not first:
            return
        outcome = t.outcomes[sample_outcome(t, first)]
        if not outcome.continues:
            return
        row = signed(outcome.next_row)


@inlined
def _roll_out(t: Tables, row: int) -> float:
    """The return of the greedy policy in the model. Q stands in for what lies beyond."""
    run, total, discount = t.run[0], 0.0, 1.0
    for _ in range(run.rollout_depth):
        action = _greedy_action(t, row)
        if not t.pairs[at(t, row, action)].first:
            return total + discount * t.q[at(t, row, action)]
        outcome = t.outcomes[sample_outcome(t, t.pairs[at(t, row, action)].first)]
        run.imagined += 1
        total += discount * outcome.reward
        if not outcome.continues:
            return total
        discount *= run.gamma
        row = signed(outcome.next_row)
    return total + discount * state_value(t, row)


@inlined
def _add_node(tree: Tree, index: int, row: int) -> None:
    tree.nodes[index].row, tree.nodes[index].visits = row, 0
    for edge in tree.edges[index]:
        edge.visits, edge.value, edge.child = 0, 0, 0


@inlined
def _select(t: Tables, tree: Tree, node: int, spread: float) -> int:
    """UCB1, scaled by the spread of returns so far. Plain rollouts take the actions in turn."""
    run = t.run[0]
    width = run.exploration * spread * math.sqrt(math.log(tree.nodes[node].visits + 1))
    for action, edge in enumerate(tree.edges[node]):
        if not edge.visits:
            t.scores[action] = np.inf
        elif run.decision != ROLLOUTS and spread > 0:
            t.scores[action] = edge.value + width / math.sqrt(edge.visits)
        else:
            t.scores[action] = -edge.visits
    _, blocked = by_action(t, t.q, signed(tree.nodes[node].row))
    return best_action(t.scores, blocked, random_bits(run))


@inlined
def _child(tree: Tree, edge: Record, row: int) -> int:
    child = edge.child
    while child and tree.nodes[child].row != row:
        child = tree.nodes[child].sibling
    return child


@inlined
def _descend(t: Tables, tree: Tree, spare: int, spread: float) -> tuple[int, int, float]:
    """Follow the tree to a leaf. Returns the last node, its action and the return from there."""
    run, node = t.run[0], signed(0)
    while True:
        row, action = tree.nodes[node].row, _select(t, tree, node, spread)
        if not t.pairs[at(t, row, action)].first:
            return node, action, t.q[at(t, row, action)]
        outcome = t.outcomes[sample_outcome(t, t.pairs[at(t, row, action)].first)]
        run.imagined += 1
        if not outcome.continues:
            return node, action, outcome.reward
        edge = tree.edges[node, action]
        child = _child(tree, edge, outcome.next_row)
        if not child:
            beyond = _roll_out(t, signed(outcome.next_row))
            if run.decision != ROLLOUTS:
                _add_node(tree, spare, outcome.next_row)
                leaf = tree.nodes[spare]
                leaf.parent, leaf.action, leaf.sibling, edge.child = node, action, edge.child, spare
                leaf.value = beyond
            return node, action, outcome.reward + run.gamma * beyond
        node = signed(child)
        tree.nodes[node].reward = outcome.reward


@inlined
def _bellman_backup(t: Tables, tree: Tree, node: int, action: int) -> None:
    """Expected over outcomes, and best over actions (Keller and Helmert, 2013).

    A mean of returns counts the search's own exploratory mistakes against an action.
    """
    row, edge = tree.nodes[node].row, tree.edges[node, action]
    pair = t.pairs[at(t, row, action)]
    index, edge.value = pair.first, 0.0 if pair.first else t.q[at(t, row, action)]
    while index:
        outcome, beyond = t.outcomes[index], 0.0
        if outcome.continues:
            child = _child(tree, edge, outcome.next_row)
            beyond = tree.nodes[child].value if child else state_value(t, outcome.next_row)
        edge.value += outcome.count / pair.count * (outcome.reward + t.run[0].gamma * beyond)
        index = outcome.sibling
    best, (q, blocked) = -np.inf, by_action(t, t.q, row)
    for other, option in enumerate(tree.edges[node]):
        if not blocked[other]:
            best = larger(best, option.value if option.visits else q[other])
    tree.nodes[node].value = best


@inlined
def search(t: Tables, tree: Tree, row: int) -> None:
    """Simulate from `row`, and leave each action's value in `t.scores` (8.10, 8.11)."""
    run, lowest, highest = t.run[0], np.inf, -np.inf
    _add_node(tree, signed(0), unsigned(row))
    for simulation in range(run.simulations):
        node, action, value = _descend(t, tree, simulation + 1, max(highest - lowest, 0.0))
        while True:
            edge = tree.edges[node, action]
            tree.nodes[node].visits += 1
            edge.visits += 1
            if run.decision == BELLMAN_UCT:
                _bellman_backup(t, tree, node, action)
            else:
                edge.value += (value - edge.value) / edge.visits
            lowest, highest = min(lowest, value), max(highest, value)
            if not node:
                break
            value = tree.nodes[node].reward + run.gamma * value
            node, action = signed(tree.nodes[node].parent), signed(tree.nodes[node].action)
    for action, edge in enumerate(tree.edges[0]):
        t.scores[action] = edge.value if edge.visits else -np.inf


@inlined
def keep_search_result(t: Tables, row: int) -> None:
    """Without this, a stale Q can draw every search to an action that is then never taken."""
    for action in range(len(t.scores)):
        if t.scores[action] > -np.inf:  # an untried action's is its Q, so that needs no claim
            move_towards(t, row, action, t.scores[action], 1.0, (True, 0.0, 0.0))
