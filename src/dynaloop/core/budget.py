"""What a result cost, counted where the steps happen."""

from dataclasses import dataclass


@dataclass
class Budget:
    """Steps spent, by kind. Counts are not time.

    Attributes:
        real: Steps in the world, spent on learning.
        imagined: Steps in the model, spent on learning or deciding.
        evaluation: Steps in the world, spent on measuring a policy.
    """

    real: int = 0
    imagined: int = 0
    evaluation: int = 0

    def __add__(self, other: "Budget") -> "Budget":
        return Budget(**{kind: steps + vars(other)[kind] for kind, steps in vars(self).items()})
