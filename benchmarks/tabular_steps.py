"""Real steps until the recommended tabular agent's policy is within 5% of the optimum.

Its constants were tuned on other seeds and tasks than these. Gymnasium's worlds run
from their own transition tables and time limits, compiled, and without Taxi's action mask.
"""

import sys
from functools import cache, partial
from itertools import product

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import dynaloop as dl
from dynaloop.core.table_env import TableEnv
from dynaloop.evaluation.exact import ExactEvaluator
from dynaloop.worlds.maze import DynaMaze

SEEDS = range(2000, 2050)
DECOY_MAZE = ".......#G\n..#....#.\nS.#....#.\n..#......\nE....#...\n........."


class World:
    def __init__(self, name, from_random=True, **arguments):
        env = gym.make(name, **arguments)
        self.mdp, self.limit = dl.known_model(env), env.spec.max_episode_steps
        self.exact_evaluator = ExactEvaluator(self.mdp, 0.99)
        best = self.exact_evaluator.optimal
        self.good = best - 0.05 * abs(best - self.exact_evaluator.random_value() * from_random)

    def env(self):
        return gym.wrappers.TimeLimit(TableEnv(self.mdp), self.limit or 2**60)

    def is_good(self, agent):
        return self.exact_evaluator.value(agent.greedy_policy()) >= self.good

    def steps_until_good(self, agent, first, most):
        """Checked at `first`, then each time the steps have grown by 5%."""
        agent.learn(first)
        while not self.is_good(agent):
            if agent.budget.real > most:
                return np.inf
            agent.learn(agent.budget.real // 20)
        return agent.budget.real


def spread(values):
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75], method="higher")
    return f"{median:,.0f} ({low:,.0f} to {high:,.0f})"


def six_worlds():
    print("world | goal | median steps (quartiles) | good at five times the goal")
    for label, goal, world in [
        ("FrozenLake-v1", 1200, World("FrozenLake-v1")),
        ("FrozenLake8x8-v1", 10_000, World("FrozenLake8x8-v1")),
        ("Taxi-v4", 6000, World("Taxi-v4", from_random=False)),
        ("Taxi-v4, rainy", 15_000, World("Taxi-v4", from_random=False, is_rainy=True)),
        ("CliffWalkingSlippery-v1", 4500, World("CliffWalkingSlippery-v1", from_random=False)),
        ("Dyna maze", 220, World("dynaloop/DynaMaze-v0")),
    ]:
        steps, still_good = [], 0
        for seed in SEEDS:
            agent = dl.Dyna(world.env(), seed=seed)
            steps.append(world.steps_until_good(agent, goal // 5, 4 * goal))
            still_good += world.is_good(agent.learn(5 * goal - agent.budget.real))
        print(f"{label} | {goal:,} | {spread(steps)} | {still_good} of {len(SEEDS)}")


def decoys():
    for scale in (0.001, 1, 1000):
        maze = {"layout": DECOY_MAZE, "goal_reward": scale, "decoy_reward": scale / 10}
        for label, world in [
            ("RiverSwim", World("dynaloop/RiverSwim-v0", reward_scale=scale)),
            ("decoy maze", World("dynaloop/Maze-v0", **maze)),
        ]:
            good = sum(world.is_good(dl.Dyna(world.env(), seed=s).learn(3000)) for s in SEEDS)
            print(f"{label}, rewards times {scale}: {good} of {len(SEEDS)} good at 3,000 steps")


def random_maze(size, seed):
    """A fifth of the cells are walls. A path joins the start, top left, to the far corner."""
    lake = generate_random_map(size, 0.8, seed)
    return "\n".join(lake).replace("F", ".").replace("H", "#")


def earning(steps=4000):
    print(f"maze | slip | reward in {steps:,} steps: DynaQ | Dyna | DynaQPlus")
    mazes = {"Dyna maze": DynaMaze.defaults["layout"]}
    mazes |= {f"random {n} x {n}": random_maze(n, SEEDS[n]) for n in (6, 7, 8, 10, 12)}
    for (label, layout), slip in product(mazes.items(), (0, 0.2)):
        env = gym.make("dynaloop/Maze-v0", layout=layout, slip=slip)
        earned = [
            [make(env, seed=seed).learn(steps).episodes.returns.sum() for seed in SEEDS]
            for make in (dl.DynaQ, dl.Dyna, dl.DynaQPlus)
        ]
        print(label, slip, *(f"{np.mean(r):.0f} ± {np.std(r):.0f}" for r in earned), sep=" | ")


def changing_mazes():
    for name, steps, n, kappa in (("Blocking", 3000, 10, 1e-4), ("Shortcut", 6000, 50, 1e-3)):
        plus = partial(
            dl.DynaQPlus, model="last", alpha=1, gamma=0.95, planning_steps=n, kappa=kappa
        )
        makers = {"Dyna": dl.Dyna, "DynaQPlus": dl.DynaQPlus, "textbook Dyna-Q+": plus}
        for label, make in makers.items():
            agents = (make(gym.make(f"dynaloop/{name}Maze-v0"), seed=seed) for seed in SEEDS)
            earned = [agent.learn(steps).episodes.returns.sum() for agent in agents]
            print(f"{name} maze, {label}: {np.mean(earned):.0f} ± {np.std(earned):.0f}")


CARDS = [*range(1, 10), 10, 10, 10, 10]


def add_card(total, soft, card):
    """A hand is its total, and whether an ace counts 11 in it."""
    hard = total - 10 * soft + card
    soft = (soft or card == 1) and hard <= 11
    return hard + 10 * soft, soft


@cache
def standing(total, dealer, soft):
    if dealer >= 17:
        return 1 if dealer > 21 else np.sign(total - dealer)
    return np.mean([standing(total, *add_card(dealer, soft, card)) for card in CARDS])


def blackjack_return(actions_in):
    """Exactly, playing the best of `actions_in(observation)` under Blackjack-v1's rules."""

    @cache
    def value(total, soft, shown, natural=False):
        if total > 21:
            return -1
        dealer = add_card(0, False, shown)
        dealer_natural = np.mean([add_card(*dealer, card)[0] == 21 for card in CARDS])
        stand = 1 - dealer_natural if natural else standing(total, *dealer)
        hit = np.mean([value(*add_card(total, soft, card), shown) for card in CARDS])
        return max((stand, hit)[action] for action in actions_in((total, shown, int(soft))))

    hands = [add_card(*add_card(0, False, a), b) for a in CARDS for b in CARDS]
    return np.mean([value(*hand, shown, hand[0] == 21) for hand in hands for shown in CARDS])


def blackjack(steps=100_000):
    def played_by(agent):
        return blackjack_return(lambda seen: [agent.predict(seen, deterministic=True)[0]])

    best = blackjack_return(lambda seen: [0, 1])
    agents = (dl.Dyna(gym.make("Blackjack-v1"), seed=seed).learn(steps) for seed in SEEDS[:10])
    gaps = [best - played_by(agent) for agent in agents]
    print(
        f"Blackjack, {steps:,} steps, 10 seeds: optimum {best:.6f}; "
        f"short of it by {np.median(gaps):.4f} ({min(gaps):.4f} to {max(gaps):.4f})"
    )


def random_mdps():
    """Dyna-Q gets the best of its settings for each family, chosen on these very tasks."""
    families = {
        "slippery 6 x 6 lakes": lambda k: World(
            "FrozenLake-v1", desc=generate_random_map(6, 0.85, k)
        ),
        "Garnets": lambda k: World("dynaloop/Garnet-v0", task=k),
        "branching tasks": lambda k: World("dynaloop/BranchingTask-v0", task=k, states=100),
    }
    for label, draw in families.items():
        worlds = {seed: draw(seed) for seed in SEEDS[:30]}

        def steps(make, worlds=worlds, **settings):
            agents = {w: make(w.env(), seed=seed, **settings) for seed, w in worlds.items()}
            return [world.steps_until_good(agent, 400, 100_000) for world, agent in agents.items()]

        own, optimistic = steps(dl.Dyna), 1.5 * np.median([w.good for w in worlds.values()])
        print(f"{label}: Dyna {spread(own)}")
        for start, epsilons in ((0.0, (0.1, 0.3, 0.6, 1)), (optimistic, (0.1, 0.3))):
            rivals = {e: steps(dl.DynaQ, epsilon=e, initial_value=start) for e in epsilons}
            epsilon = min(rivals, key=lambda e: np.median(rivals[e]))
            best, ratio = spread(rivals[epsilon]), np.median(rivals[epsilon]) / np.median(own)
            print(f"  Dyna-Q from Q = {start:.2g}, epsilon {epsilon}: {best}, {ratio:.1f} times")


if __name__ == "__main__":
    for part in (six_worlds, earning, decoys, changing_mazes, blackjack, random_mdps):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
