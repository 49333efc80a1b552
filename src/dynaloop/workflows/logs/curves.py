"""Long curves made short enough for a report."""

import numpy as np

from dynaloop.models.sysid.select import consensus

MAX_POINTS = 1500


def thinned(values: np.ndarray) -> list:
    """Evenly spaced rows, as one list per column, with None where a value is missing."""
    columns = values if values.ndim == 1 else values.swapaxes(-1, -2)
    kept = columns[..., :: -(-columns.shape[-1] // MAX_POINTS)]
    return np.where(np.isfinite(kept), kept, np.array(None)).tolist()


def ensemble_curves(runs: np.ndarray) -> dict[str, list]:
    """The consensus, lowest and highest of runs with the axes (member, ..., step, signal)."""
    spread = {"middle": consensus(list(runs)), "low": runs.min(axis=0), "high": runs.max(axis=0)}
    return {name: thinned(values) for name, values in spread.items()}
