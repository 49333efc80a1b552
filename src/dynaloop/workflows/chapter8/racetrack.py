"""Real-time dynamic programming against value iteration on a racetrack (example 8.6).

Both are handed the true model. An update is one state's, over all of its actions.
"""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import count
from typing import Any, cast

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from dynaloop.core.mdp import MDP
from dynaloop.core.protocols import Progress
from dynaloop.core.settings import Seed, Settings
from dynaloop.evaluation.intervals import estimate
from dynaloop.runs.checkpoints import run_jobs_once
from dynaloop.runs.result import Result
from dynaloop.tabular.agents import RTDP
from dynaloop.tabular.solving import bellman
from dynaloop.tabular.solving.solver import Solution, policy_values, solve
from dynaloop.worlds.maze_text import maze_text
from dynaloop.worlds.naming import make_env
from dynaloop.worlds.racetrack import Racetrack

EPISODES_BETWEEN_CHECKS = 250
VALUE_TOLERANCE = 1e-4


class Recipe(Settings):
    env_args: dict[str, Any] = Field(default_factory=dict)
    seeds: int = Field(25, ge=1, le=10_000)
    seed: Seed = 0
    within: float = Field(0.02, ge=0, le=10)
    steps: int = Field(20_000_000, ge=1, lt=2**62)
    threads: int | None = Field(None, ge=1, le=1024)


def _reachable_part(mdp: MDP) -> tuple[np.ndarray, MDP]:
    """The states that some policy can reach, and the MDP of those alone."""
    state, action = np.divmod(mdp.pairs(), mdp.n_actions)
    goes_on = ~mdp.terminated
    edges = (mdp.probability[goes_on], (state[goes_on], mdp.next_state[goes_on]))
    graph = csr_array(edges, shape=(mdp.n_states, mdp.n_states))
    reached = np.isfinite(dijkstra(graph, indices=mdp.start_states, min_only=True))
    number, kept = np.maximum(reached.cumsum() - 1, 0), reached[state]
    return np.flatnonzero(reached), MDP.from_outcomes(
        reached.sum(),
        mdp.n_actions,
        state=number[state[kept]],
        action=action[kept],
        next_state=number[mdp.next_state[kept]],
        probability=mdp.probability[kept],
        reward=mdp.reward[kept],
        terminated=mdp.terminated[kept],
        start=np.bincount(number[mdp.start_states], mdp.start_probability, reached.sum()),
    )


def _value_iteration(mdp: MDP) -> Iterator[Solution]:
    """The result of each sweep in place, until no value moves by `VALUE_TOLERANCE`."""
    (pairs, greedy), values = bellman.prepare(mdp), np.zeros(mdp.n_states)
    for sweeps in count(1):
        fall, rise, _ = bellman.improve(pairs, greedy, 1.0, np.inf, values, values)
        yield Solution(values.copy(), greedy.policy.copy(), sweeps)
        if max(fall, rise) <= VALUE_TOLERANCE:
            return


def check(recipe: Recipe) -> Racetrack:
    """The track, if `env_args` make one."""
    return cast(Racetrack, make_env("dynaloop/Racetrack-v0", recipe.env_args).unwrapped)


def run(recipe: Recipe, progress: Progress) -> Result:
    track = check(recipe)
    states, mdp = _reachable_part(track.mdp)
    fewest = -mdp.start_value(solve(mdp, 1).values)

    def steps_to_finish(policy: np.ndarray) -> float:
        # The horizon keeps a policy that never finishes finite, and is too long to flatter it.
        return -mdp.start_value(policy_values(mdp, policy, 1, horizon=int(6 * fewest) + 10))

    def near_optimal(policy: np.ndarray) -> bool:
        return steps_to_finish(policy) <= (1 + recipe.within) * fewest

    def race(index: int, report: Progress) -> tuple[np.ndarray, int, float]:
        world = Racetrack(**recipe.env_args)
        greedy: dict[str, Any] = {"gamma": 1, "epsilon": 0, "rollout_depth": 0}
        agent = RTDP(world, seed=recipe.seed + index, given_model=world.mdp, **greedy)
        while (left := recipe.steps - agent.budget.real) > 0:
            agent.learn(left, episodes=EPISODES_BETWEEN_CHECKS, progress=lambda *_: report(0, 1))
            if near_optimal(agent.greedy_policy()[states]):
                break
        policy = agent.greedy_policy()[states]
        return agent.visit_counts[states], len(agent.episodes.lengths), steps_to_finish(policy)

    visits, episodes, lengths = zip(
        *run_jobs_once(race, range(recipe.seeds), progress, recipe.threads), strict=True
    )
    *sweeps, converged = _value_iteration(mdp)
    early = next((solution for solution in sweeps if near_optimal(solution.policy)), converged)
    by_cell = np.zeros(track.grid.shape)
    np.add.at(by_cell, tuple(track.cell_of(states).T), np.mean(visits, axis=0))
    summary = {
        "reachable_states": len(states),
        "optimal_steps": fewest,
        "value_iteration": {
            name: {
                "sweeps": solution.iterations,
                "updates": solution.iterations * len(states),
                "steps": steps_to_finish(solution.policy),
            }
            for name, solution in (("converged", converged), ("near_optimal", early))
        },
        "rtdp": {
            "updates": asdict(estimate(np.sum(visits, axis=1))),
            "episodes": np.mean(episodes),
            "steps": np.mean(lengths),
            "share_updated_at_most": {n: np.mean(np.less_equal(visits, n)) for n in (0, 10, 100)},
        },
    }
    return Result(summary, {"track": maze_text(track.grid).split(), "updates_by_cell": by_cell})
