"""One expected update against many sample updates (Sutton and Barto, figure 8.7).

A pair has b equally likely successors whose values are right and drawn from N(0, 1). An expected
update costs b and leaves no error. Sample updates, with step size 1 / t, cost 1 each.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from dynaloop.core.protocols import Progress
from dynaloop.core.settings import Seed, Settings
from dynaloop.runs.result import Result

POINTS = 200


class Recipe(Settings):
    branching: list[Annotated[int, Field(ge=1, le=1_000_000)]] = Field(
        [2, 10, 100, 1000, 10_000], min_length=1, max_length=20
    )
    runs: int = Field(1000, ge=1, le=1_000_000)
    seed: Seed = 0


def run(recipe: Recipe, progress: Progress) -> Result:
    rng, curves = np.random.default_rng(recipe.seed), []
    for done, b in enumerate(recipe.branching):
        spaced = np.geomspace(1, 2 * b, POINTS).round().astype(int)
        samples = np.unique(np.append(spaced, [max(b // 10, 1), b]))
        squared_errors = np.zeros(len(samples))
        for index in range(recipe.runs):
            values = rng.standard_normal(b)
            estimates = rng.choice(values, 2 * b).cumsum()[samples - 1] / samples
            squared_errors += (estimates - values.mean()) ** 2
            progress(done * recipe.runs + index, len(recipe.branching) * recipe.runs)
        curves.append(
            {
                "branching": b,
                "samples": samples.tolist(),
                "rms_error": np.sqrt(squared_errors / recipe.runs),
                "theory": np.sqrt((b - 1) / (b * samples)),
            }
        )
    return Result({"curves": curves})
