"""Total reward, against trying every policy in exact arithmetic."""

from fractions import Fraction
from itertools import product

import gymnasium as gym
import numpy as np
import pytest

import dynaloop as dl
from dynaloop.tabular.solving.solver import action_values
from dynaloop.tabular.solving.undiscounted import policy_iteration

NEARLY_ONE = 1 - Fraction(1, 2**200)
COLUMNS = ("state", "action", "next_state", "probability", "reward", "terminated")


def as_mdp(rows, **others):
    columns = dict(zip(COLUMNS, zip(*rows, strict=True), strict=True))
    columns |= {name: np.array(columns[name], float) for name in ("probability", "reward")}
    states = max(*columns["state"], *columns["next_state"]) + 1
    return dl.MDP.from_outcomes(states, max(columns["action"]) + 1, **columns, **others)


def earned(rows, policy):
    """The discounted values for a discount so near 1 that they are the limit, or huge."""
    n = len(policy)
    system = [[Fraction(i == j) for j in range(n + 1)] for i in range(n)]
    for state, action, following, chance, reward, ends in rows:
        if action == policy[state]:
            system[state][n] += chance * reward
            system[state][following] -= 0 if ends else NEARLY_ONE * chance
    for i, j in product(range(n), repeat=2):
        if i != j and system[j][i]:
            factor = system[j][i] / system[i][i]
            system[j] = [a - factor * b for a, b in zip(system[j], system[i], strict=True)]
    values = np.array([float(system[i][n] / system[i][i]) for i in range(n)])
    return np.where(abs(values) > 1e30, np.copysign(np.inf, values), values)


def random_world(seed):
    """Free loops, loops that pay and charge, traps, masks, dead ends and tiny chances."""
    rng = np.random.default_rng(seed)
    states, rows = int(rng.integers(2, 5)), []
    step_rewards = [[0], [0, 0, -1], [0, 0, 0, -2, -1, 1], [0]][seed % 4]
    heights = rng.integers(-9, 10, states) * (seed % 4 == 3)  # every loop then sums to 0
    splits = [Fraction(1, 2), Fraction(1, 3), Fraction(1, 10 ** int(rng.integers(1, 13)))]
    for state, action in product(range(states), range(3)):
        if (state or action) and rng.random() < 0.3:
            continue
        split = splits[rng.integers(3)]
        for chance in [1] if rng.random() < 0.6 else [split, 1 - split]:
            following, ends = int(rng.integers(states)), bool(rng.random() < 0.2)
            reward = int(rng.integers(-3, 4) if ends else rng.choice(step_rewards))
            climb = Fraction(int(heights[following] - heights[state]), 8)
            rows.append((state, action, following, chance, reward + climb, ends))
    return rows


def check_against_every_policy(seed):
    rows = random_world(seed)
    mdp = as_mdp(rows)
    policies = list(product(*(np.flatnonzero(row).tolist() or [0] for row in mdp.available)))
    values = np.array([earned(rows, policy) for policy in policies])
    best = values.max(axis=0)
    if (best == np.inf).any() or best[0] == -np.inf:
        with pytest.raises(dl.DynaloopError, match="no bound"):
            dl.solve(mdp, 1)
        return False
    near_best = pytest.approx(best, abs=1e-9, rel=1e-12)
    solution = dl.solve(mdp, 1)
    assert solution.values == near_best, seed
    assert values[policies.index(tuple(solution.policy))] == near_best, seed
    assert dl.policy_values(mdp, solution.policy, 1) == near_best, seed
    # Sweeps usually guess the policy, so also start from the worst one.
    worst = policies[np.nan_to_num(values, neginf=-1e30).sum(axis=1).argmin()]
    assert policy_iteration(mdp, 1.0, np.array(worst))[0] == near_best, seed
    return True


def test_a_thousand_random_worlds_agree_with_trying_every_policy():
    assert sum(map(check_against_every_policy, range(1000))) > 800


@pytest.mark.parametrize("chance", [1e-2, 1e-3, 1e-10, 1e-15, 1e-20])
@pytest.mark.parametrize("length", [1, 2, 7])
def test_waiting_for_a_tiny_chance_beats_a_smaller_sure_prize(chance, length):
    rows = [(0, 1, 0, chance, 1, True), (0, 1, 1 % length, 1 - chance, 0, False)]
    rows += [(state, 1, (state + 1) % length, 1, 0, False) for state in range(1, length)]
    rows += [(state, 0, 0, 1, 0.999, True) for state in range(length)]
    solution = dl.solve(as_mdp(rows), 1)
    assert solution.values == pytest.approx(1, abs=1e-9)
    assert solution.policy.all()


@pytest.mark.parametrize("length", [30, 200])
def test_a_walk_against_the_drift_takes_as_long_as_the_formula_says(length):
    rows = [(s, 0, max(s - 1, 0), 0.75, -1, False) for s in range(length)]
    rows += [(s, 0, (s + 1) % length, 0.25, -1, s == length - 1) for s in range(length)]
    steps = sum(2 * (3 ** (s + 1) - 1) for s in range(length))
    assert dl.policy_values(as_mdp(rows), [0] * length, 1)[0] == pytest.approx(-steps, rel=1e-12)


@pytest.mark.parametrize(("slippery", "value"), [(False, 1), (True, 14 / 17)])
def test_the_policy_crosses_the_lake(slippery, value):
    mdp = dl.known_model(gym.make("FrozenLake-v1", is_slippery=slippery))
    solution = dl.solve(mdp, 1)
    assert solution.values[0] == pytest.approx(value, abs=1e-12)
    assert dl.policy_values(mdp, solution.policy, 1, horizon=5000)[0] == pytest.approx(value)


def test_any_policy_leaves_a_large_slippery_maze_in_the_end():
    mdp = dl.known_model(gym.make("dynaloop/DynaMaze-v0", scale=6, slip=0.2))
    wander = np.tile([0.01, 0.01, 0.49, 0.49], (mdp.n_states, 1))  # away from the goal
    assert mdp.start_value(dl.policy_values(mdp, wander, 1)) == pytest.approx(1, abs=1e-12)
    assert mdp.start_value(dl.solve(mdp, 1).values) == pytest.approx(1, abs=1e-12)


def test_a_large_tangled_world_that_seldom_ends():
    mdp = dl.known_model(gym.make("dynaloop/BranchingTask-v0", states=5000, termination=1e-9))
    values = dl.solve(mdp, 1).values
    assert action_values(mdp, values, 1).max(axis=1) == pytest.approx(values, rel=1e-14)
    lasts = mdp._replace(reward=np.ones(len(mdp.reward)))
    assert dl.policy_values(lasts, [0] * 5000, 1) == pytest.approx(1e9, rel=1e-12)


def test_rewards_that_cancel_in_a_loop_that_seldom_visits_one_state():
    assert check_against_every_policy(10759)


def test_a_trap_that_can_be_avoided_is_worth_minus_infinity():
    rows = [(0, 0, 1, 1, 5, False), (0, 1, 1, 1, -2, True), (1, 0, 1, 1, -1, False)]
    solution = dl.solve(as_mdp(rows), 1)
    assert solution.values.tolist() == [-2, -np.inf]
    assert action_values(as_mdp(rows), solution.values, 1)[0].tolist() == [-np.inf, -2]
    with pytest.raises(dl.DynaloopError, match=r"state 0 has no bound.*losing"):
        dl.policy_values(as_mdp(rows), [0, 0], 1)


def test_a_discount_too_near_one_for_sweeps():
    gamma = 1 - 2.0**-40
    mdp = as_mdp([(0, 0, 0, 1, 1, False), (0, 1, 0, 1, 5, True)])
    assert dl.solve(mdp, gamma).values[0] == pytest.approx(2.0**40, rel=1e-12)
