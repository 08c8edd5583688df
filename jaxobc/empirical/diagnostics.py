"""A test's sensitivity, specificity, predictive values and AUC, from its scores at rows that it did not see."""

import bisect
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from jaxobc.empirical import measures
from jaxobc.empirical.left_out_error import OutOfFoldScores
from jaxobc.empirical.posteriors import ErrorPosterior

_UNSEEN = np.array([0.1, 0.1])  # two points unlike any seen: one is called positive and outscores all, and one not
_LEVELS = (np.arange(128) + 0.5) / 128


class IntervalEstimate(NamedTuple):
    """An estimate, and an interval that holds it."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return "{} ({} to {})".format(*(format(each, spec or ".3f") for each in self))

    def __repr__(self) -> str:
        return format(self)


class _Figures(NamedTuple):
    sensitivity: IntervalEstimate
    specificity: IntervalEstimate
    ppv: IntervalEstimate
    npv: IntervalEstimate
    balanced_error: IntervalEstimate
    auc: IntervalEstimate


class Diagnostics(_Figures):
    """How a classifier does on new cases: a tuple of six figures. Each has a `value`, from `low` to `high`.

    Attributes:
        sensitivity: P(called positive | positive).
        specificity: P(called negative | negative).
        ppv: The positive predictive value, P(positive | called positive).
        npv: The negative predictive value, P(negative | called negative).
        balanced_error: 1 less the mean of sensitivity and specificity; over all classes, 1 less the mean sensitivity.
        auc: The chance that a positive case gets a higher probability of being positive than a negative case does.
        positive: The label of the positive class. None if each figure is a mean over the classes.
        prevalence: The probability of the positive class at which the predictive values hold.
        folds: The number of folds that were left out in turn.
    """

    positive: Any = None
    prevalence: float | None = None
    folds: int | None = None

    def __repr__(self) -> str:
        scope = {
            "positive": "the mean over the classes" if self.positive is None else repr(self.positive),
            "prevalence": self.prevalence and f"{self.prevalence:.3g}",
            "folds": self.folds,
        }
        lines = [f"    {name}={each},\n" for name, each in (scope | self._asdict()).items() if each is not None]
        return f"Diagnostics(\n{''.join(lines)})"


def _tails(level: float) -> np.ndarray:
    return np.array([1 - level, 1 + level]) / 2


def around(value: float, low: float, high: float) -> IntervalEstimate:
    """With the interval stretched to the estimate. The mean of a skewed posterior can lie beyond its quantiles."""
    return IntervalEstimate(float(value), float(min(low, value)), float(max(high, value)))


def interval_estimate(posterior: ErrorPosterior, level: float) -> IntervalEstimate:
    return around(posterior.mean(), *posterior.limit(_tails(level)))


def log_odds(out_of_fold: OutOfFoldScores, positive: int) -> np.ndarray:
    logs = out_of_fold.log_probabilities
    return logs[:, positive] - scipy.special.logsumexp(np.delete(logs, positive, 1), 1)


def _measures(out_of_fold: OutOfFoldScores, positive: int, called: np.ndarray) -> dict[str, measures.Measure]:
    is_positive = np.arange(len(out_of_fold.c)) == positive
    scores = np.append(log_odds(out_of_fold, positive), [np.inf, -np.inf])
    class_ratios = np.maximum(out_of_fold.class_ratios, 1e-100)  # a class of probability 0 still has a sensitivity
    rates = measures.rates(np.append(called, [True, False]), is_positive, class_ratios)
    return rates | {"auc": measures.auc(scores, is_positive, class_ratios)}


def posteriors(out_of_fold: OutOfFoldScores, calls: dict[int, np.ndarray]) -> dict[str, ErrorPosterior]:
    """Of each diagnostic, averaged over the classes in `calls`, which says which entries are called that class."""
    each = [_measures(out_of_fold, positive, called) for positive, called in calls.items()]
    named = {name: measures.mean_of([own[name] for own in each]) for name in each[0]}
    halves = ["sensitivity", "specificity"] if len(calls) == 1 else ["sensitivity"]
    named["balanced_error"] = measures.mean_of([named[name] for name in halves])
    found = dict(zip(named, out_of_fold.posteriors([*named.values()], _UNSEEN), strict=True))
    found["balanced_error"] = found["balanced_error"].complement()
    return found


def predictive_values(
    sensitivity: ErrorPosterior, specificity: ErrorPosterior, prevalence: float, level: float
) -> dict[str, IntervalEstimate]:
    """By Bayes' rule. The intervals are over a grid of the two rates' limits, taken as independent."""

    def bayes(own_rate: Any, other_rate: Any, share: float) -> Any:
        return share * own_rate / np.maximum(share * own_rate + (1 - share) * (1 - other_rate), 1e-300)

    means = [sensitivity.mean(), specificity.mean()]
    grids = [sensitivity.limit(_LEVELS), specificity.limit(_LEVELS)]
    found = {}
    for name, own, share in (("ppv", 0, prevalence), ("npv", 1, 1 - prevalence)):
        limits = np.quantile(bayes(grids[own][:, None], grids[1 - own], share), _tails(level))
        found[name] = around(bayes(means[own], means[1 - own], share), *limits)
    return found


def threshold_for(
    out_of_fold: OutOfFoldScores, positive: int, specificity: float, confidence: float | None
) -> float | None:
    """The least probability that, as a threshold, has this expected specificity, or has it with this confidence."""
    probabilities = np.exp(out_of_fold.log_probabilities[:, positive])
    edges = np.unique(np.append(probabilities, [0, 1]))
    middles = scipy.special.logit(np.clip(edges, 1e-300, 1 - 1e-16))
    middles = scipy.special.expit((middles[1:] + middles[:-1]) / 2)
    middles[[0, -1]] = edges[1] / 2, (1 + edges[-2]) / 2

    def suffices(threshold: float) -> bool:
        measure = _measures(out_of_fold, positive, probabilities > threshold)["specificity"]
        posterior = out_of_fold.posteriors([measure], _UNSEEN)[0]
        return float(posterior.mean() if confidence is None else posterior.limit(1 - confidence)) >= specificity

    place = bisect.bisect_left(middles, True, key=suffices)
    return float(middles[place]) if place < len(middles) else None
