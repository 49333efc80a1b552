"""Which readings a controller believes."""

import numpy as np

from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.goal import Goal
from dynaloop.planning.pid.reaction import Reactions

# In widths of what is known to be possible. A true reading that is taken for a fault stops the
# control, and a short log says little about a disturbance such as the weather.
OUTPUT_ROOM, DISTURBANCE_ROOM = 1, 10


def _widened(known: list[float], room: float) -> tuple[float, float]:
    """Zero counts as known, because a plant that is off may be far from where it was logged."""
    low, high = min(0, *known), max(0, *known)
    return float(f"{low - room * (high - low):.3g}"), float(f"{high + room * (high - low):.3g}")


def valid_ranges(model: PlantModel, goal: Goal, found: Reactions) -> dict[str, tuple[float, float]]:
    """Those that the goal gives, or else generous ones from the log, the goal and the gains."""
    ranges, moves = {}, goal.input_limits - model.drives.mean[: len(model.inputs)]
    for index, (signal, wish) in enumerate(zip(model.outputs, goal.outputs.values(), strict=True)):
        gains = [row[index].gain * row[index].settles for row in found[: len(model.inputs)]]
        reach = signal.mean + np.sort(moves * gains, axis=0).sum(axis=1)
        known = [signal.low, signal.high, *reach, *wish.levels]
        known += [limit for limit in (wish.min, wish.max) if limit is not None]
        ranges[signal.name] = wish.valid or _widened(known, OUTPUT_ROOM)
    for signal, expected in zip(model.disturbances, goal.disturbances.values(), strict=True):
        known = [signal.low, signal.high, *expected.levels]
        ranges[signal.name] = expected.valid or _widened(known, DISTURBANCE_ROOM)
    return ranges
