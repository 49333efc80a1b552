"""Better probabilities from few samples, by learning which probabilities this world tends to use.

Empirical Bayes: one prior over probabilities is fitted to all outcomes of all pairs, and each
outcome gets its posterior mean. If slips happen one time in three everywhere, 2 of 4 means 1/3.
"""

import numpy as np

ENOUGH = 200  # tries, past which a pair's own frequencies are used
GRID = np.linspace(0, 1 - 1e-9, 121)[1:]
ROUNDS = 30


def smoothed(counts: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """A probability for each outcome, from its count and the number of its pair."""
    tries = np.bincount(pairs, counts)[pairs]
    capped = np.minimum(tries, ENOUGH)
    cases = capped * (ENOUGH + 1) + np.ceil(counts * capped / tries)
    cases, case_of, repeats = np.unique(cases, return_inverse=True, return_counts=True)
    n, k = np.divmod(cases[:, None], ENOUGH + 1)
    # Binomial, given that the outcome was seen at all.
    log_likelihood = k * np.log(GRID) + (n - k) * np.log1p(-GRID) - np.log1p(-((1 - GRID) ** n))
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    prior = np.ones(len(GRID))
    for _ in range(ROUNDS):  # expectation-maximisation; the floor rules no probability out
        prior = prior * ((repeats / (likelihood @ prior)) @ likelihood) + 0.02
    means = (likelihood @ (prior * GRID)) / (likelihood @ prior)
    weights = np.where(tries > ENOUGH, counts, means[case_of])
    return weights / np.bincount(pairs, weights)[pairs]
