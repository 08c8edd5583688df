"""The posterior of a measure of a classifier, with limits that also hold if the model behind it is wrong."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from jaxobc.empirical.measures import Measure

_DISCOUNT = 2.0  # the share 2 / (2 + m) of a class's mistakes is discounted in the better limit
_TINY = 1e-9  # a weight that changes nothing, except that a share of no cases is defined


def tails(level: float) -> np.ndarray:
    """The quantiles at the ends of an equal-tailed interval."""
    return np.array([1 - level, 1 + level]) / 2


def _beta(measure: Measure, masses: np.ndarray) -> list[float]:
    """The (a, b) that match a measure's value at these counts, and its variance by the delta method."""
    value, influence = measure(masses)
    value = np.clip(value, 1e-15, 1 - 1e-15)
    size = value * (1 - value) / max((masses * influence**2).sum(), 1e-24)
    return [value * size, (1 - value) * size]


def counted_betas(
    measure: Measure, counts: np.ndarray, unseen: int, is_cost: bool, added: float, out_of_fold: bool
) -> np.ndarray:
    """Rows (a, b) of two beta distributions, for the lower and the upper limit of a measure, from the labels alone.

    Each gives the weight `added` to whichever of the last `unseen` points, and whichever class, moves the measure
    furthest its way: the imprecise Dirichlet model (Walley, 1996). For x right of n, the worse is
    Beta(x, n - x + added). So 1 gives the interval of Clopper and Pearson.

    A fit that lacks one of a few cases can be far worse than the final one. So out of fold, the better also discounts
    the share 2 / (2 + m) of the mistakes in a class of m cases.
    """
    worse = counts.copy()
    worse[-unseen:] = _TINY
    gains = measure(worse)[1] * (-1 if is_cost else 1)
    best = gains[-unseen:].argmax(0), np.arange(counts.shape[1])
    discounted = worse * (gains < gains[-unseen:][best]) * _DISCOUNT / (_DISCOUNT + worse.sum(0))
    discounted *= out_of_fold
    better = worse - discounted
    better[-unseen:][best] += discounted.sum(0)
    worse[-unseen:].flat[gains[-unseen:].argmin()] += added
    better[-unseen:].flat[gains[-unseen:].argmax()] += added
    return np.array([_beta(measure, each) for each in ((better, worse) if is_cost else (worse, better))])


class ErrorPosterior(NamedTuple):
    """A mixture of beta distributions between the least and the greatest value.

    Attributes:
        counted: The `counted_betas` of the measure, scaled to run from 0 to 1. None in a file of version 0.2.0.
    """

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    least: float
    most: float
    counted: np.ndarray | None = None

    def mean(self) -> float:
        return float(self.weights @ self.means)

    def sd(self) -> float:
        return float(self.weights @ (self.variances + (self.means - self.mean()) ** 2)) ** 0.5

    def _mixture_quantile(self, level: Any) -> np.ndarray:
        """Scaled to run from 0 to 1, by bisection."""
        span = self.most - self.least
        share = np.clip((self.means - self.least) / span, 1e-12, 1 - 1e-12)
        size = np.clip(share * (1 - share) * span**2 / np.maximum(self.variances, 1e-30 * span**2) - 1, 1e-3, 1e9)
        low = np.zeros(np.shape(level))
        for step in 0.5 ** np.arange(1, 46):
            below = scipy.special.betainc(share * size, (1 - share) * size, low[..., None] + step) @ self.weights
            low += step * (below < level)
        return low

    def limit(self, level: Any) -> np.ndarray:
        """The mixture's quantile at each level or that of the counts, whichever is further out in its tail."""
        if self.most == self.least:
            return np.full(np.shape(level), self.least)
        share = self._mixture_quantile(level)
        if self.counted is not None:
            lower, upper = (scipy.special.betaincinv(a, b, level).round(12) for a, b in self.counted)
            share = np.where(np.less(level, 0.5), np.minimum(share, lower), np.maximum(share, upper))
        return self.least + (self.most - self.least) * share

    def complement(self) -> "ErrorPosterior":
        """Of 1 less a measure from 0 to 1."""
        return self._replace(means=1 - self.means, counted=None if self.counted is None else self.counted[::-1, ::-1])
