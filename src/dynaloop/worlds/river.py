"""RiverSwim: a small sure reward downstream, and a large one against the current."""

from typing import Any

from pydantic import Field

from dynaloop.core.mdp import MDP
from dynaloop.core.settings import Settings
from dynaloop.core.table_env import TableEnv

LEFT, RIGHT = 0, 1


class RiverSettings(Settings):
    length: int = Field(6, ge=2, le=100_000)
    reward_scale: float = Field(1.0, gt=0, le=1e50)


class RiverSwim(TableEnv):
    """After Strehl and Littman (2008). It starts at the left bank and never terminates.

    Left always works, and pays 0.005 at the left bank. Right works with probability 0.35 and
    drifts back with 0.05. Holding on at the right bank, which works with 0.6, pays 1.
    """

    def __init__(self, **settings: Any) -> None:
        river = RiverSettings.checked(settings)
        last, scale = river.length - 1, river.reward_scale
        outcomes = [
            (0, LEFT, 0, 1.0, 0.005 * scale),
            (0, RIGHT, 0, 0.4, 0.0),
            (0, RIGHT, 1, 0.6, 0.0),
            (last, RIGHT, last, 0.6, scale),
            (last, RIGHT, last - 1, 0.4, 0.0),
        ]
        outcomes += [(state, LEFT, state - 1, 1.0, 0.0) for state in range(1, last + 1)]
        outcomes += [
            (state, RIGHT, state + move, chance, 0.0)
            for state in range(1, last)
            for move, chance in ((1, 0.35), (0, 0.6), (-1, 0.05))
        ]
        names = ("state", "action", "next_state", "probability", "reward")
        columns = dict(zip(names, zip(*outcomes, strict=True), strict=True))
        super().__init__(MDP.from_outcomes(river.length, 2, **columns))
