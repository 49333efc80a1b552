"""Planning at decision time: RTDP, Monte Carlo tree search with UCT, and plain rollouts."""

import math
from typing import NamedTuple

import numpy as np

from dynaloop.core.compiled import inlined, random_bits, signed, unsigned
from dynaloop.tabular.backups import back_up, state_value
from dynaloop.tabular.model import sample_outcome
from dynaloop.tabular.policy import best_action, epsilon_greedy
from dynaloop.tabular.tables import UCT, Tables

NODE = np.dtype(
    [
        ("row", "u4"),
        ("parent", "u4"),
        ("sibling", "u4"),  # another child of the same parent and action
        ("action", "u4"),  # the parent's action, which led here
        ("reward", "f8"),  # on the way here, in the current simulation
        ("visits", "f8"),
    ],
    align=True,
)
EDGE = np.dtype([("visits", "f8"), ("total_return", "f8"), ("child", "u4")], align=True)


class Tree(NamedTuple):
    """Node 0 is the root. Each simulation adds at most one node."""

    nodes: np.ndarray
    edges: np.ndarray  # nodes by actions


def empty_tree(simulations: int, n_actions: int) -> Tree:
    return Tree(np.zeros(simulations + 1, NODE), np.zeros((simulations + 1, n_actions), EDGE))


@inlined
def real_time_dynamic_programming(t: Tables, row: int) -> None:
    """Update every action of this state, and of `rollout_depth` more along a greedy trial (8.7)."""
    run = t.run[0]
    for _ in range(run.rollout_depth + 1):
        for action in range(t.q.shape[1]):
            if t.pairs[row, action].first:
                back_up(t, t.pairs[row, action].first)
        first = t.pairs[row, best_action(t.q[row], t.blocked[row], random_bits(run))].first
        if not first:
            return
        outcome = t.outcomes[sample_outcome(t, first)]
        if not outcome.continues:
            return
        row = signed(outcome.next_row)


@inlined
def _roll_out(t: Tables, row: int) -> float:
    """The return of the agent's own policy in the model. Q stands in for what lies beyond."""
    run, total, discount = t.run[0], 0.0, 1.0
    for _ in range(run.rollout_depth):
        action = epsilon_greedy(t, row, t.q[row])
        if not t.pairs[row, action].first:
            return total + discount * t.q[row, action]
        outcome = t.outcomes[sample_outcome(t, t.pairs[row, action].first)]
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
        edge.visits, edge.total_return, edge.child = 0, 0, 0


@inlined
def _select(t: Tables, tree: Tree, node: int, spread: float) -> int:
    """UCB1, scaled by the spread of returns so far. Plain rollouts take the actions in turn."""
    run = t.run[0]
    width = run.exploration * spread * math.sqrt(math.log(tree.nodes[node].visits + 1))
    for action, edge in enumerate(tree.edges[node]):
        if not edge.visits:
            t.scores[action] = np.inf
        elif run.decision == UCT and spread > 0:
            t.scores[action] = edge.total_return / edge.visits + width / math.sqrt(edge.visits)
        else:
            t.scores[action] = -edge.visits
    return best_action(t.scores, t.blocked[tree.nodes[node].row], random_bits(run))


@inlined
def _descend(t: Tables, tree: Tree, spare: int, spread: float) -> tuple[int, int, float]:
    """Follow the tree to a leaf. Returns the last node, its action and the return from there."""
    run, node = t.run[0], signed(0)
    while True:
        row, action = tree.nodes[node].row, _select(t, tree, node, spread)
        if not t.pairs[row, action].first:
            return node, action, t.q[row, action]
        outcome = t.outcomes[sample_outcome(t, t.pairs[row, action].first)]
        run.imagined += 1
        if not outcome.continues:
            return node, action, outcome.reward
        edge = tree.edges[node, action]
        child = edge.child
        while child and tree.nodes[child].row != outcome.next_row:
            child = tree.nodes[child].sibling
        if not child:
            if run.decision == UCT:
                _add_node(tree, spare, outcome.next_row)
                leaf = tree.nodes[spare]
                leaf.parent, leaf.action, leaf.sibling, edge.child = node, action, edge.child, spare
            beyond = _roll_out(t, signed(outcome.next_row))
            return node, action, outcome.reward + run.gamma * beyond
        node = signed(child)
        tree.nodes[node].reward = outcome.reward


@inlined
def search(t: Tables, tree: Tree, row: int) -> None:
    """Simulate from `row`, and leave each action's mean return in `t.scores` (8.10, 8.11)."""
    run, lowest, highest = t.run[0], np.inf, -np.inf
    _add_node(tree, signed(0), unsigned(row))
    for simulation in range(run.simulations):
        node, action, value = _descend(t, tree, simulation + 1, max(highest - lowest, 0.0))
        while True:
            tree.nodes[node].visits += 1
            tree.edges[node, action].visits += 1
            tree.edges[node, action].total_return += value
            lowest, highest = min(lowest, value), max(highest, value)
            if not node:
                break
            value = tree.nodes[node].reward + run.gamma * value
            node, action = signed(tree.nodes[node].parent), signed(tree.nodes[node].action)
    for action, edge in enumerate(tree.edges[0]):
        t.scores[action] = edge.total_return / edge.visits if edge.visits else -np.inf
