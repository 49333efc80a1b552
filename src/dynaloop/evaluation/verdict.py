"""Whether a change helped. Only measured numbers may be passed here."""

from typing import Literal

from dynaloop.evaluation.intervals import Estimate

Verdict = Literal["better", "worse", "cannot tell", "not yet tried"]
NOTHING_MEASURED = (
    "The environment is a model's, so its steps and returns are imagined and decide no verdict. "
    "Measure the policy in the real one, with dynaloop.evaluate."
)


def verdict(gain: Estimate | None, even: float = 0) -> Verdict:
    """Judge a measured gain over a baseline, where more is better and `even` is no change."""
    if gain is None:
        return "not yet tried"
    if gain.low is not None and gain.low > even:
        return "better"
    if gain.high is not None and gain.high < even:
        return "worse"
    return "cannot tell"
