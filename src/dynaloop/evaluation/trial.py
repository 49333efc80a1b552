"""A fair trial of a policy against its rivals: in turns, and from the same starts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dynaloop.core.protocols import Progress
from dynaloop.core.seeds import derive_seed
from dynaloop.evaluation.intervals import RISK, Estimate, estimate_gain, over_seeds
from dynaloop.evaluation.measure import Evaluator
from dynaloop.evaluation.verdict import verdict

FIRST_REVIEW = 10  # rounds


def balanced_orders(policies: int, rounds: int, seed: int) -> Iterator[list[int]]:
    """The order of the policies in each round.

    Every order is matched by its reverse, so a steady drift cancels. They come at random within
    each ten rounds, so no cycle of the world's can keep step with them.
    """
    generator = np.random.default_rng(derive_seed(seed, "order of play"))
    for first in range(0, rounds, FIRST_REVIEW):
        count = min(FIRST_REVIEW, rounds - first)
        orders = generator.permuted(np.tile(np.arange(policies), (-(-count // 2), 1)), axis=1)
        yield from generator.permutation(np.vstack([orders, orders[:, ::-1]])[:count]).tolist()


def _beats(winner: Evaluator, loser: Evaluator) -> bool:
    return verdict(estimate_gain(np.subtract(winner.returns, loser.returns))) == "better"


def run_trial(
    own: Evaluator,
    rivals: Sequence[Evaluator],
    references: Sequence[Evaluator],
    rounds: int,
    progress: Progress,
) -> None:
    """Run rounds of one episode each. The `references` take part until the first review.

    Real episodes are dear, so whenever the rounds have doubled, a rival retires if it trails the
    best one and has clearly lost to that or to the policy.
    """
    evaluators, review = [own, *rivals, *references], FIRST_REVIEW
    running = set(evaluators)
    for done, order in enumerate(balanced_orders(len(evaluators), rounds, own.seed), start=1):
        for evaluator in map(evaluators.__getitem__, order):
            if evaluator in running:
                evaluator.run_episode()
                progress(done, rounds)
        if done == review:
            review, left = 2 * review, [rival for rival in rivals if rival in running]
            best = max(left, key=lambda rival: sum(rival.returns))
            running = {own, best, *(r for r in left if not (_beats(own, r) or _beats(best, r)))}


def gain_over_best(differences: Mapping[str, Sequence[np.ndarray]]) -> tuple[str, Estimate]:
    """The best rival, and the gain over it, from each rival's paired differences in each seed.

    Luck may have ranked the rivals wrongly. So the gain is above 0 only if it is against every one,
    and they share the risk of showing it below.
    """

    def gain(seeds: Sequence[np.ndarray], risk: float) -> Estimate:
        means = [seed.mean() for seed in seeds]
        return over_seeds(estimate_gain(np.concatenate(seeds), risk), means, risk)

    gains = {name: gain(seeds, RISK) for name, seeds in differences.items()}
    best = min(gains, key=lambda name: gains[name].mean)
    if gains[best].low is None:
        return best, gains[best]
    low = min(each.low for each in gains.values() if each.low is not None)
    high = gain(differences[best], RISK / len(gains)).high
    return best, replace(gains[best], low=low, high=high)
