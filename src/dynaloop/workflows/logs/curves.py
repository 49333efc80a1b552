"""Long curves made short enough for a report."""

import numpy as np

MAX_POINTS = 1500


def thinned(values: np.ndarray) -> list:
    """Evenly spaced rows, as one list per column, with None where a value is missing."""
    kept = values[:: -(-len(values) // MAX_POINTS)].T
    return np.where(np.isfinite(kept), kept, np.array(None)).tolist()
