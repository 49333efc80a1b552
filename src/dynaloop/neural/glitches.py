"""Finding readings that the world cannot have been in: far out, alone, and without consequence."""

from typing import NamedTuple

import numpy as np

FEWEST_STEPS = 20
SAMPLE = 4096  # steps that the quantiles are taken from
SMOOTH = 0.4  # the median nonzero move over the interquartile range; white noise has 0.7
LEAP = 10  # times a brisk step
ABSURD_LEAP = 1e5  # the same, for a number that is not smooth
BEYOND = 0.5  # times the range of all other readings
ALONE = 5  # times the largest other reading, for one at either end of an episode


class Glitches(NamedTuple):
    found: list[int]  # counting from 1, the step that brought each glitch or began with it
    spoiled: list[int]  # every row of experience that holds one, or may prove to


def find_glitches(
    states: np.ndarray,
    next_states: np.ndarray,
    terminated: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    under_way: bool,
) -> Glitches:
    """A glitch is a leap, in a number that otherwise moves smoothly, and straight back.

    An impact leaves its mark on some other number, a rare state lasts, and a contact force or a
    switch is not smooth, so those are real.

    Args:
        under_way: The next step will show whether the newest reading lasts.
    """
    if len(states) < FEWEST_STEPS:
        return Glitches([], [])
    starts = np.flatnonzero(np.append(True, (states[1:] != next_states[:-1]).any(axis=1)))
    readings = np.insert(next_states, starts, states[starts], axis=0)
    rows = np.insert(np.arange(len(states)), starts, starts)
    first = np.insert(np.zeros(len(states), bool), starts, True)
    last, index = np.roll(first, -1), np.arange(len(readings))
    # A reading at either end has one neighbour, which stands on both sides.
    before, after = index + np.where(first, 1, -1), index + np.where(last, -1, 1)

    moves = np.abs(next_states - states)
    sample = np.linspace(0, len(states) - 1, min(len(states), SAMPLE)).astype(int)
    brisk = np.quantile(moves[sample], 0.85, axis=0)
    usual = np.ma.median(np.ma.masked_equal(moves[sample], 0), axis=0).filled(np.inf)
    spread = np.subtract(*np.quantile(next_states[sample], [0.75, 0.25], axis=0))
    smooth = usual < SMOOTH * spread
    least_leap = np.where(smooth, LEAP, ABSURD_LEAP) * np.maximum(brisk, usual)
    leap = np.minimum(np.abs(readings - readings[before]), np.abs(readings - readings[after]))
    across = np.abs(readings[after] - readings[before])
    leaps = (spread > 0) & (leap > least_leap) & (leap > 4 * across)
    if not leaps.any() or leaps.all(axis=0).any():
        return Glitches([], [])

    # An end leaps from a glitch beside it, but is then not far out itself.
    low = readings.min(axis=0, where=~leaps, initial=np.inf)
    high = readings.max(axis=0, where=~leaps, initial=-np.inf)
    far = np.where(
        (first | last)[:, None],
        np.abs(readings) > ALONE * np.maximum(-low, high),
        np.maximum(low - readings, readings - high) > BEYOND * (high - low),
    )
    far &= leaps
    # A crash can be far out, and nothing follows to tell. Only the declared bounds can.
    crashed = last & (terminated[rows] != 0)
    far &= ~crashed[:, None] | (readings < bounds[0]) | (readings > bounds[1])
    left_a_mark = (across > 4 * np.maximum(brisk, moves[rows[before]])).any(axis=1)
    all_at_once = leaps.sum(axis=1) > max(smooth.sum() / 2, 1)
    glitch = far.any(axis=1) & (all_at_once | ~left_a_mark)

    spoiled = np.union1d(rows[glitch], rows[after[glitch & ~last]]).tolist()
    glitch[-1] &= not under_way
    return Glitches(np.unique(rows[glitch] + 1).tolist(), spoiled)
