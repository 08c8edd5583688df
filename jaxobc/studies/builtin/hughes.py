"""Hughes' peaking: with uniform priors and few points, more bins first help and then hurt."""

import numpy as np
from scipy import stats

import jaxobc as obc

trials = 200_000
sizes = [10, 20, 100]
grid = {"bins": [2, 3, 4, 6, 8, 16, 32]}


def study(bins: int) -> obc.Study:
    prior = obc.discrete_model(beta=[np.arange(32) < bins] * 2)  # empty bins give every grid point one shape
    return obc.Study(truth=prior, rules={"obc": obc.rules.optimal(prior)}, sizes=sizes)


def published(bins: int) -> dict[str, dict[int, float]]:
    """The exact mean error, from the larger of the two classes' beta-binomial counts in a bin."""
    larger = {n: (1 - stats.betabinom.cdf(np.arange(n // 2), n // 2, 1, bins - 1) ** 2).sum() for n in sizes}
    return {"obc": {n: 1 - bins * (larger[n] + 1) / (n + 2 * bins) for n in sizes}}
