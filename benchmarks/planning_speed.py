"""The solver, tree search and sweeping on one core, beside QuantEcon, mctx and introrl."""

import sys

from side_by_side import best_rates, use_one_core

use_one_core()

import gymnasium as gym  # noqa: E402
import numpy as np  # noqa: E402
import scipy.sparse  # noqa: E402
from tabular_speed import introrl, ours  # noqa: E402

import dynaloop as dl  # noqa: E402

GAMMA, ACCURACY = 0.95, 1e-6


def solver(states):
    from quantecon.markov import DiscreteDP

    mdp = dl.known_model(gym.make("dynaloop/Garnet-v0", states=states, rewarded=1))
    pairs = np.arange(states * 4)
    columns = mdp.next_state.astype(np.int32), mdp.offsets.astype(np.int32)
    matrix = scipy.sparse.csr_matrix((mdp.probability, *columns), shape=(len(pairs), states))
    problem = DiscreteDP(mdp.reward[::3].copy(), matrix, GAMMA, pairs // 4, pairs % 4)
    truth, errors = problem.solve("modified_policy_iteration", epsilon=1e-11).v, {}

    def rival(name, values):
        def solve_once():
            errors[name] = np.abs(values() - truth).max()
            return 1

        return solve_once

    # QuantEcon's values are within epsilon / 2. Its value and policy iteration are far slower.
    methods = {"dynaloop": lambda: dl.solve(mdp, GAMMA, tolerance=ACCURACY).values} | {
        f"k = {k}": lambda k=k: problem.solve("mpi", epsilon=2 * ACCURACY, k=k).v
        for k in (5, 10, 20)
    }
    rates = best_rates({name: rival(name, values) for name, values in methods.items()}, rounds=3)
    own = rates.pop("dynaloop")
    best = max(rates, key=rates.get)
    print(
        f"Solving {states:,} states: {1 / own:.3f} s, error {errors['dynaloop']:.0e}; "
        f"{own / rates[best]:.1f} times as fast as QuantEcon's modified policy iteration at its "
        f"best, {best} ({1 / rates[best]:.3f} s, error {errors[best]:.0e})"
    )


def tree_search(simulations):
    """The same maze, start, discount and simulations; no rollouts, and every leaf is worth 0."""
    import jax
    import jax.numpy as jnp
    import mctx

    env = gym.make("dynaloop/DynaMaze-v0")
    mdp = dl.known_model(env)
    leads_to, pays, ends = (
        jnp.array(column.reshape(-1, 4)) for column in (mdp.next_state, mdp.reward, mdp.terminated)
    )

    def step(parameters, key, action, state):
        discount = GAMMA * (1.0 - ends[state, action])
        output = mctx.RecurrentFnOutput(
            reward=pays[state, action],
            discount=discount,
            prior_logits=jnp.zeros((1, 4)),
            value=jnp.zeros(1),
        )
        return output, leads_to[state, action]

    root = mctx.RootFnOutput(
        prior_logits=jnp.zeros((1, 4)), value=jnp.zeros(1), embedding=jnp.array(mdp.start_states)
    )
    search = jax.jit(
        lambda key: (
            mctx.muzero_policy((), key, root, step, simulations, dirichlet_fraction=0.0).action
        )
    )
    keys = list(jax.random.split(jax.random.key(0), max(10_000 // simulations, 3)))
    agent = dl.MCTS(
        env, given_model=mdp, gamma=GAMMA, simulations=simulations, search="uct", rollout_depth=0
    )
    start = int(mdp.start_states[0])
    rates = best_rates(
        {
            "dynaloop": lambda: simulations * len([agent.act(start) for _ in keys * 20]),
            "mctx": lambda: simulations * len([int(search(key)[0]) for key in keys]),
        }
    )
    print(
        f"MCTS, {simulations:,} simulations a move: {rates['dynaloop'] / 1e6:.1f}M a second; "
        f"{rates['dynaloop'] / rates['mctx']:.0f} times mctx ({rates['mctx'] / 1e3:.0f}k)"
    )


def sweeping():
    """Short runs, as introrl's are: once the values have settled, there is nothing to sweep."""
    textbook = {"model": "last", "alpha": 0.1, "gamma": GAMMA, "theta": 1e-4, "planning_steps": 50}

    def planning_updates():
        return sum(ours(dl.PrioritizedSweeping, 1500, **textbook) - 1500 for _ in range(100))

    rates = best_rates(
        {"dynaloop": planning_updates, "introrl": lambda: introrl("sweeping", 50, 30)}
    )
    print(
        f"Prioritized sweeping: {rates['dynaloop'] / 1e6:.1f}M updates/s; "
        f"{rates['dynaloop'] / rates['introrl']:.0f} times introrl ({rates['introrl'] / 1e3:.0f}k)"
    )


if __name__ == "__main__":
    parts = sys.argv[1:] or ["solver", "mcts", "sweeping"]
    if "solver" in parts:
        solver(100_000)
        solver(1_000_000)
    if "mcts" in parts:
        tree_search(50)
        tree_search(1000)
    if "sweeping" in parts:
        sweeping()
