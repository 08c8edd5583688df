"""The posterior of a classifier's error, or of another measure, from its scores at rows that it did not see.

A BEE can flatter once the prior or the features have seen the sample. Here the points fall where the sample's
do, with Dirichlet weights, and the label of each is drawn from the classifier's own odds raised to an unknown power.
The left-out labels give that power a posterior: near 1 for sound odds, and near 0 for empty ones. No power may
fit, so the losses at the left-out labels themselves count too, the more the larger the sample. A few cases cannot
show that the odds are sound, so an interval also holds the one that counting those losses gives.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from jaxobc.empirical.folds import LeftOut
from jaxobc.empirical.measures import Measure, scaled_loss
from jaxobc.empirical.posteriors import ErrorPosterior, counted_betas

_LOG_POWERS = np.linspace(-12, 2, 85)
_NEGLIGIBLE = 40  # the fall in log likelihood, from the best power, past which a power is dropped
_ADDED = 0.5  # to the counts, on the side that widens a limit
_UNSEEN = 0.15  # the weight of a point unlike any seen, at which the classifier does no better than chance


class PowerPrior(NamedTuple):
    """The prior on the power that calibrates the left-out odds.

    Attributes:
        mean: Of the log power, which is normal with this `sd`, or with probability `flat` uniform.
        strength: Prior weight, in observations, on the odds being calibrated at some power.
        overlap: How much the variance grows because the folds' fits overlap, and none is the final one.
    """

    mean: float
    sd: float
    flat: float
    strength: float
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


class OutOfFoldScores(NamedTuple):
    """The left-out scores of a classifier whose class probabilities are c, which may be known and not the sample's."""

    left_out: LeftOut
    c: np.ndarray
    known_c: bool
    prior: PowerPrior = OF_ONE_MODEL

    @property
    def shares(self) -> np.ndarray:
        counts = np.bincount(self.left_out.y, self.left_out.weights, len(self.c)) + 1
        return counts / counts.sum()

    @property
    def class_ratios(self) -> np.ndarray:
        """Each class's probability in the population over its share of the sample."""
        return self.c / self.shares if self.known_c else np.ones(len(self.c))

    @property
    def log_densities(self) -> np.ndarray:
        logs = self.left_out.log_densities
        return np.maximum(logs - logs.max(1, keepdims=True), -1e12)

    @property
    def log_probabilities(self) -> np.ndarray:
        return bayes_rule(self.log_densities, self.c)

    def _powers(self) -> tuple[np.ndarray, np.ndarray]:
        """The powers that matter, and their posterior probabilities. The likelihood has one peak."""
        log_densities = self.log_densities
        labels = np.arange(len(log_densities)), self.left_out.y
        powers = np.exp(_LOG_POWERS)
        fits = np.full(len(powers), -np.inf)
        for place in reversed(range(len(powers))):
            fits[place] = self.left_out.weights @ bayes_rule(powers[place] * log_densities, self.shares)[labels]
            if fits[place] < fits.max() - _NEGLIGIBLE:
                break
        kept = fits >= fits.max() - _NEGLIGIBLE
        return powers[kept], scipy.special.softmax((fits + self.prior.log_density())[kept])

    def posteriors(self, measures: list[Measure], unseen: np.ndarray, are_costs: bool = False) -> list[ErrorPosterior]:
        """Of measures from 0 to 1, whose last points are unlike any seen and have the weights `unseen`."""
        y = self.left_out.y
        weights = self.left_out.weights
        log_densities = self.log_densities
        shares = self.shares
        masses = np.append(weights, unseen)
        total = masses.sum()
        seen = np.vstack([np.eye(len(shares))[y], *[shares if self.known_c else self.c] * len(unseen)])
        likeliest = np.arange(len(y)), bayes_rule(log_densities, shares).argmax(1)
        count_weight = total / (total + self.prior.strength)  # of the labels, against the modelled odds
        powers, power_weights = self._powers()
        errors = np.zeros(len(powers))
        means, variances = np.zeros((2, len(measures), len(powers)))
        for place, power in enumerate(powers):
            modelled = np.vstack([np.exp(bayes_rule(power * log_densities, shares)), seen[len(y) :]])
            labels = (1 - count_weight) * modelled + count_weight * seen
            errors[place] = 1 - np.average(labels[likeliest], weights=weights)
            for index, measure in enumerate(measures):
                means[index, place], slopes = measure(masses[:, None] * labels / total)
                between = (labels * slopes).sum(1) ** 2  # from where the points fall; the rest is from their labels
                within = (labels * slopes**2).sum(1) - between
                variances[index, place] = (masses @ between + unseen @ within[len(y) :]) / (total * (total + 1))
                variances[index, place] += masses @ within / (total * (total + self.prior.strength))
        spreads = (variances + (means - means @ power_weights[:, None]) ** 2) @ power_weights
        # The folds' fits overlap, which raises the variance most in a small sample and near chance. These constants,
        # like those of the priors above, were set on the benchmark's "chosen on" sets.
        relative_error = min(power_weights @ errors / max(1 - shares.max(), 1e-300), 1)
        variances += self.prior.overlap * (0.6 + 2.2 * relative_error) * 100 / (100 + total) * spreads[:, None]
        counts = masses[:, None] * seen
        counted = [counted_betas(measure, counts, len(unseen), are_costs, _ADDED, True) for measure in measures]
        return [
            ErrorPosterior(power_weights, mean, variance, 0, 1, betas)
            for mean, variance, betas in zip(means, variances, counted, strict=True)
        ]

    def error(self, loss: np.ndarray, decided: np.ndarray | None = None) -> ErrorPosterior:
        """Of these decisions, or the Bayes rule's. The unseen point gets the best constant decision."""
        decided = decisions(self.log_probabilities, loss) if decided is None else decided
        unseen = _UNSEEN * (np.arange(len(loss)) == (loss @ self.c).argmin())
        (share,) = self.posteriors([scaled_loss(loss, decided, self.class_ratios)], unseen, are_costs=True)
        span = np.ptp(loss)
        means = loss.min() + span * share.means
        return share._replace(means=means, variances=span**2 * share.variances, least=loss.min(), most=loss.max())
