"""The posterior of a classifier's error, from its scores at rows that it did not see.

A BEE can flatter once the prior or the features have seen the sample. Here the points fall where the sample's
do, with Dirichlet weights, and the label of each is drawn from the classifier's own odds raised to an unknown power.
The left-out labels give that power a posterior: near 1 for sound odds, and near 0 for empty ones. No power may
fit, so the losses at the left-out labels themselves count too, the more the larger the sample.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

_LOG_POWERS = np.linspace(-12, 2, 85)
_PRIOR = 0.8 * np.exp(-((_LOG_POWERS / 0.6) ** 2) / 2) / (0.6 * np.sqrt(2 * np.pi)) + 0.2 / np.ptp(_LOG_POWERS)
_UNSEEN = 0.15  # the weight of a point unlike any seen, at which the classifier does no better than chance
_TRUST = 60.0  # the points that the belief that some power fits is worth


class ErrorPosterior(NamedTuple):
    """A mixture over powers, each a beta distribution between the least and the greatest loss."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    least: float
    most: float

    def mean(self) -> float:
        return float(self.weights @ self.means)

    def sd(self) -> float:
        return float(self.weights @ (self.variances + (self.means - self.mean()) ** 2)) ** 0.5

    def quantile(self, level: float) -> float:
        from scipy.optimize import brentq

        if (span := self.most - self.least) == 0:
            return self.least
        share = np.clip((self.means - self.least) / span, 1e-12, 1 - 1e-12)
        size = np.clip(share * (1 - share) * span**2 / np.maximum(self.variances, 1e-30 * span**2) - 1, 1e-3, 1e9)
        a, b = share * size, (1 - share) * size
        return self.least + span * brentq(
            lambda x: np.average(scipy.special.betainc(a, b, x), weights=self.weights) - level, 0, 1
        )


def error_posterior(
    log_densities: np.ndarray, y: np.ndarray, weights: np.ndarray, c: np.ndarray, loss: np.ndarray, known_c: bool
) -> ErrorPosterior:
    """For the Bayes rule of left-out log densities, (n, K), and class probabilities c."""
    counts = np.bincount(y, weights, len(c)) + 1
    shares, rows = counts / counts.sum(), np.arange(len(y))
    log_densities = np.maximum(log_densities - log_densities.max(1, keepdims=True), -1e12)
    with np.errstate(divide="ignore"):
        decided = (scipy.special.softmax(log_densities + np.log(c), 1) @ loss.T).argmin(1)
    tilt = c / shares if known_c else np.ones(len(c))  # from the sample's mix of classes to the population's
    # The unseen point has the population's classes, and gets the best constant decision.
    masses, costs = np.append(weights, _UNSEEN), loss[np.append(decided, (loss @ c).argmin())]
    seen, total = np.vstack([np.eye(len(c))[y], shares if known_c else c]), masses.sum()
    blend, (fits, means, variances) = total / (total + _TRUST), np.zeros((3, len(_LOG_POWERS)))
    for place, power in enumerate(np.exp(_LOG_POWERS)):
        logs = scipy.special.log_softmax(power * log_densities + np.log(shares), 1)
        labels = (1 - blend) * np.vstack([np.exp(logs), seen[-1]]) + blend * seen
        size = masses @ labels @ tilt
        fits[place], means[place] = weights @ logs[rows, y], masses @ (labels * costs) @ tilt / size
        deviations = tilt * (costs - means[place]) * total / size
        between = (labels * deviations).sum(1) ** 2  # from where the points fall; the rest is from their labels
        within = (labels * deviations**2).sum(1) - between
        variances[place] = (masses @ between + _UNSEEN * within[-1]) / (total * (total + 1))
        variances[place] += masses @ within / (total * (total + _TRUST))
    return ErrorPosterior(scipy.special.softmax(fits + np.log(_PRIOR)), means, variances, loss.min(), loss.max())
