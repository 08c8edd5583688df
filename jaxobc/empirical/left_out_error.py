"""The posterior of a classifier's error, or of another measure, from its scores at rows that it did not see.

A BEE can flatter once the prior or the features have seen the sample. Here the points fall where the sample's
do, with Dirichlet weights, and the label of each is drawn from the classifier's own odds raised to an unknown power.
The left-out labels give that power a posterior: near 1 for sound odds, and near 0 for empty ones. No power may
fit, so the losses at the left-out labels themselves count too, the more the larger the sample.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from jaxobc.empirical.folds import LeftOut
from jaxobc.empirical.measures import Measure, ratio

_LOG_POWERS = np.linspace(-12, 2, 85)
_UNSEEN = 0.15  # the weight of a point unlike any seen, at which the classifier does no better than chance


class PowerPrior(NamedTuple):
    """How far to believe left-out odds.

    Attributes:
        mean: Of the log power, which is normal with this `sd`, or with probability `flat` uniform.
        trust: The points that the belief that some power fits is worth.
        overlap: How much the variance grows because the folds' fits overlap, and none is the final one.
    """

    mean: float
    sd: float
    flat: float
    trust: float
    overlap: float

    def log_density(self) -> np.ndarray:
        normal = np.exp(-(((_LOG_POWERS - self.mean) / self.sd) ** 2) / 2) / (self.sd * np.sqrt(2 * np.pi))
        return np.log((1 - self.flat) * normal + self.flat / np.ptp(_LOG_POWERS))


OF_ONE_MODEL = PowerPrior(0, 0.6, 0.2, 60, 0.85)
OF_A_BLEND = PowerPrior(0.2, 0.4, 0.15, 120, 1.0)
"""A blend has tempered its odds already, and in a fold more than in the final fit."""


def bayes_rule(log_densities: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Log class probabilities."""
    with np.errstate(divide="ignore"):
        return scipy.special.log_softmax(log_densities + np.log(c), 1)


def decisions(log_probabilities: np.ndarray, loss: np.ndarray) -> np.ndarray:
    return (np.exp(log_probabilities) @ (loss - loss.min(0)).T).argmin(1)


class ErrorPosterior(NamedTuple):
    """A mixture over powers, each a beta distribution between the least and the greatest value."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    least: float
    most: float

    def mean(self) -> float:
        return float(self.weights @ self.means)

    def sd(self) -> float:
        return float(self.weights @ (self.variances + (self.means - self.mean()) ** 2)) ** 0.5

    def quantile(self, level: Any) -> np.ndarray:
        """At each level, by bisection."""
        low = np.zeros(np.shape(level))
        if (span := self.most - self.least) == 0:
            return self.least + low
        share = np.clip((self.means - self.least) / span, 1e-12, 1 - 1e-12)
        size = np.clip(share * (1 - share) * span**2 / np.maximum(self.variances, 1e-30 * span**2) - 1, 1e-3, 1e9)
        a, b = share * size, (1 - share) * size
        for step in 0.5 ** np.arange(1, 46):
            low += step * (scipy.special.betainc(a, b, low[..., None] + step) @ self.weights < level)
        return self.least + span * low

    def complement(self) -> "ErrorPosterior":
        """Of 1 less a measure from 0 to 1."""
        return self._replace(means=1 - self.means)


class Evidence(NamedTuple):
    """What left-out rows say of a classifier with class probabilities c, which may be known and unlike the sample's."""

    left_out: LeftOut
    c: np.ndarray
    known_c: bool
    prior: PowerPrior = OF_ONE_MODEL

    @property
    def shares(self) -> np.ndarray:
        counts = np.bincount(self.left_out.y, self.left_out.weights, len(self.c)) + 1
        return counts / counts.sum()

    @property
    def tilt(self) -> np.ndarray:
        """From the sample's mix of classes to the population's."""
        return self.c / self.shares if self.known_c else np.ones(len(self.c))

    @property
    def log_densities(self) -> np.ndarray:
        logs = self.left_out.log_densities
        return np.maximum(logs - logs.max(1, keepdims=True), -1e12)

    @property
    def log_probabilities(self) -> np.ndarray:
        return bayes_rule(self.log_densities, self.c)

    def posteriors(self, measures: list[Measure], unseen: np.ndarray) -> list[ErrorPosterior]:
        """Of measures from 0 to 1, whose last points are unlike any seen, and have the weights `unseen`."""
        y, weights, log_densities, shares = self.left_out.y, self.left_out.weights, self.log_densities, self.shares
        masses, rows = np.append(weights, unseen), np.arange(len(y))
        seen = np.vstack([np.eye(len(shares))[y], *[shares if self.known_c else self.c] * len(unseen)])
        total, (fits, errors) = masses.sum(), np.zeros((2, len(_LOG_POWERS)))
        likeliest = bayes_rule(log_densities, shares).argmax(1)
        blend, (means, variances) = total / (total + self.prior.trust), np.zeros((2, len(measures), len(_LOG_POWERS)))
        for place, power in enumerate(np.exp(_LOG_POWERS)):
            logs = bayes_rule(power * log_densities, shares)
            labels = (1 - blend) * np.vstack([np.exp(logs), seen[len(y) :]]) + blend * seen
            fits[place], errors[place] = (
                weights @ logs[rows, y],
                1 - np.average(labels[rows, likeliest], weights=weights),
            )
            for index, measure in enumerate(measures):
                means[index, place], slopes = measure(masses[:, None] * labels / total)
                between = (labels * slopes).sum(1) ** 2  # from where the points fall; the rest is from their labels
                within = (labels * slopes**2).sum(1) - between
                variances[index, place] = (masses @ between + unseen @ within[len(y) :]) / (total * (total + 1))
                variances[index, place] += masses @ within / (total * (total + self.prior.trust))
        chances = scipy.special.softmax(fits + self.prior.log_density())
        spreads = (variances + (means - means @ chances[:, None]) ** 2) @ chances
        hardness = min(
            chances @ errors / max(1 - shares.max(), 1e-300), 1
        )  # near chance, the folds' luck is most alike
        variances += self.prior.overlap * (0.6 + 2.2 * hardness) * 100 / (100 + total) * spreads[:, None]
        return [ErrorPosterior(chances, *each, 0, 1) for each in zip(means, variances, strict=True)]

    def error(self, loss: np.ndarray) -> ErrorPosterior:
        """Of the Bayes rule. The unseen point gets the best constant decision."""
        costs = loss[np.append(decisions(self.log_probabilities, loss), (loss @ self.c).argmin())]
        (posterior,) = self.posteriors([ratio(costs * self.tilt, self.tilt)], np.array([_UNSEEN]))
        return posterior._replace(least=loss.min(), most=loss.max())
