"""Judging a policy against a baseline that was measured from the same starts."""

from dataclasses import dataclass

import numpy as np

from dynaloop.evaluation.intervals import Estimate, estimate_gain
from dynaloop.evaluation.verdict import Verdict, verdict


@dataclass(frozen=True)
class Judgement:
    """`saving` is the baseline's measured cost minus the policy's. `basis` says where."""

    verdict: Verdict
    saving: Estimate
    held_out: bool
    basis: str


def judge_chosen_starts(baseline: np.ndarray, costs: np.ndarray) -> Judgement:
    """Starts that somebody chose are no sample, so there is no interval: all of them must agree."""
    savings = baseline - costs
    mean, count = float(savings.mean()), len(savings)
    word: Verdict = "cannot tell"
    if mean > 0 and savings.min() >= 0:
        word = "better"
    elif mean < 0 and savings.max() <= 0:
        word = "worse"
    basis = (
        f"This rests on measured cost at {count} development start{'s' * (count != 1)}, which "
        "you can see while choosing settings. That is not a held-out test."
    )
    return Judgement(word, Estimate(mean, None, None, count), False, basis)


def judge_fresh_starts(baseline: np.ndarray, costs: np.ndarray) -> Judgement:
    """Starts drawn at random, which nothing was tuned on: a paired 95% interval decides."""
    saving = estimate_gain(baseline - costs)
    basis = (
        f"This rests on measured cost at {saving.samples} fresh random starts, "
        f"where the paired saving is {saving}."
    )
    return Judgement(verdict(saving), saving, True, basis)
